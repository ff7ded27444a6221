"""The services around a study."""

import typer

app = typer.Typer()
