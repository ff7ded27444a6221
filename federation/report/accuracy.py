"""The part of a section that judges a prediction model, the same for every method."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from federation.evaluation.results import Accuracy, Calibration, Candidate, Comparison
from federation.report.blocks import Answer, Block, Figure, Sheet, Table, Text
from federation.report.calibration import calibration_figure
from federation.report.forest_plot import MAX_ROWS, forest_plot, limits
from federation.report.results import Results
from federation.report.verdict import pool_known, pooled_difference, verdict
from federation.report.wording import NO_FIGURE, counted, fixed, interval, listed, percent

FEW_SITES = 5

CANDIDATES: dict[Candidate, str] = {
    "local": "Local",
    "federated": "Federated",
    "external": "Other sites only",
    "cox": "Local Cox",
}


@dataclass(frozen=True)
class Assessment:
    results: Results
    analysis: str
    model: str
    """What the report calls the model, such as "forest"."""
    sites: Mapping[str, Accuracy]

    @property
    def metric(self) -> str:
        return "AUC" if self.results.is_binary else "C-index"

    def answer(self) -> Answer:
        headline, details = verdict(self.sites, self.model, self.metric)
        judged = {name: site.discrimination for name, site in self.sites.items()}
        unknown = [name for name, item in judged.items() if item.difference is None]
        if 0 < len(unknown) < len(judged):
            details.append(f"It could not be judged at {listed(unknown, 4)}.")
        if all(item.local is None and item.federated is None for item in judged.values()):
            return Answer(headline, details)
        note = (
            f"The {self.metric} is the chance of ranking two patients correctly: 0.5 is a coin toss and 1 is "
            "perfect. Lines are 95% intervals, and the diamond is the random-effects mean."
        )
        if len(judged) > MAX_ROWS:
            note += f" Shown are the {MAX_ROWS} largest sites; the mean is over all."
        caption = f"Local against federated accuracy of the {self.model}"
        canvas = forest_plot(self.results, judged, self.metric)
        return Answer(headline, details, Figure(f"{self.analysis}-accuracy", caption, canvas, note))

    def blocks(self) -> Iterator[Block]:
        yield from self._heterogeneity()
        yield self._by_site()
        yield from self._other_metrics()
        yield from self._not_estimated()
        yield from calibration_figure(self.analysis, self.model, self._calibrations(), self.results)

    def methods(self) -> str:
        metrics = (
            "the area under the ROC curve (AUC), accuracy, F1 and the Brier score"
            if self.results.is_binary
            else "Harrell's and Uno's C-index"
        )
        if horizons := [] if self.results.is_binary else self.results.study.horizons:
            times = listed(map(self.results.duration, horizons), 20)
            metrics += f", and by the censoring-weighted AUC and Brier score at {times}"
        return (
            f"Each site judged held-out predictions for its own patients by {metrics}. Local and federated "
            "models were compared on the same patients. The intervals take the fitted models as given, and "
            "are not adjusted for the number of sites. Differences were pooled with DerSimonian and Laird's "
            "random-effects model. Calibration and decision curves were drawn from grouped risks."
        )

    def _metrics(self, site: Accuracy) -> dict[str, Comparison]:
        named = {
            "C-index": site.c_index,
            "Uno's C": site.uno_c,
            "AUC": site.auc,
            "Accuracy": site.accuracy,
            "F1": site.f1,
            "Brier score": site.brier,
        }
        for horizon in site.horizons:
            when = self.results.duration(horizon.time)
            named |= {f"AUC at {when}": horizon.auc, f"Brier score at {when}": horizon.brier}
        return {name: comparison for name, comparison in named.items() if comparison}

    def _heterogeneity(self) -> Iterator[Block]:
        judged = [site.discrimination for site in self.sites.values()]
        gain = pooled_difference(judged)
        level = pool_known((item.federated, item.se.get("federated")) for item in judged)
        if not gain or not level or gain.sites < 2:
            return
        doubt = f" With only {gain.sites} sites these figures are rough." if gain.sites < FEW_SITES else ""
        yield Text(
            "Heterogeneity, as the standard deviation between sites beyond what chance explains, is "
            f"{fixed(level.tau)} for the federated {self.metric} (I² = {percent(level.i_squared)}) and "
            f"{fixed(gain.tau)} for the gain from federation (I² = {percent(gain.i_squared)}).{doubt}"
        )

    def _by_site(self) -> Table:
        judged = {name: site.discrimination for name, site in self.sites.items()}
        shown = [
            candidate
            for candidate in CANDIDATES
            if candidate in ("local", "federated") or any(candidate in item.se for item in judged.values())
        ]
        rows = [
            [name, *(interval(getattr(item, which), *limits(item, which) or (None, None)) for which in shown)]
            for name, item in judged.items()
        ]
        means = [
            pool_known((getattr(item, which), item.se.get(which)) for item in judged.values())
            for which in shown
        ]
        if len(rows) > 1:
            cells = [interval(mean.estimate, mean.lower, mean.upper) if mean else NO_FIGURE for mean in means]
            rows.append(["Random-effects mean", *cells])
        note = f"{NO_FIGURE}: could not be estimated." if any(NO_FIGURE in row for row in rows) else ""
        if "external" in shown:
            note += (
                " Other sites only is leave-one-site-out validation: a model built without this site's "
                "patients, judged on them."
            )
        if "cox" in shown:
            note += " Local Cox is a ridge-penalised Cox model on the site's own data, for reference."
        header = ["Site", *(CANDIDATES[candidate] for candidate in shown)]
        caption = f"{self.metric} of the {self.model} by site (95% interval)"
        return Table(
            f"{self.analysis}-by-site", caption, header, rows, note, limit=len(rows), sheet=self._sheet()
        )

    def _sheet(self) -> Sheet:
        estimates = [f"{candidate}{suffix}" for candidate in CANDIDATES for suffix in ("", "_se")]
        rows = (
            [
                name,
                metric,
                *(value for which in CANDIDATES for value in (getattr(item, which), item.se.get(which))),
                *(item.difference, item.lower, item.upper, item.note),
            ]
            for name, site in self.sites.items()
            for metric, item in self._metrics(site).items()
        )
        header = ["site", "metric", *estimates, "difference", "lower", "upper", "note"]
        return Sheet(f"{self.analysis}-accuracy", header, rows)

    def _other_metrics(self) -> Iterator[Block]:
        by_metric = defaultdict(list)
        for site in self.sites.values():
            for metric, item in self._metrics(site).items():
                if item.difference is not None:
                    by_metric[metric].append(item)
        rows, values = [], []
        for metric, items in by_metric.items():
            if gain := pooled_difference(items):
                local, federated = (
                    sum(getattr(item, which) for item in items) / len(items)
                    for which in ("local", "federated")
                )
                difference = interval(gain.estimate, gain.lower, gain.upper, signed=True)
                rows.append(
                    [
                        metric,
                        str(gain.sites),
                        fixed(local),
                        fixed(federated),
                        difference,
                        percent(gain.i_squared),
                    ]
                )
                figures = (local, federated, gain.estimate, gain.lower, gain.upper, gain.i_squared)
                values.append([metric, gain.sites, *(round(figure, 4) for figure in figures)])
        if not rows:
            return
        name = f"{self.analysis}-pooled"
        yield Table(
            name,
            f"Every measure of the {self.model}, over sites",
            ["Measure", "Sites", "Local", "Federated", "Difference (95% interval)", "I²"],
            rows,
            "Local and federated are plain means over the sites that could estimate both. The difference is "
            "the random-effects mean, which weighs precise sites more. A lower Brier score is better.",
            sheet=Sheet(
                name, ["metric", "sites", "local", "federated", "difference", "lower", "upper", "i2"], values
            ),
        )

    def _not_estimated(self) -> Iterator[Block]:
        gaps: dict[tuple[str, str], list[str]] = defaultdict(list)
        for name, site in self.sites.items():
            metrics, by_reason = self._metrics(site), defaultdict(list)
            for metric, item in metrics.items():
                if item.difference is None:
                    by_reason[item.note or "one of the two models gives no prediction"].append(metric)
            for reason, missing in by_reason.items():
                gaps["all" if len(missing) == len(metrics) else listed(missing), reason].append(name)
        if gaps:
            rows = [[listed(names, 10), metrics, reason] for (metrics, reason), names in gaps.items()]
            sites = counted(len({name for names in gaps.values() for name in names}), "site")
            caption = f"Comparisons that could not be estimated, at {sites}"
            yield Table(
                f"{self.analysis}-not-estimated", caption, ["Sites", "Measures", "Why"], rows, words=(0, 1, 2)
            )

    def _calibrations(self) -> dict[float | None, dict[str, dict[Candidate, Calibration]]]:
        """By horizon, which is None for a binary outcome, and then by site."""
        found: dict[float | None, dict[str, dict[Candidate, Calibration]]] = defaultdict(dict)
        for name, site in self.sites.items():
            for time, groups in [
                (None, site.calibration),
                *((item.time, item.calibration) for item in site.horizons),
            ]:
                if groups:
                    found[time][name] = groups
        return dict(sorted(found.items()))
