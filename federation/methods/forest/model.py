"""A site's forest: trees from itself and others, on its own baseline."""

import io
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
import safetensors.numpy
from numpy.typing import ArrayLike
from pydantic import model_validator
from safetensors import SafetensorError

from federation.errors import InputError, ProtocolError
from federation.files import write_file
from federation.intake.inputs import Inputs
from federation.methods.forest.calibration import by_cause
from federation.methods.forest.members import Ensemble, Member, reweighted
from federation.models.baseline import Baseline
from federation.models.survival import SurvivalModel
from federation.protocol.messages import MAX_BYTES, Message, decode, encode
from federation.report.display import DisplayedModel

if TYPE_CHECKING:
    from federation.report.blocks import Answer

MODEL_FORMAT = 2
"""Format 1 had one cause, a member for each site and no unit of time. `Baseline` and `Member` read it."""


class _Contents(Message):
    kind: Literal["forest"] = "forest"
    inputs: Inputs
    members: tuple[Member, ...]
    baseline: Baseline

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        causes, outputs = self.baseline.causes, self.baseline.causes * self.baseline.periods
        for member in self.members:
            if member.trees.outputs not in (causes, outputs) or member.weight.shape != (outputs,):
                raise ValueError("trees need leaves and a weight for the baseline's causes and periods")
        return self


class ForestModel(DisplayedModel, SurvivalModel):
    """Predicts from a table with the site's own columns. Without trees, it gives everybody the baseline."""

    def __init__(self, inputs: Inputs, members: Sequence[Member], baseline: Baseline) -> None:
        self.inputs = inputs
        self.members = tuple(members)
        self.baseline = baseline
        self._ensembles: dict[tuple[str, ...], Ensemble] = {}

    def __repr__(self) -> str:
        return f"ForestModel(site={self.inputs.site!r}, trees={self.trees_})"

    @property
    def trees_(self) -> dict[str, int]:
        """How many trees came from each site."""
        return {name: count for member in self.members for name, count in member.sites.items()}

    @property
    def importance_(self) -> pd.Series:
        """Each feature's share of the variance in the trees' log hazard ratios, in descending order."""
        influence = pd.Series(self._ensemble(()).influence(), list(self.inputs.features), name="importance")
        return (influence[influence > 0] / influence.sum()).sort_values(ascending=False, kind="stable")

    def log_ratios(self, X: Any, threads: int = 1) -> np.ndarray:
        """The log hazard ratios against the baseline, for each cause and period.

        Args:
            X: a table of patients.
            threads: share the rows, which changes no result.

        Returns:
            A (rows, causes, periods) array.

        Examples:
            >>> import fedsurv
            >>> from sksurv.datasets import load_gbsg2
            >>> X, y = load_gbsg2()
            >>> fedsurv.fit_forest({"north": (X, y)}, periods=[730])["north"].log_ratios(X, threads=2).shape
            (686, 1, 2)
        """
        inputs = self.inputs
        lacking = tuple(inputs.lacking(inputs.table(X))) if inputs.optional else ()
        return by_cause(self._ensemble(lacking).log_ratios(inputs.matrix(X), threads), self.baseline.causes)

    def _ensemble(self, lacking: tuple[str, ...]) -> Ensemble:
        """A column that a hospital lacks is averaged over, whatever a missing value is found to mean."""
        if lacking not in self._ensembles:
            held = [None if name in lacking else name for name in self.inputs.features]
            outputs = self.baseline.causes * self.baseline.periods
            self._ensembles[lacking] = Ensemble(self.members, held, outputs)
        return self._ensembles[lacking]

    def _described(self) -> "Answer":
        from federation.methods.forest.display import described

        return described(self.inputs, self.trees_, self.importance_.to_dict())

    def only(self, sites: Iterable[str]) -> Self:
        """A new model from these sites' trees alone.

        Args:
            sites: names from `trees_`.

        Returns:
            A model with the same baseline and total weight, since no patients are at hand to recalibrate on.
            Pooled leaves have still learnt from every site.

        Examples:
            >>> import fedsurv
            >>> from sksurv.datasets import load_gbsg2
            >>> X, y = load_gbsg2()
            >>> models = fedsurv.fit_forest({"north": (X[:400], y[:400]), "south": (X[400:], y[400:])})
            >>> models["south"].only(["north"]).trees_
            {'north': 100}
        """
        names = {sites} if isinstance(sites, str) else set(map(str, sites))
        if not names or not names <= self.trees_.keys():
            lacking = ", ".join(sorted(names - set(self.trees_))) or "an empty list of sites"
            raise InputError(
                f"Site {self.inputs.site}'s model has no trees from {lacking}; "
                f"it has trees from {', '.join(self.trees_) or 'no site'}."
            )
        kept = [member.only(names) for member in self.members if not names.isdisjoint(member.sites)]
        scale = sum(member.weight for member in self.members) / sum(member.weight for member in kept)
        return type(self)(self.inputs, reweighted(kept, scale), self.baseline)

    def recalibrated(self, slope: ArrayLike, baseline: Baseline) -> Self:
        members = self.members
        if baseline.causes > self.baseline.causes:
            members = tuple(member.with_a_competing_event(baseline.periods) for member in members)
        scale = np.resize(slope, baseline.causes).repeat(baseline.periods)
        return type(self)(self.inputs, reweighted(members, scale), baseline)

    def save(self, path: str | Path) -> None:
        write_file(Path(path), forest_file(self))


def forest_file(model: ForestModel) -> bytes:
    """An .npz file of plain arrays. Its `json` array describes the others."""
    contents = _Contents(inputs=model.inputs, members=model.members, baseline=model.baseline)
    if len(data := encode(contents)) > MAX_BYTES:
        raise InputError(
            f"This forest is past the limit of {MAX_BYTES // 2**20} MB for a model file; "
            "raise `min_samples_leaf` or lower `n_estimators`."
        )
    arrays: dict[str, Any] = dict(sorted(safetensors.numpy.load(data).items()))
    np.savez_compressed(file := io.BytesIO(), format=MODEL_FORMAT, **arrays)
    return file.getvalue()


def load_forest(path: str | Path) -> ForestModel:
    damaged = InputError(f"{path} is damaged, or is not a fedsurv forest; copy or train it again.")
    with Path(path).open("rb") as file:
        try:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            version = int(arrays.pop("format"))
            data = safetensors.numpy.save(arrays)
        except _UNREADABLE:
            raise damaged from None
    if not 1 <= version <= MODEL_FORMAT:
        raise InputError(
            f"{path} has forest format {version}, and this fedsurv reads up to {MODEL_FORMAT}; "
            "install the release that wrote it, or a newer one."
        )
    try:
        contents = decode(_Contents, data, str(path))
    except ProtocolError:
        raise damaged from None
    return ForestModel(contents.inputs, contents.members, contents.baseline)


_UNREADABLE = (
    zipfile.BadZipFile,
    zlib.error,
    SafetensorError,
    AttributeError,
    EOFError,
    KeyError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)
