"""results.json, as the report reads it."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel

from federation.protocol.participants import Profile
from federation.report.times import TimeScale
from federation.study.dictionary import Study

FORMAT = 2

M = TypeVar("M", bound=BaseModel)


class Results:
    def __init__(self, document: Mapping[str, Any]) -> None:
        self.document = document
        self.study = Study.model_validate(document["study"])
        self.times = TimeScale(self.study.time_unit, self.study.time_scale == "age")
        self.profiles = {
            name: Profile(**{key: site[key] for key in Profile.model_fields if key in site})
            for name, site in sorted(document["sites"].items(), key=lambda item: _natural(item[0]))
        }

    @property
    def is_binary(self) -> bool:
        return self.study.outcome == "binary"

    @property
    def is_format_1(self) -> bool:
        """Whether the round was run by the first release, whose methods differed."""
        return self.document.get("written_in_format") == 1

    @property
    def competing(self) -> bool:
        """Whether risks are cumulative incidences. The first release took competing events as censoring."""
        return not self.is_format_1 and any(profile.competing for profile in self.profiles.values())

    def label(self, feature: str, unit: bool = True) -> str:
        """As in "Age at surgery (years)"."""
        known = self.study.features.get(feature)
        name = (known and known.label) or feature
        return f"{name} ({known.unit})" if unit and known and known.unit else name

    def labelled(self, note: str) -> str:
        """A sentence that quotes features in backticks, with their labels in place of those."""
        return re.sub("`([^`]*)`", lambda quoted: self.term(quoted[1]), note)

    def term(self, name: str) -> str:
        """A feature, "feature=level" or "feature missing", with the feature's label."""
        splits = ((name[: at.start()], name[at.end() :]) for at in re.finditer("=| (?=missing$)", name))
        for feature, level in () if name in self.study.features else splits:
            if feature in self.study.features:
                return f"{self.label(feature, unit=False)}: {level}"
        return self.label(name, unit=False)

    def settings(self, analysis: str, kind: type[M]) -> M:
        return kind.model_validate(self.study.analyses[analysis])

    def overall(self, analysis: str, kind: type[M]) -> M:
        return kind.model_validate(self.document[analysis])

    def by_site(self, analysis: str, kind: type[M]) -> dict[str, M]:
        sites = self.document["sites"]
        return {
            name: kind.model_validate(sites[name][analysis])
            for name in self.profiles
            if analysis in sites[name]
        }

    def largest(self, count: int, among: Mapping[str, object] | None = None) -> list[str]:
        """Up to `count` sites with the most patients, in their usual order."""
        names = list(self.profiles if among is None else among)
        kept = set(sorted(names, key=lambda name: -(self.profiles[name].patients or 0))[:count])
        return [name for name in names if name in kept]

    def patients(self, site: str) -> str:
        profile = self.profiles[site]
        return f"<{profile.min_cell}" if profile.patients is None else f"{profile.patients:,}"

    def events(self, site: str) -> str:
        """A hidden count may be small or nearly everybody, so it is not shown as small."""
        events = self.profiles[site].events
        return "withheld" if events is None else f"{events:,}"

    def duration(self, time: float) -> str:
        return self.times.written(time)


def _natural(name: str) -> str:
    """A sorting key that puts "site 2" before "site 10"."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(12), name)


def endpoint_folder(endpoint: str) -> str:
    """Where in the output folder an endpoint's report, tables and models lie."""
    return f"endpoints/{endpoint}/" if endpoint else ""
