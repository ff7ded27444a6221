"""Opening a saved model."""

from pathlib import Path
from typing import TYPE_CHECKING

from federation.errors import InputError

if TYPE_CHECKING:
    from federation.methods.forest.model import ForestModel
    from federation.methods.rules.model import RuleClassifier, RuleSurvivalModel

_ZIP_SIGNATURE = b"PK"


def load(path: str | Path) -> "ForestModel | RuleClassifier | RuleSurvivalModel":
    """A forest.npz or rules.json, under any name. Loading runs no code from the file.

    The model predicts from tables with the columns, units and codes of the site that it was made for.
    """
    if not Path(path).is_file():
        raise InputError(f"{path} is not a file; give a site's forest.npz or rules.json.")
    with Path(path).open("rb") as file:
        is_forest = file.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE or Path(path).suffix == ".npz"
    # Each kind imports only its own machinery.
    if is_forest:
        from federation.methods.forest.model import ForestModel

        return ForestModel.load(path)
    from federation.methods.rules.model import load_rules

    return load_rules(path)
