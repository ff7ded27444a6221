"""The part of a section that judges a prediction model, the same for every method."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from federation.evaluation.results import Accuracy, Calibration, Candidate, Comparison
from federation.report.blocks import Answer, Block, Figure, Sheet, Table, Text
from federation.report.calibration import calibration_figure, calibration_table
from federation.report.estimates import CANDIDATES, Estimate, level, mean_difference, mean_level
from federation.report.forest_plot import forest_plot, sites_shown
from federation.report.methods import validation_methods
from federation.report.results import Results
from federation.report.verdict import ranking, verdict
from federation.report.wording import NO_FIGURE, fixed, listed, percent, sites_named
from federation.study.problems import counted

FEW_SITES = 5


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
        if len(self.results.profiles) == 1:
            headline = f"With one site, there is no federation to help the {self.model}."
            details = ["Any difference from the local model comes from protecting what the site releases."]
        judged = {name: site.discrimination for name, site in self.sites.items()}
        if all(item.local is None and item.federated is None for item in judged.values()):
            return Answer(headline, details)
        if overall := mean_level(judged.values(), "federated"):
            ranked = ranking(overall.value, self.results.is_binary)
            details.insert(0, f"{ranked} ({self.metric} {fixed(overall.value, 2)}).")
        note = (
            f"The {self.metric} is the chance of ranking two patients correctly: 0.5 is a coin toss and 1 is "
            "perfect. Lines are 95% intervals, and diamonds are random-effects means."
        )
        if (shown := len(sites_shown(self.results, judged))) < len(judged):
            note += f" Shown are the {shown} largest sites; the mean is over all."
        caption = f"Local against federated accuracy of the {self.model}"
        draw = partial(forest_plot, self.results, judged, self.metric)
        return Answer(headline, details, Figure(f"{self.analysis}-accuracy", caption, draw, note))

    def blocks(self) -> Iterator[Block]:
        yield self._by_site()
        yield from self._heterogeneity()
        yield from self._other_metrics()
        yield from self._withheld()
        yield from self._not_estimated()
        yield from calibration_table(self.analysis, self.model, self.sites, self.results)
        yield from calibration_figure(self.analysis, self.model, self._calibrations(), self.results)

    def methods(self) -> dict[str, str]:
        return {"Validation": validation_methods(self.results)}

    def _metrics(self, site: Accuracy, exact: bool = False) -> dict[str, Comparison]:
        """By name. With `exact`, as CSV files have it, times are in the study's own unit."""
        named = {
            "C-index": site.c_index,
            "Uno's C": site.uno_c,
            "AUC": site.auc,
            "Accuracy": site.accuracy,
            "F1": site.f1,
            "Brier score": site.brier,
        }
        for horizon in site.horizons:
            as_given = f"{horizon.time:,.10g} {self.results.study.time_unit}"
            when = as_given if exact else self.results.duration(horizon.time)
            when = as_given if f"AUC at {when}" in named else when
            named |= {f"AUC at {when}": horizon.auc, f"Brier score at {when}": horizon.brier}
        return {name: comparison for name, comparison in named.items() if comparison}

    def _heterogeneity(self) -> Iterator[Block]:
        judged = [site.discrimination for site in self.sites.values()]
        gains, levels = mean_difference(judged), mean_level(judged, "federated")
        if not gains or not levels or gains.pooled.sites < 2:
            return
        gain, accuracy = gains.pooled, levels.pooled
        spreads = [f"{fixed(item.tau)} (I²\xa0=\xa0{percent(item.i_squared)})" for item in (accuracy, gain)]
        doubt = f" With only {gain.sites} sites these figures are rough." if gain.sites < FEW_SITES else ""
        yield Text(
            f"Beyond what chance explains, the federated {self.metric} varies between sites with a standard "
            f"deviation of {spreads[0]}, and the gain from federation with one of {spreads[1]}.{doubt}"
        )

    def _by_site(self) -> Table:
        judged = {name: site.discrimination for name, site in self.sites.items()}
        shown = [
            candidate
            for candidate in CANDIDATES
            if candidate in ("local", "federated") or any(candidate in item.se for item in judged.values())
        ]
        rows = [[name, *(_written(level(item, which)) for which in shown)] for name, item in judged.items()]
        if len(rows) > 1:
            rows.append(
                ["Random-effects mean", *(_written(mean_level(judged.values(), which)) for which in shown)]
            )
        note = f"{NO_FIGURE}: could not be estimated." if any(NO_FIGURE in row for row in rows) else ""
        note += " Local is the model that a site makes from its own data alone."
        if "external" in shown:
            note += (
                " Other sites only is leave-one-site-out validation: a model built without this site's "
                "patients, judged on them."
            )
        elif len(judged) > 1:
            note += " No leave-one-site-out validation is available for this model."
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
            for metric, item in self._metrics(site, exact=True).items()
        )
        header = ["site", "metric", *estimates, "difference", "lower", "upper", "note"]
        return Sheet(f"{self.analysis}-accuracy", header, rows)

    def _other_metrics(self) -> Iterator[Block]:
        by_metric = defaultdict(list)
        for site in self.sites.values():
            shown = self._metrics(site)
            for metric, (exact, item) in zip(shown, self._metrics(site, exact=True).items(), strict=True):
                if item.difference is not None:
                    by_metric[metric, exact].append(item)
        rows: list[list[str]] = []
        values: list[list[str | float]] = []
        for (metric, exact), items in by_metric.items():
            local, federated = mean_level(items, "local"), mean_level(items, "federated")
            if local and federated and (gain := mean_difference(items)):
                sites, i_squared = gain.pooled.sites, gain.pooled.i_squared
                levels = fixed(local.value), fixed(federated.value)
                rows.append([metric, str(sites), *levels, gain.written(signed=True), percent(i_squared)])
                figures = (local.value, federated.value, gain.value, gain.lower, gain.upper, i_squared)
                values.append([exact, sites, *(round(figure, 4) for figure in figures)])
        if not rows:
            return
        name = f"{self.analysis}-pooled"
        yield Table(
            name,
            f"Every measure of the {self.model}, over sites",
            ["Measure", "Sites", "Local", "Federated", "Difference (95% interval)", "I²"],
            rows,
            "Random-effects means over the sites that could estimate both models. Each column weighs the "
            "sites by its own precision, so the difference need not match. The Brier score is the mean "
            "squared "
            "error of the predicted risks, so lower is better. I² is the share of the differences' variation "
            "between sites that chance does not explain.",
            sheet=Sheet(
                name, ["metric", "sites", "local", "federated", "difference", "lower", "upper", "i2"], values
            ),
        )

    def _withheld(self) -> Iterator[Block]:
        if names := [name for name, site in self.sites.items() if site.auc and not site.accuracy]:
            yield Text(
                f"Accuracy, F1, the Brier score and the calibration plot leave out {sites_named(names)}: "
                "they would reveal a number of events that is withheld."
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


def _written(estimate: Estimate | None) -> str:
    return estimate.written() if estimate else NO_FIGURE
