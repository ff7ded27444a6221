"""What every fitted model has, whatever its outcome."""

from abc import ABC, abstractmethod
from pathlib import Path

from federation.intake.inputs import Inputs


class FittedModel(ABC):
    inputs: Inputs

    @abstractmethod
    def save(self, path: str | Path) -> None:
        """Write the model as plain data, for `fedsurv.load`, `fedsurv predict` and `fedsurv validate`.

        Args:
            path: by custom forest.npz, rules.json or cox.json.

        Examples:
            >>> import fedsurv
            >>> from sksurv.datasets import load_gbsg2
            >>> fedsurv.SurvivalForest(n_estimators=10).fit(*load_gbsg2()).save("forest.npz")
            >>> fedsurv.load("forest.npz").trees_
            {'local': 10}
        """
