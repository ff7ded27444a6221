"""Which store a study's rounds use: a bucket that variables name, or else a folder beside the study file."""

from collections.abc import Mapping
from pathlib import Path

from federation.errors import InputError
from federation.files import state_folder
from federation.study.dictionary import Study
from storage import Credentials, FolderStore, S3Store

BUCKET = "fedsurv"


def published_store(study: Study) -> dict[str, str]:
    """What the study file says of its store, under the names of the variables that override it."""
    return {f"FEDSURV_S3_{key.upper()}": text for key, text in study.store or ()}


def s3_store(variables: Mapping[str, str]) -> S3Store:
    needed = ("FEDSURV_S3_ENDPOINT", "FEDSURV_S3_ACCESS_KEY", "FEDSURV_S3_SECRET_KEY")
    if missing := [name for name in needed if not variables.get(name)]:
        raise InputError(
            f"This study runs on a store, and the environment lacks {', '.join(missing)}. At a site, pass "
            "the file that the coordinator made with `fedsurv credentials grant` as --credentials. "
            "At the coordinator, start `fedsurv up` or set them."
        )
    endpoint, access_key, secret_key = (variables[name] for name in needed)
    if (ca_file := variables.get("FEDSURV_CA_FILE")) and not Path(ca_file).is_file():
        raise InputError(f"The certificate file {ca_file} does not exist.")
    return S3Store(
        endpoint,
        variables.get("FEDSURV_S3_BUCKET") or BUCKET,
        Credentials(access_key, secret_key, variables.get("FEDSURV_S3_SESSION_TOKEN") or None),
        region=variables.get("FEDSURV_S3_REGION") or "us-east-1",
        ca_file=ca_file,
    )


def folder_store(study_path: Path) -> FolderStore:
    return FolderStore(state_folder(study_path) / "store")
