"""Opening a saved model."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from federation.errors import InputError

if TYPE_CHECKING:
    from federation.methods.cox.model import CoxModel, LogisticModel
    from federation.methods.forest.model import ForestModel
    from federation.methods.rules.model import RuleClassifier, RuleSurvivalModel

_ZIP_SIGNATURE = b"PK"


def load(path: str | Path) -> "ForestModel | RuleClassifier | RuleSurvivalModel | CoxModel | LogisticModel":
    """Open a saved model. Loading runs no code from the file.

    Args:
        path: a forest.npz, rules.json or cox.json, under any name.

    Returns:
        The model. It predicts from tables with the columns, units and codes of the site that it was made for.

    Examples:
        >>> import fedsurv
        >>> from sksurv.datasets import load_gbsg2
        >>> X, y = load_gbsg2()
        >>> fedsurv.SurvivalForest(n_estimators=10).fit(X, y).save("forest.npz")
        >>> fedsurv.load("forest.npz").survival_at(X[:3], [365, 1825]).shape
        (3, 2)
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"{path} is not a file; give a forest.npz, rules.json or cox.json.")
    with path.open("rb") as file:
        is_forest = file.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE or path.suffix == ".npz"
    # Each kind imports only its own machinery.
    if is_forest:
        from federation.methods.forest.model import load_forest

        return load_forest(path)
    document = None
    with suppress(ValueError, RecursionError):
        document = json.loads(path.read_bytes())
    if not isinstance(document, dict) or "model" not in document:
        raise InputError(f"{path} is no model, or is damaged; give a forest.npz, rules.json or cox.json.")
    if document["model"] == "cox":
        from federation.methods.cox.model import load_cox

        return load_cox(path, document)
    from federation.methods.rules.model import load_rules

    return load_rules(path)
