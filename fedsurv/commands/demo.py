"""The demonstration study."""

import typer

app = typer.Typer()
