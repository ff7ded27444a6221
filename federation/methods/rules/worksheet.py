"""The consortium's ensemble printed in full, so that a reader can work out a risk by hand."""

from collections.abc import Iterator, Sequence

from federation.methods.rules.ensemble import Ensemble, Linear, Rule
from federation.models.baseline import Baseline
from federation.report.blocks import Block, Heading, Sheet, Table, Text
from federation.report.by_hand import from_score_to_risk
from federation.report.results import Results
from federation.report.wording import short, significant


def in_words(results: Results, term: Rule | Linear) -> str:
    """As in the table of rules, but with the features' labels."""
    features = results.study.features
    if isinstance(term, Linear):
        return results.label(term.feature, unit=False) + term.row(features, 0).rule.removeprefix(term.feature)
    return " and ".join(
        each.model_copy(update={"feature": results.label(each.feature, unit=False)})
        .text(features[each.feature])
        .replace(" <= ", " \N{LESS-THAN OR EQUAL TO} ")
        for each in term.conditions
    )


def worksheet(results: Results, ensembles: Sequence[Ensemble], baseline: Baseline | None) -> Iterator[Block]:
    yield Heading("Working out a risk by hand with the rule ensemble")
    yield Text("This is the model in rules.json. Add up a patient's points to get the score.")
    for name, ensemble in zip(("rules-points", "rules-competing-points"), ensembles, strict=False):
        yield _points(results, name, ensemble, "competing event" if "competing" in name else "outcome")
    yield from from_score_to_risk(results, "rules", baseline)


def _points(results: Results, name: str, ensemble: Ensemble, outcome: str) -> Table:
    start = ensemble.intercept - sum(
        term.coefficient * term.support for term in ensemble.terms if isinstance(term, Rule)
    )
    values = [("Everybody", start, start)]
    for term in ensemble.terms:
        if isinstance(term, Linear):
            label = (
                f"For each unit of {results.label(term.feature)} above {significant(term.centre)}, "
                f"with the value held between {short(term.low)} and {short(term.high)}"
            )
            values.append((label, term.coefficient, 0))
        else:
            values.append(
                (f"If {in_words(results, term)}", term.coefficient, term.coefficient * term.support)
            )
    return Table(
        name,
        f"Points for the {outcome}",
        ["Term", "Points", "If not collected"],
        [[label, *map(significant, points)] for label, *points in values],
        "Units below count as negative. A patient's missing value gives no points, and meets only a "
        "condition "
        "that says so. If your hospital does not collect one of a term's features, every patient gets the "
        "points in the last column instead.",
        limit=len(values),
        sheet=Sheet(name, ["term", "points", "if_not_collected"], values),
    )
