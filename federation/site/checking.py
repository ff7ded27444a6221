"""Everything that can be found wrong with a study before any training."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from federation.errors import InputError
from federation.intake import cells
from federation.intake.alignment import inspect_cohort, read_cohort
from federation.intake.cohort import Cohort
from federation.intake.columns import Table
from federation.intake.counts import Counts
from federation.intake.doubts import doubtful_features, doubtful_levels
from federation.intake.tables import read_table
from federation.protocol.scales import Scales, measure_scales, mismatches
from federation.protocol.site import Site
from federation.round import plan
from federation.study.dictionary import Study
from federation.study.files import SiteFile, load_site_file, load_study, local_site_files, study_file
from federation.study.mapping import Reading
from federation.study.problems import Problems, counted, listed


@dataclass
class Checked:
    """For the person who holds these sites' files, so no count is suppressed."""

    study: Study
    sites: dict[str, Counts] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """Columns of the data files, each with the reason."""
    problems: Problems = field(default_factory=Problems)


def check_study(path: Path, site_paths: Sequence[Path] = ()) -> Checked:
    """Check the study file with the given site files or, by default, with those that lie beside it."""
    checked = Checked(_load_or_explain(path))
    study, problems = checked.study, checked.problems
    planned = []
    with problems.gather():
        planned = plan(study)
    expected = {} if site_paths else {site_path: name for name, site_path in local_site_files(path).items()}
    site_files: list[SiteFile] = []
    scales: dict[str, Scales] = {}
    holders: dict[bytes, str] = {}
    unused: dict[str, dict[str, str]] = {}
    for site_path in site_paths or list(expected):
        with problems.gather():
            site_files.append(site_file := load_site_file(site_path))
            name = site_file.name
            if name != expected.get(site_path, name):
                raise InputError(f"{site_path.name}: `name` must be {expected[site_path]}, like the file.")
            if site_file.study != study_file(path).resolve() and not site_file.study.is_file():
                problems.add(f"{site_path.name}: `study` leads to no file; correct the path.")
            known = len(problems.messages)
            unused[name] = problems.unused = {}
            if (found := inspect_cohort(site_file, study, problems)) is None:
                continue
            cohort, inputs = found
            scales[name] = measure_scales(cohort, site_file.policy.min_cell, site_file.confirmed)
            if len(problems.messages) > known:
                continue
            counts = Counts.of(cohort.event, cohort.competing_event, cohort.time - cohort.entry)
            checked.sites[name] = replace(counts, features=len(cohort.features), excluded=cohort.excluded)
            checked.notes += [f"Site {name}: {note}" for note in _site_notes(site_file, cohort, study)]
            for endpoint in study.secondary_endpoints:
                other, _ = read_cohort(site_file.for_endpoint(endpoint), study)
                checked.notes.append(
                    f"Site {name}: for `{endpoint}` it has {counted(len(other), 'patient')} and "
                    f"{counted(other.event.sum(), 'event')}."
                )
            twin = holders.setdefault(cohort.row_hashes.tobytes(), name)
            if twin != name and len(cohort) >= site_file.policy.min_cell:
                checked.notes.append(f"Sites {twin} and {name} hold the very same rows; check their `data`.")
            # Nothing is released here, so the secret need not be the site's own.
            site = Site(name, study, cohort, inputs, site_file.policy, secret=b"check")
            for analysis, settings in planned:
                with problems.gather():
                    analysis.check_site(site, settings)
    checked.left_out = _left_out(unused)
    checked.notes += problems.notes
    checked.notes += [
        note for name, feature in study.features.items() for note in doubtful_levels(name, feature)
    ]
    for message in mismatches(study, scales):
        problems.add(message)
    here = {*expected.values(), *(site_file.name for site_file in site_files)}
    if elsewhere := [name for name in study.sites if name not in here]:
        checked.notes.append(
            f"No site file is here for {listed(elsewhere, 20)}. Run `fedsurv check` where each lies; units "
            "are compared across all sites when a round starts."
        )
    elif not problems.messages:
        checked.notes += _unclaimed_rows(site_files)
    return checked


def _left_out(unused: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    sites: dict[str, list[str]] = defaultdict(list)
    for site, reasons in unused.items():
        for column in reasons:
            sites[column].append(site)
    return {
        column: unused[names[0]][column] + (f" (at {listed(names)})" if len(names) < len(unused) else "")
        for column, names in sites.items()
    }


def _unclaimed_rows(site_files: Sequence[SiteFile]) -> list[str]:
    """Rows of a shared file whose site is new, withdrawn or misspelt, and which no site therefore counts."""
    claims: dict[tuple[Path, Reading, str], list[str]] = defaultdict(list)
    for site_file in site_files:
        if share := site_file.site_rows:
            claims[site_file.data, site_file.reading, share.column] += share.value
    notes = []
    for (path, reading, name), values in claims.items():
        others = [column for file in site_files if file.data == path for column in file.outcome[0].columns]
        column = Table(read_table(path, reading, [name, *others], [name]), reading, Problems()).column(name)
        if column and (unclaimed := ~column.is_in([*values, *cells.MISSING, *reading.missing])).any():
            names = listed(sorted(set(column.keys()[unclaimed])))
            notes.append(
                f"No site of the study claims {counted(unclaimed.sum(), 'row')} of {path.name}: {names}."
            )
    return notes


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
    notes = doubtful_features(cohort)
    if not cohort.features:
        notes.append("it records none of the study's features, so its model cannot tell patients apart.")
    if cohort.sparse:
        notes.append(f"too few patients have {listed(cohort.sparse)}, which counts as not collected there.")
    if len(cohort) < site_file.policy.min_cell:
        notes.append(
            f"with {counted(len(cohort), 'patient')} it releases nothing, and still receives a model."
        )
    elif len(set(cohort.event.tolist())) == 1:
        who = "everybody" if cohort.event[0] else "nobody"
        notes.append(f"{who} has the event. If that is unexpected, check `event_codes`.")
    if late := [f"{horizon:g}" for horizon in study.horizons if horizon > cohort.time[-1]]:
        notes.append(f"follow-up ends before the horizon at {late[0]} {study.time_unit}.")
    return notes
