"""SplitMix64: a generator of one word, so that seeding a tree costs nothing."""

import numpy as np

from federation.stats.kernels import kernel


@kernel
def scrambled(state: np.uint64) -> np.uint64:
    bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def next_uniform(state: np.uint64) -> tuple[np.uint64, float]:
    state += np.uint64(0x9E3779B97F4A7C15)
    return state, float(np.int64(scrambled(state) >> np.uint64(11))) * 2.0**-53
