"""Predictions from a saved model."""

import typer

app = typer.Typer()
