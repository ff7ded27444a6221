"""Drafts a study's files from its sites' tables, or from descriptions that the sites export."""

from federation.intake.drafting.draft import Draft, draft_study, export_description
from federation.intake.drafting.request import Request

__all__ = ["Draft", "Request", "draft_study", "export_description"]
