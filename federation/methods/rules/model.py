"""A site's rule ensemble, as it is saved in rules.json and as users call it."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import ValidationError, model_validator

from federation.errors import InputError
from federation.files import write_file
from federation.intake.inputs import Inputs
from federation.methods.rules.ensemble import Ensemble, Rule, TermRow
from federation.methods.rules.results import RulesAtSite, RulesOverall
from federation.models.baseline import Baseline
from federation.models.classifier import Classifier
from federation.models.survival import SurvivalModel
from federation.protocol.messages import Message
from federation.report.display import DisplayedModel

if TYPE_CHECKING:
    from federation.report.blocks import Answer

FILE_NAME = "rules.json"
FORMAT = 2
"""Format 1 had no competing event or unit of time, and other names for the baseline."""


class SavedRules(Message):
    format: int = FORMAT
    model: Literal["rules"] = "rules"
    inputs: Inputs
    ensemble: Ensemble
    baseline: Baseline | None
    """None for a binary outcome."""
    competing: Ensemble | None = None
    """Scores the hazard of the competing event."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not all(set(each.features) <= set(self.inputs.features) for each in self.ensembles):
            raise ValueError("a term uses a feature that is not among the inputs")
        return self

    @classmethod
    def of(cls, inputs: Inputs, ensembles: Sequence[Ensemble], baseline: Baseline | None) -> Self:
        """From the ensemble of each cause."""
        used = inputs.only(sorted({name for ensemble in ensembles for name in ensemble.features}))
        return cls(inputs=used, ensemble=ensembles[0], competing=[*ensembles, None][1], baseline=baseline)

    @property
    def ensembles(self) -> list[Ensemble]:
        return [self.ensemble] if self.competing is None else [self.ensemble, self.competing]

    def as_file(self) -> bytes:
        return (self.model_copy(update={"format": FORMAT}).model_dump_json(indent=1) + "\n").encode()


class RuleModel(DisplayedModel):
    """What the models of both outcomes share. `X` is a table with the site's own columns."""

    _RATIO: str
    results_: RulesOverall | None = None
    accuracy_: RulesAtSite | None = None
    """Set by `fit_rules`. A study writes these two to results.json instead."""

    def __init__(self, saved: SavedRules) -> None:
        self._saved = saved
        self.inputs = saved.inputs
        self.ensemble = saved.ensemble

    def __repr__(self) -> str:
        return f"{type(self).__name__}(site={self.inputs.site!r}, terms={len(self.ensemble.terms)})"

    def decision_function(self, X: Any) -> np.ndarray:
        """Score patients.

        Args:
            X: a table of patients.

        Returns:
            Each row's log odds, or log hazard ratio against the study's average patient.

        Examples:
            >>> import fedsurv
            >>> from sksurv.datasets import load_whas500
            >>> X, y = load_whas500()
            >>> fedsurv.fit_rules({"north": (X, y)}, max_rules=5)["north"].decision_function(X).shape
            (500,)
        """
        return self._scores(X, [self.ensemble])[:, 0]

    def _described(self) -> "Answer":
        from federation.methods.rules.display import described

        return described(self.inputs, self.ensemble, self._RATIO.replace("_", " "))

    def _scores(self, X: Any, ensembles: Sequence[Ensemble]) -> np.ndarray:
        matrix, held = self.inputs.matrix(X), self._held(X)
        return np.column_stack([each.within(held).score(matrix, self.inputs.features) for each in ensembles])

    def _held(self, X: Any) -> Collection[str]:
        """The consortium's model leaves out the terms that need a column which the table lacks."""
        inputs = self.inputs
        if not (lacking := inputs.optional and set(inputs.lacking(inputs.table(X)))):
            return inputs.features
        return {name for name in inputs.features if lacking.isdisjoint(inputs.only([name]).columns)}

    @property
    def rules_(self) -> pd.DataFrame:
        """A row for each rule and linear term, in descending importance; see `TermRow`."""
        rows = [row.model_dump() for row in self.ensemble.table(self.inputs.features)]
        table = pd.DataFrame(rows, columns=list(TermRow.model_fields)).astype({"support": float})
        return table.rename(columns={"ratio": self._RATIO})

    @property
    def importance_(self) -> pd.Series:
        """Each feature's share of the importance, in descending order."""
        return pd.Series(self.ensemble.importance(), name="importance", dtype=float)

    def explain(self, patient: pd.Series | pd.DataFrame) -> pd.DataFrame:
        """The rules that apply to one patient, and the linear terms, by how far they move the score.

        Args:
            patient: one row of a table.

        Returns:
            A row for each term. `contribution` is in log odds or log hazard: a rule's against a patient to
            whom it does not apply, and a linear term's against the study's mean.

        Examples:
            >>> import fedsurv
            >>> from sksurv.datasets import load_whas500
            >>> X, y = load_whas500()
            >>> list(fedsurv.fit_rules({"north": (X, y)}, max_rules=5)["north"].explain(X.iloc[[0]]))
            ['rule', 'kind', 'hazard_ratio', 'contribution']
        """
        table = patient.to_frame().T.infer_objects() if isinstance(patient, pd.Series) else patient
        if len(table) != 1:
            raise InputError(
                f"`explain` takes one patient, not {len(table)}; pass a row such as X.iloc[[0]]."
            )
        features, usable = self.inputs.features, self.ensemble.within(self._held(table)).terms
        columns = dict(zip(features, self.inputs.matrix(table).T, strict=True))
        contributions = [
            term.coefficient * term.applies(columns, features)[0]
            if isinstance(term, Rule)
            else term.contribution(columns, features)[0]
            for term in self.ensemble.terms
        ]
        terms = self.rules_.assign(
            contribution=np.multiply(
                contributions, [term in usable for term in self.ensemble.terms], dtype=float
            )
        )
        fired = terms.loc[terms["contribution"] != 0, ["rule", "kind", self._RATIO, "contribution"]]
        return fired.sort_values("contribution", key=np.abs, ascending=False)

    def save(self, path: str | Path) -> None:
        write_file(Path(path), self._saved.as_file())


class RuleClassifier(RuleModel, Classifier):
    """For a binary outcome, in scikit-learn's conventions."""

    _RATIO = "odds_ratio"

    def recalibrated(self, slope: float, intercept: float) -> Self:
        return type(self)(SavedRules.of(self.inputs, [self.ensemble.rescaled(slope, intercept)], None))


class RuleSurvivalModel(RuleModel, SurvivalModel):
    """Proportional hazards, with the shared score and the site's own baseline."""

    _RATIO = "hazard_ratio"

    def __init__(self, saved: SavedRules) -> None:
        super().__init__(saved)
        assert saved.baseline is not None
        self.baseline = saved.baseline

    def log_ratios(self, X: Any) -> np.ndarray:
        return self._scores(X, self._saved.ensembles)

    def recalibrated(self, slope: ArrayLike, baseline: Baseline) -> Self:
        by_cause = zip(self._saved.ensembles, np.resize(slope, 2).tolist(), strict=False)
        ensembles = [ensemble.rescaled(factor) for ensemble, factor in by_cause]
        return type(self)(SavedRules.of(self.inputs, ensembles, baseline))


def as_model(saved: SavedRules) -> RuleClassifier | RuleSurvivalModel:
    return RuleClassifier(saved) if saved.baseline is None else RuleSurvivalModel(saved)


def load_rules(path: str | Path) -> RuleClassifier | RuleSurvivalModel:
    damaged = InputError(f"{path} is damaged, or is not a {FILE_NAME} of fedsurv's; run the study again.")
    try:
        document = json.loads(Path(path).read_bytes())
        kind, version = document["model"], document["format"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise damaged from None
    if kind == "rules" and version not in (1, FORMAT):
        raise InputError(
            f"{path} has format {version}, and this fedsurv reads up to {FORMAT}; upgrade fedsurv."
        )
    try:
        return as_model(SavedRules.model_validate(document))
    except ValidationError:
        raise damaged from None
