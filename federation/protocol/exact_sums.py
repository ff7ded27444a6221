"""An exact sum's way through the gate, and its total at the coordinator."""

import math
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from federation.errors import InputError, ProtocolError
from federation.protocol import differences, locks, twins
from federation.protocol.blurring import Blur
from federation.protocol.envelopes import Question
from federation.protocol.masks import common_secret, derive, mask, sealed
from federation.protocol.messages import Message, UInt32s, UInt64s
from federation.protocol.releases import Cells, ExactSum, ExactTotal, Products, add_up
from federation.protocol.site import Site

RESOLUTION = 2.0**-28
"""Values are summed in fixed point, which leaves room for totals up to 2**35, about 3e10."""
FIRST_ROWS = 256


class Layout(Message):
    """Where the figures and locks of a sum lie. It follows from the request, so every site's is the same.

    The locks come in this order: those on the sum's size, those on overlaps, each part's, and those on near
    misses. A near miss is a count that, if it is small, calls for blurring and not for refusal. A site whose
    own is small cannot know the total, so it blurs its figures, and adds corrections behind those locks.
    """

    shapes: dict[str, tuple[NonNegativeInt, ...]]
    tables: tuple[str, ...]
    locks: dict[str, NonNegativeInt]
    sizes: NonNegativeInt
    overlaps: NonNegativeInt
    near_misses: NonNegativeInt
    needed: NonNegativeInt
    min_cell: PositiveInt
    apart: bool
    blur: NonNegativeFloat
    """The share of their variance that blurring adds to products, if they are blurred."""

    @property
    def whole(self) -> int:
        """The number of locks that hold for every part."""
        return self.sizes + self.overlaps

    @property
    def figures(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """For each lock, the lowest count that is too small, and the lowest that is enough."""
        on_size = np.arange(self.whole + sum(self.locks.values()) + self.near_misses) < self.sizes
        return np.where(on_size, 0, 1), np.where(on_size, self.needed, self.min_cell)

    def spans(self) -> dict[str, tuple[slice, slice]]:
        """Each part's words and its locks."""
        spans, word, lock = {}, 0, self.whole
        for name, shape in self.shapes.items():
            spans[name] = (
                slice(word, word := word + math.prod(shape)),
                slice(lock, lock := lock + self.locks[name]),
            )
        return spans

    def pads(self, numbers: np.ndarray, request_hash: str) -> np.ndarray:
        """For all the words, from the numbers that open the locks."""
        lowest, needed = self.bounds()
        starts = np.append(0, np.cumsum(needed - lowest))
        numbers, for_corrections = np.split(numbers, [starts[len(needed) - self.near_misses]])
        whole, pads = numbers[: starts[self.whole]], []
        for name, (words, own) in self.spans().items() if self.apart else ():
            opening = np.vstack([whole, numbers[starts[own.start] : starts[own.stop]]])
            pads.append(locks.pad(opening, request_hash + name, words.stop - words.start))
        if not pads:
            pads.append(locks.pad(numbers, request_hash, self.figures))
        if self.near_misses:
            pads.append(locks.pad(for_corrections, request_hash + " corrections", self.figures))
        return np.concatenate(pads)


class MaskedExactSum(Message):
    layout: Layout
    words: UInt64s
    locks: UInt32s
    blurred: tuple[Literal["products", "tables"], ...]

    @model_validator(mode="after")
    def _fits(self) -> Self:
        layout = self.layout
        on_cells = layout.overlaps + sum(layout.locks.values()) + layout.near_misses
        tests = layout.sizes * layout.needed + on_cells * (layout.min_cell - 1)
        sizes = (layout.figures * (2 if layout.near_misses else 1),), (tests, 1 + locks.SECRETS)
        if layout.shapes.keys() != layout.locks.keys() or (self.words.shape, self.locks.shape) != sizes:
            raise ValueError("a sum must have the figures and locks that it announces")
        return self


def protect_exact_sum(
    site: Site, question: Question, release: ExactSum
) -> tuple[MaskedExactSum, dict[str, np.ndarray]]:
    """The reply, and the figures under its mask."""
    peers, members = question.envelope.peers, site.members
    contributors = {name: _contributors(part, members.min_cell) for name, part in release.parts.items()}
    left = differences.remainders(site, release.among)
    inside = [] if release.among is None else [release.among[1]]
    sizes, overlaps = _sizes(site, release), [int(rows.sum()) for rows in (*inside, *left)]
    others = differences.summed_before(site, question.step.name, release)
    near_misses = [int((rows & site.cohort.event).sum()) for rows in others.values() if release.outcome]
    if release.used is not None:
        near_misses.append(int(np.logical_and.reduce([~release.used, *inside]).sum()))
    if release.features:
        near_misses.append(twins.patients_moved(site, question.step.name, release.features))
    # A policy that allows such a step accepts what its sums show.
    waived = question.step.needs is not None
    needed = 0 if waived else members.events_per_term * _terms(release)
    figures, blurred = _figures(site, question, release, needed)
    layout = Layout(
        shapes={name: values.shape for name, values in figures.items()},
        tables=tuple(name for name, part in release.parts.items() if isinstance(part, Cells)),
        locks={name: len(counts) for name, counts in contributors.items()},
        sizes=len(sizes),
        overlaps=len(overlaps),
        near_misses=len(near_misses),
        needed=needed,
        min_cell=1 if waived else members.min_cell,
        apart=release.apart,
        blur=Blur(site, question, release, alone=False).share,
    )

    words = exact = _as_words(site, figures, len(peers))
    if any(0 < count < layout.min_cell for count in near_misses):
        words = _as_words(site, _figures(site, question, release, needed, alone=True)[0], len(peers))
    words = np.concatenate([words, exact - words]) if near_misses else words
    counts = np.concatenate([sizes, overlaps, *contributors.values(), near_misses]).astype(np.int64)
    if differences.sits_out(site, question, release):
        words, counts = 0 * words, 0 * counts
    first = site.name == min(peers)
    secret = derive(_common_secret(site, question), question.hash)
    share, numbers = locks.share_of_locks(secret, counts, *layout.bounds(), dealer=first)
    if first:
        words += layout.pads(numbers, question.hash)
    reply = MaskedExactSum(
        layout=layout,
        words=mask(site, words, peers, question.hash),
        locks=mask(site, share, peers, question.hash + " locks", locks.PRIME),
        blurred=tuple(sorted(blurred)),
    )
    return reply, figures


def add_exact_sums(step: str, request_hash: str, replies: Mapping[str, MaskedExactSum]) -> ExactTotal:
    layout = next(iter(replies.values())).layout
    for site, reply in replies.items():
        if reply.layout != layout:
            raise ProtocolError(f"Site {site} sent a sum for {step} whose size differs from the others'.")
    lowest, needed = layout.bounds()
    shares = np.stack([reply.locks for reply in replies.values()]).sum(axis=0, dtype=np.uint64)
    shut, numbers = locks.open_locks(shares, needed - lowest)
    words = np.sum([reply.words for reply in replies.values()], axis=0) - layout.pads(numbers, request_hash)
    shut, near_misses = np.split(shut, [len(shut) - layout.near_misses])
    if layout.near_misses and not near_misses.any():
        words = words[: layout.figures] + words[layout.figures :]

    arrays: dict[str, np.ndarray] = {}
    small: dict[str, Any] = {}
    for name, (span, own) in layout.spans().items():
        shape, is_table = layout.shapes[name], name in layout.tables
        small[name] = shut[own].reshape(shape).any(axis=-1) if is_table else shut[own]
        if not (shut[: layout.whole].any() or shut[own].any() if layout.apart else shut.any()):
            arrays[name] = words[span].view(np.int64).reshape(shape) * RESOLUTION
            if is_table:
                # Blurring can, rarely, take more from a cell than it holds.
                arrays[name][arrays[name][..., 0] <= 0] = 0
    weighted = near_misses.any() or any("products" in reply.blurred for reply in replies.values())
    return ExactTotal(
        arrays,
        small,
        needed=layout.needed,
        too_few=bool(shut[: layout.sizes].any()),
        overlaps=bool(shut[layout.sizes : layout.whole].any()),
        blurred=bool(near_misses.any()) or any(reply.blurred for reply in replies.values()),
        variance_factor=1 + layout.blur if weighted else 1.0,
    )


def _figures(
    site: Site, question: Question, release: ExactSum, needed: int, *, alone: bool = False
) -> tuple[dict[str, np.ndarray], set[str]]:
    """The site's sums, and which are blurred. `alone` blurs them whatever was summed before."""
    differing = 0 if alone else differences.events_differing(site, question, release)
    overlapping = any(differences.summed_before(site, question.step.name, release))
    blur = Blur(site, question, release, alone)
    figures, blurred = {}, set()
    for name, part in release.parts.items():
        if isinstance(part, Cells) and part.rough:
            figures[name] = blur.cells(name, part, count_too=True)
        elif isinstance(part, Cells) and (differing < math.inf or (overlapping and not _is_model(release))):
            figures[name] = blur.cells(name, part, count_too=differing < site.members.min_cell)
            blurred.add("tables")
        elif isinstance(part, Products) and differing < needed:
            figures[name] = blur.products(part)
            blurred.add("products")
        else:
            figures[name] = add_up(part)
    return figures, blurred


def _is_model(release: ExactSum) -> bool:
    return _terms(release) > 0


def _as_words(site: Site, figures: Mapping[str, np.ndarray], sites: int) -> np.ndarray:
    fixed = np.rint(np.concatenate([[], *(values.ravel() for values in figures.values())]) / RESOLUTION)
    if not (np.abs(fixed) < 2.0**63 / sites).all():
        raise InputError(f"Site {site.name}: a sum is too large to mask; check the study's feature ranges.")
    return fixed.astype(np.int64).view(np.uint64)


def _contributors(part: Cells | Products, enough: int) -> np.ndarray:
    if isinstance(part, Cells):
        # Zeros are the fewer, so they are what is counted.
        zeros = () if part.values is None else (part.values == 0).T
        patients, *lacking = (add_up(Cells(part.cell[rows], part.shape)) for rows in (slice(None), *zeros))
        return np.concatenate([patients, *(patients - each for each in lacking)], axis=-1).ravel()
    return np.concatenate([_nonzero(factor, enough) for factor in _factors(part)])


def _nonzero(factor: np.ndarray, enough: int) -> np.ndarray:
    """For each column, counted only until there are `enough`, which the first rows mostly hold."""
    counts = np.count_nonzero(factor[:FIRST_ROWS], axis=0)
    short = counts < enough
    counts[short] += np.count_nonzero(factor[FIRST_ROWS:, short], axis=0)
    return np.asarray(counts)


def _factors(part: Products) -> list[np.ndarray]:
    return [part.left] if part.right is None or part.right is part.left else [part.left, part.right]


def _terms(release: ExactSum) -> int:
    products = [part for part in release.parts.values() if isinstance(part, Products)]
    widest = max((factor.shape[1] for part in products for factor in _factors(part)), default=0)
    return widest if release.terms is None else release.terms


def _sizes(site: Site, release: ExactSum) -> list[int]:
    """The counts that must suffice for the terms. With a binary outcome, the rarer side decides."""
    cohort = site.cohort
    among = np.ones(len(cohort), dtype=bool) if release.among is None else release.among[1]
    groups = [cohort.event if release.outcome else among]
    if release.outcome and site.study.outcome == "binary":
        groups.append(~cohort.event)
    if release.competing:
        groups.append(cohort.competing_event)
    return [int((group & among).sum()) for group in groups]


def _common_secret(site: Site, question: Question) -> bytes:
    dealer = site.members.dealer
    if site.name == dealer:
        return common_secret(site)
    return sealed(site, dealer, bytes.fromhex(question.envelope.peers[site.name].sealed_secret))
