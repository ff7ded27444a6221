"""Every public function says what it takes and returns, with an example that runs."""

import doctest
import inspect

import pytest

import fedsurv

FUNCTIONS = [name for name in fedsurv.__all__ if inspect.isfunction(getattr(fedsurv, name))]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_functions_docstring_is_whole(name):
    assert all(f"{part}:" in getattr(fedsurv, name).__doc__ for part in ("Args", "Returns", "Examples"))


@pytest.mark.parametrize("name", [*FUNCTIONS, "SurvivalForest"])
def test_its_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    for example in doctest.DocTestFinder().find(getattr(fedsurv, name)):
        runner.run(example)
    assert runner.tries and not runner.failures
