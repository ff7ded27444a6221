"""One hospital's side."""

import json
import logging
import signal
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from federation.errors import InputError
from fedsurv.commands._display import local_time, print_table

if TYPE_CHECKING:
    from federation.site.hold import HeldRelease, Hold

app = typer.Typer()

SitePath = Annotated[Path, typer.Argument(metavar="SITE.yaml", help="The site's own file.")]

SHOWN_VALUES = 12


@app.command()
def serve(
    site: SitePath,
    credentials: Annotated[
        Path | None,
        typer.Option(metavar="FILE", exists=True, dir_okay=False, help="The file from `credentials grant`."),
    ] = None,
) -> None:
    """Take part in the study's rounds until stopped. It connects to the store, and to nothing else."""
    from dotenv import load_dotenv

    from federation.site.exchange import Exchange
    from federation.site.folder import SiteFolder
    from fedsurv.servers.connection import find_connection
    from flows.loading import loading

    if credentials:
        load_dotenv(credentials, override=True, interpolate=False, encoding="utf-8-sig")
    folder = SiteFolder(site)
    study = folder.study
    if (connection := find_connection(folder.file.study, study, folder.name)) is None:
        raise InputError(
            f"Site {folder.name} has no keys to the study's store. Pass the file that the coordinator made "
            "with `fedsurv credentials grant` as --credentials, or start `fedsurv up` on this machine."
        )
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("fedsurv").setLevel(logging.INFO)
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt), folder.serving():
        with loading():
            from federation.site.worker import SiteWorker
            from federation.stats.kernels import load_numba

            load_numba()
            exchange = Exchange(connection.store(), study.name)
        exchange.announcements()
        print(
            f"serving study {study.name} as site {folder.name}; its models go to {folder.output}", flush=True
        )
        SiteWorker(folder.name, site, exchange).serve()


@app.command()
def audit(
    site: SitePath,
    round: Annotated[int | None, typer.Option(help="Show only this round.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each entry in full, one a line.")] = False,
) -> None:
    """Show everything that the site has released."""
    from federation.site.folder import SiteFolder

    folder = SiteFolder(site)
    ledger = folder.records.entries()
    entries = [entry for entry in ledger if round in (None, entry.round)]
    if as_json:
        for entry in entries:
            print(entry.model_dump_json())
        return
    print_table(
        [
            {
                "time": local_time(entry.time.timestamp()),
                "round": str(entry.round),
                "step": entry.step,
                "bytes": f"{entry.size:,}",
                "sha256": entry.hash[:16],
                "min_cell": str(entry.policy.min_cell),
                "smallest cell": str(entry.smallest_cell or "-"),
                "kind": entry.kind or "-",
                "note": "sent again" if entry.reused else "masked" if entry.masked else "",
            }
            for entry in entries
        ]
    )
    print(f"{len(entries)} releases. The log is {folder.records.path}")


@app.command()
def preview(site: SitePath) -> None:
    """Show the releases that wait for the steward's approval."""
    waiting = _waiting(site)
    for hold, held in waiting:
        print(f"Release {held.id}: {held.step}, round {held.round}, {held.size:,} bytes\n{held.explanation}")
        if held.smallest_cell:
            print(f"The smallest figure rests on {held.smallest_cell:,} patients.")
        if held.masked:
            print("It leaves masked. Approving it approves this step's repeats in the rest of the round.")
        print(json.dumps(_abridged(held.contents), indent=2, ensure_ascii=False))
        print(f"In full: {hold.path}\nTo send it: fedsurv site approve {site} {held.id}\n")
    if not waiting:
        print("No release is waiting.")


@app.command()
def approve(
    site: SitePath,
    release: Annotated[str, typer.Argument(metavar="RELEASE", help="The id that `site preview` showed.")],
    rest_of_round: Annotated[
        bool, typer.Option("--rest-of-round", help="Also approve the round's later releases, unseen.")
    ] = False,
) -> None:
    """Let a previewed release leave the site."""
    matching = [(hold, held) for hold, held in _waiting(site) if held.id == release]
    if not matching:
        raise InputError(f"No release {release} is waiting; `fedsurv site preview` shows those that are.")
    for hold, held in matching:
        hold.approve(held, rest_of_round=rest_of_round)
        print(f"Approved {held.step} of round {held.round}{', and the rest' if rest_of_round else ''}.")


def _waiting(site: Path) -> "list[tuple[Hold, HeldRelease]]":
    from federation.site.folder import SiteFolder
    from federation.site.hold import Hold

    folder = SiteFolder(site)
    holds = [Hold(folder, round) for round in folder.unfinished_rounds()]
    return [(hold, held) for hold in holds if (held := hold.waiting())]


def _abridged(value: Any) -> Any:
    """Lists on one line, and long ones cut short."""
    if isinstance(value, dict):
        shown = {key: _abridged(item) for key, item in list(value.items())[: 4 * SHOWN_VALUES]}
        return shown | ({"...": f"{len(value):,} in all"} if len(shown) < len(value) else {})
    if isinstance(value, list):
        items = [_abridged(item) for item in value[:SHOWN_VALUES]]
        items += [f"... ({len(value):,} in all)"] * (len(value) > SHOWN_VALUES)
        return items if any(isinstance(item, dict) for item in items) else f"[{', '.join(map(str, items))}]"
    return value
