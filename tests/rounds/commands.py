"""Runs the real commands, and gives the answer that they must reach."""

import hashlib
import io
import json
import os
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from federation.intake.alignment import read_cohort
from federation.protocol.memory import MemoryTransport
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.round import allowed_steps, run_round
from federation.site.folder import SiteFolder
from federation.site.hold import Hold
from federation.study.files import load_site_file, load_study
from tests.rounds.studies import CELL_MARKER, ID_MARKER, SITES, TIME_MARKER, site_file

FEDSURV = str(Path(sys.executable).with_name("fedsurv"))
SECRET = "the same at every site"
ANALYSES = {"forest": {"n_estimators": 10}, "rules": {}}
MARKERS = [text.encode() for text in (ID_MARKER, CELL_MARKER, str(TIME_MARKER))] + [
    struct.pack("<d", TIME_MARKER)
]
PATIENCE = 180


def environment(connection=None):
    return os.environ | {"FEDSURV_SITE_SECRET": SECRET} | (connection.variables if connection else {})


class Terminal:
    """Runs commands in the study's folder, beside a user's own tasks.py, and keeps all that they print."""

    def __init__(self, study, connection=None):
        self.study, self.environment, self.printed = study, environment(connection), ""
        self.started = []
        for name in ("tasks", "flows", "storage"):
            (study.parent / f"{name}.py").write_text("raise SystemExit('imported the user\\'s own file')")

    def start(self, *arguments):
        process = subprocess.Popen(
            [FEDSURV, *map(str, arguments)],
            cwd=self.study.parent,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.started.append(process)
        return process

    def finish(self, process, code=0):
        output = process.communicate(timeout=PATIENCE)[0]
        self.printed += output
        assert process.returncode == code, output
        assert "Traceback" not in output
        return output

    def run(self, *arguments, code=0):
        return self.finish(self.start(*arguments), code)

    def status(self):
        status = json.loads(self.run("status", "study.yaml", "--json"))
        sites = {name: (site["state"], site["attempts"]) for name, site in status["sites"].items()}
        return status["round"], status["state"], sites

    def close(self):
        while self.started:
            with self.started.pop() as process:
                process.kill()


def until(look):
    give_up = time.monotonic() + PATIENCE
    while not (found := look()):
        assert time.monotonic() < give_up
        time.sleep(0.1)
    return found


def held_at(study, site, command=None):
    """Wait until `site` holds a release for `command`'s round. Tests use a hold to pause a round."""
    folder = SiteFolder(site_file(study, site))

    def look():
        assert command is None or command.poll() is None, command.communicate()[0]
        holds = [Hold(folder, round) for round in folder.unfinished_rounds()[-1:]]
        return next(((hold, held) for hold in holds if (held := hold.waiting())), None)

    return until(look)


def advance_to(step, study, site, command=None):
    """Approve the site's releases until it holds one of `step`."""
    while True:
        hold, held = held_at(study, site, command)
        if held.step.startswith(step):
            return hold, held
        hold.approve(held, rest_of_round=False)


def released(study, site):
    return SiteFolder(site_file(study, site)).records.entries()


def models_in(folder, within="*"):
    """Each model file's contents, apart from the time stamps that a zip file may hold."""
    found = {}
    for path in sorted(folder.glob(f"{within}/[!.]*")):
        if path.suffix == ".npz":
            with np.load(io.BytesIO(path.read_bytes())) as arrays:
                found[path.parent.name, path.name] = {name: arrays[name].tobytes() for name in arrays}
        else:
            found[path.parent.name, path.name] = path.read_bytes()
    assert found
    return found


def round_in_memory(study_path, names=SITES):
    """The results, and each site's gate."""
    study, secret = load_study(study_path), hashlib.sha256(SECRET.encode()).digest()
    files = [load_site_file(site_file(study_path, name)) for name in names]
    sites = [Site(file.name, study, *read_cohort(file, study), file.policy, secret) for file in files]
    transport = MemoryTransport(sites, allowed_steps(tuple(study.analyses)))
    return run_round(Sites(study, transport, names, round=1, nonce="in memory")), transport.gates


def models_in_memory(study_path, names=SITES):
    folder = study_path.parent / "-".join(("memory", *names))
    for name, gate in round_in_memory(study_path, names)[1].items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for file_name, model in gate.models.items():
            model.save(folder / name / file_name)
    return models_in(folder)


def assert_no_markers(*places):
    """Each place is text, or a folder whose every file is searched."""
    for place in places:
        if isinstance(place, str):
            contents = {"the output": place.encode()}
        else:
            contents = {path: _read(path) for path in place.rglob("*") if path.is_file()}
        assert contents, place
        for name, data in contents.items():
            assert not [marker for marker in MARKERS if marker in data], name


def _read(path):
    try:
        return path.read_bytes()
    except FileNotFoundError:  # a running server's temporary file
        return b""
