"""Times in the unit that a reader would choose."""

import math
from dataclasses import dataclass

from federation.report.wording import short
from federation.study.problems import counted
from federation.study.units import DAYS

HANDY = 100
"""Up to so many of the study's own unit are easy to read."""


@dataclass(frozen=True)
class TimeScale:
    unit: str = ""
    """That of the times given. Empty if nobody has said."""
    is_age: bool = False

    def exact(self, time: float) -> str:
        """In the unit given, as in "1,825 days"."""
        if not self.unit:
            return f"time {short(time)}"
        return f"{short(time)} {self.unit.removesuffix('s') if time == 1 else self.unit}"

    def written(self, time: float) -> str:
        """As in "45 days", "18 months", "5 years" for 1,825 days, "1,000 days (2.7 years)" or "age 70"."""
        days = time * DAYS.get(self.unit, math.nan)
        if self.is_age and self.unit in DAYS:
            return f"age {days / DAYS['years']:.3g}"
        if not days >= 180 or (time <= HANDY and time == round(time, 2)):
            return self.exact(time)
        for unit in ("years", "months"):
            # Years of 365 days fall behind by a quarter of a day each.
            if abs(days - (whole := round(days / DAYS[unit])) * DAYS[unit]) <= max(0.5, days / 1400):
                return counted(whole, unit[:-1])
        unit, digits = ("years", 1) if days > 2 * DAYS["years"] else ("months", 0)
        beside = f" ({days / DAYS[unit]:.{digits}f} {unit})" if time > HANDY and unit != self.unit else ""
        return self.exact(time) + beside

    def handy(self, end: float) -> tuple[float, str]:
        """For times up to `end`: what to divide them by, and the unit that they then have."""
        days = DAYS.get(self.unit)
        if not days or end <= HANDY or end * days < 365:
            return 1.0, self.unit
        unit = "years" if self.is_age or end * days > 3 * DAYS["years"] else "months"
        return DAYS[unit] / days, unit

    def axis(self, end: float) -> tuple[float, str]:
        """For an axis that runs to `end`: what to divide times by, and its title."""
        divisor, unit = self.handy(end)
        return divisor, ("Age" if self.is_age else "Time") + f" ({unit})" * bool(unit)
