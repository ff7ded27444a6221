"""The `fedsurv` command."""

import io
import os
import sys

import typer

from federation.errors import FedsurvError
from fedsurv.commands import demo, predict, rounds, services, site, studies, validate

app = typer.Typer(
    help="Federated survival studies for hospitals that cannot pool patient rows.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for commands in (demo, studies, rounds, predict, validate, services):
    app.add_typer(commands.app)
app.add_typer(site.app, name="site", help="One hospital's side of a study.", no_args_is_help=True)


def main() -> None:
    # The matrices are small, so more threads would only spin, beside other sites that need the cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's own allocator would keep what reading a table took for as long as a site is served.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # A file or a pipe would otherwise get the machine's code page, which on Windows lacks most letters.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        # Expanding every argument as a path would turn `--target *` into the names of files.
        app(prog_name="fedsurv", windows_expand_args=False)
    except FedsurvError as error:
        sys.exit("\n".join(filter(None, (f"Error: {error}", error.private))))
    except OSError as error:
        sys.exit(f"Error: {error}")
