"""Exchange between sites that live in one process, with the same encoding and gate as any other."""

from collections.abc import Iterable, Sequence

from federation.protocol.gate import Gate
from federation.protocol.site import Site
from federation.protocol.sites import EncodedRequest
from federation.protocol.steps import Step


class MemoryTransport:
    def __init__(self, sites: Iterable[Site], steps: Sequence[Step]) -> None:
        self.gates = {site.name: Gate(site, steps) for site in sites}

    def deliver(self, encoded: EncodedRequest) -> dict[str, bytes]:
        # These sites share a study and its steps, so a broadcast is decoded once.
        question = self.gates[encoded.recipients[0]].read(encoded.data)
        return {name: self.gates[name].answer(question) for name in encoded.recipients}
