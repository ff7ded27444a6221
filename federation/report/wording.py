"""Numbers and lists as the report writes them."""

from collections.abc import Iterable

NO_FIGURE = "\N{EN DASH}"
BLURRED = (
    "Other totals of this study cover nearly the same patients, so these are blurred by about a few "
    "patients' worth: otherwise the difference would describe those few."
)


def fixed(value: float | None, digits: int = 3, *, signed: bool = False) -> str:
    if value is None:
        return NO_FIGURE
    value = round(value, digits) + 0.0
    return f"{value:{'+' if signed and value else ''},.{digits}f}".replace("-", "\N{MINUS SIGN}")


def short(value: float) -> str:
    """A number that is already round, without trailing zeros."""
    return f"{value + 0.0:,.10g}".replace("-", "\N{MINUS SIGN}")


def percent(share: float | None, digits: int = 0) -> str:
    return NO_FIGURE if share is None else f"{fixed(100 * share, digits)}%"


def interval(
    value: float | None, lower: float | None, upper: float | None, digits: int = 3, *, signed: bool = False
) -> str:
    estimate, low, high = (fixed(number, digits, signed=signed) for number in (value, lower, upper))
    return estimate if value is None or lower is None else f"{estimate} ({low} to {high})"


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else fixed(p, 3 if p < 0.1 else 2)


def p_is(p: float) -> str:
    """As in "p = 0.003" or "p < 0.001"."""
    return "p\xa0<\xa00.001" if p < 0.001 else f"p\xa0=\xa0{p_value(p)}"


def significant(value: float) -> str:
    """With enough digits to calculate from."""
    return short(float(f"{value:.5g}"))


def listed(names: Iterable[str], limit: int = 6) -> str:
    """As in "a, b and c", or "a, b and 7 more"."""
    items = list(names)
    if len(items) > limit:
        items[limit - 1 :] = [f"{len(items) - limit + 1:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def sites_named(names: Iterable[str], limit: int = 6) -> str:
    """Like `listed`, but a site that is known by a number does not read as a count."""
    return listed((f"site {name}" if name.isdecimal() else name for name in names), limit)


def size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"
