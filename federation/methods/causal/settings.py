"""What a study asks of the causal analysis."""

from typing import Any, Literal

from pydantic import Field, PositiveFloat, field_validator

from federation.study.arms import arms_of, levels_of
from federation.study.dictionary import Study
from federation.study.expressions import Expression
from federation.study.settings import Settings

ALL_SITES = "*"
MAX_TIMES = 400
MAX_ARMS = 6

Models = Literal["ensemble", "cox"]


class CausalSettings(Settings):
    treatment: str
    """A category, or a number that is 0 or 1."""
    target: str
    """The site whose patients the answer is about, or "*" for all sites."""
    treated: str | bool | None = None
    """The level that counts as treated, unless that is self-evident."""
    control: str | bool | None = None
    """The level with which the others are compared, unless that is self-evident."""
    confounders: tuple[str, ...] | None = None
    """By default, the other features that the target records."""
    times: tuple[PositiveFloat, ...] = Field(default=(), max_length=MAX_TIMES)
    """By default, the study's horizons."""
    models: Models = "ensemble"
    weights: Literal["shared", "per_time"] = "shared"

    @field_validator("times", "confounders")
    @classmethod
    def _ascending(cls, given: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
        return given and tuple(sorted(set(given)))


def problems(study: Study, settings: CausalSettings) -> list[str]:
    found = []
    if study.outcome != "survival":
        found.append("survival curves need a follow-up time, and this study's outcome is binary.")
    elif study.time_scale == "age":
        found.append("curves must start when treatment does; remove `time_scale: age` or this analysis.")
    elif not (settings.times or study.horizons):
        found.append("give `times`, at which the curves are compared.")
    if settings.target not in (*study.sites, ALL_SITES):
        found.append(
            f"the target `{settings.target}` is not a site; choose from {', '.join(study.sites)}, "
            f'or "{ALL_SITES}" for all of them.'
        )
    for name in settings.confounders or ():
        if name == settings.treatment:
            found.append(f"`{name}` is the treatment; remove it from `confounders`.")
        elif name not in study.features:
            found.append(f"the confounder `{name}` is not a feature of the study; correct or add it.")
    for name, condition in study.subgroups.items():
        Expression(condition, study.features, f"`subgroups.{name}`").holds({}, 0)
    name, treatment = settings.treatment, study.features.get(settings.treatment)
    if treatment is None:
        found.append(f"the treatment `{name}` is not a feature of the study; correct or add it.")
    elif not 2 <= len(levels := levels_of(treatment)) <= MAX_ARMS:
        found.append(f"the treatment `{name}` has {len(levels)} levels; recode it to 2 to {MAX_ARMS}.")
    elif arms_of(treatment, settings.treated, settings.control) is None:
        role, choices = "treated" if len(levels) == 2 else "control", " or ".join(levels)
        found.append(f"say which level of `{name}` is {role}: set `{role}` to {choices}.")
    return found
