"""Every public name and method says what it takes and returns, with an example that runs."""

import doctest
import inspect
import shutil
from functools import cached_property
from pathlib import Path

import pytest

import fedsurv
from federation.methods.cox.model import CoxModel, LogisticModel
from federation.methods.forest.model import ForestModel
from federation.methods.rules.model import RuleClassifier, RuleSurvivalModel
from fedsurv.causal import Effect
from fedsurv.cox import CoxFit
from fedsurv.curves import Curves
from fedsurv.rounds import Round
from fedsurv.validation import Validation
from tests.rounds.studies import write_study

MODELS = [fedsurv.SurvivalForest, ForestModel, RuleClassifier, RuleSurvivalModel, CoxModel, LogisticModel]
RESULTS = [CoxFit, Curves, Effect, Round, Validation]
PUBLIC = {name: getattr(fedsurv, name) for name in fedsurv.__all__} | {
    method.__qualname__: method
    for kind in MODELS + RESULTS
    for name, method in inspect.getmembers(kind, inspect.isroutine)
    if not (name.startswith("_") or isinstance(method, cached_property))
    and getattr(method, "__module__", "").startswith(("fedsurv", "federation"))
}
EXAMPLES = {inspect.getdoc(public): name for name, public in PUBLIC.items()}
"""A docstring that several methods inherit runs once."""


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_is_whole(name):
    public, signature = PUBLIC[name], inspect.signature(PUBLIC[name])
    text = inspect.getdoc(public)
    assert "Examples:" in text
    assert ("Returns:" in text) == (not inspect.isclass(public) and signature.return_annotation is not None)
    described = text.partition("Args:\n")[2].partition("\n\n")[0]
    assert [each for each in signature.parameters if f"    {each}: " not in described] in ([], ["self"])


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.services] * (name == "run_study")) for name in EXAMPLES.values()],
)
def test_its_example_runs(name, tmp_path, tmp_path_factory, monkeypatch):
    write_study(tmp_path / "study")
    shutil.copytree(Path(__file__).parents[1] / "formats" / "1", tmp_path / "results")
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path_factory.getbasetemp() / "embedded-prefect"))
    monkeypatch.chdir(tmp_path)
    # Only the package's own names are at hand, so that an example can be pasted.
    names = {name: getattr(fedsurv, name) for name in fedsurv.__all__}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), names, name, None, 0)
    failures, tries = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example)
    assert tries and not failures
