"""Why a model has no estimate, in words that name the term and the remedy."""

from federation.methods.cox.design import Design
from federation.methods.cox.fits import TermsFit, parts_of
from federation.methods.cox.newton import NoEstimate
from federation.methods.cox.sums import groups_behind
from federation.protocol.releases import ExactTotal
from federation.study.problems import counted, listed


def explain(name: str, fit: TermsFit, min_cell: int) -> str:
    """`name` is the one under which the fit's sums were asked for."""
    if isinstance(fit.failure, NoEstimate):
        return _without_maximum(fit, fit.failure)
    assert fit.failure is not None
    return _locked(name, fit, fit.failure, min_cell)


def constant(term: str) -> str:
    return (
        f"`{term}` does not vary within any site or stratum that has events, and each of those has a "
        "baseline of its own, so its effect cannot be estimated; leave it out."
    )


def _without_maximum(fit: TermsFit, failure: NoEstimate) -> str:
    design = fit.specification.design
    columns = [design.columns_of(fit.terms)[column] for column in failure.columns]
    label, *others = (design.labels[column] for column in columns)
    if failure.cause == "constant":
        return constant(label)
    if failure.cause == "collinear":
        named = listed([f"`{other}`" for other in others])
        return f"`{label}` is collinear with {named}: within each site it follows from them; leave one out."
    return (
        f"`{label}` separates the patients who have the event from those who do not, as a level without "
        f"events does, so its ratio has no finite estimate; {_remedy(design, design.term_of(columns[0]))}."
    )


def _locked(name: str, fit: TermsFit, total: ExactTotal, min_cell: int) -> str:
    design, logistic = fit.specification.design, fit.specification.model == "logistic"
    events = "competing events" if fit.cause == "competing" else "events"
    if total.too_few:
        return (
            f"There are too few {events} for {listed([f'`{term}`' for term in design.names])}: a model with "
            f"{counted(design.size, 'coefficient')} needs {total.needed:,} over all sites"
            f"{', and as many patients without one' if logistic else ''}. Use fewer terms, or merge levels."
        )
    if total.overlaps:
        return "These patients differ by only a few from others whose totals have been released."
    small, terms = parts_of(name, total.small), dict(enumerate(design.terms))
    for term, (feature, *others) in terms.items():
        if not others and (levels := total.small.get(f"levels of {feature}")) is not None and levels.any():
            level = design.variables[feature].feature.levels[levels.argmax()]
            return _too_few(design, term, f"{feature}={level}", "patients", min_cell)
    for side, what in (("events", events), ("non-events", "patients without the event")):
        if side in small and small[side].any():
            return _too_few(design, *groups_behind(design, fit.terms)[small[side].argmax()], what, min_cell)
    columns = design.columns_of(fit.terms)
    for part in ("information", "score"):
        if part in small and small[part].any():
            column = columns[small[part].argmax() % len(columns)]
            return _too_few(design, design.term_of(column), design.labels[column], "patients", min_cell)
    return f"One of the model's sums rests on fewer than {min_cell} patients; use fewer terms."


def _too_few(design: Design, term: int, label: str, what: str, min_cell: int) -> str:
    return f"`{label}` rests on too few {what}, under {min_cell} over all sites; {_remedy(design, term)}."


def _remedy(design: Design, term: int) -> str:
    variables = [design.variables[name] for name in design.terms[term]]
    if any(len(variable.levels) > 2 for variable in variables):
        return f"merge that level with another, or leave `{design.names[term]}` out"
    if any(variable.knots for variable in variables):
        return f"use fewer knots, or leave `{design.names[term]}` out"
    return f"leave `{design.names[term]}` out"
