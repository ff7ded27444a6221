"""Running rounds and following them."""

import typer

app = typer.Typer()
