"""Everything that can be found wrong with a study before any training."""

from dataclasses import dataclass, field
from pathlib import Path

from federation.errors import InputError
from federation.round import plan
from federation.study.alignment import read_cohort
from federation.study.cohort import Cohort
from federation.study.dictionary import Study
from federation.study.files import SiteFile, load_site_file, load_study, local_site_files, study_file
from federation.study.problems import Problems, counted, listed
from federation.study.scales import Scales, measure_scales, mismatches


@dataclass(frozen=True)
class SiteCounts:
    patients: int
    events: int
    features: int
    excluded: dict[str, int]


@dataclass
class Checked:
    """For the person who holds these sites' files, so no count is suppressed."""

    study: Study
    sites: dict[str, SiteCounts] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    problems: Problems = field(default_factory=Problems)


def check_study(path: Path) -> Checked:
    """Check the study file, and every site whose file lies beside it."""
    checked = Checked(_load_or_explain(path))
    study, problems = checked.study, checked.problems
    with problems.gather():
        plan(study)
    paths = local_site_files(path)
    scales: dict[str, Scales] = {}
    holders: dict[bytes, str] = {}
    for name, site_path in paths.items():
        with problems.gather():
            site_file = load_site_file(site_path)
            if site_file.name != name:
                raise InputError(f"{site_path.name}: `name` must be {name}, like the file.")
            cohort, _ = read_cohort(site_file, study)
            events = int(cohort.event.sum())
            checked.sites[name] = SiteCounts(len(cohort), events, len(cohort.features), cohort.excluded)
            checked.notes += [f"Site {name}: {note}" for note in _site_notes(site_file, cohort, study)]
            scales[name] = measure_scales(cohort, site_file.policy.min_cell, site_file.confirmed)
            twin = holders.setdefault(cohort.row_hashes.tobytes(), name)
            if twin != name and len(cohort) >= site_file.policy.min_cell:
                checked.notes.append(f"Sites {twin} and {name} hold the very same rows; check their `data`.")
    for message in mismatches(study, scales):
        problems.add(message)
    if elsewhere := [name for name in study.sites if name not in paths]:
        checked.notes.append(
            f"No site file is here for {listed(elsewhere, 20)}. Run `fedsurv check` where each lies; units "
            "are compared across all sites when a round starts."
        )
    return checked


def _load_or_explain(path: Path) -> Study:
    """The data cannot be judged without the study file, but the site files' own keys can."""
    problems = Problems()
    with problems.gather():
        return load_study(path)
    for site_path in sorted(study_file(path).parent.glob("sites/*.yaml")):
        with problems.gather():
            load_site_file(site_path)
    raise problems.error()


def _site_notes(site_file: SiteFile, cohort: Cohort, study: Study) -> list[str]:
    notes = []
    if cohort.sparse:
        notes.append(f"too few patients have {listed(cohort.sparse)}, which counts as not collected there.")
    if len(cohort) < site_file.policy.min_cell:
        notes.append(
            f"with {counted(len(cohort), 'patient')} it releases nothing, and still receives a model."
        )
    elif not cohort.event.any():
        notes.append("nobody has the event. If that is unexpected, check `event_codes`.")
    if late := [f"{horizon:g}" for horizon in study.horizons if horizon > cohort.time[-1]]:
        notes.append(
            f"follow-up ends before {study.time_unit[:-1]} {late[0]}, so accuracy is not judged from there on."
        )
    return notes
