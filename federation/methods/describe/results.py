"""The `describe` part of results.json. Each site's part is its `Exclusions`."""

from pydantic import BaseModel

from federation.models.characteristics import Column
from federation.models.curve_estimates import SampledCurve


class Description(BaseModel):
    characteristics: list[Column]
    """The first is that of all patients."""
    curves: list[SampledCurve]
    """All patients' survival, or each cause's cumulative incidence if events compete. Empty if the outcome is
    binary, or there are too few events."""
    blurred: bool = False
