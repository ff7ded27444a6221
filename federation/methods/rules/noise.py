"""Exact discrete Laplace noise (Canonne, Kamath and Steinke 2020, algorithms 1 and 2).

Only integers are used: the rounding of floating-point noise can give away the count beneath it.
"""

import hmac
from fractions import Fraction

import numpy as np

from federation.protocol.masks import keystream


class _Source:
    """Uniform integers from a keyed stream cipher."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._draws = 0

    def below(self, bound: int, count: int) -> np.ndarray:
        """`count` integers in [0, bound), by rejection, so that none is favoured."""
        low_bits = np.uint64((1 << (bound - 1).bit_length()) - 1)
        kept = np.empty(0, dtype=np.int64)
        while len(kept) < count:
            self._draws += 1
            key = hmac.digest(self._key, self._draws.to_bytes(8), "sha256")
            words = (keystream(key, 2 * (count - len(kept)) + 16) & low_bits).view(np.int64)
            kept = np.append(kept, words[words < bound])
        return kept[:count]

    def exp_coins(self, numerators: np.ndarray, denominator: int) -> np.ndarray:
        """True with probability exp(-numerator / denominator), for ratios from 0 to 1."""
        heads = np.empty(len(numerators), dtype=bool)
        tossing, toss = np.arange(len(numerators)), 1
        while len(tossing):
            heads[tossing] = toss % 2 == 1
            tossing = tossing[self.below(denominator * toss, len(tossing)) < numerators[tossing]]
            toss += 1
        return heads

    def geometric(self, count: int) -> np.ndarray:
        """P(k) is proportional to exp(-k)."""
        values, rising = np.zeros(count, dtype=np.int64), np.arange(count)
        while len(rising):
            rising = rising[self.exp_coins(np.ones(len(rising), dtype=np.int64), 1)]
            values[rising] += 1
        return values


def discrete_laplace(key: bytes, scale: Fraction, count: int) -> np.ndarray:
    """`count` integers with P(k) proportional to exp(-|k| / scale), the same for the same secret key."""
    source, noise = _Source(key), np.empty(0, dtype=np.int64)
    while len(noise) < count:
        remainder = source.below(scale.numerator, 2 * (count - len(noise)))
        remainder = remainder[source.exp_coins(remainder, scale.numerator)]
        size = (remainder + scale.numerator * source.geometric(len(remainder))) // scale.denominator
        negative = source.below(2, len(size)) == 1
        # Zero has two signs, and would come up twice as often as it should.
        noise = np.append(noise, np.where(negative, -size, size)[~negative | (size > 0)])
    return noise[:count]
