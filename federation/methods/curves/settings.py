"""What a study can ask of the analysis `curves`."""

from pydantic import PositiveFloat

from federation.models.feature_counts import SHORT_SCALE, levels_of
from federation.study.dictionary import Label, Study
from federation.study.problems import suggestion
from federation.study.settings import Settings

MAX_GROUPS = 30


class CurvesSettings(Settings):
    by: Label | None = None
    """The feature whose levels are compared."""
    restricted_to: PositiveFloat | None = None
    """Where restricted means end. By default, the last horizon or round time that every group reaches."""


def problems(study: Study, settings: CurvesSettings) -> list[str]:
    if study.outcome != "survival":
        return ["curves need follow-up times, and this study's outcome is binary; remove the analysis."]
    if (by := settings.by) is None:
        return []
    if by not in study.features:
        return [f"`by` names `{by}`, which is no feature of the study.{suggestion(by, study.features)}"]
    if not (levels := levels_of(study.features[by])):
        return [
            f"`by` names `{by}`, a number with more than {SHORT_SCALE} possible values; "
            "make a category of it, such as age bands, and compare that."
        ]
    if len(levels) > MAX_GROUPS:
        return [f"`by` names `{by}`, which has {len(levels)} levels; merge them into at most {MAX_GROUPS}."]
    return []
