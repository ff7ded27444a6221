"""What the parties of a round agree on before any sum: who takes part, and under which policies."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from federation.protocol.messages import Message, encode
from federation.protocol.releases import Public
from federation.study.policy import Policy

Hex = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Member(Message):
    key: Hex
    """For agreeing on masks."""
    cohort: Hex
    """Changes when any of the site's values does, and tells nothing else."""
    patients: Hex
    """Changes only when the site's patients or their outcomes do."""
    policy: Policy
    budgets: Annotated[NonNegativeFloat, Public]
    """The weights of all the noise budgets that the site allows, added up."""
    few_events: bool
    """Whether the site withholds that count."""


class Members(Message):
    """Each site checks its own entry, and masks cancel only if all sites were sent the same.

    A total protects every site's patients, so it follows the strictest of their policies.
    """

    sites: dict[str, Member] = Field(min_length=1)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(encode(self)).hexdigest()

    @cached_property
    def dealer(self) -> str:
        """The site that gives the others a common secret, and locks exact sums."""
        return min(self.sites)

    @cached_property
    def withholding(self) -> set[str]:
        """The study's total would give away events that one site alone withholds, so a second joins it."""
        few = {name for name, member in self.sites.items() if member.few_events}
        return few | set(sorted(self.sites.keys() - few)[-1:]) if len(few) == 1 else few

    @cached_property
    def min_cell(self) -> int:
        return max(member.policy.min_cell for member in self.sites.values())

    @cached_property
    def events_per_term(self) -> int:
        return max(member.policy.events_per_term for member in self.sites.values())

    @cached_property
    def noise(self) -> float:
        return max(member.policy.noise for member in self.sites.values())

    @cached_property
    def budgets(self) -> float:
        return max(member.budgets for member in self.sites.values())


class Size(Message):
    """A site's numbers of patients and of events, or fewer events if it withholds that count."""

    patients: NonNegativeInt
    events: NonNegativeInt

    @classmethod
    def total(cls, sizes: Mapping[str, "Size"]) -> "Size":
        return cls(
            patients=sum(size.patients for size in sizes.values()),
            events=sum(size.events for size in sizes.values()),
        )


class Peer(Size):
    """A site in a sum. It refuses one that overstates its size, since that would lower the noise."""

    sealed_secret: Hex
    """The dealer's common secret, which only this site can read."""
