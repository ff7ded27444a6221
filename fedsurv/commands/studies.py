"""Drafting and checking a study."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from glob import glob
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from federation.progress import working
from fedsurv.commands._display import print_table

if TYPE_CHECKING:
    from federation.intake.counts import Counts
    from federation.intake.drafting import Request
    from federation.site.checking import Checked
    from federation.study.dictionary import Study

app = typer.Typer()

MAX_NOTES = 60


def _repeatable(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False)


Event = Annotated[
    list[str] | None,
    _repeatable(
        "COL[=VALUE]",
        "The event's column and, unless it is 0/1 or true/false, the event's code. Repeat it, like --time, "
        "for files that differ.",
    ),
]
Time = Annotated[
    list[str] | None,
    _repeatable(
        "COL",
        "Follow-up time; twice if death and last contact have a column each. Without it the outcome "
        "is binary.",
    ),
]
Start = Annotated[
    list[str] | None, _repeatable("COL", "The date on which follow-up starts, instead of --time.")
]
End = Annotated[list[str] | None, _repeatable("COL", "The date of the event or of the last contact.")]
ClosingDate = Annotated[
    str | None, typer.Option(metavar="YYYY-MM-DD", help="The end for censored patients who have none.")
]
Entry = Annotated[
    list[str] | None, _repeatable("COL", "When a patient came under observation: a time, or a date.")
]
AgeScale = Annotated[
    list[str] | None, _repeatable("COL", "The age in years at time zero. Makes age the time scale.")
]
Censored = Annotated[list[str] | None, _repeatable("CODE", "A code of censoring, if there are several.")]
Competing = Annotated[list[str] | None, _repeatable("CODE", "An event that rules out the one studied.")]
Features = Annotated[
    list[str] | None, _repeatable("A,B,...", "The columns to use. By default, all that fit.")
]
Missing = Annotated[
    list[str] | None, _repeatable("[COL=]CODE", "A code that means missing, in one column or in all.")
]
Real = Annotated[list[str] | None, _repeatable("COL=NUMBER", "A number like 99 that is no code for unknown.")]
Keep = Annotated[list[str] | None, _repeatable("COL=VALUE", "Use only these rows, such as one endpoint's.")]
Id = Annotated[list[str] | None, _repeatable("COL", "The patient's column, or none. By default it is found.")]
TimeUnit = Annotated[str | None, typer.Option(metavar="UNIT", help="hours, days, weeks, months or years.")]
SiteColumn = Annotated[str | None, typer.Option(metavar="COL", help="Makes a site of each of its values.")]
Treatment = Annotated[str | None, typer.Option(metavar="COL", help="A treatment with two levels to compare.")]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of a workbook.")]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="Of text in neither Unicode nor cp1252, such as cp1250.")
]
Decimal = Annotated[
    str | None, typer.Option(metavar="MARK", help="The decimal mark, where 1,234 leaves doubt.")
]
Thousands = Annotated[str | None, typer.Option(metavar="MARK", help="The mark that groups thousands.")]
DateOrder = Annotated[str | None, typer.Option(metavar="ORDER", help="day-first, month-first or year-first.")]


@app.command()
def init(
    context: typer.Context,
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Data files, or sites' descriptions.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for study.yaml and sites/.")],
    event: Event = None,
    time: Time = None,
    site_column: SiteColumn = None,
    features: Features = None,
    treatment: Treatment = None,
    target: Annotated[
        str | None, typer.Option(metavar="SITE", help="The site whose patients it is about.")
    ] = None,
    treated: Annotated[
        str | None, typer.Option(metavar="LEVEL", help="The treated level, if unclear.")
    ] = None,
    anonymise: Annotated[
        bool, typer.Option("--anonymise", help="Keep feature and level names out of study.yaml.")
    ] = False,
    start: Start = None,
    end: End = None,
    closing_date: ClosingDate = None,
    entry: Entry = None,
    age_scale: AgeScale = None,
    censored: Censored = None,
    competing: Competing = None,
    time_unit: TimeUnit = None,
    id: Id = None,
    keep: Keep = None,
    missing: Missing = None,
    real: Real = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    thousands: Thousands = None,
    date_order: DateOrder = None,
) -> None:
    """Draft a study file and its site files from the sites' data."""
    from federation.intake.drafting import draft_study
    from federation.study.problems import counted

    files = [match for file in files for match in _matches(file)]
    with working("drafting the study"):
        draft = draft_study(files, out, _request(context))
    sites, variables = counted(len(draft.study.sites), "site"), counted(len(draft.study.features), "feature")
    print(f"Drafted {draft.study_path} with {sites} and {variables}.")
    _print_notes(draft.notes)
    _print_left_out(draft.left_out)
    _print_counts(draft.counts, _unit(draft.study))
    print(f"Read the drafts, then run: fedsurv check {draft.study_path}")


@app.command()
def describe(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="This site's data file.")],
    out: Annotated[Path, typer.Option(metavar="NAME.yaml", help="The description to write.")],
    event: Event = None,
    time: Time = None,
    site_column: SiteColumn = None,
    features: Features = None,
    treatment: Treatment = None,
    min_cell: Annotated[int, typer.Option(min=1, help="Name no level that fewer patients share.")] = 5,
    start: Start = None,
    end: End = None,
    closing_date: ClosingDate = None,
    entry: Entry = None,
    age_scale: AgeScale = None,
    censored: Censored = None,
    competing: Competing = None,
    time_unit: TimeUnit = None,
    id: Id = None,
    keep: Keep = None,
    missing: Missing = None,
    real: Real = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    thousands: Thousands = None,
    date_order: DateOrder = None,
) -> None:
    """Export a description of a data file that is safe to send, for `init` to draft from."""
    from federation.intake.drafting import export_description

    with working("describing the file"):
        description = export_description(file, out, _request(context), min_cell)
    print(f"Wrote {out}. Read it, then send it to whoever runs `fedsurv init`.")
    _print_notes(description.notes)
    _print_left_out(description.left_out)
    counts = {
        site.name: replace(site.counts, features=len(description.columns) - len(site.lacks))
        for site in description.sites
        if site.counts
    }
    _print_counts(counts, (description.outcome.time_unit or "days") * description.outcome.has_time)


@app.command()
def check(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")],
    site: Annotated[list[Path] | None, _repeatable("SITE.yaml", "A site file that is not in sites/.")] = None,
) -> None:
    """Report every problem in the configuration and the data, before any training."""
    from federation.site.checking import check_study

    with working("checking the study"):
        checked = check_study(study, site or ())
    _print_notes(checked.notes)
    _print_left_out(checked.left_out)
    _print_counts(checked.sites, _unit(checked.study))
    if checked.study.schedule is not None:
        _check_schedule(checked)
    checked.problems.stop_if_any()
    print(f"No problems found. Sites checked: {len(checked.sites)} of {len(checked.study.sites)}.")


def _matches(pattern: Path) -> list[Path]:
    """Windows leaves a pattern such as *.csv to the program."""
    found = [] if pattern.exists() else glob(str(pattern))  # noqa: PTH207 (it may be absolute)
    return sorted(map(Path, found)) or [pattern]


def _check_schedule(checked: "Checked") -> None:
    """By Prefect's own class. A hospital's copy of the schedule has no effect, so it needs no Prefect."""
    from federation.errors import InputError
    from fedsurv.servers.embedded import embedded_home
    from fedsurv.servers.environment import use_prefect

    use_prefect(embedded_home(), None)
    try:
        from flows.schedules import study_schedule

        study_schedule(checked.study)
    except ImportError:
        print("- The schedule was not checked, since Prefect is not installed here.")
    except InputError as error:
        checked.problems.add(str(error))


def _request(context: typer.Context) -> "Request":
    """The options that `init` and `describe` share, by name."""

    from federation.intake.drafting import Request
    from federation.study.mapping import Reading

    given = {name: value for name, value in context.params.items() if value}
    reading = {name: given[name] for name in Reading.model_fields if name in given}
    options = {name: given[name] for name in Request.model_fields if name in given}
    options["missing"] = [code for code in given.get("missing", ()) if "=" in code[1:]]
    reading["missing"] = [code for code in given.get("missing", ()) if code not in options["missing"]]
    return Request.from_keywords(**options | {"reading": reading})


def _print_notes(notes: Sequence[str]) -> None:
    for note in notes[:MAX_NOTES]:
        print(f"- {note}")
    if len(notes) > MAX_NOTES:
        print(f"- ... and {len(notes) - MAX_NOTES:,} more notes.")


def _print_left_out(reasons: Mapping[str, str]) -> None:
    _print_notes([f"Left out `{name}`: it {reason}." for name, reason in reasons.items()])


def _unit(study: "Study") -> str:
    return study.time_unit if study.outcome == "survival" else ""


def _print_counts(sites: Mapping[str, "Counts"], unit: str) -> None:
    """`unit` is empty for a binary outcome."""
    competing = sum(site.competing_events for site in sites.values())
    rows = [
        {
            "site": name,
            "patients": str(site.patients),
            "events": str(site.events),
            **({"competing": str(site.competing_events)} if competing else {}),
            "features": str(site.features),
            **({"median follow-up": f"{float(f'{site.follow_up:.5g}'):g} {unit}"} if unit else {}),
            "excluded": "; ".join(f"{count} ({reason})" for reason, count in site.excluded.items()) or "0",
        }
        for name, site in sites.items()
    ]
    if rows:
        added = [key for key in ("patients", "events", "competing") if key in rows[0]]
        totals = {key: str(sum(int(row[key]) for row in rows)) for key in added}
        print_table([*rows, dict.fromkeys(rows[0], "") | {"site": "total"} | totals])
