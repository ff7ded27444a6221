"""The parts of the study and site files that say how rounds run, not what they compute."""

from pydantic import Field

from federation.settings import Settings


class StudyOperation(Settings):
    """Keys of `study.yaml`."""

    quorum: int | None = Field(default=None, ge=1)
    schedule: str | None = None


class SiteOperation(Settings):
    """Keys of `sites/NAME.yaml`."""
