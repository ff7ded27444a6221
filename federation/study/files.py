"""The two files that describe a study. Nothing here opens a data file or imports pandas."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from federation.errors import InputError
from federation.study.dictionary import Label, Study
from federation.study.documents import read_document
from federation.study.mapping import Criterion, Endpoint, OneOrMore, Reading, Share, Source
from federation.study.names import NAME_RULE, is_safe_name
from federation.study.operation import SiteOperation
from federation.study.policy import Policy
from federation.study.problems import Problems, suggestion
from federation.study.units import DAYS


def _safe_name(name: str) -> str:
    if not is_safe_name(name):
        raise ValueError(f"use {NAME_RULE}")
    return name


class SiteFile(SiteOperation):
    """The contents of `sites/NAME.yaml`, which stays at its site."""

    format: Literal[1] = 1
    name: Annotated[str, AfterValidator(_safe_name)]
    study: Path = Path("../study.yaml")
    data: Path
    reading: Reading = Reading()
    id: Literal[False] | Label | None = None
    """The column that names the patient. By default, any that seems to. False says that none does."""
    merge_rows: bool = False
    """Whether rows with one `id` are read as one patient, rather than refused."""
    site_rows: Share | None = None
    keep: dict[Label, Criterion] = Field(default_factory=dict)
    outcome: OneOrMore[Endpoint] = Field(min_length=1)
    """Several endpoints make a composite one, whose event is the first of theirs."""
    secondary_outcomes: dict[Label, Annotated[OneOrMore[Endpoint], Field(min_length=1)]] = Field(
        default_factory=dict
    )
    """The same for each of the study's `secondary_endpoints`."""
    columns: dict[Label, Source]
    """By feature. A feature that is not listed is not collected here."""
    not_used: dict[Label, str] = Field(default_factory=dict)
    """The file's other columns, each with the reason, for `check` to show."""
    policy: Policy = Policy()
    confirmed: frozenset[Label] = frozenset()
    """Features, or "time", whose scale is right although it differs from the other sites'."""

    def for_endpoint(self, endpoint: str) -> "SiteFile":
        """This file with a secondary endpoint as its `outcome`, or itself for the primary one."""
        if endpoint and endpoint not in self.secondary_outcomes:
            raise InputError(
                f"Site {self.name}: the study has the endpoint `{endpoint}`; say how the site's file records "
                f"it under `secondary_outcomes` in {self.name}.yaml."
            )
        return self.model_copy(update={"outcome": self.secondary_outcomes.get(endpoint, self.outcome)})


def load_study(path: str | Path) -> Study:
    path = study_file(path)
    study = read_document(path, Study)
    problems = Problems(path.name)
    for name in (study.name, *study.sites, *study.secondary_endpoints):
        if not is_safe_name(name):
            problems.add(f"{name!r} cannot name a study, a site or an endpoint; use {NAME_RULE}.")
    if len({name.lower() for name in study.endpoints}) < len(study.endpoints):
        problems.add("`secondary_endpoints` lists a name twice, letter case apart; give each its own.")
    for name, count in Counter(name.lower() for name in study.sites).items():
        if count > 1:
            problems.add(f"`sites` lists `{name}` twice, letter case apart; give each site its own name.")
    if study.time_unit not in DAYS:
        problems.add(f"`time_unit` must be one of {', '.join(DAYS)}.")
    if study.outcome == "binary" and study.horizons:
        problems.add("a binary outcome has no `horizons`; remove them.")
    for name in study.leave_out:
        if name not in study.features:
            problems.add(
                f"`leave_out` names `{name}`, which is no feature.{suggestion(name, study.features)}"
            )
    features = {name: feature for name, feature in study.features.items() if name not in study.leave_out}
    if not features:
        problems.add("`features` is empty; declare at least one.")
    _check_window(study, problems)
    has_expressions = study.derived or study.eligibility or study.subgroups
    read = _check_expressions(study, problems) if has_expressions else set()
    problems.stop_if_any()
    auxiliary = {name: study.features[name] for name in sorted(read - features.keys())}
    return study.model_copy(update={"features": features, "auxiliary": auxiliary})


def _check_window(study: Study, problems: Problems) -> None:
    if (study.landmark or study.max_follow_up) and (study.outcome == "binary" or study.time_scale == "age"):
        problems.add("`landmark` and `max_follow_up` need survival on the scale of follow-up; remove them.")
    if study.max_follow_up and max(study.horizons, default=0) > study.max_follow_up:
        problems.add("a horizon lies beyond `max_follow_up`; remove it from `horizons`.")


def _check_expressions(study: Study, problems: Problems) -> set[str]:
    """Returns the features that shape the cohort through them."""
    from federation.study.expressions import Expression  # Most commands need no NumPy.

    read: set[str] = set()
    for name, text in study.eligibility.items():
        with problems.gather():
            criterion = Expression(text, study.features, f"{problems.where}`eligibility.{name}`")
            criterion.holds({}, 0)
            read |= criterion.names
    analysed = {name: feature for name, feature in study.features.items() if name not in study.leave_out}
    for name, text in study.subgroups.items():
        with problems.gather():
            Expression(text, analysed, f"{problems.where}`subgroups.{name}`").holds({}, 0)
    pending = set(study.derived)
    for name, text in study.derived.items():
        with problems.gather():
            where = f"{problems.where}`derived.{name}`"
            if name not in study.features:
                raise InputError(f"{where}: declare it under `features` too, with its range or levels.")
            formula = Expression(text, study.features, where)
            formula.values(study.features[name], {}, 0)
            if later := formula.names & pending:
                raise InputError(f"{where}: it reads `{min(later)}`, so derive that above it.")
            read |= formula.names
        pending.remove(name)
    return read


def load_site_file(path: str | Path) -> SiteFile:
    """`study` and `data` come back as absolute paths, resolved against the file's folder."""
    site_file = read_document(Path(path), SiteFile)
    folder = Path(path).absolute().parent
    paths = {"study": site_file.study, "data": site_file.data}
    return site_file.model_copy(
        update={key: (folder / given.expanduser()).resolve() for key, given in paths.items()}
    )


def local_site_files(study_path: str | Path) -> dict[str, Path]:
    """The study's sites whose file lies in `sites/` beside the study file."""
    folder = study_file(study_path).absolute().parent / "sites"
    paths = {name: folder / f"{name}.yaml" for name in load_study(study_path).sites}
    return {name: path for name, path in paths.items() if path.is_file()}


def study_file(path: str | Path) -> Path:
    """A study can be named by its folder."""
    return Path(path) / "study.yaml" if Path(path).is_dir() else Path(path)
