"""The schedule in a study file, beside those that users add, edit or pause in the UI."""

import hashlib
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.schedules import CronSchedule
from pydantic import ValidationError

from federation.errors import InputError
from federation.study.dictionary import Study

SLUG = "study-file-"
REMEDIES = {
    "cron": '`schedule` is not a cron expression that Prefect accepts, such as "0 3 * * 1".',
    "timezone": "`timezone` is not the name of a time zone, such as Europe/Berlin.",
}


def study_schedule(study: Study) -> CronSchedule | None:
    try:
        return None if study.schedule is None else CronSchedule(cron=study.schedule, timezone=study.timezone)
    except ValidationError as error:
        problems = (REMEDIES[str(problem["loc"][0])] for problem in error.errors())
        raise InputError(f"Study {study.name}: {' '.join(problems)}") from None


def follow_study_schedule(client: SyncPrefectClient, deployment: UUID, wanted: CronSchedule | None) -> None:
    """Change the server only if the file has changed. The slug records what the file said last time."""
    slug = SLUG + hashlib.sha256(repr(wanted and (wanted.cron, wanted.timezone)).encode()).hexdigest()[:8]
    existing = client.read_deployment_schedules(deployment)
    ours = next((found for found in existing if (found.slug or "").startswith(SLUG)), None)
    ours = ours or next((found for found in existing if found.schedule == wanted and not found.slug), None)
    if ours is None and wanted:
        client.create_deployment_schedules(deployment, [DeploymentScheduleCreate(schedule=wanted, slug=slug)])
    elif ours and wanted is None:
        client.delete_deployment_schedule(deployment, ours.id)
    elif ours and ours.slug != slug:
        client.update_deployment_schedule(deployment, ours.id, schedule=wanted, slug=slug)
