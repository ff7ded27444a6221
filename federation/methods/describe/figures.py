"""The report's figures of the participants."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from federation.methods.describe.steps import Exclusions
from federation.report.blocks import Figure, Sheet
from federation.report.canvas import AXIS, MUTED, WIDTH, Canvas, Fill, Pen, text_width
from federation.report.results import Results
from federation.report.wording import listed
from federation.study.problems import counted

MAX_MAP_ROWS, MAX_MAP_LABELS, MAX_REASONS = 40, 45, 14

_SHADES = {"held": Fill("#2f7bb5"), "too sparse to use": Fill("#c0daed"), "not collected": Fill("#f1f2f4")}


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
    lines = [f"{reason}: {_total(reasons[reason])}" for reason in sorted(reasons, key=place.__getitem__)]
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
        boxes[0].append(f"absent: {listed(absent, 3)}")

    heights = [12 * len(box) + 12 for box in boxes]
    middle = max(heights[0], heights[2]) / 2 + 1
    canvas = Canvas(max(2 * middle, middle + 15 + heights[1]))
    places = [(1, middle - heights[0] / 2, 140), (150, middle + 14, 210), (369, middle - heights[2] / 2, 140)]
    for box, height, (left, top, width) in zip(boxes, heights, places, strict=True):
        canvas.line(left + width * np.array([0, 1, 1, 0, 0]), top + height * np.array([0, 0, 1, 1, 0]), AXIS)
        for row, line in enumerate(box):
            canvas.text(left + width / 2, top + 12 + 12 * row, line, "center", room=width - 8, bold=row == 0)
    canvas.line([141, 367], middle, AXIS)
    canvas.line(WIDTH / 2, [middle, middle + 12], AXIS)
    canvas.line(366.5, middle, Pen(MUTED, 5, marker=">"))
    canvas.line(WIDTH / 2, middle + 11.5, Pen(MUTED, 5, marker="v"))
    return Figure("participant-flow", "Flow of participants", canvas)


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
    note = "A feature that a site records for almost nobody is too sparse to use."
    if len(groups) > MAX_MAP_ROWS:
        alike = defaultdict(list)
        for row, holders in enumerate(held):
            alike[holders.tobytes()].append(row)
        groups = sorted(alike.values(), key=len, reverse=True)[:MAX_MAP_ROWS]
        note += " Features that the same sites hold share a row."
        if len(groups) < len(alike):
            note += f" Shown are the {len(groups)} largest of {len(alike):,} such groups."
    labels = [features[rows[0]] + (f" and {len(rows) - 1:,} more" if rows[1:] else "") for rows in groups]
    shade = shades[[rows[0] for rows in groups]]
    if len(sites) > MAX_MAP_LABELS:
        note += " Sites are in the order of the tables, and only some are named."
    sheet = Sheet(
        "features-by-site",
        ["feature", *sites],
        ([feature, *row] for feature, row in zip(features, held.astype(int).tolist(), strict=True)),
    )
    canvas = _map(labels, list(sites), shade)
    return Figure("features-by-site", "Which site holds which feature", canvas, note, sheet)


def _map(features: list[str], sites: list[str], shade: np.ndarray) -> Canvas:
    left = min(max(map(text_width, features)), 130) + 10
    width, height = min((WIDTH - left) / len(sites), 110), 12
    upright = max(map(text_width, sites)) > width - 4 and width < 60
    top = min(max(map(text_width, sites)), 70) + 8 if upright else 16
    canvas = Canvas(top + height * len(features) + 22)
    for column in range(0, len(sites), -(-len(sites) // MAX_MAP_LABELS)):
        x = left + width * (column + 0.5)
        if upright:
            canvas.text(x, top - 4, sites[column], room=70, angle=90)
        else:
            canvas.text(x, top - 8, sites[column], "center", room=width - 4)
    fills = list(_SHADES.values())
    for row, feature in enumerate(features):
        canvas.text(left - 6, top + height * (row + 0.5), feature, "right", room=130)
        for column, index in enumerate(shade[row]):
            canvas.box(left + width * column, top + height * row, width - 1, height - 1, fills[index])
    canvas.legend(
        0, canvas.height - 8, (item for index, item in enumerate(_SHADES.items()) if index in shade)
    )
    return canvas
