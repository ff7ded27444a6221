"""One hospital's side."""

import typer

app = typer.Typer()
