"""Format 1 held each site's rounded counts, in which zero stood for any count under `min_cell`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from federation.methods.describe.results import Description
from federation.models.characteristics import ALL, Column, Entry
from federation.models.curve_estimates import SampledCurve


def upgrade(document: dict[str, Any]) -> None:
    columns, curves = [], {"All sites": document["describe"]["curve"]}
    for name, site in document["sites"].items():
        curves[name] = site["describe"].pop("curve")
        if found := site["describe"].pop("characteristics"):
            entries = _entries(site, found, document["study"]["features"])
            sizes = {key: site[key] for key in ("patients", "min_cell")}
            columns.append(Column(name=name, kind="site", entries=entries, **sizes))
    overall = Column(
        name=ALL,
        kind="all",
        patients=sum(column.patients for column in columns),
        min_cell=max(site["min_cell"] for site in document["sites"].values()),
        entries={
            name: _combined(held)
            for name in document["study"]["features"]
            if (held := [entry for column in columns if (entry := column.entries.get(name))])
        },
    )
    sampled = [
        SampledCurve(name=name, estimate=curve["survival"], **curve)
        for name, curve in curves.items()
        if curve
    ]
    description = Description(characteristics=[overall, *columns], curves=sampled)
    document["describe"] = description.model_dump(mode="json")


def _entries(
    site: Mapping[str, Any], found: Mapping[str, Any], features: Mapping[str, Any]
) -> dict[str, Entry | None]:
    entries: dict[str, Entry | None] = {}
    for name, missing, mean, sd in zip(
        site["features"], found["missing"], found["mean"], found["sd"], strict=True
    ):
        entries[name] = entry = Entry(patients=site["patients"], missing=missing or None, mean=mean, sd=sd)
        if any(counts := found["levels"].get(name, ())):
            levels = features[name]["levels"]
            entry.levels = {level: count or None for level, count in zip(levels, counts, strict=True)}
            entry.at_most = levels[np.argmax(counts)] if 0 in counts else None
    return entries


def _combined(entries: Sequence[Entry]) -> Entry:
    def total(counts: Sequence[int | None]) -> int | None:
        return sum(filter(None, counts)) or None

    levels = dict.fromkeys(level for entry in entries for level in entry.levels)
    combined = Entry(
        patients=sum(entry.patients for entry in entries),
        missing=total([entry.missing for entry in entries]),
        levels={level: total([entry.levels.get(level) for entry in entries]) for level in levels},
    )
    if numbers := [(each.patients - (each.missing or 0), each.mean, each.sd) for each in entries if each.sd]:
        weights, means, sds = np.array(numbers).T
        combined.mean = float(np.average(means, weights=weights))
        combined.sd = float(np.sqrt(np.average(sds**2 + (means - combined.mean) ** 2, weights=weights)))
    return combined
