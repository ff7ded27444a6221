"""The parts of the study and site files that say how rounds run, not what they compute."""

from datetime import datetime
from pathlib import Path

from cronsim import CronSim, CronSimError
from pydantic import Field, PositiveFloat, field_validator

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
    """Seconds after which a site that has not picked up its run counts as offline."""
    schedule: str | None = None
    """A cron expression, in UTC."""
    coordinator: str | None = None
    """The URL of the Prefect API, when the services are not those of `fedsurv up` on this machine."""
    store: StoreSettings | None = None
    """The S3 store that goes with `coordinator`."""

    @field_validator("schedule")
    @classmethod
    def _is_cron(cls, schedule: str | None) -> str | None:
        if schedule is not None:
            try:
                CronSim(schedule, datetime.min)
            except CronSimError as error:
                raise ValueError(f'not a cron expression like "0 3 * * 1" ({error})') from None
        return schedule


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
