"""Drafts a study's files from its sites' tables, or from descriptions that the sites export.

A draft converts the units that columns' names give, as in OS_MONTHS, and recodes plain synonyms such as M and
male. It leaves out columns that are constant or nearly empty. A description holds the file's name, its column
names and declared codes, the site column's values, rounded ranges, a round follow-up time, and the levels
that at least `min_cell` patients share. `--anonymise` renames features and levels in the study file, but
ranges stay public and an error may still name a local column.
"""

from federation.intake.drafting.draft import Draft, draft_study, export_description
from federation.intake.drafting.request import Request

__all__ = ["Draft", "Request", "draft_study", "export_description"]
