"""The `describe` parts of results.json. Counts are multiples of `min_cell`, and zero means fewer."""

import numpy as np
from pydantic import BaseModel

from federation.protocol.participants import Profile


class SurvivalCurve(BaseModel):
    """Survival at each time, from zero, with a pointwise 95% interval."""

    times: list[float]
    survival: list[float]
    lower: list[float]
    upper: list[float]
    at_risk: list[int]
    rounded_to: int

    def at(self, time: float) -> tuple[float, int] | None:
        """Survival and the number at risk, interpolated, or None past the curve's end."""
        if time > self.times[-1]:
            return None
        survival, at_risk = (
            float(np.interp(time, self.times, values)) for values in (self.survival, self.at_risk)
        )
        return survival, round(at_risk) if time in self.times else round(
            at_risk / self.rounded_to
        ) * self.rounded_to


class Characteristics(BaseModel):
    """One entry for each of the site's features, in the order of its `features`."""

    missing: list[int]
    mean: list[float | None]
    sd: list[float | None]
    levels: dict[str, list[int]]
    """For each category, the count of each level. All are zero where the site has too few patients."""


class SiteDescription(BaseModel):
    excluded: dict[str, int | None]
    """Rows left out, by reason. None is a count under `min_cell`."""
    sparse: list[str]
    """Features recorded for too few patients to be used."""
    characteristics: Characteristics | None
    """None at a site that is too small to describe."""
    curve: SurvivalCurve | None

    def missing_shares(self, profile: Profile) -> dict[str, float]:
        """By feature; empty at a site that is not described."""
        if self.characteristics is None or not profile.patients:
            return {}
        shares = np.minimum(np.divide(self.characteristics.missing, profile.patients), 1).tolist()
        return dict(zip(profile.features, shares, strict=True))


class Description(BaseModel):
    curve: SurvivalCurve | None
    curve_sites: list[str]
    """The sites whose patients are in the overall curve."""
