"""`fedsurv init` and `fedsurv describe`, as plain functions."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from federation.errors import InputError
from federation.intake import cells
from federation.intake.counts import Counts
from federation.intake.drafting.consistency import check_named_columns, check_outcomes
from federation.intake.drafting.description import Description, SiteSketch
from federation.intake.drafting.harmonising import Variable
from federation.intake.drafting.request import Request
from federation.intake.drafting.survey import survey
from federation.intake.drafting.text import site_text, study_text
from federation.intake.drafting.variables import Selection, select_variables
from federation.intake.ranges import ages_within, horizons_within
from federation.study.arms import treated_level
from federation.study.dictionary import Feature, Study
from federation.study.documents import read_document
from federation.study.files import SiteFile
from federation.study.limits import MAX_SITES
from federation.study.mapping import Share, Source
from federation.study.names import safe_name
from federation.study.policy import Policy
from federation.study.problems import Problems, listed, suggestion
from federation.study.units import factor

DESCRIPTION_SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True)
class Draft:
    study_path: Path
    study: Study
    notes: list[str]
    """What was decided for the user, who should read it."""
    counts: dict[str, Counts]
    """Of the sites whose own files were read."""
    left_out: dict[str, str]


@dataclass(frozen=True)
class _Place:
    """A site, in the file at position `at`."""

    at: int
    sketch: SiteSketch

    def records(self, variable: Variable) -> bool:
        return self.at in variable.sources and variable.sources[self.at].column not in self.sketch.lacks


def export_description(file: Path, out: Path, request: Request, min_cell: int) -> Description:
    """Write what `draft_study` needs to know of a file, and nothing that points at a patient."""
    description = survey(file, request, min_cell)
    if request.features:
        kept = select_variables([description], request).variables
        columns = {variable.name: description.columns[variable.name] for variable in kept}
        sites = [
            s.model_copy(update={"lacks": tuple(n for n in s.lacks if n in columns)})
            for s in description.sites
        ]
        description = description.model_copy(
            update={"columns": columns, "left_out": {}, "sites": tuple(sites)}
        )
    content = {"format": description.format} | description.model_dump(mode="json", exclude_defaults=True)
    heading = (
        "# A description of one site's file, for `fedsurv init`. Ranges and times are rounded, and every\n"
        f"# level but 0, 1 and 2 is shared by at least {min_cell} patients. Read it before you send it.\n"
    )
    _write_new(
        {out: heading + yaml.safe_dump(content, sort_keys=False, allow_unicode=True, default_flow_style=None)}
    )
    return description


def draft_study(paths: Sequence[Path], out: Path, request: Request) -> Draft:
    """Write `out/study.yaml` and `out/sites/NAME.yaml` from data files or exported descriptions."""
    files = _describe_all(paths, request)
    check_outcomes(files)
    check_named_columns(files, request)
    places = _name_sites(files)
    selection = select_variables(files, request)
    notes = [note for file in files for note in file.notes] + selection.notes

    is_survival = files[0].outcome.has_time
    named = [file.outcome.time_unit or ("days" if file.outcome.start else "") for file in files]
    unit: str = next((given for given in (request.time_unit, *named) if given), "days")
    if is_survival and not all(named):
        notes.append(f"Follow-up is taken to be in {unit}. If it is not, draft again with --time-unit.")
    on_age_scale = any(file.outcome.age for file in files)
    named = [given or unit for given in named]
    if on_age_scale:
        files = [_in_unit(file, given) for file, given in zip(files, named, strict=True)]
        unit = "years"
    to_unit = [factor(given, unit) or 1 for given in named]
    follow_up = {name: place.sketch.follow_up * to_unit[place.at] * 1.01 for name, place in places.items()}
    reach = _common_follow_up(follow_up.values())
    horizons = ages_within(reach) if on_age_scale else horizons_within(reach, unit) if is_survival else ()

    treatment = selection.treatment
    treated = _treated(treatment.feature, request.treated, notes) if treatment else 0
    position = selection.variables.index(treatment) if treatment else None
    if request.anonymise:
        selection.variables = [
            v.anonymised(f"feature_{n}") for n, v in enumerate(selection.variables, start=1)
        ]
    analyses: dict[str, dict[str, Any]] = {"forest": {}, "rules": {}} if is_survival else {"rules": {}}
    if position is not None:
        if not is_survival:
            raise InputError("--treatment compares survival curves, so it needs --time.")
        target = _find_target(request.target, places)
        times = horizons_within(min(follow_up.get(target, reach), max(horizons, default=0)), unit)
        treatment = selection.variables[position]
        analyses["causal"] = _causal(selection.variables, treatment, target, places, notes)
        analyses["causal"]["treated"] = treatment.feature.levels[treated]
        analyses["causal"] |= {"times": times} if times != horizons else {}

    study = Study(
        name=safe_name(out.resolve().name, "study"),
        sites=tuple(places),
        outcome="survival" if is_survival else "binary",
        time_unit=unit,
        time_scale="age" if on_age_scale else "follow-up",
        horizons=horizons,
        features={variable.name: variable.feature for variable in selection.variables},
        analyses=analyses,
    )
    texts = {out / "study.yaml": study_text(study)}
    for name, place in places.items():
        site_file = _site_file(name, place, files[place.at], selection, out)
        texts[out / "sites" / f"{name}.yaml"] = site_text(site_file)
    _write_new(texts)
    counts = {
        name: replace(
            found,
            follow_up=found.follow_up * to_unit[place.at],
            features=sum(map(place.records, selection.variables)),
        )
        for name, place in places.items()
        if (found := place.sketch.counts)
    }
    return Draft(out / "study.yaml", study, list(dict.fromkeys(notes)), counts, selection.left_out)


def _describe_all(paths: Sequence[Path], request: Request) -> list[Description]:
    problems, files = Problems(), []
    if not 0 < len(paths) <= MAX_SITES:
        raise InputError(f"Give from 1 to the limit of {MAX_SITES} files.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("A file is given twice, so its patients would count twice; give each once.")
    for path in paths:
        with problems.gather():
            if path.suffix.lower() in DESCRIPTION_SUFFIXES:
                files.append(read_document(path, Description))
            elif not request.event:
                raise InputError("Name the outcome's column with --event COLUMN or --event COLUMN=VALUE.")
            else:
                files.append(survey(path, request, Policy().min_cell))
    problems.stop_if_any()
    return files


def _in_unit(file: Description, unit: str) -> Description:
    outcome = file.outcome.model_copy(update={"time_unit": unit if file.outcome.time else ""})
    return file.model_copy(update={"outcome": outcome})


def _common_follow_up(follow_ups: Iterable[float]) -> float:
    """What three quarters of the sites reach. One that has barely begun does not shorten the study."""
    limits = sorted(filter(None, follow_ups)) or [0]
    limits = [limit for limit in limits if limit >= limits[len(limits) // 2] / 4]
    return limits[len(limits) // 4]


def _name_sites(files: Sequence[Description]) -> dict[str, _Place]:
    places: dict[str, _Place] = {}
    taken = set()
    for at, file in enumerate(files):
        for sketch in file.sites:
            stem = safe_name(sketch.name, "site")
            names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
            name = next(name for name in names if name.lower() not in taken)
            if any(sketch.value and sketch.value == place.sketch.value for place in places.values()):
                raise InputError(f"Site {stem} has rows in more than one file; put each site's in one.")
            taken.add(name.lower())
            places[name] = _Place(at, sketch)
    if len(places) > MAX_SITES:
        raise InputError(f"The files hold {len(places):,} sites, past the limit of {MAX_SITES}.")
    return places


def _find_target(target: str | None, places: Mapping[str, _Place]) -> str:
    if target is None:
        raise InputError(f"--treatment needs --target, one of {listed(list(places), 20)}, or '*' for all.")
    if target == "*":
        return target
    # A value of the site column comes first, since several can have the same safe name.
    names = {cells.key(name): name for name in places}
    names |= {cells.key(place.sketch.value): name for name, place in places.items() if place.sketch.value}
    if found := names.get(cells.key(target)) or names.get(cells.key(safe_name(target, ""))):
        return found
    hint = suggestion(target, places) or f" Choose from {listed(list(places), 20)}."
    raise InputError(f"--target `{target}` is not a site.{hint}")


def _causal(
    variables: Sequence[Variable],
    treatment: Variable,
    target: str,
    places: Mapping[str, _Place],
    notes: list[str],
) -> dict[str, Any]:
    held = {name: [v.name for v in variables if place.records(v)] for name, place in places.items()}
    if target == "*":
        common = set.intersection(*(set(own) for own in held.values() if treatment.name in own))
        held = {target: [v.name for v in variables if v.name in common]}
    if treatment.name not in held[target]:
        raise InputError(f"The target {target} does not record the treatment `{treatment.name}`.")
    for name, own in held.items():
        if lacking := sorted({*held[target]} - {*own}):
            notes.append(
                f"Site {name} does not record {listed([f'`{each}`' for each in lacking])}, so the causal "
                "analysis leaves it out, unless that is a covariate which you remove from `confounders`."
            )
    confounders = [name for name in held[target] if name != treatment.name]
    return {"treatment": treatment.name, "target": target, "confounders": confounders}


def _treated(treatment: Feature, declared: str | None, notes: list[str]) -> int:
    """The treated level's position. It only says which curve is subtracted, and the report names both."""
    treated = treated_level(treatment, declared)
    if treated is not None:
        return treated
    control, other = treatment.levels
    if declared:
        raise InputError(f"--treated must be {control} or {other}.")
    notes.append(
        f"Effects are drafted as {other} against {control}. To reverse that, change `treated` in study.yaml."
    )
    return 1


def _site_file(name: str, place: _Place, file: Description, selection: Selection, out: Path) -> SiteFile:
    share = None
    if file.site_column and place.sketch.value:
        first = place.sketch == file.sites[0]
        share = Share(column=file.site_column, value=(place.sketch.value,), count_unassigned=first)
    return SiteFile(
        name=name,
        data=_data_path(file, out.resolve()),
        reading=file.reading,
        id=file.id,
        merge_rows=file.merge_rows,
        keep=file.keep,
        not_used={
            column: reason for column, reason in selection.not_used[place.at].items() if column != file.id
        },
        site_rows=share,
        outcome=(file.outcome,),
        columns={
            v.name: _with_codes(v.sources[place.at], file)
            for v in selection.variables
            if place.at in v.sources
        },
    )


def _with_codes(source: Source, file: Description) -> Source:
    codes = {"missing": file.missing.get(source.column, ()), "real": file.real.get(source.column, ())}
    return source.model_copy(update=codes) if any(codes.values()) else source


def _data_path(file: Description, out: Path) -> Path:
    """Relative when the data lie beside the study, so that the two can move together."""
    if file.path is None:
        return Path("..", Path(file.file).name)
    near = file.path.is_relative_to(out.parent) and out.parent != out.parent.parent
    return Path(os.path.relpath(file.path, out / "sites")) if near else file.path


def _write_new(texts: Mapping[Path, str]) -> None:
    """Write all the files, or none if that would change one."""
    changed = [
        str(path) for path, text in texts.items() if path.exists() and path.read_bytes() != text.encode()
    ]
    if changed:
        raise InputError(
            f"Nothing was written, because that would overwrite {listed(changed, 3)}. Choose another --out, "
            "or delete what you no longer need."
        )
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
