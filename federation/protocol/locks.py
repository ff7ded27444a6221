"""Locks that open only if a count over all sites is large enough, and tell nobody the count.

This is conditional disclosure of a secret (Gertner et al. 2000) for the test "the total is not j". The sites
share random numbers r and s that the coordinator lacks, and their masked replies add up to t = r(total - j)
and u = st, modulo a prime. If the total is not j, then t is just a random number and u / t gives s. If it is
j, both are zero and s is lost. A lock has one such test for each count that is too small, in a secret order,
and the key to the figures behind it is made from every s.
"""

import hashlib

import numpy as np

from federation.protocol.masks import keystream

PRIME = 2**31 - 1
SECRETS = 3
"""Numbers s for each test, so that a failed one hides 93 bits of the key."""


def share_of_locks(
    secret: bytes, counts: np.ndarray, lowest: np.ndarray, needed: np.ndarray, *, dealer: bool
) -> tuple[np.ndarray, np.ndarray]:
    """A site's (tests, 1 + SECRETS) share, and the (tests, SECRETS) numbers that open the locks.

    Lock i stays shut if the total of the sites' `counts[i]` is at least `lowest[i]` and under `needed[i]`.
    """
    tests = needed - lowest
    lock = np.repeat(np.arange(len(tests)), tests)
    stream = keystream(secret, len(tests) + len(lock) * (1 + SECRETS))
    random = (stream % np.uint64(PRIME - 1)).astype(np.int64) + 1
    rotation, numbers = random[: len(tests)], random[len(tests) :].reshape(-1, 1 + SECRETS)
    too_small = lowest[lock] + (np.arange(len(lock)) + rotation[lock]) % tests[lock]
    t = numbers[:, :1] * (counts[lock] - dealer * too_small)[:, None] % PRIME
    return np.hstack([t, t * numbers[:, 1:] % PRIME]).astype(np.uint64), numbers[:, 1:]


def open_locks(total: np.ndarray, tests: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the sum of the sites' shares: which locks stay shut, and the numbers of the others."""
    total = (total % np.uint64(PRIME)).astype(np.int64)
    lock = np.repeat(np.arange(len(tests)), tests)
    shut = np.bincount(lock[total[:, 0] == 0], minlength=len(tests)) > 0
    return shut, total[:, 1:] * _inverse(total[:, :1]) % PRIME


def pad(numbers: np.ndarray, purpose: str, words: int) -> np.ndarray:
    """What the dealer adds to the figures behind some locks."""
    return keystream(hashlib.sha256(purpose.encode() + numbers.astype("<i8").tobytes()).digest(), words)


def _inverse(values: np.ndarray) -> np.ndarray:
    """By Fermat's little theorem."""
    result = np.ones_like(values)
    for bit in f"{PRIME - 2:b}":
        result = result * result % PRIME
        if bit == "1":
            result = result * values % PRIME
    return result
