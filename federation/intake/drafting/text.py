"""The drafted files, as commented YAML. Users' text enters only through `_flow`."""

import re
from typing import Any

import yaml

from federation.study.dictionary import Study
from federation.study.files import SiteFile
from federation.study.mapping import Source

_OPERATION = """\
# quorum: {quorum}              # go on when this many sites answer; by default a round needs every site
# deadline: 21600        # seconds that the sites have for their work
# schedule: "0 3 * * 1"  # a round every Monday at 03:00 UTC, while `fedsurv up` runs
"""
_COLUMNS = """\
# The study's feature, then this site's column. A feature that is not listed is not collected here.
# A column can also be converted, binned or recoded:
#   size: {column: size_cm, unit: cm}               or multiply: 10
#   size: {column: size_mm, bins: [20, 50]}         into the study's three levels
#   sex: {column: SEX, codes: {1: male, 2: female}, missing: [9]}
columns:"""


def study_text(study: Study) -> str:
    lines = [
        "# The public description of the study: every site holds the same copy.",
        "# After editing, run `fedsurv check study.yaml`.",
        "format: 1",
        _entry("name", study.name),
        _entry("sites", study.sites),
        _entry("outcome", study.outcome),
    ]
    if study.outcome == "survival":
        lines += [
            _entry("time_unit", study.time_unit)
            + "  # of every site's follow-up, unless its file says otherwise",
            *([_entry("time_scale", study.time_scale)] if study.time_scale == "age" else []),
            _entry("horizons", study.horizons) + "  # the times at which accuracy is judged",
        ]
    lines += [
        "",
        "# A value outside a range, or a level that is not listed, is refused. Ranges also place the public",
        "# cut points of trees and rules, so keep them near what is plausible.",
        "features:",
        *(_entry(name, f.model_dump(exclude_defaults=True), 1) for name, f in study.features.items()),
        "leave_out: []  # features to drop without editing any site's file",
        "# derived: {ratio: a / b}  # a feature worked out from others; declare it under `features` too",
        "# eligibility: {adults: a >= 18}  # other patients are excluded, and counted",
        "",
        "analyses:",
    ]
    for name, settings in study.analyses.items():
        lines.append(f"  {name}:" if settings else f"  {name}: {{}}")
        for key, value in settings.items():
            lines.append(_entry(key, value, 2))
        if name == "causal":
            lines.append("    # Keep among the confounders only what was known before treatment.")
    return "\n".join([*lines, "", _OPERATION.format(quorum=max(1, len(study.sites) - 1))])


def site_text(site: SiteFile) -> str:
    lines = [
        "# How this site's file maps to the study. It stays at the site. Paths start at this folder.",
        "format: 1",
        _entry("name", site.name),
        _entry("study", site.study.as_posix()),
        _entry("data", site.data.as_posix()),
    ]
    reading = site.reading.model_dump(exclude_defaults=True)
    lines.append(_entry("reading", reading) if reading else "# reading: {missing: [-99], encoding: cp1250}")
    if site.id is not None:
        lines.append(_entry("id", site.id))
    if site.merge_rows:
        lines.append("merge_rows: true  # rows with one id are one patient")
    if site.site_rows:
        lines.append(_entry("site_rows", site.site_rows.model_dump(exclude_defaults=True)))
    (endpoint,) = site.outcome
    lines += [
        _entry("keep", {name: criterion.values for name, criterion in site.keep.items()})
        if site.keep
        else "# keep: {age: {min: 18}, stage: [I, II]}  # other rows are excluded, and counted",
        "",
        "outcome:",
    ]
    lines += [
        _entry(key, value, 1)
        for key, value in endpoint.model_dump(mode="json", exclude_defaults=True).items()
    ]
    if endpoint.time and not endpoint.time_unit:
        lines.append("  # time_unit: months  # if this column is not in the study's unit")
    lines += ["", _COLUMNS, *(_entry(name, _source(source), 1) for name, source in site.columns.items())]
    if not site.columns:
        lines.append("  {}")
    if site.not_used:
        lines += ["", "not_used:", *(_entry(name, reason, 1) for name, reason in site.not_used.items())]
    lines += [
        "",
        "policy:",
        _entry("min_cell", site.policy.min_cell, 1)
        + "  # nothing that leaves the site rests on fewer patients",
        "# confirmed: [time]  # features, or time, whose scale truly differs from the other sites'",
    ]
    return "\n".join([*lines, ""])


def _source(source: Source) -> Any:
    fields = source.model_dump(exclude_defaults=True)
    return fields if len(fields) > 1 else source.column


def _entry(key: str, value: Any, depth: int = 0) -> str:
    return f"{'  ' * depth}{_flow(key)}: {_flow(value)}"


def _flow(value: Any) -> str:
    if isinstance(value, str) and re.fullmatch(r"[A-Za-z]+[_0-9][A-Za-z_0-9]*", value):
        return value  # Most of a gene panel's names, which the emitter would be slow to approve.
    options = {"default_flow_style": True, "allow_unicode": True, "sort_keys": False, "width": 2**30}
    return yaml.dump([_plain(value)], Dumper=yaml.CSafeDumper, **options).strip()[1:-1]  # type: ignore[call-overload]


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 else value
