"""Where a study's keys lie. Access rights follow these prefixes, each of which ends in a slash."""

from dataclasses import dataclass
from urllib.parse import quote


def segment(name: str) -> str:
    """Any name as one part of a key, which is neither a path nor a wildcard in an access policy."""
    quoted = quote(name, safe="")
    return "%2E" + quoted[1:] if quoted.startswith(".") else quoted


@dataclass(frozen=True)
class Layout:
    study: str

    @property
    def root(self) -> str:
        return f"{segment(self.study)}/"

    @property
    def public(self) -> str:
        """The coordinator writes, every site reads."""
        return f"{self.root}public/"

    @property
    def coordinator(self) -> str:
        """The coordinator alone writes and reads."""
        return f"{self.root}coordinator/"

    @property
    def inboxes(self) -> str:
        return f"{self.root}inbox/"

    def inbox(self, site: str) -> str:
        """The coordinator writes, `site` reads."""
        return f"{self.inboxes}{segment(site)}/"

    def outbox(self, site: str) -> str:
        """`site` writes and reads, the coordinator reads."""
        return f"{self.root}outbox/{segment(site)}/"
