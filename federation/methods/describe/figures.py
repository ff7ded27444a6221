"""The report's figures of the participants."""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import partial

import numpy as np

from federation.methods.describe.steps import Exclusions
from federation.report.blocks import Figure, Sheet
from federation.report.canvas import AXIS, MUTED, WIDTH, Canvas, Fill, Pen
from federation.report.lettering import LINE, text_width, wrapped
from federation.report.results import Results
from federation.report.rows import TALLEST, Row, Rows, on_one_page
from federation.report.wording import sites_named
from federation.study.problems import counted

MAX_MAP_ROWS, MAX_MAP_SITES, MAX_REASONS = 40, 30, 14
UPRIGHT = 70
"""The longest name, in points, that stands upright over its column."""

_SHADES = {"held": Fill("#2f7bb5"), "too sparse to use": Fill("#c0daed"), "not collected": Fill("#e9ebee")}


def flow_diagram(results: Results, sites: Mapping[str, Exclusions]) -> Figure:
    reasons, place = defaultdict(list), defaultdict[str, int](int)
    for site in sites.values():
        for position, (reason, count) in enumerate(site.excluded.items()):
            reasons[reason].append(count)
            # A site lists its reasons in the order in which they apply, but only those that did.
            place[reason] = max(place[reason], position)
    excluded = [count for counts in reasons.values() for count in counts]
    patients = [profile.patients for profile in results.profiles.values()]
    events = [profile.events for profile in results.profiles.values()]
    lines = [
        f"{results.labelled(reason)}: {_total(reasons[reason])}"
        for reason in sorted(reasons, key=place.__getitem__)
    ]
    if len(lines) > MAX_REASONS:
        lines[MAX_REASONS - 1 :] = [f"and {len(lines) - MAX_REASONS + 1} other reasons"]
    analysed, left_out = (sum(filter(None, counts)) for counts in (patients, excluded))
    over = "over " if None in patients else ""
    read = "over " if None in excluded else over
    released = [count for count in events if count is not None]
    where = f" at {counted(len(released), 'site')}" if None in events else ""
    boxes = [
        [f"{counted(len(sites), 'site')} took part", f"{read}{analysed + left_out:,} rows read"],
        [f"Excluded: {_total(excluded) if excluded else 'none'}", *lines],
        [
            f"{over}{analysed:,} patients analysed".capitalize(),
            *([f"{sum(released):,} with the event{where}"] if released else []),
            *([f"events withheld at {counted(events.count(None), 'site')}"] if None in events else []),
        ],
    ]
    if absent := results.document["absent"]:
        boxes[0].append(f"absent: {sites_named(absent, 3)}")

    return Figure("participant-flow", "Flow of participants", partial(_flow, boxes))


def _flow(boxes: list[list[str]], canvas: Canvas) -> None:
    """From the top down, with the exclusions to one side."""
    read, excluded, analysed = boxes

    def box(lines: list[str], left: float, top: float, width: float) -> float:
        y = top + 9
        for row, line in enumerate(lines):
            y = canvas.text(left + 7, y, line, room=width - 14, bold=row == 0) + 1
        canvas.line(left + width * np.array([0, 1, 1, 0, 0]), [top, top, y - 2, y - 2, top], AXIS)
        return y - 2

    width, stem = min(canvas.width - 2, 200), 16 if canvas.narrow else 100
    widest = max(text_width(line, bold=True) for line in excluded)
    start = box(read, 1, 0, width)
    side, branch = stem + (16 if canvas.narrow else 60), start + 17
    end = box(excluded, side, start + 8, min(canvas.width - side - 1, max(width - 60, widest + 16))) + 10
    box(analysed, 1, end, width)
    canvas.line(stem, [start, end - 2], AXIS)
    canvas.line([stem, side - 2], branch, AXIS)
    canvas.line(side - 2.5, branch, Pen(MUTED, 5, marker=">"))
    canvas.line(stem, end - 2.5, Pen(MUTED, 5, marker="v"))


def _total(counts: list[int | None]) -> str:
    """The total of counts, of which None is a small one."""
    total = sum(filter(None, counts))
    return f"{'over ' * (None in counts)}{total:,}" if total else "a few"


def feature_map(results: Results, sites: Mapping[str, Exclusions]) -> Figure:
    features = list(results.study.features)
    position = {feature: row for row, feature in enumerate(features)}
    shades = np.full((len(features), len(sites)), 2)
    for column, (name, site) in enumerate(sites.items()):
        shades[[position[feature] for feature in site.sparse if feature in position], column] = 1
        shades[[position[feature] for feature in results.profiles[name].features], column] = 0
    held = shades == 0

    groups = [[row] for row in range(len(features))]
    note = "A feature that a site records for almost nobody is too sparse to use." * bool((shades == 1).any())
    named, labels = (
        results.largest(MAX_MAP_SITES, sites),
        [results.label(each, unit=False) for each in features],
    )
    # The key to numbered sites shares the page.
    height = max(TALLEST - 1.5 * LINE * sum(map(text_width, named)) / WIDTH, TALLEST / 4)
    if on_one_page(labels[:MAX_MAP_ROWS], 9, height=height) < len(features):
        alike = defaultdict(list)
        for row, holders in enumerate(shades):
            alike[holders.tobytes()].append(row)
        groups = sorted(alike.values(), key=len, reverse=True)
        note += " Features that the same sites hold share a row."
    labels = [
        labels[rows[0]] + f" and {len(rows) - 1:,} more" * (len(rows) > 1) for rows in groups[:MAX_MAP_ROWS]
    ]
    labels = labels[: on_one_page(labels, 9, height=height)]
    if len(labels) < len(groups):
        note += f" Shown are the first {len(labels)} of {len(groups):,} rows."
    if len(named) < len(sites):
        note += f" Shown are the {len(named)} largest sites."
    shade = shades[[rows[0] for rows in groups[: len(labels)]]][:, [name in named for name in sites]]
    sheet = Sheet(
        "features-by-site",
        ["feature", *sites],
        ([feature, *row] for feature, row in zip(features, held.astype(int).tolist(), strict=True)),
    )
    draw = partial(_map, labels, named, shade)
    return Figure("features-by-site", "Which site holds which feature", draw, note, sheet)


def _map(features: list[str], sites: list[str], shade: np.ndarray, canvas: Canvas) -> None:
    """A site's name stands over its column, level or upright. Names that fit neither way are numbered."""
    rows = Rows(canvas, [Row(feature) for feature in features])
    rows.place(0)
    left = 0 if canvas.narrow else rows.left - 8
    width = min((canvas.width - left) / len(sites), 110)
    level = all(len(lines := wrapped(name, width - 4)) < 3 and " ".join(lines) == name for name in sites)
    upright = width >= LINE and max(map(text_width, sites)) <= UPRIGHT
    every = math.ceil(12 / width)
    fills = list(_SHADES.values())
    for column, name in enumerate(sites):
        x = left + width * (column + 0.5)
        if level:
            canvas.text(x, -7, name, "center", room=width - 4, upward=True)
        elif upright:
            canvas.upright(x, -3, name, "left")
        elif column % every == 0:
            canvas.text(x, -7, str(column + 1), "center", room=LINE)
        for y, index in zip(rows.middles, shade[:, column], strict=True):
            canvas.box(x - width / 2, y - 4.5, width - 1, 9, fills[index])
    canvas.legend(item for index, item in enumerate(_SHADES.items()) if index in shade)
    if not (level or upright):
        canvas.legend((f"{number}: {name}", None) for number, name in enumerate(sites, 1))
