"""The rule ensemble's part of the report."""

from collections.abc import Iterator, Mapping

from federation.methods.rules.results import RulesAtSite, RulesOverall
from federation.methods.rules.settings import RulesSettings
from federation.methods.rules.worksheet import in_words, worksheet
from federation.report.accuracy import Assessment
from federation.report.blocks import Block, Heading, Section, Sheet, Table, Text
from federation.report.importance import importance_figure
from federation.report.results import Results
from federation.report.wording import fixed, listed, percent
from federation.study.problems import counted

MODEL = "rule ensemble"
OWN_ROWS = (
    "The features are many for the events, so each site refitted the rule ensemble in private, with its own "
    "patients free of noise. A site's accuracy is that of its refit, which differs from the printed table."
)


def section(results: Results) -> Section:
    found, sites = results.overall("rules", RulesOverall), results.by_site("rules", RulesAtSite)
    assessment = Assessment(results, "rules", MODEL, sites)
    caveats = [*map(results.labelled, found.notes)]
    if not found.rules:
        caveats.append("The rule ensemble is empty, and predicts the same risk for everybody at a site.")
    caveats += [OWN_ROWS] * found.own_rows
    sums = (
        "conditions of candidate rules; exact sums of gradients" if found.exact else "noisy sums of gradients"
    )
    return Section(
        "Rule ensemble",
        [
            *_rules(results, found, sites),
            Heading("Accuracy"),
            *assessment.blocks(),
        ],
        methods={"Rule ensemble": _methods(results, found), **assessment.methods()},
        released=f"Noisy histograms; {sums}; accuracy summaries.",
        answer=assessment.answer(),
        caveats=caveats,
        model=list(worksheet(results, found.ensembles, found.baseline)) if found.ensembles else (),
    )


def _rules(results: Results, found: RulesOverall, sites: Mapping[str, RulesAtSite]) -> Iterator[Block]:
    if not found.rules:
        yield Text("No term was kept, so there is no table of rules.")
        return
    # The first release kept only the wording of its rules.
    names = [in_words(results, term) for ensemble in found.ensembles[:1] for term in ensemble.terms]
    rows = [
        [
            name,
            fixed(term.ratio, 2),
            "all" if term.kind == "linear" else percent(term.support),
            percent(term.importance, 1),
        ]
        for name, term in zip(names or [term.rule for term in found.rules], found.rules, strict=True)
    ]
    note = (
        "A ratio over 1 raises the risk, and the ratios of the terms that apply to a patient multiply. They "
        "are drawn toward 1, and terms overlap, so none is the effect of one feature alone."
        + " The shares of patients are estimated from noisy histograms."
        * (not results.is_format_1)
    )
    if results.competing:
        note += " The ratios are cause-specific: they compare patients who have had neither event yet."
    if partial := [f"{name} ({site.terms})" for name, site in sites.items() if site.terms < len(rows)]:
        note += f" Sites that lack a feature use fewer terms: {listed(partial)}."
    columns = ["rule", "kind", "coefficient", "ratio", "support", "importance"]
    yield Table(
        "rules",
        f"The {counted(len(rows), 'term')} of the federated model",
        ["Rule", found.ratio.capitalize(), "Patients covered", "Importance"],
        rows,
        note,
        limit=40,
        sheet=Sheet(
            "rules", columns, ([getattr(term, column) for column in columns] for term in found.rules)
        ),
    )
    note = (
        "A term's importance is how much it makes patients' scores differ. Its features share that equally."
    )
    yield importance_figure("rules", MODEL, found.importance, "Share of importance", note, percent, results)


def _methods(results: Results, found: RulesOverall) -> str:
    settings = results.settings("rules", RulesSettings)
    cutoffs = "quantiles of noisy histograms" if found.cutoffs == "histogram" else "a public grid"
    loss = "logistic regression" if results.is_binary else "Cox regression"
    text = (
        f"We fitted a federated RuleFit model (Wan, Tanioka and Shimokawa): a {loss}, stratified by "
        f"site, on linear terms and rules of up to {counted(settings.max_conditions, 'condition')}. "
        f"Cut-offs were {cutoffs}, and at most {counted(settings.max_rules, 'term')} could be kept."
    )
    if len(found.ensembles) > 1:
        text += " A second ensemble, of single conditions, modelled the hazard of the competing event."
    if found.exact:
        solver = "proximal Newton" if found.solver == "newton" else "Federated Dual Averaging"
        text += (
            f" The sites proposed {counted(found.proposed, 'rule')} by boosting, and the lasso was solved by "
            f"{solver} on exact, masked sums. It {'converged' if found.converged else 'did not converge'}."
        )
    else:
        text += (
            " The sites added up gradients with noise, and the coordinator chose the rules and took Newton "
            "steps on synthetic patients drawn from noisy histograms and correlations."
        )
    if found.own_rows:
        text += f" {OWN_ROWS}"
    if found.penalty:
        return f"{text} The lasso's penalty was {found.penalty:.3g}."
    return text if found.exact else f"{text} The table approximates the posterior mean under a sparse prior."
