"""What the Prefect UI shows of a completed round. All of it comes from results.json."""

import base64
import re
import textwrap
from pathlib import Path
from typing import Any

from prefect.artifacts import create_image_artifact, create_markdown_artifact, create_table_artifact

from federation.reporting import accuracy_image, answers
from tasks.summary import accuracy_rows, exchange_rows, overlap_rows

MAX_ROWS = 200


def publish_artifacts(results: dict[str, Any], report: Path) -> None:
    # One key for each study lets the UI show an artifact's history over the rounds.
    study, round = re.sub("[^a-z0-9]", "-", results["study"]["name"].lower()), results["round"]
    paragraphs = ["The report is in this file:", textwrap.indent(str(report), "    ")]
    for title, answer in answers(results).items():
        paragraphs += [f"### {_plain(title)}", *map(_plain, (answer.headline, *answer.details))]
    create_markdown_artifact("\n\n".join(paragraphs), f"{study}-results", f"What round {round} found")
    tables = {
        "feature-overlap": ("Which sites record which features", overlap_rows(results)),
        "tree-exchange": ("Trees that each site received", exchange_rows(results)),
        "accuracy": ("Held-out accuracy at each site", accuracy_rows(results)),
    }
    for key, (title, rows) in tables.items():
        if rows:
            create_table_artifact(list(rows[:MAX_ROWS]), f"{study}-{key}", f"{title}, round {round}")
    if image := accuracy_image(results):
        create_image_artifact(
            f"data:image/png;base64,{base64.b64encode(image).decode()}",
            f"{study}-accuracy-plot",
            f"Local against federated accuracy, round {round}",
        )


def _plain(text: str) -> str:
    """Names come from users, and must stay text in Markdown."""
    return re.sub(r"([\\`*_\[\]<>#|~&!])", r"\\\1", " ".join(text.split()))
