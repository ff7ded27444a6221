"""Every public function says what it takes and returns, with an example that runs."""

import doctest
import inspect

import pytest

import fedsurv
from tests.rounds.studies import write_study

FUNCTIONS = [name for name in fedsurv.__all__ if inspect.isfunction(getattr(fedsurv, name))]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_functions_docstring_is_whole(name):
    assert all(f"{part}:" in getattr(fedsurv, name).__doc__ for part in ("Args", "Returns", "Examples"))


@pytest.mark.parametrize(
    "name",
    [
        *sorted({*FUNCTIONS, "SurvivalForest"} - {"run_study"}),
        pytest.param("run_study", marks=pytest.mark.services),
    ],
)
def test_its_example_runs(name, tmp_path, tmp_path_factory, monkeypatch):
    write_study(tmp_path / "study")
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path_factory.getbasetemp() / "embedded-prefect"))
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    for example in doctest.DocTestFinder().find(getattr(fedsurv, name)):
        runner.run(example)
    assert runner.tries and not runner.failures
