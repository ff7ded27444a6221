"""The units that a site file can convert between by name. Any other takes `multiply`."""

DAYS = {"hours": 1 / 24, "days": 1.0, "weeks": 7.0, "months": 365.25 / 12, "years": 365.25}
FAMILIES = (DAYS, {"mm": 1.0, "cm": 10.0, "in": 25.4, "m": 1000.0}, {"g": 1.0, "lb": 453.59237, "kg": 1000.0})


def family(unit: str) -> dict[str, float]:
    """The size of every unit that measures the same thing."""
    return next((sizes for sizes in FAMILIES if unit in sizes), {})


def factor(source: str, target: str) -> float | None:
    """What turns a value in `source` into one in `target`, if both are known."""
    sizes = family(target)
    return 1.0 if source == target else sizes[source] / sizes[target] if source in sizes else None
