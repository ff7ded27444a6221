"""What a model needs to turn a site's own table into its feature matrix."""

from collections.abc import Iterable
from typing import Self

import numpy as np
import pandas as pd

from federation.errors import InputError
from federation.settings import Settings
from federation.study.dictionary import Feature


class Inputs(Settings):
    """Stored inside every model, so that it predicts from the site's columns as they are."""

    site: str
    features: dict[str, Feature]
    """In the order of the matrix's columns."""

    def only(self, names: Iterable[str]) -> Self:
        return self.model_copy(update={"features": {name: self.features[name] for name in names}})

    def matrix(self, table: pd.DataFrame) -> np.ndarray:
        """(rows, features) float64 coded like `Cohort.X`, in the table's row order."""
        X = np.empty((len(table), len(self.features)), order="F")
        for position, (name, feature) in enumerate(self.features.items()):
            if name not in table:
                raise InputError(f"Site {self.site}: column `{name}` is missing; add it.")
            column = table[name]
            if not feature.is_category:
                X[:, position] = column.to_numpy(dtype=np.float64, na_value=np.nan)
                continue
            codes = pd.Index(feature.levels).get_indexer(column.astype(str))
            if ((codes < 0) & column.notna()).any():
                raise InputError(f"Site {self.site}: column `{name}` has an undeclared level; declare it.")
            X[:, position] = np.where(codes < 0, np.nan, codes)
        return X
