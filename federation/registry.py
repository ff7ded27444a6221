"""The analyses that a study can ask for. A new method is registered here, and nowhere else."""

from federation.analysis import Analysis

_REGISTERED: tuple[Analysis, ...] = ()

ANALYSES = {analysis.name: analysis for analysis in _REGISTERED}
