"""What must agree between the files of one draft."""

from collections.abc import Sequence

from federation.errors import InputError
from federation.intake import cells
from federation.intake.columns import fold
from federation.intake.drafting.description import Description
from federation.intake.drafting.request import Request


def check_named_columns(files: Sequence[Description], request: Request) -> None:
    """These options may concern some files only, but a misspelt one must not pass for that."""
    if request.entry and not any(file.outcome.entry for file in files):
        raise InputError(f"No file has the column `{request.entry[0]}`; correct --entry.")
    known = {fold(name) for file in files for name in (*file.missing, *file.columns, *file.outcome.columns)}
    for option in (*request.missing, *request.real):
        if fold(name := option.partition("=")[0]) not in known:
            raise InputError(f"No file has a column `{name}` in use; correct `{option}`.")


def check_outcomes(files: Sequence[Description]) -> None:
    if len({file.outcome.has_time for file in files}) > 1:
        raise InputError("Some files have a follow-up time and others have none; describe them all alike.")
    if not any(file.has_events for file in files):
        column = files[0].outcome.event
        raise InputError(f"Nobody has the event in `{column}`; check the code in `--event {column}=CODE`.")
    if len({bool(file.outcome.age) for file in files}) > 1:
        raise InputError("Some files have age as their time scale and others not; describe them all alike.")
    first: dict[tuple[str, ...], Description] = {}
    for file in files:
        codes = file.outcome.censored_codes
        if not codes or not all(cells.number(code) for code in codes):
            continue
        other = first.setdefault(file.outcome.event_codes, file)
        if other.outcome.event == file.outcome.event and {*map(cells.key, codes)} != {
            *map(cells.key, other.outcome.censored_codes)
        }:
            raise InputError(
                f"Besides the event's code, `{file.outcome.event}` holds one number in {other.file} and "
                f"another in {file.file}, so the files may be coded differently. Give --event once for each "
                "coding, or name the codes with --censored and --competing."
            )
