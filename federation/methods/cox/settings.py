"""What `analyses: {cox: ...}` may hold, and why a study could not fit it."""

from collections.abc import Collection, Iterator
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, field_validator

from federation.study.dictionary import Label, Study
from federation.study.problems import listed, suggestion
from federation.study.settings import Settings

MAX_COLUMNS = 300
Knots = Annotated[int, Field(ge=3, le=7)] | Annotated[tuple[float, ...], Field(min_length=3, max_length=7)]


class CoxSettings(Settings):
    terms: tuple[Label, ...] | None = Field(default=None, min_length=1)
    """Features, and interactions written `a:b`. By default, every feature that is not in `strata`."""
    model: Literal["cox", "fine_gray"] = "cox"
    """With competing events, `cox` is the cause-specific model. A binary outcome gets logistic regression."""
    reference: dict[Label, Label] = Field(default_factory=dict)
    """The level of a category that the others are compared with, if not its first."""
    splines: dict[Label, Knots] = Field(default_factory=dict)
    """Numbers that enter as restricted cubic splines, each with its knots or how many."""
    per: dict[Label, PositiveFloat] = Field(default_factory=dict)
    """The increase in a number that its ratio refers to, if not 1."""
    strata: tuple[Label, ...] = ()
    """Features each of whose values has a baseline hazard of its own, as each site has."""
    robust: bool = False
    imputations: int = Field(default=20, ge=0, le=200)
    """With 0, patients who lack a value are left out."""

    @field_validator("terms", "strata", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    def named(self) -> set[str]:
        """Every name that could be meant as a feature."""
        return {name.strip() for term in self.terms or () for name in (term, *term.split(":"))} | {
            *self.strata
        }

    def factors(self, study: Study) -> list[tuple[str, ...]]:
        """The features of each term."""
        terms = self.terms or [name for name in study.features if name not in self.strata]
        return [
            (term,) if term in study.features else tuple(map(str.strip, term.split(":"))) for term in terms
        ]


def problems(study: Study, settings: CoxSettings, columns: Collection[str] = ()) -> list[str]:
    """`columns` are further names that a misspelt one may have meant."""
    terms = settings.factors(study)
    used = {name for term in terms for name in term}
    unknown = sorted({*used, *settings.strata} - study.features.keys())
    if unknown:
        return [
            f"`{name}` is not a feature.{suggestion(name, {*study.features, *columns} - {name})}"
            for name in unknown
        ]
    return [*_of_terms(terms, settings), *_of_features(study, settings, used), *_of_model(study, settings)]


def _of_terms(terms: list[tuple[str, ...]], settings: CoxSettings) -> Iterator[str]:
    if not terms:
        yield "`terms` needs at least one feature."
    sets = [frozenset(term) for term in terms]
    for position, (term, own) in enumerate(zip(terms, sets, strict=True)):
        name = ":".join(term)
        if own in sets[:position] or len(own) < len(term):
            yield f"`{name}` repeats a term or a feature; list each once."
        elif len(own) == 1 and name in settings.strata:
            yield f"`{name}` is among both `terms` and `strata`; a stratum has no ratio, so keep one."
        for part in (own - {feature} for feature in term):
            if part and part not in sets and not part <= set(settings.strata):
                yield f"The interaction `{name}` needs `{':'.join(sorted(part))}` among `terms` too."


def _of_features(study: Study, settings: CoxSettings, used: set[str]) -> Iterator[str]:
    for key, given in (
        ("reference", settings.reference),
        ("splines", settings.splines),
        ("per", settings.per),
    ):
        for name in given:
            if name not in used:
                yield f"`{key}` names `{name}`, which is not among the terms.{suggestion(name, used)}"
            elif study.features[name].is_category != (key == "reference"):
                yield f"`{key}` does not suit `{name}`, which is a {study.features[name].type}."
    for name, level in settings.reference.items():
        if name in used and (levels := study.features[name].levels) and level not in levels:
            yield f"`{name}` has no level `{level}`; choose its `reference` from {listed(levels, 12)}."
    for name, knots in settings.splines.items():
        if isinstance(knots, tuple) and list(knots) != sorted(set(knots)):
            yield f"The knots of `{name}` must ascend."
    for name in settings.strata:
        if not (study.features[name].is_category or study.features[name].integer):
            yield f"`strata` takes categories and whole numbers, and `{name}` is neither."


def _of_model(study: Study, settings: CoxSettings) -> Iterator[str]:
    if settings.imputations == 1:
        yield "One imputation would understate the variance; set `imputations` to 0, or to 2 or more."
    if study.outcome == "binary" and (settings.model == "fine_gray" or settings.strata):
        yield "A binary outcome gets logistic regression, so leave out `model` and `strata`."
