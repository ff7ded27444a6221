"""Drafting and checking a study."""

import typer

app = typer.Typer()
