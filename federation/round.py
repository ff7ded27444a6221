"""One round of a study, from the coordinator's side, whatever carries the messages."""

from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from platform import python_version
from typing import Any, NamedTuple

from pydantic import ValidationError

from federation.methods.analysis import Analysis, Findings
from federation.methods.registry import ANALYSES
from federation.protocol.envelopes import content_hash
from federation.protocol.participants import OPENING, Profiles, introduce_sites
from federation.protocol.sites import Sites
from federation.protocol.steps import Step
from federation.report.results import FORMAT, endpoint_folder
from federation.study.dictionary import Study
from federation.study.documents import explain
from federation.study.problems import Problems, suggestion
from federation.study.settings import Settings

ALWAYS = ("describe",)
"""Every report describes its participants, so this runs whether or not the study lists it."""


class Analysed(NamedTuple):
    """What a round found for one endpoint."""

    sites: Sites
    profiles: Profiles
    findings: Mapping[str, Findings]


def plan(study: Study) -> list[tuple[Analysis, Settings]]:
    """The study's analyses with their validated settings. Raises with every problem at once."""
    problems = Problems(f"Study {study.name}")
    for name in sorted(study.analyses.keys() - ANALYSES.keys()):
        remedy = suggestion(name, ANALYSES) or f" Choose from {', '.join(ANALYSES)}."
        problems.add(f"`analyses.{name}` is not a known analysis.{remedy}")
    planned = []
    for name, analysis in ANALYSES.items():
        if name not in (*ALWAYS, *study.analyses):
            continue
        try:
            settings = analysis.settings.model_validate(study.analyses.get(name, {}))
        except ValidationError as error:
            found = explain(error, analysis.settings)
        else:
            found = analysis.problems(study, settings)
            planned.append((analysis, settings))
        for problem in found:
            problems.add(f"analyses.{name}: {problem}")
    problems.stop_if_any()
    return planned


def allowed_steps(analyses: tuple[str, ...] | None = None) -> list[Step]:
    """The steps that a site answers when it allows these analyses, or all of them."""
    names = ANALYSES if analyses is None else (*ALWAYS, *analyses)
    return [
        *OPENING,
        *(step for name, analysis in ANALYSES.items() if name in names for step in analysis.steps),
    ]


def check_questions(sites: Sites, profiles: Profiles) -> None:
    """Refuse what the sites' data cannot answer, before any analysis has run."""
    for analysis, settings in plan(sites.study):
        analysis.check(sites, profiles, settings)


def run_round(sites: Sites) -> dict[str, Any]:
    """Run the primary endpoint's analyses with no orchestration, and return the contents of results.json."""
    planned = plan(sites.study)
    profiles = introduce_sites(sites)
    check_questions(sites, profiles)
    findings = {analysis.name: analysis.run(sites, profiles, settings) for analysis, settings in planned}
    return compile_results(Analysed(sites, profiles, findings))


def consortium_models(*analysed: Analysed) -> dict[str, bytes]:
    """By their paths in the output folder."""
    return {
        f"{endpoint_folder(each.sites.endpoint)}model/{name}": data
        for each in analysed
        for found in each.findings.values()
        for name, data in found.models.items()
    }


def compile_results(primary: Analysed, *secondary: Analysed) -> dict[str, Any]:
    """The contents of results.json. Those of each secondary endpoint stand under `endpoints`."""
    endpoints = {each.sites.endpoint: _results(*each) for each in secondary}
    return _results(*primary) | ({"endpoints": endpoints} if endpoints else {})


def _results(sites: Sites, profiles: Profiles, findings: Mapping[str, Findings]) -> dict[str, Any]:
    study = sites.study
    by_site = {name: profile.model_dump(mode="json") for name, profile in profiles.items()}
    results: dict[str, Any] = {"format": FORMAT, "sites": by_site}
    for analysis, found in findings.items():
        results[analysis] = found.overall.model_dump(mode="json")
        for name, at_site in found.by_site.items():
            by_site[name][analysis] = at_site.model_dump(mode="json")
    for name, sent in sites.traffic.items():
        by_site[name]["released"] = {step: asdict(traffic) for step, traffic in sent.items()}
    settled = {analysis.name: settings.model_dump(mode="json") for analysis, settings in plan(study)}
    return results | {
        "round": sites.round,
        "models": {
            name: content_hash(data) for found in findings.values() for name, data in found.models.items()
        },
        "absent": sorted(set(study.sites) - set(sites.names)),
        "study": study.model_dump(mode="json") | {"analyses": settled},
        "study_digest": study.digest,
        "versions": {"python": python_version()}
        | {package: version(package) for package in ("fedsurv", "numpy", "scipy", "pandas", "numba")},
    }
