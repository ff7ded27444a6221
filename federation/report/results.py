"""results.json, as the report reads it."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel

from federation.protocol.participants import Profile
from federation.study.dictionary import Study

FORMAT = 2

M = TypeVar("M", bound=BaseModel)


class Results:
    def __init__(self, document: Mapping[str, Any]) -> None:
        self.document = document
        self.study = Study.model_validate(document["study"])
        self.profiles = {
            name: Profile(**{key: site[key] for key in Profile.model_fields if key in site})
            for name, site in sorted(document["sites"].items(), key=lambda item: _natural(item[0]))
        }

    @property
    def is_binary(self) -> bool:
        return self.study.outcome == "binary"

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
        return f"{time:,.10g} {self.study.time_unit}"


def _natural(name: str) -> str:
    """A sorting key that puts "site 2" before "site 10"."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(12), name)
