"""The shape that every method shares."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from federation.protocol.participants import Profiles
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.protocol.steps import Step
from federation.report.blocks import Section
from federation.report.results import Results
from federation.study.dictionary import Study
from federation.study.settings import Settings

S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class Findings:
    """An analysis's part of results.json: `overall` under its name, `by_site` under each site's."""

    overall: BaseModel
    by_site: Mapping[str, BaseModel] = field(default_factory=dict)
    models: Mapping[str, bytes] = field(default_factory=dict)
    """The consortium's models, made from releases alone, by their file names in the round's model/."""


@dataclass(frozen=True)
class Analysis(Generic[S]):
    name: str
    settings: type[S]
    """What `analyses: {name: ...}` in the study file may hold."""
    steps: tuple[Step, ...]
    run: Callable[[Sites, Profiles, S], Findings]
    """The coordinator's side."""
    problems: Callable[[Study, S], list[str]] = lambda study, settings: []
    """Why the study cannot run this analysis, found before any site is asked."""
    check: Callable[[Sites, Profiles, S], None] = lambda sites, profiles, settings: None
    """Raises if the sites' data cannot answer the question. A round calls it before any analysis runs."""
    section: Callable[[Results], Section] | None = None
    """Its part of the report, from results.json."""
    check_site: Callable[[Site, S], None] = lambda site, settings: None
    """Raises the InputError with which this site's data would stop the round, for `fedsurv check`."""
    upgrade: Callable[[dict[str, Any]], None] = lambda document: None
    """Rewrites its part of a results.json of format 1, in place, as this release would write it."""
