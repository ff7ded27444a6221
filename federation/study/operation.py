"""The parts of the study and site files that say how rounds run, not what they compute."""

from pathlib import Path

from pydantic import Field, PositiveFloat

from federation.study.settings import Settings


class StoreSettings(Settings):
    """A bucket on an S3 server. Credentials come from the environment."""

    endpoint: str
    bucket: str = "fedsurv"
    region: str = "us-east-1"


class StudyOperation(Settings):
    """Keys of `study.yaml`. They may change between the attempts of a round."""

    quorum: int | None = Field(default=None, ge=1)
    """The fewest sites with which a round goes on. By default it needs every site."""
    deadline: PositiveFloat = 6 * 3600
    """Seconds that the sites have for their work, stewards' approvals included."""
    join_within: PositiveFloat = 120
    """Seconds after which a site that owes a reply and shows no sign of life counts as offline."""
    schedule: str | None = None
    """A cron expression. Prefect's own class validates it, at the coordinator."""
    timezone: str = "UTC"
    """The time zone of `schedule`, such as Europe/Berlin."""
    coordinator: str | None = None
    """The URL of the Prefect API, when it is not that of `fedsurv up`. Sites never use it."""
    store: StoreSettings | None = None
    """The S3 store, at the address by which the sites reach it."""


class SiteOperation(Settings):
    """Keys of `sites/NAME.yaml`. Paths start at that file's folder."""

    studies: tuple[str, ...] | None = None
    """The names of the studies that the site takes part in. By default, that of its study file."""
    analyses: tuple[str, ...] | None = None
    """The analyses that the site allows. By default, those of its own copy of the study file."""
    hold: bool = False
    """Whether releases wait for the steward's approval."""
    state: Path = Path(".fedsurv")
    """Holds the site's private folder: its secret, audit log, stored releases and models."""
    output: Path | None = None
    """Where the models of the last completed round go. By default, `models` in the private folder."""
