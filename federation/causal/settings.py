"""What a study asks of the causal analysis."""

from typing import Any, Literal

from pydantic import Field, PositiveFloat, field_validator

from federation.settings import Settings
from federation.study.dictionary import Feature, Study

MAX_TIMES = 400
TREES = 50

Models = Literal["ensemble", "cox"]

_CONTROLS = {
    *("0", "0.0", "false", "no", "n", "none", "control", "placebo", "sham", "observation", "unexposed"),
    *("untreated", "not treated", "no treatment", "standard", "standard care", "usual care"),
}
"""Levels that plainly mean the comparison, so that the other level is the treated one."""


class CausalSettings(Settings):
    treatment: str
    """A category with two levels, or a number that is 0 or 1."""
    target: str
    """The site whose patients the answer is about."""
    treated: str | bool | None = None
    """The level that counts as treated, unless that is self-evident."""
    confounders: tuple[str, ...] | None = None
    """By default, the target's other features."""
    times: tuple[PositiveFloat, ...] = Field(default=(), max_length=MAX_TIMES)
    """By default, the study's horizons."""
    models: Models = "ensemble"
    weights: Literal["shared", "per_time"] = "shared"

    @field_validator("times", "confounders")
    @classmethod
    def _ascending(cls, given: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
        return given and tuple(sorted(set(given)))


def levels_of(treatment: Feature) -> tuple[str, ...]:
    return treatment.levels if treatment.is_category else ("0", "1")


def treated_level(treatment: Feature, declared: str | bool | None = None) -> int | None:
    """The code, 0 or 1, of the treated level. None when that would be a guess."""
    levels = [level.casefold() for level in levels_of(treatment)]
    if len(levels) != 2:
        return None
    is_control = [level in _CONTROLS for level in levels]
    evident = is_control.index(False) if sum(is_control) == 1 else None
    if declared is None or declared is True:
        return evident
    if declared is False:  # YAML reads a bare `no` so.
        return None if evident is None else 1 - evident
    spellings = (declared.casefold(), declared.removesuffix(".0"))
    return next((code for code in (0, 1) if levels[code] in spellings), None)


def problems(study: Study, settings: CausalSettings) -> list[str]:
    found = []
    if study.outcome != "survival":
        found.append("survival curves need a follow-up time, and this study's outcome is binary.")
    elif not (settings.times or study.horizons):
        found.append("give `times`, at which the curves are compared.")
    if settings.target not in study.sites:
        found.append(f"the target `{settings.target}` is not a site; choose from {', '.join(study.sites)}.")
    for name in settings.confounders or ():
        if name == settings.treatment:
            found.append(f"`{name}` is the treatment; remove it from `confounders`.")
        elif name not in study.features:
            found.append(f"the confounder `{name}` is not a feature of the study; correct or add it.")
    name, treatment = settings.treatment, study.features.get(settings.treatment)
    if treatment is None:
        found.append(f"the treatment `{name}` is not a feature of the study; correct or add it.")
    elif len(levels := levels_of(treatment)) != 2:
        found.append(f"the treatment `{name}` has {len(levels)} levels; recode it to two.")
    elif treated_level(treatment, settings.treated) is None:
        found.append(f"say which level of `{name}` is treated: set `treated` to {' or '.join(levels)}.")
    return found
