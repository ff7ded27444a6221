"""Exchange between sites that live in one process, with the same encoding and gate as any other."""

from collections.abc import Callable, Iterable, Sequence

from federation.protocol.gate import Gate
from federation.protocol.site import Site
from federation.protocol.sites import Letter, T
from federation.protocol.steps import Stage, Step


class MemoryTransport:
    def __init__(self, sites: Iterable[Site], steps: Sequence[Step]) -> None:
        self.gates = {site.name: Gate(site, steps) for site in sites}

    def deliver(self, letters: Sequence[Letter]) -> dict[str, bytes]:
        replies = {}
        for letter in letters:
            # These sites share a study and its steps, so a broadcast is decoded once.
            question = self.gates[letter.recipients[0]].read(letter.data)
            replies.update({name: self.gates[name].answer(question) for name in letter.recipients})
        return replies

    def perform(self, stage: Stage, name: str, work: Callable[[], T]) -> T:
        return work()
