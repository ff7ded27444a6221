import copy
import io
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from sksurv.nonparametric import kaplan_meier_estimator

from federation.report.blocks import Sheet
from federation.report.results import Results
from federation.report.sheets import write_csv
from federation.reporting import accuracy_image, as_previous, render_report
from tests.report.studies import HOSTILE, run, simulated


def page_of(results):
    return render_report(results)["report.html"].decode()


def table(files, name, **options):
    return pd.read_csv(io.BytesIO(files[f"tables/{name}.csv"]), **options)


def test_every_part_is_there(hostile):
    files = render_report(hostile)
    figures = {"participant-flow", "features-by-site", "survival", "causal-curves", "causal-balance"}
    figures |= {
        f"{model}-{kind}"
        for model in ("forest", "rules")
        for kind in ("accuracy", "calibration", "importance")
    }
    tables = {
        "participants",
        "characteristics",
        "missingness",
        "rules",
        "causal-sites",
        "released",
        "provenance",
    }
    assert {name for name in files if name.endswith(".svg")} == {f"figures/{name}.svg" for name in figures}
    assert {f"tables/{name}.csv" for name in tables} < set(files)
    page = files.pop("report.html").decode()
    files.pop("model/README.md", None)
    assert all(name in page for name in files)


def test_tables_hold_the_results_own_figures(twenty):
    found = table(render_report(twenty), "forest-accuracy").query("metric == 'C-index'").set_index("site")
    for column in ("local", "federated", "external", "lower"):
        expected = pd.Series(
            {name: site["forest"]["c_index"][column] for name, site in twenty["sites"].items()}
        )
        pd.testing.assert_series_equal(found[column], expected.astype(float), check_names=False)


def test_the_same_results_give_the_same_bytes_in_any_thread_and_style(binary):
    before, expected = copy.deepcopy(binary), render_report(binary)
    style = {"text.usetex": True, "font.family": "serif", "figure.autolayout": True, "lines.marker": "x"}
    with matplotlib.rc_context(style), ThreadPoolExecutor(3) as threads:
        assert all(files == expected for files in threads.map(render_report, [binary] * 3))
    assert binary == before


def test_a_site_imports_no_drawing_library():
    code = "import sys, federation.round; sys.exit(bool({'matplotlib', 'jinja2'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_names_stay_text_in_figures(hostile):
    drawn = set()
    for name, content in render_report(hostile).items():
        if name.endswith(".svg"):
            elements = list(ElementTree.fromstring(content).iter())
            assert not [element for element in elements if element.tag.endswith(("script", "image", "img"))]
            drawn |= {element.text for element in elements}
    assert {HOSTILE["sites"][1], HOSTILE["features"]["age"]} <= drawn


def test_names_stay_text_in_spreadsheets(hostile):
    files = render_report(hostile)
    for name in [name[7:-4] for name in files if name.endswith(".csv")]:
        cells = table(files, name, header=None, dtype=str).stack().dropna()
        risky = cells[cells.str.lstrip().str.startswith(("=", "+", "-", "@"))]
        assert pd.to_numeric(risky, errors="coerce").notna().all(), name
    assert "'-1+1" in set(table(files, "characteristics").level)


def test_negative_numbers_stay_numbers():
    written = write_csv(Sheet("name", ["a", "b", "c"], [[-0.5, " -x", None]]))
    assert written.decode("utf-8-sig").splitlines() == ["a,b,c", "-0.5,' -x,"]


def test_what_a_reader_must_know_stands_at_the_top(binary):
    results = copy.deepcopy(binary) | {
        "absent": ["lyon"],
        "unchanged_cohort": ["large"],
        "hashes": {"x": "c0ffee"},
    }
    results["sites"]["small"]["competing"] = True
    top, rest = page_of(results).split("<nav")
    assert "Absent from this round: lyon." in top
    assert "The figures of large describe the patients of an earlier round" in top
    assert "No competing events were declared at large, unlike elsewhere." in top
    assert "c0ffee" in rest
    assert "Competing" not in page_of(binary)


def test_a_later_round_says_what_has_changed(binary):
    earlier = run(simulated({"large": 300, "gone": 80}, binary=True), analyses={"rules": {}})
    files = render_report(binary | {"round": 2, "previous": as_previous(earlier)})
    top = files["report.html"].decode().split("<nav")[0]
    assert "grown from 380 to 490 patients" in top and "New: small. No longer present: gone." in top
    assert table(files, "changes-by-site").set_index("Site").loc["gone", "Round 2"] == "absent"
    assert "Since round" not in page_of(binary)


def test_only_another_conclusion_counts_as_a_changed_finding(world):
    later, previous = world | {"round": 2}, as_previous(world)
    assert "The findings stand." in page_of(later | {"previous": previous})
    moved = {title: re.sub(r"\d\d%", "11%", text) for title, text in previous["findings"].items()}
    assert "their numbers have moved" in page_of(later | {"previous": previous | {"findings": moved}})
    moved["Cox regression"] = moved["Cox regression"].replace("lower", "higher")
    page = page_of(later | {"previous": previous | {"findings": moved}})
    assert "The finding has changed for Cox regression." in page


def test_each_endpoint_is_compared_with_its_own_past(binary):
    earlier = run(simulated({"large": 300}, binary=True))
    previous = as_previous(binary | {"endpoints": {"relapse": earlier}})
    files = render_report(binary | {"endpoints": {"relapse": binary}, "previous": previous})
    assert b"have not changed" in files["report.html"] and b"also ran for relapse" in files["report.html"]
    assert b"grown from 300 to 490" in files["endpoints/relapse/report.html"]


def test_a_study_with_no_other_analysis_opens_with_its_survival():
    frames = simulated({"a": 200, "b": 200})
    y = np.concatenate([y for _, y in frames.values()])
    times, survival = kaplan_meier_estimator(y["event"], y["time"])
    top = page_of(run(frames, horizons=(730,))).split("<nav")[0]
    said = re.search(r"Over all sites, survival at 2 years is (\d+)%", top)[1]
    assert int(said) == pytest.approx(100 * survival[times <= 730][-1], abs=1) and 'id="survival"' in top


def test_features_go_by_their_labels(world):
    """Only the settings and a subgroup's condition, which quote the study file, have the names."""
    files = render_report(world)
    drawn = [ElementTree.fromstring(data).itertext() for name, data in files.items() if name.endswith(".svg")]
    page = re.sub(
        "<[^>]*>", " ", files["report.html"].decode().split("<body>")[1].split("Repeating this round</h2>")[0]
    )
    assert re.findall(r"\b(?:drug|marker|stage)\b", " ".join([page, *map(" ".join, drawn)])) == []


def test_the_model_card_keeps_names_as_text(hostile):
    card = render_report(hostile | {"models": {"forest.npz": "c0ffee"}})["model/README.md"].decode()
    assert "forest.npz" in card and "c0ffee" in card and "C-index" in card.replace("\\", "")
    assert "\\<script\\>" in card and "<script>" not in card and "@cmd\\|x" in card


def test_the_slope_and_ratio_are_pooled_from_the_sites_own(binary):
    files = render_report(binary)
    found = table(files, "rules-slope-and-ratio").set_index(["site", "measure", "model"]).estimate
    own = binary["sites"]["large"]["rules"]
    assert found["large", "Calibration slope", "federated"] == own["calibration_slope"]["federated"]
    assert found["large", "Observed / expected", "local"] == own["observed_over_expected"]["local"]


@pytest.mark.parametrize(
    ("keys", "time", "words", "axis"),
    [
        ({}, 45, "45 days", "Time (days)"),
        ({}, 1, "1 day", "Time (days)"),
        ({}, 500, "500 days (16 months)", "Time (months)"),
        ({}, 548, "18 months", "Time (months)"),
        ({}, 2000, "2,000 days (5.5 years)", "Time (years)"),
        ({"time_unit": "weeks"}, 4 * 365.25 / 7, "4 years", "Time (years)"),
        ({"time_unit": "cycles"}, 400, "400 cycles", "Time (cycles)"),
        ({"time_unit": ""}, 1825, "time 1,825", "Time"),
        ({}, 1825, "5 years", "Time (years)"),
        ({"time_unit": "months"}, 60, "60 months", "Time (months)"),
        ({"time_scale": "age"}, 70 * 365.25, "age 70", "Age (years)"),
    ],
)
def test_times_are_written_in_a_handy_unit(binary, keys, time, words, axis):
    results = Results(binary | {"study": binary["study"] | keys})
    assert (results.duration(time), results.times.axis(time)[1]) == (words, axis)


def test_metrics_that_could_not_be_estimated_are_named_with_the_reason(twenty):
    gaps = table(render_report(twenty), "forest-not-estimated")
    assert list(gaps.iloc[0]) == ["Hospital 00 and Hospital 01", "all", "fewer than 5 events"]


def test_the_methods_follow_the_settings():
    forest = {"n_estimators": 7, "compatibility": "strict", "update": "constant"}
    methods = page_of(run(simulated({"a": 80, "b": 80}), analyses={"forest": forest})).split("Methods</h2>")[
        1
    ]
    assert all(words in methods for words in ("grew 14 trees", "dropped any tree", "drew 7 trees"))


@pytest.mark.parametrize("sizes", [{"a": 2, "b": 2}, {"alone": 120}])
def test_a_round_with_nothing_to_compare_says_so(sizes):
    analyses = {"forest": {"n_estimators": 10}, "rules": {"trees": 10}}
    top = page_of(run(simulated(sizes), horizons=(500,), analyses=analyses)).split("<nav")[0]
    findings = top[top.index('class="finding"') :]
    assert findings.count("cannot be told" if len(sizes) > 1 else "there is no federation") == 2


def test_the_page_stays_small_for_many_sites_and_features():
    rng = np.random.default_rng(0)
    genes = pd.DataFrame(rng.normal(size=(30, 120))).add_prefix("gene")
    files = render_report(
        run({f"s{site}": (genes.loc[:, rng.random(120) < 0.8], np.arange(30) % 2) for site in range(50)})
    )
    assert len(files["report.html"]) < 400_000
    assert table(files, "features-by-site").shape == (120, 51)
    assert set(table(files, "characteristics").group) == {"All"}


def test_the_main_figure_comes_as_an_image(binary):
    assert accuracy_image(binary).startswith(b"\x89PNG")
    assert accuracy_image(run(simulated({"a": 30}))) is None


def test_a_count_that_has_absorbed_a_rare_level_is_shown_as_a_bound():
    codes = ["common"] * 138 + ["usual"] * 60 + ["rare"] * 2
    page = page_of(run({"a": (pd.DataFrame({"code": codes}), np.arange(200) % 2)}))
    assert "≤140 (70%)" in page and ">60 (30%)" in page and "&lt;5" in page
