"""Signs S3 requests by the server's clock, since a server refuses any that are 15 minutes off."""

from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any

from botocore.auth import SIGV4_TIMESTAMP, S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials


class Signer(S3SigV4Auth):
    def __init__(self, access_key: str, secret_key: str, session_token: str | None, region: str) -> None:
        super().__init__(Credentials(access_key, secret_key, session_token), "s3", region)
        self._offset = timedelta()

    def sign(self, request: AWSRequest, **_: Any) -> None:
        self.add_auth(request)

    def follow_servers_clock(self, response: Any, attempts: int, **_: Any) -> int | None:
        """The pause before botocore tries again, or None if the clock was not at fault."""
        if not response or attempts > 2:
            return None
        reply, parsed = response
        if parsed.get("Error", {}).get("Code") != "RequestTimeTooSkewed" or "Date" not in reply.headers:
            return None
        self._offset = parsedate_to_datetime(reply.headers["Date"]) - datetime.now(UTC)
        return 0

    def _modify_request_before_signing(self, request: AWSRequest) -> None:
        request.context["timestamp"] = (datetime.now(UTC) + self._offset).strftime(SIGV4_TIMESTAMP)
        super()._modify_request_before_signing(request)  # type: ignore[misc]
