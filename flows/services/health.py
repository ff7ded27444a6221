"""Whether a study's servers answer, and accept a party's credentials."""

import ssl
import sys
import time
from contextlib import suppress
from itertools import count

import httpx

from federation.errors import InputError
from flows.services.connection import Connection
from storage import Layout, StoreUnavailable

_QUIET_POLLS = 120


def wait_for_servers(connection: Connection, study: str) -> None:
    """Return once both servers answer, however long that takes. Refusals are errors, since they last."""
    store = connection.store()
    trusted = ssl.create_default_context(cafile=connection.ca_file)
    user, _, password = connection.prefect_auth.partition(":")
    with httpx.Client(base_url=connection.prefect_url, auth=(user, password), verify=trusted) as prefect:
        for poll in count():
            if _prefect_answers(prefect):
                with suppress(StoreUnavailable):
                    store.get(f"{Layout(study).public}ping", max_bytes=0)
                    return
            if poll == _QUIET_POLLS:
                print(f"Waiting for {connection.prefect_url} and {store} to answer.", file=sys.stderr)
            time.sleep(0.25 if poll < _QUIET_POLLS else 2)


def _prefect_answers(prefect: httpx.Client) -> bool:
    try:
        response = prefect.get("admin/version")
    except httpx.TransportError as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise InputError(
                f"The certificate of {prefect.base_url} is not trusted. Check its name and expiry, "
                "or set FEDSURV_CA_FILE to the certificate of the authority that signed it."
            ) from error
        return False
    if response.status_code in (401, 403):
        raise InputError(
            f"{prefect.base_url} refuses the password in FEDSURV_PREFECT_AUTH. "
            "Ask the coordinator for a new credentials file."
        )
    if response.is_server_error:
        return False
    if "json" not in response.headers.get("content-type", "") or not response.is_success:
        raise InputError(f"{prefect.base_url} is not Prefect's API, whose address ends in /api.")
    return True
