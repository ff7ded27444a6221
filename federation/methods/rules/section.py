"""The rule ensemble's part of the report."""

from collections.abc import Iterator, Mapping

from federation.methods.rules.results import RulesAtSite, RulesOverall
from federation.methods.rules.settings import RulesSettings
from federation.report.accuracy import Assessment
from federation.report.blocks import Block, Heading, Section, Sheet, Table, Text
from federation.report.importance import importance_figure
from federation.report.results import Results
from federation.report.wording import fixed, listed, percent, short
from federation.study.problems import counted

MODEL = "rule ensemble"


def section(results: Results) -> Section:
    found, sites = results.overall("rules", RulesOverall), results.by_site("rules", RulesAtSite)
    assessment = Assessment(results, "rules", MODEL, sites)
    caveats = [f"Rule ensemble: {note}" for note in found.notes]
    if not found.rules:
        caveats.append("The rule ensemble is empty, and predicts the same risk for everybody at a site.")
    histograms = "; differentially private histograms" if found.cutoffs == "histogram" else ""
    return Section(
        "Rule ensemble",
        [*_rules(found, sites), Heading("Accuracy"), *assessment.blocks()],
        methods={"Rule ensemble": _methods(results, found, sites), **assessment.methods()},
        released=f"Conditions of candidate rules{histograms}; masked sums for the fit; accuracy summaries"
        + ("." if results.is_binary else "; a coarse hazard, if another site has too few events."),
        answer=assessment.answer(),
        caveats=caveats,
    )


def _rules(found: RulesOverall, sites: Mapping[str, RulesAtSite]) -> Iterator[Block]:
    if not found.rules:
        yield Text("No term was kept, so there is no table of rules.")
        return
    rows = [
        [
            term.rule,
            fixed(term.ratio, 2),
            "linear" if term.kind == "linear" else percent(term.support),
            percent(term.importance, 1),
        ]
        for term in found.rules
    ]
    note = (
        f"A patient's {found.ratio} is the product over the terms that apply. The penalty shrinks each ratio "
        "toward 1, and terms overlap, so none is the effect of one feature alone. Support is the share of "
        "patients whom a rule covers."
    )
    if partial := [f"{name} ({site.terms})" for name, site in sites.items() if site.terms < len(rows)]:
        note += f" Sites that lack a feature use fewer terms: {listed(partial)}."
    columns = ["rule", "kind", "coefficient", "ratio", "support", "importance"]
    yield Table(
        "rules",
        f"The {counted(len(rows), 'term')} of the federated model",
        ["Rule", found.ratio.capitalize(), "Support", "Importance"],
        rows,
        note,
        limit=40,
        sheet=Sheet(
            "rules", columns, ([getattr(term, column) for column in columns] for term in found.rules)
        ),
    )
    note = "A term's importance is the spread of its contribution, shared among its features."
    yield importance_figure("rules", MODEL, found.importance, "Share of importance", note, percent)


def _methods(results: Results, found: RulesOverall, sites: Mapping[str, RulesAtSite]) -> str:
    settings = results.settings("rules", RulesSettings)
    spent = max((site.epsilon for site in sites.values()), default=0)
    cutoffs = (
        f"quantiles of differentially private histograms (epsilon at most {short(spent)} per site), the only "
        "part of this analysis with that guarantee"
        if found.cutoffs == "histogram"
        else "a public grid"
    )
    text = (
        f"We fitted a federated RuleFit model (Wan, Tanioka and Shimokawa). Cut-offs were {cutoffs}. "
        f"The sites grew {counted(settings.trees, 'boosted tree')} in all, which gave "
        f"{counted(found.proposed, 'rule')} of up to {counted(settings.max_conditions, 'condition')}; "
        f"{found.candidates:,} were left after merging and the disclosure screen."
    )
    if found.penalty is None:
        return f"{text} No site could take part in the fit."
    loss = "logistic regression" if results.is_binary else "Cox regression, stratified by site,"
    solver = "proximal Newton" if found.solver == "newton" else "Federated Dual Averaging"
    chosen = "fixed in advance" if settings.penalty else "chosen by federated cross-validation"
    return (
        f"{text} These rules and linear terms entered a lasso {loss} solved by {solver} on masked sums from "
        f"{counted(len(found.fitted_on), 'site')}. The penalty, {found.penalty:.3g}, was {chosen}, "
        f"and at most {counted(settings.max_rules, 'term')} could be kept. The fit "
        f"{'converged' if found.converged else 'did not converge'}; the analysis took "
        f"{counted(found.round_trips, 'round trip')}."
    )
