import json

import pytest

import fedsurv
from federation.files import publish
from federation.reporting import render_report
from tests.report.studies import HOSTILE, simulated


def written(folder, results):
    publish(folder, {"results.json": json.dumps(results).encode(), **render_report(results)}, 0)
    return folder


def test_tables_are_named_as_their_files_and_hold_names_as_given(hostile, tmp_path):
    found = fedsurv.load_round(written(tmp_path, hostile))
    assert set(found.tables) == {path.stem for path in (tmp_path / "tables").iterdir()}
    assert set(HOSTILE["levels"]) <= set(found.tables["characteristics"].level)
    accuracy = found.tables["forest-accuracy"].query("metric == 'C-index'").set_index("site").federated
    assert accuracy.to_dict() == {
        name: site["forest"]["c_index"]["federated"] for name, site in hostile["sites"].items()
    }
    assert "the survival forest" in repr(found) and "<script>" not in found._repr_html_()
    assert "<svg" in found.plot("forest-accuracy")._repr_svg_()
    with pytest.raises(fedsurv.InputError, match="forest-accuracy"):
        found.plot("forrest")


def test_every_result_shows_its_finding_and_draws_its_figure():
    sites = simulated({"north": 250, "south": 250})
    cox = fedsurv.fit_cox(sites, ["drug", "age"], random_state=0)
    ratio = cox.summary_.hr["drug=yes"]
    effect = fedsurv.estimate_effect(
        sites, "drug", "*", [730], models="cox", random_state=0, time_unit="days"
    )
    for result, words, label in [
        (cox, f"{1 - ratio:.0%} lower when drug is “yes”", f"{ratio:.2f} ("),
        (effect, "survival to 2 years", "Time (months)"),
        # Nobody has said that these times are days.
        (fedsurv.fit_curves(sites, "drug", horizons=[730], random_state=0), "At time 730,", ">Time<"),
        (fedsurv.validate(cox.model_, *sites["north"], [730], time_unit="days"), "at 2 years", "at 2 years"),
    ]:
        assert words in result._repr_html_() and "<img" in result._repr_html_()
        assert label in result.plot()._repr_svg_()


@pytest.mark.parametrize(("text", "message"), [("{", "is damaged"), ('{"format": 9}', "upgrade fedsurv")])
def test_results_that_cannot_be_read_are_refused(tmp_path, text, message):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(fedsurv.InputError, match=message):
        fedsurv.load_round(tmp_path)


def test_a_study_that_cannot_run_raises_the_commands_error(tmp_path):
    (tmp_path / "study.yaml").write_text("name: study\n")
    with pytest.raises(fedsurv.FedsurvError, match="sites"):
        fedsurv.run_study(tmp_path)
