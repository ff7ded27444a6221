"""A completed round's output folder."""

import os
from pathlib import Path

from federation.errors import InputError
from federation.files import publish, read_folder
from federation.site.exchange import Exchange
from federation.site.folder import SiteFolder
from federation.study.files import local_site_files
from tasks.history import completed_files


def choose_folder(study_path: Path, exchange: Exchange, round: int, given: Path | None) -> Path:
    """The folder that was given, or else the one that the round began with, or else the default."""
    key = exchange.layout.destination(round)
    first = exchange.get(key)
    folder = (given or (Path(os.fsdecode(first)) if first else study_path.parent / "results")).absolute()
    if first is None:
        exchange.put(key, os.fsencode(folder))
    return folder


def write_outputs(
    study_path: Path, exchange: Exchange, round: int, out: Path, *, over_newer: bool = False
) -> None:
    """Write results.json, the report and, for each participant on this machine, its models."""
    opening, prefix = exchange.opening(round), completed_files(exchange, round)
    if opening is None or prefix is None:
        raise InputError(f"Round {round} has not completed, so it has no results.")
    participants = exchange.attempts(round)[-1][0].participants
    for name, path in local_site_files(study_path).items():
        if name in participants and (models := SiteFolder(path).round(opening).models).is_dir():
            publish(out / "sites" / name, read_folder(models), opening.started, over_newer=over_newer)
    files = {key.removeprefix(prefix): exchange.get(key) or b"" for key in exchange.list_keys(prefix)}
    publish(out, files, opening.started, over_newer=over_newer)
