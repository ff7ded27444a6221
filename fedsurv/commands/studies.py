"""Drafting and checking a study."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from federation.intake.drafting import Request
    from federation.site.checking import Checked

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
Time = Annotated[list[str] | None, _repeatable("COL", "Follow-up time. Without it the outcome is binary.")]
Start = Annotated[
    list[str] | None, _repeatable("COL", "The date on which follow-up starts, instead of --time.")
]
End = Annotated[list[str] | None, _repeatable("COL", "The date of the event or of the last contact.")]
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
Missing = Annotated[list[str] | None, _repeatable("CODE", "A code that means missing, such as -99.")]
TimeUnit = Annotated[str | None, typer.Option(metavar="UNIT", help="hours, days, weeks, months or years.")]
SiteColumn = Annotated[str | None, typer.Option(metavar="COL", help="Makes a site of each of its values.")]
Treatment = Annotated[str | None, typer.Option(metavar="COL", help="A treatment with two levels to compare.")]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of a workbook.")]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="Of text that is not UTF-8, such as cp1252.")
]
Decimal = Annotated[
    str | None, typer.Option(metavar="MARK", help="The decimal mark, where 1,234 leaves doubt.")
]
Thousands = Annotated[str | None, typer.Option(metavar="MARK", help="The mark that groups thousands.")]
DateOrder = Annotated[str | None, typer.Option(metavar="ORDER", help="day-first or month-first.")]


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
    entry: Entry = None,
    age_scale: AgeScale = None,
    censored: Censored = None,
    competing: Competing = None,
    time_unit: TimeUnit = None,
    missing: Missing = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    thousands: Thousands = None,
    date_order: DateOrder = None,
) -> None:
    """Draft a study file and its site files from the sites' data."""
    from federation.intake.drafting import draft_study
    from federation.study.problems import counted

    draft = draft_study(files, out, _request(context))
    sites, variables = counted(len(draft.study.sites), "site"), counted(len(draft.study.features), "feature")
    print(f"Drafted {draft.study_path} with {sites} and {variables}.")
    _print_notes(draft.notes)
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
    entry: Entry = None,
    age_scale: AgeScale = None,
    censored: Censored = None,
    competing: Competing = None,
    time_unit: TimeUnit = None,
    missing: Missing = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    thousands: Thousands = None,
    date_order: DateOrder = None,
) -> None:
    """Export a description of a data file that is safe to send, for `init` to draft from."""
    from federation.intake.drafting import export_description

    description = export_description(file, out, _request(context), min_cell)
    print(f"Wrote {out}. Read it, then send it to whoever runs `fedsurv init`.")
    left_out = [f"Left out `{name}`: it {reason}." for name, reason in description.left_out.items()]
    _print_notes([*(f"In {file.name}, {note}" for note in description.notes), *left_out])


@app.command()
def check(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")],
    site: Annotated[list[Path] | None, _repeatable("SITE.yaml", "A site file that is not in sites/.")] = None,
) -> None:
    """Report every problem in the configuration and the data, before any training."""
    from federation.site.checking import check_study

    checked = check_study(study, site or ())
    _print_counts(checked)
    _print_notes(checked.notes)
    checked.problems.stop_if_any()
    print(f"No problems found. Sites checked: {len(checked.sites)} of {len(checked.study.sites)}.")


def _request(context: typer.Context) -> "Request":
    """The options that `init` and `describe` share, by name."""

    from federation.intake.drafting import Request
    from federation.study.mapping import Reading

    given = {name: value for name, value in context.params.items() if value}
    reading = {name: given[name] for name in Reading.model_fields if name in given}
    options = {name: given[name] for name in Request.model_fields if name in given}
    return Request.from_keywords(**options | {"reading": reading})


def _print_notes(notes: Sequence[str]) -> None:
    for note in notes[:MAX_NOTES]:
        print(f"- {note}")
    if len(notes) > MAX_NOTES:
        print(f"- ... and {len(notes) - MAX_NOTES:,} more notes.")


def _print_counts(checked: "Checked") -> None:
    if not checked.sites:
        return
    width = max(len("total"), *map(len, checked.sites))
    print(f"{'site':<{width}}  patients    events  features  excluded")
    for name, site in checked.sites.items():
        excluded = "; ".join(f"{count} ({reason})" for reason, count in site.excluded.items()) or "0"
        print(f"{name:<{width}}  {site.patients:>8}  {site.events:>8}  {site.features:>8}  {excluded}")
    sites = checked.sites.values()
    print(f"{'total':<{width}}  {sum(s.patients for s in sites):>8}  {sum(s.events for s in sites):>8}")
