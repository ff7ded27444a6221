"""The demonstration study."""

from pathlib import Path
from typing import Annotated

import typer

from federation.progress import working
from fedsurv.commands.rounds import run

app = typer.Typer()

NOT_COLLECTED = {
    "north": [],
    "east": ["estrec", "tgrade"],
    "south": ["tsize", "menostat"],
    "west": ["estrec", "progrec", "tgrade"],
}


@app.command()
def demo(out: Annotated[Path, typer.Option(metavar="DIR", help="The output folder.")] = Path("demo")) -> None:
    """Run a real study: the GBSG2 breast cancer trial, over four hospitals that hold different columns."""
    study = out / "study" / "study.yaml"
    if not study.exists():
        _draft(study.parent)
    print(f"GBSG2, split over {len(NOT_COLLECTED)} hospitals that hold different columns: {study}\n")
    run(study, out)


@working("drafting the study")
def _draft(folder: Path) -> None:
    """Give each hospital a file of its own, and draft the study from them as `fedsurv init` does."""
    from sksurv.datasets import load_gbsg2

    from federation.intake.drafting import Request, draft_study

    X, y = load_gbsg2()
    patients = X.assign(days=y["time"], recurrence=y["cens"].astype(int)).sample(frac=1, random_state=0)
    (folder / "data").mkdir(parents=True, exist_ok=True)
    files = [folder / "data" / f"{name}.csv" for name in NOT_COLLECTED]
    for first, (file, columns) in enumerate(zip(files, NOT_COLLECTED.values(), strict=True)):
        patients[first :: len(files)].drop(columns=columns).to_csv(file, index=False)
    request = Request(event=["recurrence"], time=["days"], treatment="horTh", target="west")
    draft_study(files, folder, request)
