"""Where a study's keys lie in the store. Access rights follow the prefixes, which end in a slash."""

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

    @property
    def openings(self) -> str:
        return f"{self.public}openings/"

    def opening(self, round: int) -> str:
        return f"{self.openings}{round:06d}"

    def destination(self, round: int) -> str:
        return f"{self.coordinator}destinations/{round:06d}"

    @property
    def announcements(self) -> str:
        return f"{self.public}announcements/"

    def announcement(self, number: int) -> str:
        return f"{self.announcements}{number:06d}"

    def claim(self, site: str, announcement: int) -> str:
        """Names the copy of `site` that answers the announced attempt."""
        return f"{self.outbox(site)}claims/{announcement:06d}"


@dataclass(frozen=True)
class Keys:
    """The keys of one attempt. None is shared with another, so a damaged object spoils one attempt only."""

    layout: Layout
    round: int
    attempt: int

    @property
    def _folder(self) -> str:
        return f"{self.round:06d}/{self.attempt:03d}/"

    @property
    def call(self) -> str:
        return f"{self.layout.public}rounds/{self._folder}call"

    @property
    def closing(self) -> str:
        return f"{self.layout.public}rounds/{self._folder}closing"

    @property
    def results(self) -> str:
        return f"{self.layout.coordinator}results/{self._folder}"

    def shared_request(self, request_hash: str) -> str:
        return f"{self.layout.public}requests/{self._folder}{request_hash}"

    def delivery(self, site: str, position: int) -> str:
        return f"{self.layout.inbox(site)}{self._folder}{position:06d}"

    def round_outbox(self, site: str) -> str:
        return f"{self.layout.outbox(site)}{self.round:06d}/"

    def outbox(self, site: str) -> str:
        return f"{self.layout.outbox(site)}{self._folder}"

    def answer(self, site: str, position: int, name: str = "") -> str:
        """What `site` says to a delivery: `name` is the request's hash, "receipt", "held" or "fault"."""
        return f"{self.outbox(site)}{position:06d}/{name}"

    def heartbeats(self, site: str) -> str:
        return f"{self.outbox(site)}heartbeats/"

    def heartbeat(self, site: str, count: int) -> str:
        return f"{self.heartbeats(site)}{count:06d}"
