"""Running rounds and following them."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from federation.errors import InputError
from federation.progress import working
from fedsurv.commands._display import local_time, print_table
from flows.loading import loading

if TYPE_CHECKING:
    from federation.site.exchange import Exchange
    from fedsurv.servers.coordinator import Coordinator

app = typer.Typer()

StudyPath = Annotated[Path, typer.Argument(metavar="STUDY", help="study.yaml, or its folder.")]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The output folder. By default, `results` beside the study file."),
]


@app.command()
def run(study: StudyPath, out: Out = None) -> None:
    """Run one round: on the study's services if they are running, else embedded."""
    _run_round(_coordinator(study), None, out)


@app.command()
def retry(study: StudyPath, out: Out = None) -> None:
    """Finish the latest round, rerunning only what failed."""
    from tasks.history import round_status
    from tasks.outputs import choose_folder, write_outputs

    coordinator = _coordinator(study)
    exchange = coordinator.exchange()
    latest = round_status(exchange, _rounds(coordinator, exchange)[-1], coordinator.has_gone)
    if latest.state == "running":
        raise InputError(f"Round {latest.round} is still running; `fedsurv status` shows how far it is.")
    if latest.state == "failed":
        _run_round(coordinator, latest.round, out)
        return
    folder = choose_folder(coordinator.study_path, exchange, latest.round, out)
    write_outputs(coordinator.study_path, exchange, latest.round, folder, over_newer=out is not None)
    _print_results(coordinator, latest.round, out)


@app.command()
def status(
    study: StudyPath, json: Annotated[bool, typer.Option("--json", help="Print it as JSON.")] = False
) -> None:
    """Show the state of the latest round, and of each site in it."""
    from tasks.history import round_status

    coordinator = _coordinator(study)
    exchange = coordinator.exchange()
    latest = round_status(exchange, _rounds(coordinator, exchange)[-1], coordinator.has_gone)
    if json:
        print(latest.model_dump_json(indent=2))
        return
    name, started = coordinator.study.name, local_time(latest.started)
    print(f"Round {latest.round} of {name}, started {started}: {latest.state}\n")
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
    from tasks.history import read_results, round_status
    from tasks.summary import mean_accuracy

    coordinator = _coordinator(study)
    exchange = coordinator.exchange()
    rows = []
    for number in _rounds(coordinator, exchange):
        found, results = (
            round_status(exchange, number, coordinator.has_gone),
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
    from tasks.outputs import write_outputs

    coordinator = _coordinator(study)
    write_outputs(coordinator.study_path, coordinator.exchange(), round, out, over_newer=True)
    _print_results(coordinator, round, out)


@app.command()
def register(study: StudyPath) -> None:
    """Create or update the study's deployment and schedule on its Prefect server."""
    coordinator = _coordinator(study)
    coordinator.connect()
    from flows import deployment

    found = coordinator.study
    deployment.register(coordinator.study_path, found)
    schedule = (
        f"on the schedule `{found.schedule}` ({found.timezone})" if found.schedule else "with no schedule"
    )
    print(f"Registered {found.name} {schedule}.")


def _coordinator(study: Path) -> "Coordinator":
    with loading():
        from fedsurv.servers.coordinator import Coordinator

    return Coordinator.of(study)


def _run_round(coordinator: "Coordinator", resume: int | None, out: Path | None) -> None:
    if out:
        out.mkdir(parents=True, exist_ok=True)
    try:
        with working("running the round"):
            number = coordinator.run_round(resume, out)
    except KeyboardInterrupt:
        print("Interrupted. `fedsurv retry` goes on from where the round stopped.", file=sys.stderr)
        raise typer.Exit(130) from None
    _print_results(coordinator, number, out)


def _print_results(coordinator: "Coordinator", number: int, out: Path | None) -> None:
    from tasks.history import read_results, round_status
    from tasks.outputs import choose_folder
    from tasks.summary import accuracy_rows

    exchange = coordinator.exchange()
    results = read_results(exchange, number)
    assert results is not None
    print(f"Round {number} of {coordinator.study.name} completed.\n")
    if rows := accuracy_rows(results):
        print_table(rows)
        print()
    for name, site in round_status(exchange, number, coordinator.has_gone).sites.items():
        if site.note:
            print(f"The round went on without {name}. {site.note}" if site.state == "absent" else site.note)
    print(f"Report: {choose_folder(coordinator.study_path, exchange, number, out) / 'report.html'}")


def _rounds(coordinator: "Coordinator", exchange: "Exchange") -> list[int]:
    from fedsurv.servers.home import Home

    if numbers := exchange.rounds():
        return numbers
    if not coordinator.connection and Home(coordinator.study_path, coordinator.study.name).folder.is_dir():
        raise InputError("The study's rounds are kept by its services; start them with `fedsurv up`.")
    raise InputError(f"Study {coordinator.study.name} has had no round yet; start one with `fedsurv run`.")
