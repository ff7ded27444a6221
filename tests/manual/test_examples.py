"""The manual's examples run as they are written, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from federation.methods.registry import ANALYSES
from federation.reporting import render_report
from tests.report.studies import run, simulated

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def run_examples(page, **names):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    exec(compile("\n".join(blocks), page, "exec"), names)
    return names


@pytest.mark.parametrize(("page", "model"), [("docs/forest.md", "south"), ("docs/rules.md", "model")])
def test_a_prediction_methods_page(page, model):
    names = run_examples(page)
    assert names[model].score(names["X"], names["y"]) > 0.65


def test_the_curves_page():
    assert run_examples("docs/curves.md")["curves"].test_["p"] < 0.01


def test_the_causal_page():
    frame = run_examples("docs/causal.md")["effect"].to_frame()
    difference = frame.query("estimator == 'federated' and estimand == 'difference'")
    assert (difference.estimate > 0).all() and "target_only" in set(frame.estimator)


def test_the_cox_page():
    assert run_examples("docs/cox.md")["cox"].summary_.upper["horTh=yes"] < 1


def test_the_validation_page():
    names = run_examples("docs/validation.md")
    assert names["found"].summary_.estimate[0] > 0.65 and 0.4 < names["risk"].mean() < 0.6


def test_a_fourth_method_needs_one_registration(monkeypatch):
    monkeypatch.setitem(ANALYSES, "incidence", run_examples("docs/contributing.md")["ANALYSIS"])
    frames = simulated({"a": 60, "b": 80})
    results = run(frames, analyses={"incidence": {"per": 10_000}})
    events, time = (sum(y[field].sum() for _, y in frames.values()) for field in ("event", "time"))
    assert results["incidence"]["rate"] == pytest.approx(10_000 * events / time)
    assert "events per 10,000 days" in render_report(results)["report.html"].decode()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
