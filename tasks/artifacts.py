"""What the Prefect UI shows of a completed round. All of it comes from results.json."""

import base64
import re
from typing import Any

from prefect.artifacts import create_image_artifact, create_table_artifact

from federation.reporting import accuracy_image
from tasks.summary import accuracy_rows, exchange_rows, overlap_rows

MAX_ROWS = 200


def publish_artifacts(results: dict[str, Any]) -> None:
    # One key for each study lets the UI show an artifact's history over the rounds.
    study = re.sub("[^a-z0-9]", "-", results["study"]["name"].lower())
    tables = {
        "feature-overlap": ("Which sites record which features", overlap_rows(results)),
        "tree-exchange": ("Trees that each site received", exchange_rows(results)),
        "accuracy": ("Held-out accuracy at each site", accuracy_rows(results)),
    }
    for key, (title, rows) in tables.items():
        if rows:
            create_table_artifact(
                list(rows[:MAX_ROWS]), f"{study}-{key}", f"{title}, round {results['round']}"
            )
    if image := accuracy_image(results):
        create_image_artifact(
            f"data:image/png;base64,{base64.b64encode(image).decode()}",
            f"{study}-accuracy-plot",
            f"Local against federated accuracy, round {results['round']}",
        )
