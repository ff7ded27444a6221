"""A round's results as small tables, for the terminal and the Prefect UI."""

from collections.abc import Iterator
from typing import Any

Row = dict[str, str]

METRICS = {"c_index": "C", "auc": "AUC"}


def _comparisons(results: dict[str, Any]) -> Iterator[tuple[str, str, str, dict[str, Any]]]:
    """(analysis, site, metric, comparison) for each analysis that reports a site's discrimination."""
    for analysis in results["study"]["analyses"]:
        for site, found in results["sites"].items():
            for key, metric in METRICS.items():
                if comparison := (found.get(analysis) or {}).get(key):
                    yield analysis, site, metric, comparison


def _figure(value: float | None, style: str = ".3f") -> str:
    return "-" if value is None else format(value, style)


def accuracy_rows(results: dict[str, Any]) -> list[Row]:
    rows = []
    for analysis, site, metric, found in _comparisons(results):
        gain = _figure(found["difference"], "+.3f")
        if found["lower"] is not None:
            gain += f" ({found['lower']:+.3f} to {found['upper']:+.3f})"
        rows.append(
            {
                "analysis": analysis,
                "site": site,
                "patients": _figure(results["sites"][site]["patients"], ","),
                "events": _figure(results["sites"][site]["events"], ","),
                f"local {metric}": _figure(found["local"]),
                f"federated {metric}": _figure(found["federated"]),
                "gain (95% interval)": gain,
            }
        )
    return rows


def mean_accuracy(results: dict[str, Any]) -> str:
    """Local against federated for each analysis, averaged over the sites that could estimate both."""
    pairs: dict[str, list[tuple[float, float]]] = {}
    for analysis, _, metric, found in _comparisons(results):
        if found["local"] is not None and found["federated"] is not None:
            pairs.setdefault(f"{analysis} {metric}", []).append((found["local"], found["federated"]))
    return "; ".join(
        f"{name} " + " -> ".join(f"{sum(side) / len(side):.3f}" for side in zip(*found, strict=True))
        for name, found in pairs.items()
    )


def overlap_rows(results: dict[str, Any]) -> list[Row]:
    """One row for each set of sites that share some features, so that a gene panel stays a few rows."""
    held = {site: set(found["features"]) for site, found in results["sites"].items()}
    groups: dict[tuple[bool, ...], list[str]] = {}
    for feature in results["study"]["features"]:
        groups.setdefault(tuple(feature in features for features in held.values()), []).append(feature)
    return [
        {"features": abridged(names)}
        | {f"at {site}": "yes" if has else "-" for site, has in zip(held, pattern, strict=True)}
        for pattern, names in sorted(groups.items(), key=lambda group: -sum(group[0]))
    ]


def exchange_rows(results: dict[str, Any]) -> list[Row]:
    """How many trees each site took from each other one."""
    return [
        {
            "to site": site,
            "from site": sender,
            "offered": str(trees["offered"]),
            "compatible": str(trees["compatible"]),
            "used": str(trees["used"]),
            "blocked by": abridged(list(trees["blocked_by"])) or "-",
        }
        for site, found in results["sites"].items()
        for sender, trees in found.get("forest", {}).get("received", {}).items()
    ]


def abridged(names: list[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
