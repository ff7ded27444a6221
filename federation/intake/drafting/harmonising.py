"""Turns the matched columns of one variable into a feature, and a source for it in each file."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

from federation.intake import cells
from federation.intake.drafting.description import Sketch
from federation.intake.levels import differ_by_a_slip, merge_spellings
from federation.intake.ranges import round_outward
from federation.intake.unknown_codes import says_unknown
from federation.study.dictionary import Feature
from federation.study.limits import MAX_LEVELS
from federation.study.mapping import Source
from federation.study.names import unit_in
from federation.study.problems import counted, listed
from federation.study.units import factor

OTHER = "other"

_SAME = (
    {"yes", "y", "true", "1", "positive", "pos", "+", "present"},
    {"no", "n", "false", "0", "negative", "neg", "-", "absent"},
    {"male", "m", "man"},
    {"female", "f", "woman"},
    *({roman, str(number)} for number, roman in enumerate(("i", "ii", "iii", "iv"), start=1)),
)
_CLASS_CODES = "012345"
"""A few small numbers are more likely the codes of classes than measurements."""
_NUMBER = r"(\d+(?:\.\d+)?)"


class _Classes(NamedTuple):
    levels: list[str]
    cuts: tuple[float, ...]
    include: Literal["upper", "lower"]


@dataclass(frozen=True)
class Member:
    column: str
    file: str
    sketch: Sketch


@dataclass
class Variable:
    name: str
    feature: Feature
    sources: dict[int, Source]
    """By the position of the file."""
    notes: list[str] = field(default_factory=list)

    def anonymised(self, name: str) -> Self:
        levels = {level: f"level_{number}" for number, level in enumerate(self.feature.levels, start=1)}
        sources = {}
        for at, source in self.sources.items():
            changes = {"unit": "", "multiply": source.scale(self.feature)}
            recoded = {code: levels[level] for code, level in source.codes.items()}
            codes = {} if source.bins else levels | recoded
            sources[at] = source.model_copy(update=changes | {"codes": codes})
        feature = self.feature.model_copy(update={"levels": tuple(levels.values()), "unit": ""})
        return type(self)(name, feature, sources, self.notes)


def harmonise(name: str, members: dict[int, Member], is_treatment: bool) -> Variable | None:
    """None if fewer than two of its levels can be made public, or more than a feature may have."""
    sketches = [member.sketch for member in members.values()]
    two_codes = any(all(sketch.holds_only(*pair) for sketch in sketches) for pair in ("01", "12"))
    is_scale = all(sketch.levels for sketch in sketches)
    if all(sketch.number for sketch in sketches) and not two_codes and not (is_treatment and is_scale):
        return _number(name, members)
    return _category(name, members, pool_rare=not is_treatment)


def adopt(feature: Feature, column: str, values: Sequence[str]) -> Source | None:
    """The source of a column that is too short to shape the feature, if all its values fit that."""
    are_numbers = all(map(cells.number, values))
    if not feature.is_category:
        return _converted(column, feature.unit) if are_numbers else None
    if are_numbers and (classes := _classes(feature.levels)) and not set(values) <= set(_CLASS_CODES):
        return Source(column=column, bins=classes.cuts, bins_include=classes.include)
    codes = _translate(values, feature.levels)
    recoded = {code: level for code, level in codes.items() if code != level}
    return Source(column=column, codes=recoded) if codes else None


def _converted(column: str, unit: str) -> Source:
    """In `unit`, if the column's name gives another."""
    own = unit_in(column)
    return Source(column=column, unit="" if factor(own, unit) in (None, 1) else own)


def _number(name: str, members: dict[int, Member]) -> Variable:
    unit = next(filter(None, (unit_in(member.column) for member in members.values())), "")
    sources, bounds, numbers = {}, [], []
    for at, member in members.items():
        number, sources[at] = member.sketch.number, _converted(member.column, unit)
        assert number and number.range
        scale = factor(sources[at].unit, unit) or 1
        low, high = number.range[0] * scale, number.range[1] * scale
        bounds += (
            [low, high]
            if scale == 1
            else [max(bound, min(low, 0)) for bound in round_outward(low, high, high - low)]
        )
        numbers.append(number)
    feature = Feature(
        type="number",
        range=(min(bounds), max(bounds)),
        unit=unit,
        integer=all(number.integer for number in numbers) and not any(s.unit for s in sources.values()),
        log_scale=min(bounds) >= 0 and 2 * sum(number.log_scale for number in numbers) >= len(numbers),
    )
    variable = Variable(name, feature, sources)
    codings = {member.sketch.levels for member in members.values() if not member.sketch.has_rare}
    if {("0", "1"), ("1", "2")} <= codings:
        # Read as one number, the 1 of either coding would mean the same.
        zero_one = {at: member for at, member in members.items() if member.sketch.holds_only("0", "1")}
        coded = _category(name, zero_one, pool_rare=False)
        if coded and len(codings) == 2:
            for at in members.keys() - zero_one.keys():
                _leave_unmapped(coded, members[at])
            return coded
    return variable


def _category(name: str, members: dict[int, Member], pool_rare: bool) -> Variable | None:
    notes: list[str] = []
    levels, codes = _common_levels(members, notes)
    for at in codes if pool_rare else ():
        codes[at] |= _pool_rare_levels(members[at], levels, notes)
    if not 2 <= len(levels) <= MAX_LEVELS:
        return None
    classes = _classes(levels)
    feature = Feature(type="category", levels=tuple(classes.levels if classes else levels))
    sources = {at: Source(column=members[at].column, codes=codes[at]) for at in codes}
    variable = Variable(name, feature, sources, notes)
    for at in sorted(members.keys() - codes.keys()):
        member = members[at]
        if classes and not member.sketch.holds_only(*_CLASS_CODES):
            sources[at] = Source(column=member.column, bins=classes.cuts, bins_include=classes.include)
            notes.append(f"In {member.file}, `{member.column}` is binned into {listed(feature.levels, 8)}.")
        else:
            _leave_unmapped(variable, member)
    return variable


def _common_levels(
    members: dict[int, Member], notes: list[str]
) -> tuple[list[str], dict[int, dict[str, str]]]:
    """The levels, and the recoding of each file. A file whose numbers fit no level has none."""
    # Words say more than numeric codes, so the file with the most words sets the levels.
    first, *others = sorted(
        members, key=lambda at: (members[at].sketch.number is not None, -len(members[at].sketch.levels), at)
    )
    known = Counter(members[first].sketch.levels)
    codes: dict[int, dict[str, str]] = {first: {}}
    for at in others:
        member, own = members[at], members[at].sketch.levels
        keys = set(map(cells.key, known))
        shared = keys.intersection(map(cells.key, own or member.sketch.rare))
        if len(shared) < len(own) and (translation := _translate(own, list(known))):
            codes[at] = translation
            pairs = listed([f"{code} as {level}" for code, level in translation.items()], 8)
            notes.append(f"In {member.file}, `{member.column}` is recoded: {pairs}.")
        elif shared or not member.sketch.number or members[first].sketch.number:
            codes[at] = {}
            known.update(own)
            if own and not shared and not member.sketch.number:
                notes.append(
                    f"`{member.column}` in {member.file} shares no level with the files before it. If some "
                    "mean the same, map them with `codes` in its site file."
                )
    return list(merge_spellings(known)), codes


def _pool_rare_levels(member: Member, levels: list[str], notes: list[str]) -> dict[str, str]:
    """Codes for the values that may not be named in public. Adds `other` to `levels` if it is needed."""
    public = {cells.key(level): level for level in levels}
    other = public.get(OTHER, OTHER)
    rare = [code for code in member.sketch.rare if cells.key(code) not in public]
    slips = {code: level for code in rare for level in levels if differ_by_a_slip(code, level)}
    for code, level in slips.items():
        notes.append(
            f"In {member.file}, `{member.column}` holds `{code}`, perhaps a slip, so `check` will refuse "
            f'it. Give that column `codes: {{"{code}": {level}}}` in the site file, or another level.'
        )
    codes = {code: _translate([code], levels).get(code, other) for code in rare if code not in slips}
    pooled = [code for code in codes if codes[code] == other]
    withheld = member.sketch.has_rare and not member.sketch.rare
    if pooled:
        notes.append(
            f"In {member.file}, `{member.column}` has {counted(len(pooled), 'level')} too rare to be named "
            f"in public, now recoded as `{other}`: {listed(pooled)}."
        )
    if unknown := [code for code in pooled if says_unknown(code)]:
        notes.append(f"If `{unknown[0]}` means unknown, give `--missing {shlex.quote(unknown[0])}` instead.")
    if withheld:
        notes.append(
            f"{member.file} withheld rare levels of `{member.column}`. `fedsurv check` at that site lists "
            f"any that are undeclared, to be recoded there as `{other}`."
        )
    if (pooled or withheld) and other not in levels:
        levels.append(other)
    return codes


def _leave_unmapped(variable: Variable, member: Member) -> None:
    variable.notes.append(
        f"`{member.column}` in {member.file} is not used yet: its numbers cannot be matched to the levels "
        f"{listed(variable.feature.levels)} without guessing. Give its `codes` or `bins` in the site file."
    )


def _translate(codes: Sequence[str], levels: Sequence[str]) -> dict[str, str]:
    """Each code's level, if every code plainly means a different one, as M means male."""
    translation = {}
    for code in codes:
        key = cells.key(code)
        meanings = {key}.union(*(same for same in _SAME if key in same))
        found = [level for level in levels if cells.key(level) in meanings]
        if len(found) != 1:
            return {}
        translation[code] = found[0]
    return translation if len(set(translation.values())) == len(codes) else {}


def _classes(levels: Sequence[str]) -> _Classes | None:
    """For levels like <=20, 20-50 and >50: their order, their cuts, and which end a class includes."""
    lowest = [(m, level) for level in levels if (m := re.fullmatch(rf"(<=|≤|<) ?{_NUMBER}\D*", level))]
    highest = [level for level in levels if re.fullmatch(rf"(>=?|≥) ?{_NUMBER}\D*|{_NUMBER} ?\+", level)]
    between = [
        (m, level)
        for level in levels
        if (m := re.fullmatch(rf">?{_NUMBER} ?(?:-|to) ?<?{_NUMBER}\D*", level))
    ]
    if len(lowest) != 1 or len(highest) != 1 or len(between) != len(levels) - 2:
        return None
    between.sort(key=lambda found: float(found[0][1]))
    ordered = [lowest[0][1], *(level for _, level in between), highest[0]]
    includes_upper = lowest[0][0][1] != "<"
    bounds = [[float(number) for number in re.findall(_NUMBER, level)] for level in ordered]
    ends, starts = [pair[-1] for pair in bounds[:-1]], [pair[0] for pair in bounds[1:]]
    cuts = ends if includes_upper else starts
    adjoin = all(0 <= start - end <= 1 for end, start in zip(ends, starts, strict=True))
    # With <20, 20-50 and >50 the cuts fall on different sides, which `bins` cannot say.
    consistent = includes_upper or not re.match(">(?!=)", highest[0])
    if not adjoin or not consistent or sorted(set(cuts)) != cuts:
        return None
    return _Classes(ordered, tuple(cuts), "upper" if includes_upper else "lower")
