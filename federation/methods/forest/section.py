"""The forest's part of the report."""

from collections import Counter
from collections.abc import Iterator, Mapping

from federation.methods.forest.results import ForestResults, SiteForest
from federation.methods.forest.settings import EVENTS_TO_SEARCH, ForestSettings
from federation.models.trees.settings import MOST_DRAWN
from federation.report.accuracy import Assessment
from federation.report.blocks import Block, Heading, Section, Sheet, Table
from federation.report.importance import importance_figure
from federation.report.results import Results
from federation.report.wording import NO_FIGURE, fixed, listed, percent, sites_named
from federation.study.problems import counted

MODEL = "survival forest"


def section(results: Results) -> Section:
    found, sites = results.overall("forest", ForestResults), results.by_site("forest", SiteForest)
    assessment = Assessment(results, "forest", MODEL, sites)
    blocks: list[Block] = [*assessment.blocks()]
    if found.importance:
        note = "Averaged, by their events, over the sites that hold the feature."
        measure = "Loss in C-index when the feature is shuffled"
        blocks.append(importance_figure("forest", MODEL, found.importance, measure, note, fixed))
    return Section(
        "Survival forest",
        [*blocks, Heading("Exchange of trees"), _exchange(sites)],
        methods={"Survival forest": _methods(results, sites), **assessment.methods()},
        released="Trees, which split at public thresholds and hold hazard ratios for groups of patients, but "
        "no patient's time; rounded counts and a coarse baseline hazard; counts of trees kept; "
        "accuracy summaries.",
        answer=assessment.answer(),
        caveats=list(_caveats(sites)),
    )


def _caveats(sites: Mapping[str, SiteForest]) -> Iterator[str]:
    if silent := [name for name, site in sites.items() if site.abstained]:
        yield f"Too few patients or events to share trees: {sites_named(silent)}."
    if withheld := [name for name, site in sites.items() if site.periods_withheld]:
        yield f"The policy of {sites_named(withheld)} allows a leaf one hazard ratio, not one a period."


def _exchange(sites: Mapping[str, SiteForest]) -> Table:
    rows = []
    for name, site in sites.items():
        received = site.received.values()
        used = {source: trees.used for source, trees in site.received.items() if trees.used}
        blocked = sum((Counter(trees.blocked_by) for trees in received), Counter[str]())
        sources = sorted(used, key=lambda source: -used[source])
        rows.append(
            [
                name,
                f"{site.shared_trees:,}",
                f"{sum(trees.offered for trees in received):,}",
                f"{sum(trees.compatible for trees in received):,}",
                f"{sum(used.values()):,}",
                listed((f"{source} ({used[source]:,})" for source in sources), 3) or NO_FIGURE,
                listed((f"{feature} ({count:,})" for feature, count in blocked.most_common()), 3)
                or NO_FIGURE,
            ]
        )
    sheet = Sheet(
        "forest-exchange",
        ["site", "source", "offered", "compatible", "marginalized", "used", "blocked_by"],
        (
            [
                name,
                source,
                trees.offered,
                trees.compatible,
                trees.marginalized,
                trees.used,
                ", ".join(trees.blocked_by),
            ]
            for name, site in sites.items()
            for source, trees in site.received.items()
        ),
    )
    header = ["Site", "Shared", "Offered", "Compatible", "Used", "Used from", "Blocked by"]
    note = "Offered are the other sites' trees. A feature blocks a tree when the site does not hold it."
    return Table(
        "forest-exchange", "Trees shared and received", header, rows, note, words=(0, 5, 6), sheet=sheet
    )


def _methods(results: Results, sites: Mapping[str, SiteForest]) -> str:
    settings = results.settings("forest", ForestSettings)
    match settings.max_features:
        case "sqrt" | "log2" as rule:
            tried = f"the {'square root' if rule == 'sqrt' else 'binary logarithm'} of the number of features"
        case float(share):
            tried = f"{percent(share)} of the features"
        case count:
            tried = counted(count, "feature") if count else "every feature"
    leaf = min(filter(None, (site.min_leaf for site in sites.values())), default=settings.min_samples_leaf)
    depth = f", to a depth of at most {settings.max_depth}" if settings.max_depth else ""
    periods = (
        f" Hazard ratios could change at {listed(map(results.duration, settings.periods), 10)}."
        if settings.periods
        else ""
    )
    compatibility = (
        "dropped any tree that splits on a feature it lacks"
        if settings.overlap_needed == 1
        else "followed both branches, in proportion, at a split on a feature it lacks"
    )
    if 0 < settings.overlap_needed < 1:
        compatibility += f", provided that it holds {percent(settings.overlap_needed)} of the tree's features"
    weighting = (
        "with equal chances" if settings.weighting == "equal" else "in proportion to their sites' sizes"
    )
    update = (
        "combined the remaining trees with its own"
        if settings.update == "all"
        else f"drew {counted(settings.n_estimators, 'tree')} from the remaining ones and its own, {weighting}"
    )
    return (
        f"Each site grew a random survival forest of {counted(settings.n_estimators, 'tree')} by log-rank "
        f"splitting{depth}, each tree on about {percent(settings.max_samples)} of its patients "
        f"(more at a very small site), trying {tried} at a split. To protect patients, a node with under "
        f"{EVENTS_TO_SEARCH} events tried one random threshold for each number, and a site with few events "
        f"per feature grew short trees that tried every feature on {percent(MOST_DRAWN)} of its patients. "
        f"No shared leaf held fewer than {counted(leaf, 'patient')}.{periods} "
        f"The coordinator pooled the trees. Each site {compatibility}, {update}, and estimated its own "
        "baseline hazard."
    )
