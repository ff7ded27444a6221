"""Chooses the study's variables from the descriptions of its files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from federation.intake import cells
from federation.intake.columns import fold
from federation.intake.doubts import doubtful_levels
from federation.intake.drafting.description import Description
from federation.intake.drafting.harmonising import Member, Variable, adopt, harmonise
from federation.intake.drafting.matching import Group, match_columns, name_of, possible_matches
from federation.intake.drafting.request import Request
from federation.intake.screening import DATES, IDENTIFIER, LEAK
from federation.study.dictionary import Feature
from federation.study.limits import MAX_FEATURES
from federation.study.mapping import Source
from federation.study.problems import Problems, listed, suggestion


@dataclass
class Selection:
    not_used: list[dict[str, str]]
    """For each file, its other columns, each with the reason."""
    variables: list[Variable] = field(default_factory=list)
    treatment: Variable | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def select_variables(files: Sequence[Description], request: Request) -> Selection:
    groups = match_columns(files)
    by_column = {fold(column): group for group in groups for column in group.values()}
    by_column |= {column: group for group in groups for column in group.values()}
    problems = Problems()

    def find(column: str) -> Group:
        group = by_column.get(column) or by_column.get(fold(column), {})
        if not group:
            hint = suggestion(column, map(name_of, groups))
            problems.add(f"No file has a column `{column}` that could be a feature.{hint}")
        return group

    treatment = find(request.treatment) if request.treatment else {}
    chosen = [find(name) for name in request.feature_names(lambda name: fold(name) in by_column)]
    asked = {name_of(group) for group in (treatment, *chosen) if group}
    if request.features:
        groups = [group for group in groups if name_of(group) in asked]
    selection = Selection([{} for _ in files])
    for group in groups:
        name = name_of(group)
        found = _variable(group, files, name in asked, group is treatment)
        if isinstance(found, Variable):
            selection.variables.append(found)
            selection.treatment = found if group is treatment else selection.treatment
            selection.notes += _match_note(group, files) + found.notes + doubtful_levels(name, found.feature)
            for at, column in group.items():
                if at not in found.sources:
                    reason = files[at].left_out.get(
                        column, "needs `codes` or `bins` to give the study's levels"
                    )
                    selection.not_used[at][column] = reason
        elif name in asked:
            problems.add(f"`{name}` cannot be a feature: it {found}.")
        else:
            selection.left_out[name] = found
            for at, column in group.items():
                selection.not_used[at][column] = found
    if not problems.messages and not 0 < len(selection.variables) <= MAX_FEATURES:
        problems.add(
            f"The files have {len(selection.variables):,} usable features, and a study needs from 1 to the "
            f"limit of {MAX_FEATURES:,}.",
            private="\n  ".join([f"`{name}` {reason}." for name, reason in selection.left_out.items()][:20]),
        )
    problems.stop_if_any()
    used = {variable.name for variable in selection.variables}
    for one, other in possible_matches([group for group in groups if name_of(group) in used], len(files)):
        selection.notes.append(
            f"`{name_of(one)}` ({files[min(one)].file}) and `{name_of(other)}` ({files[min(other)].file}) "
            "may be the same variable. They are drafted apart; to join them, map both to one feature in the "
            "site files."
        )
    return selection


def _variable(group: Group, files: Sequence[Description], asked: bool, is_treatment: bool) -> Variable | str:
    """The variable, or why there is none."""
    reasons = [files[at].left_out[column] for at, column in group.items() if column in files[at].left_out]
    members = {
        at: Member(column, files[at].file, files[at].columns[column])
        for at, column in group.items()
        if column in files[at].columns
    }
    # A small file may fail to show what a large one does.
    everywhere = [reason for reason in reasons if reason.startswith((LEAK, IDENTIFIER, DATES)) and not asked]
    if not everywhere and not members and (variable := _from_glimpses(group, files)):
        return variable
    if everywhere or not members:
        return (everywhere or reasons)[0]
    if not asked and all(member.sketch.constant for member in members.values()):
        return "is the same for every patient of a file"
    variable = harmonise(name_of(group), members, is_treatment)
    if is_treatment and (variable is None or len(variable.feature.levels) != 2):
        return "is the treatment, which needs exactly two levels that several patients each have"
    if variable is None:
        return "has too few or too many common levels"
    for at, column in group.items():
        values = files[at].glimpses.get(column)
        if values and (source := adopt(variable.feature, column, values)):
            variable.sources[at] = source
    return variable


def _from_glimpses(group: Group, files: Sequence[Description]) -> Variable | None:
    """A number that only a few patients have in any file. Its range shows no more than its magnitude."""
    found = [
        cells.number(value) for at, column in group.items() for value in files[at].glimpses.get(column, "")
    ]
    values = [read.value for read in found if read and math.isfinite(read.value)]
    if len(values) < len(found) or len(set(values)) < 2:
        return None
    bound = 10.0 ** math.ceil(math.log10(2 * max(map(abs, values))))
    feature = Feature(type="number", range=(-bound if min(values) < 0 else 0, bound))
    sources = {at: Source(column=column) for at, column in group.items() if column in files[at].glimpses}
    return Variable(name_of(group), feature, sources)


def _match_note(group: Group, files: Sequence[Description]) -> list[str]:
    spellings = {
        column.casefold(): f"`{column}` ({files[at].file})" for at, column in reversed(group.items())
    }
    return (
        [f"Matched {listed(sorted(spellings.values()))} as `{name_of(group)}`."] if len(spellings) > 1 else []
    )
