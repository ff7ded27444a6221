"""Every timing in docs/benchmarks.md. Each part runs in a process of its own, so one may fail alone."""

import argparse
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "benchmarks.md"
START, END = "<!-- measured: start -->\n", "<!-- measured: end -->\n"

PARTS = {
    "stages": "services.stages",
    "commands": "commands.commands",
    "reading": "reading.reading",
    "sksurv": "forest.beside_sksurv",
    "r": "forest.beside_r",
    "federated": "forest.federated_beside_grf",
    "comprisk": "forest.beside_comprisk",
    "threads": "forest.threads",
    "marginalised": "forest.marginalised",
    "patient": "forest.one_patient",
    "rules": "methods.rules",
    "cox": "cox.cox",
    "causal": "methods.causal",
    "million": "methods.million",
    "tenfold": "rounds.tenfold",
    "shapes": "rounds.shapes",
    "compilation": "commands.compilation",
    "demo": "commands.demo",
    "services": "services.gbsg2",
    "trauma": "services.trauma",
}
"""In the page's order, each part's function in benchmarks/speed/."""
PAIRED = ("shapes", "million", "tenfold", "sksurv", "r", "rules", "reading", "marginalised")
"""These measure CPU time, so two run at once, the longest first. The others run alone."""
LIMIT_SECONDS = 900


def run(part: str, smoke: bool) -> str | None:
    """The part's tables, or None if it failed."""
    module, function = PARTS[part].split(".")
    code = f"from benchmarks.speed.{module} import {function}; {function}({smoke})"
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-c", code], cwd=ROOT, env=os.environ | one_thread, stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            tables, _ = child.communicate(timeout=LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            # Interrupted rather than killed, so that it stops the services that it started.
            child.send_signal(signal.SIGINT)
            tables, _ = child.communicate()
    print(tables, end="", flush=True)
    outcome = "FAILED after" if child.returncode else "took"
    print(f"[{part} {outcome} {time.perf_counter() - start:.0f} s]\n", file=sys.stderr)
    return None if child.returncode else tables


def with_tables(page: str, part: str, tables: str) -> str:
    """The page with this part's tables replaced, and the other parts' kept."""
    head, _, rest = page.partition(START)
    measured, _, tail = rest.partition(END)
    _, *pieces = re.split(r"^<!-- part: (\S+) -->\n", measured, flags=re.MULTILINE)
    found = dict(zip(pieces[::2], pieces[1::2], strict=True)) | {part: f"\n{tables}"}
    measured = "".join(f"<!-- part: {name} -->\n{found[name]}" for name in PARTS if name in found)
    return head + START + measured + END + tail


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"by default all of: {', '.join(PARTS)}")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--write", action="store_true", help="put each finished part in docs/benchmarks.md")
    mode.add_argument("--smoke", action="store_true", help="use tiny inputs, to see that the parts work")
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"no part is called {', '.join(unknown)}; choose from {', '.join(PARTS)}")
    chosen, failed = options.parts or list(PARTS), []

    def finish(part: str, tables: str | None) -> None:
        if tables is None:
            failed.append(part)
        elif options.write:
            PAGE.write_text(with_tables(PAGE.read_text("utf-8"), part, tables), "utf-8")

    # Compiles whatever is not in the cache yet, which no part but `compilation` should pay for.
    subprocess.run([sys.executable, "-c", "from benchmarks.speed.rounds import warm_up; warm_up()"], cwd=ROOT)
    with ThreadPoolExecutor(2) as pool:
        started = {pool.submit(run, part, options.smoke): part for part in PAIRED if part in chosen}
        for done in as_completed(started):
            finish(started[done], done.result())
    for part in (part for part in chosen if part not in PAIRED):
        finish(part, run(part, options.smoke))
    if failed:
        sys.exit(f"Failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
