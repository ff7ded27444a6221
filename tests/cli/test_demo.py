from federation.site.checking import check_study
from fedsurv.commands import demo


def test_the_demo_drafts_all_of_gbsg2_with_every_analysis(tmp_path, monkeypatch):
    """Running the draft, from a wheel, is `make wheel-check`."""
    studies = []
    monkeypatch.setattr(demo, "run", lambda study, out: studies.append(study))
    demo.demo(tmp_path)
    checked = check_study(studies[0])
    checked.problems.stop_if_any()
    sites = checked.sites.values()
    assert (sum(site.patients for site in sites), sum(site.events for site in sites)) == (686, 299)
    assert len({site.features for site in sites}) > 1
    assert set(checked.study.analyses) == {"forest", "rules", "causal"}
