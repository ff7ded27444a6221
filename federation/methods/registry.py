"""The analyses that a study can ask for. A new method is registered here, and nowhere else."""

from federation.methods.analysis import Analysis
from federation.methods.causal.analysis import ANALYSIS as CAUSAL
from federation.methods.cox.analysis import ANALYSIS as COX
from federation.methods.curves.analysis import ANALYSIS as CURVES
from federation.methods.describe.analysis import ANALYSIS as DESCRIBE
from federation.methods.forest.analysis import ANALYSIS as FOREST
from federation.methods.rules.analysis import ANALYSIS as RULES

_REGISTERED: tuple[Analysis, ...] = (DESCRIBE, CURVES, COX, FOREST, RULES, CAUSAL)

ANALYSES = {analysis.name: analysis for analysis in _REGISTERED}
