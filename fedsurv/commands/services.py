"""The services around a study."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from federation.errors import InputError

if TYPE_CHECKING:
    from federation.study.dictionary import Study
    from fedsurv.servers.home import Home

app = typer.Typer()
credentials = typer.Typer(help="Give a site access to the study's store, or take it away.")
app.add_typer(credentials, name="credentials", no_args_is_help=True)

StudyPath = Annotated[Path, typer.Argument(metavar="STUDY", help="The study file, or its folder.")]
SiteName = Annotated[str, typer.Argument(help="The site's name in the study file.")]
Port = Annotated[int | None, typer.Option(min=1, max=65535, help="By default, last time's or a free one.")]


@app.command()
def up(
    study_path: StudyPath,
    prefect_port: Port = None,
    s3_port: Port = None,
    new_password: Annotated[
        bool, typer.Option("--new-password", help="Replace the password of the Prefect UI.")
    ] = False,
) -> None:
    """Run Prefect, MinIO, the coordinator and the local sites."""
    from federation.study.files import load_site_file, local_site_files
    from fedsurv.servers.up import run_services

    study, home = _open(study_path)
    site_files = local_site_files(study_path)
    for site_file in site_files.values():
        load_site_file(site_file)
    run_services(
        home,
        study,
        site_files,
        typer.echo,
        prefect_port=prefect_port,
        s3_port=s3_port,
        change_password=new_password,
    )


@app.command()
def worker(study_path: StudyPath) -> None:
    """Run scheduled and retried rounds on servers of your own."""
    from fedsurv.servers.coordinator import Coordinator

    coordinator = Coordinator.of(study_path)
    coordinator.connect()
    from fedsurv.servers.worker import serve_coordinator

    with suppress(KeyboardInterrupt):
        serve_coordinator(coordinator.study_path, coordinator.study, coordinator.exchange(patience=60))


@credentials.command()
def grant(
    study_path: StudyPath,
    site: SiteName,
    out: Annotated[Path | None, typer.Option(help="The file to write. By default, SITE.env.")] = None,
) -> None:
    """Write a site's credentials for the store to an owner-only file."""
    from federation.files import write_file
    from fedsurv.servers.access import Administrator
    from fedsurv.servers.connection import local_connection
    from tasks.stores import published_store

    study, home = _open(study_path, running=True)
    _check_site(site, study.sites)
    out = out or Path(f"{site}.env")
    if out.exists() and not out.read_bytes().startswith(b"FEDSURV_"):
        raise InputError(f"{out} exists and holds something else. Choose another file with --out.")
    with home.edit() as state:
        Administrator(state, study.name).grant(site)
    variables, published = local_connection(state, study.name, site).variables, published_store(study)
    lines = "".join(f"{name}={text}\n" for name, text in variables.items() if name not in published)
    write_file(out, lines.encode(), private=True)
    typer.echo(f"Wrote {out}. Send it to {site} as you would a password.")
    if not published:
        typer.echo("Its address works only on this machine: the study file sets no `store`.")


@credentials.command()
def revoke(study_path: StudyPath, site: SiteName) -> None:
    """Lock a site out of the store, from now on."""
    from fedsurv.servers.access import Administrator

    study, home = _open(study_path, running=True)
    with home.edit() as state:
        _check_site(site, (*study.sites, *state.site_secrets))
        Administrator(state, study.name).revoke(site)
    typer.echo(f"The store now refuses {site}.")


@credentials.command()
def policy(
    study_path: StudyPath,
    site: Annotated[str | None, typer.Argument(help="A site's name. By default, the coordinator.")] = None,
) -> None:
    """Print a party's access policy, for your own S3 server."""
    from fedsurv.servers.access import access_policy
    from tasks.stores import BUCKET

    study, _ = _open(study_path)
    if site is not None:
        _check_site(site, study.sites)
    bucket = study.store.bucket if study.store else BUCKET
    typer.echo(json.dumps(access_policy(bucket, study.name, site), indent=2))


def _open(study_path: Path, *, running: bool = False) -> tuple["Study", "Home"]:
    from federation.study.files import load_study
    from fedsurv.servers.home import Home

    study = load_study(study_path)
    home = Home(study_path, study.name)
    if running and not home.is_up():
        raise InputError(f"The study's servers are not running. Start them with `fedsurv up {study_path}`.")
    return study, home


def _check_site(site: str, known: tuple[str, ...]) -> None:
    from federation.study.problems import suggestion

    if site not in known:
        raise InputError(f"`{site}` is not among the study's `sites`.{suggestion(site, known)}")
