"""Finds a site whose times, or one of whose features, are in another unit than the other sites'.

A change of unit multiplies two things alike: for a feature its typical size and its spread, and for
follow-up its typical length and the time per event. Honest differences move one of them (a shifted
mean, shorter follow-up), or move both by less. So a site is refused only when both differ by over
`SUSPECT`, and by over `HONEST` beyond what chance explains.

Many summaries of few patients would together tell who those are. So in a round the features' summaries
carry noise, and only the few that then look wrong are measured again without it.
"""

import math
from collections.abc import Callable, Collection, Mapping
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np
from pydantic import model_validator

from federation.intake.cohort import Cohort
from federation.protocol.messages import Int16s, Message
from federation.study.confirmations import EVERYTHING, TIME
from federation.study.dictionary import Study
from federation.study.units import family

STEP = math.log(2) / 4
"""Summaries are sent as whole multiples of this on the log scale, so they are rounded to about 19%."""
ERROR_STEP = math.log(2) / 2
UNKNOWN = np.iinfo(np.int16).min
BOUND_ONLY = 100.0
"""A standard error so large that the summary can only speak for a site, never against it."""
MIN_VALUES = 8
MAX_VALUES = 20_000
"""More would only sharpen what is rounded anyway."""

LEAK = 0.04
"""The part of the round's squared separation (see noise.py) that the features' summaries may take."""

MAX_SUSPECTS = 3

SUSPECT = math.log(5.5)
HONEST = math.log(3)
BLATANT = math.log(20)
PANEL = 30
"""From this many features on, their scatter between two sites shows how much honestly differs."""

_FAMILIAR_TIMES = {12: "years and months", 30: "months and days", 365: "years and days"}
_FAMILIAR = _FAMILIAR_TIMES | {
    12: "cm and mm, g/dL and g/L, or years and months",
    18: "mmol/L and mg/dL",
    100: "m and cm, or a fraction and a percentage",
    1000: "kg and g, or mg and µg",
}


class Scales(Message):
    """Coarse summaries of a site's numbers. Each averages over at least `min_cell` patients."""

    features: tuple[str, ...]
    logs: Int16s
    """(1 + features, 2) in units of STEP, or UNKNOWN. The first row is follow-up."""
    errors: Int16s
    """Their standard errors, as logarithms in units of ERROR_STEP."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.logs.shape == self.errors.shape == (1 + len(self.features), 2):
            raise ValueError("scales need two summaries for follow-up and for each feature")
        if len(set(self.features)) < len(self.features) or (self.errors > 100).any():
            raise ValueError("scales need distinct features and moderate errors")
        return self


def measure_scales(
    cohort: Cohort,
    min_cell: int,
    confirmed: Collection[str],
    noise: Callable[[int], np.ndarray] | None = None,
) -> Scales:
    """What a site has confirmed is not summarised, and so not compared.

    Summaries that will leave the site take `noise`, which gives so many standard normal numbers.
    """
    names = [name for name, feature in cohort.features.items() if not feature.is_category]
    names = [name for name in names if name not in confirmed and EVERYTHING not in confirmed]
    # The hashes pick the sample, since the cohort's own order is that of time.
    sample = np.flatnonzero(cohort.row_hashes % np.uint64(1 + len(cohort) // MAX_VALUES) == 0)
    columns = np.array([cohort.positions[name] for name in names], dtype=int)
    values = np.column_stack([cohort.time[sample], cohort.X[np.ix_(sample, columns)]])
    logs, errors = _size_and_spread(values, max(MIN_VALUES, min_cell))
    if noise is not None:
        logs[1:], errors[1:] = _with_noise(logs[1:], errors[1:], values[:, 1:], noise)
    events = int(cohort.event.sum())
    logs[0, 1] = np.nan
    if TIME in confirmed or EVERYTHING in confirmed:
        logs[0, 0] = np.nan
    elif not np.isnan(logs[0, 0]):
        # Too few events to tell of still bound the time per event, which clears a site that has just begun.
        logs[0, 1] = math.log(cohort.time.sum() / (max(events, min_cell) if events else 1))
        errors[0, 1] = events**-0.5 if events >= min_cell else BOUND_ONLY
    known = np.isfinite(logs)
    return Scales(
        features=tuple(names),
        logs=np.where(known, np.round(logs / STEP), UNKNOWN),
        errors=np.where(known, np.round(np.log(np.maximum(errors, STEP / 3)) / ERROR_STEP), 0),
    )


def _with_noise(
    logs: np.ndarray, errors: np.ndarray, values: np.ndarray, noise: Callable[[int], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The standard errors would tell as much as the summaries, so they are guessed from the noisy ones."""
    recorded = np.maximum((~np.isnan(values)).sum(axis=0), 1)[:, None]
    ratio = np.isfinite(logs).sum() / (LEAK * recorded)
    logs = logs + errors * np.sqrt(ratio) * noise(logs.size).reshape(logs.shape)
    variation = np.minimum(1.25 * np.exp(logs[:, 1] - logs[:, 0]), 1.2)
    return logs, np.column_stack([variation, np.full(len(logs), 0.8)]) * np.sqrt((1 + ratio) / recorded)


def _size_and_spread(values: np.ndarray, needed: int) -> tuple[np.ndarray, np.ndarray]:
    """Per column, the mean logarithm of |value| and of its distance from the mean, with standard errors.

    Zeros are left out: they are the same in every unit. A column of under three values has no scale.
    """
    ordered = np.sort(np.where(values == 0, np.nan, values), axis=0)
    count = (~np.isnan(ordered)).sum(axis=0)
    usable = (count >= needed) & ((np.diff(ordered, axis=0) > 0).sum(axis=0) >= 2)
    logs, errors = np.full((2, values.shape[1], 2), np.nan)
    if usable.any():
        ordered, count = ordered[:, usable], count[usable]
        sizes = np.log(np.abs(ordered))
        distances = np.abs(ordered - np.nanmean(ordered, axis=0))
        spread = np.nanmean(distances, axis=0)
        logs[usable] = np.column_stack([np.nanmean(sizes, axis=0), np.log(spread)])
        deviations = np.column_stack([np.nanstd(sizes, axis=0), np.nanstd(distances / spread, axis=0)])
        errors[usable] = deviations / np.sqrt(count - 3)[:, None]
    return logs, errors


class _Comparison(NamedTuple):
    """Arrays are (sites, variables, 2), and the first variable is follow-up."""

    sites: list[str]
    features: list[str]
    units: list[str]
    reference: np.ndarray
    shift: np.ndarray
    noise: np.ndarray
    chance: np.ndarray


def _compare(study: Study, scales: Mapping[str, Scales]) -> _Comparison:
    sites = sorted(scales)
    names = sorted({name for found in scales.values() for name in found.features})
    rows = {name: row for row, name in enumerate(names, start=1)}
    logs, errors = np.full((2, len(sites), 1 + len(names), 2), np.nan)
    for position, site in enumerate(sites):
        found = scales[site]
        own = [0, *(rows[name] for name in found.features)]
        logs[position, own] = np.where(found.logs == UNKNOWN, np.nan, found.logs * STEP)
        errors[position, own] = np.exp(found.errors * ERROR_STEP)

    units = [study.time_unit, *(study.features[name].unit for name in names)]
    reference = _typical_sites(logs[..., 0], errors[..., 0], units)
    variables = np.arange(len(units))
    shift = logs - logs[reference, variables]
    noise = np.hypot(errors, errors[reference, variables])
    compared = ~np.isnan(shift[..., 0]) & (reference != np.arange(len(sites))[:, None])
    for position in np.flatnonzero(compared[:, 1:].sum(axis=1) >= PANEL).tolist():
        panel = np.flatnonzero(compared[position, 1:]) + 1
        noise[position, panel] = np.hypot(
            noise[position, panel], _batch_effect(shift[position, panel], noise[position, panel])
        )

    # The more comparisons, the farther chance carries the largest of them.
    chance = noise * max(2.5, math.sqrt(2 * math.log(1 + compared.sum())))
    return _Comparison(sites, names, units, reference, shift, noise, chance)


def suspects(study: Study, scales: Mapping[str, Scales]) -> tuple[str, ...]:
    """From noisy summaries, the features whose sizes differ most plainly between sites."""
    found = _compare(study, scales)
    shift, noise = np.abs(found.shift[:, 1:, 0]), found.noise[:, 1:, 0]
    plain = (shift > HONEST) & (shift > found.chance[:, 1:, 0])
    evidence = np.where(plain, shift - noise, 0).max(axis=0)
    return tuple(found.features[row] for row in np.argsort(-evidence)[:MAX_SUSPECTS] if evidence[row] > 0)


def sharpened(noisy: Scales, exact: Scales) -> Scales:
    """The noisy summaries, with those of some features replaced."""
    logs, errors = noisy.logs.copy(), noisy.errors.copy()
    for row, name in enumerate(noisy.features, start=1):
        if name in exact.features:
            own = 1 + exact.features.index(name)
            logs[row], errors[row] = exact.logs[own], exact.errors[own]
    return Scales(features=noisy.features, logs=logs, errors=errors)


def mismatches(study: Study, scales: Mapping[str, Scales], among: Collection[str] | None = None) -> list[str]:
    """A sentence for each site whose unit of time, or of a feature `among` these, seems to be the odd one."""
    if len(scales) < 2:
        return []
    sites, names, units, reference, shift, noise, chance = _compare(study, scales)
    towards = shift * np.sign(shift[..., :1])
    honest = np.full((len(units), 2), HONEST)
    honest[1:, 1] = 0  # A feature's spread only has to rule out a shifted mean.
    differs = ((towards > SUSPECT) & (towards - chance > honest)).all(axis=-1)
    # Few events say little of the time per event, but hardly any follow-up is honestly this much shorter.
    blatant = (towards[:, 0, 0] > BLATANT) & (towards[:, 0, 0] - chance[:, 0, 0] > SUSPECT)
    differs[:, 0] |= blatant & (towards[:, 0, 1] > SUSPECT)
    differs[:, 1:] &= np.array([among is None or name in among for name in names], dtype=bool)
    return [
        _explain(
            sites[site],
            sites[reference[row]],
            names[row - 1] if row else None,
            units[row],
            shift[site, row][noise[site, row] < BOUND_ONLY / 2].mean(),
        )
        for site, row in zip(*np.nonzero(differs), strict=True)
    ]


def _batch_effect(shifts: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """How much more a panel's features scatter between two sites than sampling explains.

    It is judged in the tail, less the few that may be mistakes, since only part of a panel may scatter.
    """
    beyond = max(3, len(shifts) // 100)
    tail = np.sort(np.abs(shifts - np.median(shifts, axis=0)), axis=0)[-1 - beyond]
    scatter = tail / NormalDist().inv_cdf(1 - (1 + beyond) / len(shifts) / 2)
    return np.sqrt(np.maximum(scatter**2 - np.quantile(noise, 0.9, axis=0) ** 2, 0))


def _typical_sites(sizes: np.ndarray, errors: np.ndarray, units: list[str]) -> np.ndarray:
    """Per variable, the site of median size.

    Between two middle sites the declared unit decides: nobody records follow-up in less than days, so
    there the smaller numbers are the odd ones. Failing that, the site with the better estimates does.
    """
    order = np.argsort(sizes, axis=0, kind="stable")
    count = (~np.isnan(sizes)).sum(axis=0)
    variables = np.arange(len(units))
    lower, upper = order[np.maximum(count - 1, 0) // 2, variables], order[count // 2, variables]
    gap = sizes[upper, variables] - sizes[lower, variables]
    precision = np.nansum(1 / errors, axis=1).argsort(kind="stable").argsort()
    take_upper = precision[upper] > precision[lower]
    for row in np.flatnonzero(gap > HONEST):
        if family(units[row]):
            take_upper[row] = _likely_unit(units[row], -gap[row])[0] <= _likely_unit(units[row], gap[row])[0]
    return np.where(take_upper, upper, lower)


def _likely_unit(unit: str, shift: float) -> tuple[float, str]:
    """How far off the best other unit is for numbers that are e**shift times too large, and that unit."""
    sizes = family(unit)
    others = [other for other in sizes if other not in (unit, "hours", "in")]
    return min(
        ((abs(math.log(sizes[unit] / sizes[other]) - shift), other) for other in others),
        default=(math.inf, ""),
    )


def _explain(site: str, reference: str, feature: str | None, unit: str, shift: float) -> str:
    ratio = float(f"{math.exp(min(abs(shift), 700)):.1g}")
    miss, likely = _likely_unit(unit, shift)
    if miss < math.log(2.5):
        guess = f"if those are in {unit}, these are likely in {likely}"
        setting = f"{'time_unit' if feature is None else 'unit'}: {likely}"
    else:
        familiar = _FAMILIAR_TIMES if feature is None else _FAMILIAR
        nearest = min(familiar, key=lambda known: abs(math.log(known) - abs(shift)))
        guess = f"the units likely differ, as with {familiar[nearest]}"
        setting = "time_unit" if feature is None else "multiply"
    subject = "follow-up times" if feature is None else f"values of `{feature}`"
    return (
        f"Site {site}: its {subject} are about {ratio:,.0f} times {'larger' if shift > 0 else 'smaller'} "
        f"than site {reference}'s; {guess}. Convert the wrong ones (`{setting}` in a site file) "
        f"or, if the difference is real, list `{feature or TIME}` under the site's `confirmed`."
    )
