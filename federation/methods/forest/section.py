"""The forest's part of the report."""

from collections import Counter
from collections.abc import Iterator, Mapping

from federation.methods.forest.results import ForestResults, SiteForest
from federation.methods.forest.settings import ForestSettings
from federation.report.accuracy import Assessment
from federation.report.blocks import Block, Heading, Section, Sheet, Table
from federation.report.importance import importance_figure
from federation.report.results import Results
from federation.report.wording import NO_FIGURE, fixed, listed, percent, sites_named
from federation.study.problems import counted

MODEL = "survival forest"
_RELEASED = {
    "pooled": "The shapes of trees, without leaves; masked shares of noisy sums over all sites; counts of "
    "trees kept; accuracy summaries.",
    "local": "Trees, which split at round thresholds and hold hazard ratios for groups of the site's "
    "patients, but no patient's time; counts of trees kept; accuracy summaries.",
}


def section(results: Results) -> Section:
    found, sites = results.overall("forest", ForestResults), results.by_site("forest", SiteForest)
    assessment = Assessment(results, "forest", MODEL, sites)
    blocks: list[Block] = [*assessment.blocks()]
    if found.importance:
        note = (
            "The longer a bar, the worse the forest ranks patients without that feature. Sites that hold "
            "it are averaged, weighted by their events."
        )
        measure = "Loss in C-index when the feature is shuffled"
        blocks.append(importance_figure("forest", MODEL, found.importance, measure, note, fixed, results))
    return Section(
        "Survival forest",
        [*blocks, Heading("Exchange of trees"), _exchange(results, sites)],
        methods={"Survival forest": _methods(results, found, sites), **assessment.methods()},
        released=_RELEASED[results.settings("forest", ForestSettings).leaves],
        answer=assessment.answer(),
        caveats=list(_caveats(sites)),
    )


def _caveats(sites: Mapping[str, SiteForest]) -> Iterator[str]:
    if silent := [name for name, site in sites.items() if site.abstained]:
        yield f"Too few patients, events or features to share trees: {sites_named(silent)}."
    if withheld := [name for name, site in sites.items() if site.periods_withheld]:
        yield f"The policy of {sites_named(withheld)} allows a leaf one hazard ratio, not one a period."


def _exchange(results: Results, sites: Mapping[str, SiteForest]) -> Table:
    rows = []
    for name, site in sites.items():
        received = site.received.values()
        blocked = sum((Counter(trees.blocked_by) for trees in received), Counter[str]())
        rows.append(
            [
                name,
                f"{site.shared_trees:,}",
                f"{sum(trees.offered for trees in received):,}",
                f"{sum(trees.compatible for trees in received):,}",
                f"{sum(trees.used for trees in received):,}",
                listed(
                    (
                        f"{results.label(feature, unit=False)} ({count:,})"
                        for feature, count in blocked.most_common()
                    ),
                    3,
                )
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
    header = ["Site", "Shared", "Offered", "Compatible", "Used", "Blocked by"]
    note = (
        "A site shares its own trees, and is offered those of the others. A tree is compatible if the site "
        "holds enough of its features; those that it lacks block the tree."
    )
    return Table(
        "forest-exchange", "Trees shared and received", header, rows, note, words=(0, 5), sheet=sheet
    )


def _growing(settings: ForestSettings, found: ForestResults, sites: Mapping[str, SiteForest]) -> str:
    match settings.max_features if found.depth else settings.local_growth.max_features:
        case "auto":
            tried = "a third of the features (or the square root of their number, if greater)"
        case "sqrt" | "log2" as rule:
            tried = f"the {'square root' if rule == 'sqrt' else 'binary logarithm'} of the number of features"
        case float(share):
            tried = f"{percent(share)} of the features"
        case count:
            tried = counted(count, "feature") if count else "every feature"
    drawn = f"each on about {percent(settings.max_samples)} of its site's patients"
    if found.depth:
        return (
            f"The sites grew {counted(found.pooled_trees, 'tree')} of depth {found.depth} by log-rank "
            f"splitting, {drawn}, and shared their shapes without leaves. A split compared at most "
            f"{tried}, and fewer where its node had few events. The contrasts at all splits were then fitted "
            "on every site's patients by gradient steps on the site-stratified Cox likelihood, from sums "
            "with added noise, and scaled by a calibration slope. Each site adjusted them to its own "
            "patients in private."
        )
    leaf = min(filter(None, (site.min_leaf for site in sites.values())), default=settings.min_samples_leaf)
    depth = f", to a depth of at most {settings.max_depth}" if settings.max_depth else ""
    return (
        f"Each site grew {counted(settings.n_estimators, 'tree')} by log-rank splitting{depth}, {drawn}, "
        f"trying {tried} at a split. No shared leaf held fewer than {counted(leaf, 'patient')}. The "
        "coordinator pooled the trees."
    )


def _methods(results: Results, found: ForestResults, sites: Mapping[str, SiteForest]) -> str:
    settings = results.settings("forest", ForestSettings)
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
        f"{_growing(settings, found, sites)}{periods} Each site {compatibility}, {update}, and estimated its "
        "own baseline hazard."
    )
