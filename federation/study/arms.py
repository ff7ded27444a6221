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
    """The code, 0 or 1, of the treated one of two levels. None when that would be a guess."""
    arms = arms_of(treatment, declared)
    return arms[1] if arms and len(arms) == 2 else None


def arms_of(
    treatment: Feature, treated: str | bool | None = None, control: str | bool | None = None
) -> tuple[int, ...] | None:
    """The levels' codes: the control, the treated level, then any others. None when that would be a guess."""
    levels = [level.casefold() for level in levels_of(treatment)]
    plain = [code for code, level in enumerate(levels) if level in _CONTROLS]
    evident = plain[0] if len(plain) == 1 else None

    def code(declared: str | bool) -> int | None:
        if isinstance(declared, bool):  # YAML reads a bare yes or no so.
            return evident if evident is None or not declared else int(evident == 0)
        spellings = (declared.casefold(), declared.removesuffix(".0"))
        return next((code for code, level in enumerate(levels) if level in spellings), None)

    first = evident if control is None else code(control)
    second = None if treated is None else code(treated)
    if control is None and second is not None and len(levels) == 2:
        first = 1 - second
    if first is None or first == second or (treated is not None and second is None):
        return None
    return (first, *sorted(set(range(len(levels))) - {first}, key=lambda code: (code != second, code)))
