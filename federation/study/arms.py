"""Which level of a treatment is the treated one."""

from federation.study.dictionary import Feature

_CONTROLS = {
    *("0", "0.0", "false", "no", "n", "none", "control", "placebo", "sham", "observation", "unexposed"),
    *("untreated", "not treated", "no treatment", "standard", "standard care", "usual care"),
}
"""Levels that plainly mean the comparison, so that the other level is the treated one."""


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
