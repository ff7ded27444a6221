"""Running rounds and following them."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from federation.errors import InputError
from fedsurv.commands._display import local_time, print_table, showing_progress

if TYPE_CHECKING:
    from flows.venue import Venue
    from tasks.exchange import Exchange

app = typer.Typer()

StudyPath = Annotated[Path, typer.Argument(metavar="STUDY", help="study.yaml, or its folder.")]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The output folder. By default, `results` beside the study file."),
]


@app.command()
def run(study: StudyPath, out: Out = None) -> None:
    """Run one round: on the study's services if they are running, else embedded."""
    from flows.venue import Venue

    _conduct(Venue.find(study), None, out)


@app.command()
def retry(study: StudyPath, out: Out = None) -> None:
    """Finish the latest round, rerunning only what failed."""
    from flows.venue import Venue
    from tasks.coordinator.outputs import choose_folder, write_outputs
    from tasks.history import round_status

    venue = Venue.find(study)
    exchange = venue.exchange(patience=0)
    latest = round_status(exchange, _rounds(venue, exchange)[-1], venue.coordinator_gone)
    if latest.state == "running":
        raise InputError(f"Round {latest.round} is still running; `fedsurv status` shows how far it is.")
    if latest.state == "failed":
        _conduct(venue, latest.round, out)
        return
    folder = choose_folder(venue.study_path, exchange, latest.round, out)
    write_outputs(venue.study_path, exchange, latest.round, folder, over_newer=out is not None)
    _print_results(venue, latest.round, out)


@app.command()
def status(
    study: StudyPath, json: Annotated[bool, typer.Option("--json", help="Print it as JSON.")] = False
) -> None:
    """Show the state of the latest round, and of each site in it."""
    from flows.venue import Venue
    from tasks.history import round_status

    venue = Venue.find(study)
    exchange = venue.exchange(patience=0)
    latest = round_status(exchange, _rounds(venue, exchange)[-1], venue.coordinator_gone)
    if json:
        print(latest.model_dump_json(indent=2))
        return
    print(
        f"Round {latest.round} of {venue.study.name}, started {local_time(latest.started)}: {latest.state}\n"
    )
    print_table(
        [
            {"site": name, "state": site.state, "attempts": str(site.attempts)}
            for name, site in latest.sites.items()
        ]
    )
    if notes := latest.error or "\n".join(site.note for site in latest.sites.values() if site.note):
        print(f"\n{notes}")


@app.command()
def rounds(study: StudyPath) -> None:
    """List the rounds, with their accuracy averaged over sites (local -> federated)."""
    from flows.venue import Venue
    from tasks.history import read_results, round_status
    from tasks.summary import mean_accuracy

    venue = Venue.find(study)
    exchange = venue.exchange(patience=0)
    rows = []
    for number in _rounds(venue, exchange):
        found, results = (
            round_status(exchange, number, venue.coordinator_gone),
            read_results(exchange, number),
        )
        lacking = [name for name, site in found.sites.items() if site.state in ("failed", "absent", "held")]
        rows.append(
            {
                "round": str(number),
                "started": local_time(found.started),
                "state": found.state,
                "without": ", ".join(lacking) or "-",
                "accuracy": mean_accuracy(results) if results else "-",
            }
        )
    print_table(rows)


@app.command()
def export(
    study: StudyPath,
    round: Annotated[int, typer.Argument(metavar="ROUND", min=1)],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The output folder.")],
) -> None:
    """Write the report, results and local sites' models of an earlier round."""
    from flows.venue import Venue
    from tasks.coordinator.outputs import write_outputs

    venue = Venue.find(study)
    write_outputs(venue.study_path, venue.exchange(patience=0), round, out, over_newer=True)
    _print_results(venue, round, out)


@app.command()
def register(study: StudyPath) -> None:
    """Create or update the study's deployment and schedule on its Prefect server."""
    from flows.launch import connect
    from flows.services.home import state_folder
    from flows.venue import Venue

    venue = Venue.find(study)
    connect(venue, state_folder(venue.study_path))
    from flows import deployments

    deployments.register(venue.study_path)
    schedule = (
        f"on the schedule `{venue.study.schedule}` (UTC)" if venue.study.schedule else "with no schedule"
    )
    print(f"Registered {venue.study.name} {schedule}.")


def _conduct(venue: "Venue", resume: int | None, out: Path | None) -> None:
    from flows.launch import run_study

    if out:
        out.mkdir(parents=True, exist_ok=True)
    try:
        with showing_progress():
            number = run_study(venue, resume, out)
    except KeyboardInterrupt:
        print("Interrupted. `fedsurv retry` goes on from where the round stopped.", file=sys.stderr)
        raise typer.Exit(130) from None
    _print_results(venue, number, out)


def _print_results(venue: "Venue", number: int, out: Path | None) -> None:
    from tasks.coordinator.outputs import choose_folder
    from tasks.history import read_results, round_status
    from tasks.summary import accuracy_rows

    exchange = venue.exchange()
    results = read_results(exchange, number)
    assert results is not None
    print(f"Round {number} of {venue.study.name} completed.\n")
    if rows := accuracy_rows(results):
        print_table(rows)
        print()
    for name, site in round_status(exchange, number, venue.coordinator_gone).sites.items():
        if site.note:
            print(f"The round went on without {name}. {site.note}" if site.state == "absent" else site.note)
    print(f"Report: {choose_folder(venue.study_path, exchange, number, out) / 'report.html'}")


def _rounds(venue: "Venue", exchange: "Exchange") -> list[int]:
    from flows.services.home import Home

    if numbers := exchange.rounds():
        return numbers
    if not venue.connection and Home(venue.study_path, venue.study.name).folder.is_dir():
        raise InputError("The study's rounds are kept by its services; start them with `fedsurv up`.")
    raise InputError(f"Study {venue.study.name} has had no round yet; start one with `fedsurv run`.")
