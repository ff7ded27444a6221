"""Turns the matched columns of one variable into a feature, and a source for it in each file."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from federation.study import cells
from federation.study.dictionary import Feature
from federation.study.drafting.description import Sketch
from federation.study.levels import merge_spellings
from federation.study.limits import MAX_LEVELS
from federation.study.mapping import Source
from federation.study.names import unit_in
from federation.study.problems import counted, listed
from federation.study.ranges import round_outward
from federation.study.units import factor

OTHER = "other"

_SAME = (
    {"yes", "y", "true", "1", "positive", "pos", "+", "present"},
    {"no", "n", "false", "0", "negative", "neg", "-", "absent"},
    {"male", "m", "man"},
    {"female", "f", "woman"},
    *({roman, str(number)} for number, roman in enumerate(("i", "ii", "iii", "iv"), start=1)),
)
_NUMBER = r"(\d+(?:\.\d+)?)"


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
    unmapped: dict[int, str] = field(default_factory=dict)
    """Columns that hold this variable in codes that only the site can explain."""

    def anonymised(self, name: str) -> Self:
        levels = {level: f"level_{number}" for number, level in enumerate(self.feature.levels, start=1)}
        sources = {}
        for at, source in self.sources.items():
            changes = {"unit": "", "multiply": source.scale(self.feature)}
            recoded = {code: levels[level] for code, level in source.codes.items()}
            codes = {} if source.bins else levels | recoded
            sources[at] = source.model_copy(update=changes | {"codes": codes})
        feature = self.feature.model_copy(update={"levels": tuple(levels.values()), "unit": ""})
        return type(self)(name, feature, sources, self.notes, self.unmapped)


def harmonise(name: str, members: dict[int, Member], is_treatment: bool) -> Variable | None:
    """None if fewer than two of its levels can be made public, or more than a feature may have."""
    sketches = [member.sketch for member in members.values()]
    two_codes = any(all(sketch.holds_only(*pair) for sketch in sketches) for pair in ("01", "12"))
    is_scale = all(sketch.levels for sketch in sketches)
    if all(sketch.number for sketch in sketches) and not two_codes and not (is_treatment and is_scale):
        return _number(name, members)
    return _category(name, members, pool_rare=not is_treatment)


def _number(name: str, members: dict[int, Member]) -> Variable:
    unit = next(filter(None, (unit_in(member.column) for member in members.values())), "")
    sources, bounds, numbers = {}, [], []
    for at, member in members.items():
        number, own_unit = member.sketch.number, unit_in(member.column)
        assert number and number.range
        scale = factor(own_unit, unit) or 1
        sources[at] = Source(column=member.column, unit=own_unit if scale != 1 else "")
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
                _leave_unmapped(coded, at, members[at])
            return coded
    return variable


def _category(name: str, members: dict[int, Member], pool_rare: bool) -> Variable | None:
    # Words say more than numeric codes, so the files with words set the levels.
    order = sorted(members, key=lambda at: (members[at].sketch.number is not None, at))
    known = Counter(members[order[0]].sketch.levels)
    translations: dict[int, dict[str, str]] = {}
    numeric, notes = [], []
    for at in order[1:]:
        member = members[at]
        own = member.sketch.levels
        shared = set(map(cells.key, own)) & set(map(cells.key, known))
        codes = _translate(own, list(known)) if len(shared) < len(own) else {}
        if codes:
            translations[at] = codes
            pairs = listed([f"{code} as {level}" for code, level in codes.items()], 8)
            notes.append(f"In {member.file}, `{member.column}` is recoded: {pairs}.")
        elif member.sketch.number and not shared and not members[order[0]].sketch.number:
            numeric.append(at)
        else:
            if own and not shared and not member.sketch.number:
                notes.append(
                    f"`{member.column}` in {member.file} shares no level with the files before it. If some "
                    "mean the same, map them with `codes` in its site file."
                )
            known.update(own)
    levels = list(merge_spellings(known))
    coded = [at for at in order if at not in numeric]
    public = set(map(cells.key, levels))
    other = next((level for level in levels if cells.key(level) == OTHER), OTHER)
    for at in coded if pool_rare else ():
        sketch = members[at].sketch
        rare = [code for code in sketch.rare if cells.key(code) not in public]
        translations[at] = translations.get(at, {}) | {
            code: _translate([code], levels).get(code, other) for code in rare
        }
        pooled = [code for code in rare if translations[at][code] == other]
        if pooled:
            notes.append(
                f"In {members[at].file}, `{members[at].column}` has {counted(len(pooled), 'level')} too rare "
                f"to be named in public, now recoded as `{other}`: {listed(pooled)}."
            )
        elif sketch.has_rare and not sketch.rare:
            notes.append(
                f"{members[at].file} withheld rare levels of `{members[at].column}`. `fedsurv check` at that "
                f"site lists any that are undeclared, to be recoded there as `{other}`."
            )
        if (pooled or (sketch.has_rare and not sketch.rare)) and other not in levels:
            levels.append(other)
    if not 2 <= len(levels) <= MAX_LEVELS:
        return None
    classes = _classes(levels)
    variable = Variable(
        name,
        Feature(type="category", levels=tuple(classes[0] if classes else levels)),
        {at: Source(column=members[at].column, codes=translations.get(at, {})) for at in coded},
        notes,
    )
    for at in numeric:
        member = members[at]
        if classes and not member.sketch.holds_only("0", "1", "2", "3", "4", "5"):
            variable.sources[at] = Source(column=member.column, bins=classes[1], bins_include=classes[2])
            variable.notes.append(
                f"In {member.file}, `{member.column}` is binned into {listed(classes[0], 8)}."
            )
        else:
            _leave_unmapped(variable, at, member)
    return variable


def _leave_unmapped(variable: Variable, at: int, member: Member) -> None:
    variable.unmapped[at] = member.column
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


def _classes(levels: Sequence[str]) -> tuple[list[str], tuple[float, ...], str] | None:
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
    return ordered, tuple(cuts), "upper" if includes_upper else "lower"
