"""One fit's design matrix at a site. Rules are held as bits, so a million patients stay affordable."""

from dataclasses import dataclass

import numpy as np

from federation.stats.kernels import kernel


@dataclass(frozen=True)
class Sketch:
    """A secret random matrix S with E[S'S] = I, which adds each patient to a few rows with random signs."""

    rows: int
    targets: np.ndarray
    """(patients, copies) uint32."""
    signs: np.ndarray
    """(patients, copies) float32."""

    @classmethod
    def draw(cls, patients: int, rows: int, rng: np.random.Generator) -> "Sketch":
        copies = int(np.clip(2 * rows // patients, 1, 4))
        band = -(-rows // copies)
        targets = rng.integers(band, size=(patients, copies)) + band * np.arange(copies)
        signs = rng.choice([-1.0, 1.0], size=(patients, copies)) / np.sqrt(copies)
        return cls(band * copies, targets.astype(np.uint32), signs.astype(np.float32))


@dataclass(frozen=True)
class Terms:
    """Z = [1, linear terms, rules], centred on the study's means. A term that the site lacks is zero."""

    linear: np.ndarray
    """(patients, linear terms) float64, standardised."""
    covered: np.ndarray
    """As `Rules.cover` gives it."""
    shares: np.ndarray
    """Each rule's mean, or zero where the site lacks its features."""

    def __len__(self) -> int:
        return 1 + self.linear.shape[1] + len(self.shares)

    def times(self, beta: np.ndarray) -> np.ndarray:
        """Z @ beta."""
        first_rule = len(self) - len(self.shares)
        on_rules = beta[first_rule:]
        f = np.full(8 * len(self.covered), beta[0] - self.shares @ on_rules)
        active = np.flatnonzero(on_rules)
        _add_rules(self.covered, active, on_rules[active], f)
        return f[: len(self.linear)] + self.linear @ beta[1:first_rule]

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Z' @ values."""
        padded, on_rules = np.zeros(8 * (len(self.covered) + 3)), np.zeros(len(self.shares))
        padded[: len(values)] = values
        _sum_by_rule(self.covered, padded, on_rules)
        total = values.sum()
        return np.concatenate([[total], values @ self.linear, on_rules - self.shares * total])

    def sketched_gram(
        self, working: np.ndarray, weight: np.ndarray, sketch: Sketch, ridge: float
    ) -> np.ndarray:
        """About Z' W Z on the `working` terms, with a site offset of that `ridge` penalty profiled out.

        An exact cell for two rules would rest on the patients in both, who may be one. This is the Gram
        matrix of S sqrt(W) Z, in which every cell mixes all of the site's patients. `working` ascends
        from zero.
        """
        first_rule = len(self) - len(self.shares)
        linear, rules = working[1:][working[1:] < first_rule] - 1, working[working >= first_rule] - first_rule
        mixed = np.zeros((sketch.rows, len(working)), dtype=np.float32)
        sums = np.zeros(len(working))
        covered = self.covered.take(rules, axis=1)
        _mix(self.linear, linear, covered, np.sqrt(weight), sketch.targets, sketch.signs, mixed, sums)
        centres = np.append(np.zeros(1 + len(linear)), self.shares[rules])
        if sums[0] > 0:
            centres += (1 - np.sqrt(ridge / (sums[0] + ridge))) * (sums / sums[0] - centres)
        # Centring subtracts multiples of the first column, which is cheaper after the product than before.
        gram = (mixed.T @ mixed).astype(np.float64)
        gram -= np.outer(gram[:, 0], centres)
        gram -= np.outer(centres, gram[0])
        return gram


@kernel
def _add_rules(covered: np.ndarray, active: np.ndarray, coefficients: np.ndarray, f: np.ndarray) -> None:
    # What each half of a byte adds up to is gathered first, and then spread over its four patients.
    halves = np.empty(32)
    for block in range(len(covered)):
        for pattern in range(32):
            halves[pattern] = 0.0
        for position in range(len(active)):
            byte = covered[block, active[position]]
            halves[byte & 15] += coefficients[position]
            halves[16 + (byte >> 4)] += coefficients[position]
        for bit in range(4):
            low = high = 0.0
            for pattern in range(16):
                if pattern >> bit & 1:
                    low += halves[pattern]
                    high += halves[16 + pattern]
            f[8 * block + bit] += low
            f[8 * block + 4 + bit] += high


@kernel
def _sum_by_rule(covered: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    # With the sum of every subset of eight patients at hand, a rule costs one look-up for all eight.
    # Four blocks go together, which spares reading and writing `sums`; those past the end add zeros.
    subsets, last = np.zeros((4, 256)), len(covered) - 1
    for block in range(0, len(covered), 4):
        for table in range(4):
            for bit in range(8):
                value, upper = values[8 * (block + table) + bit], subsets[table, 1 << bit :]
                for subset in range(1 << bit):
                    upper[subset] = subsets[table, subset] + value
        a, b = covered[block], covered[min(block + 1, last)]
        c, d = covered[min(block + 2, last)], covered[min(block + 3, last)]
        for rule in range(len(sums)):
            half = sums[rule] + subsets[0, a[rule]] + subsets[1, b[rule]]
            sums[rule] = half + subsets[2, c[rule]] + subsets[3, d[rule]]


@kernel
def _mix(
    linear: np.ndarray,
    columns: np.ndarray,
    covered: np.ndarray,
    root_weight: np.ndarray,
    targets: np.ndarray,
    signs: np.ndarray,
    mixed: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add S sqrt(W) Z to `mixed` and the column sums of W Z to `sums`, with rules not yet centred."""
    z = np.empty(len(sums), dtype=np.float32)
    z[0] = 1.0
    on_rules = z[1 + len(columns) :]
    for patient in range(len(root_weight)):
        if root_weight[patient] == 0:
            continue
        for position in range(len(columns)):
            z[1 + position] = linear[patient, columns[position]]
        block, bit = covered[patient >> 3], np.uint8(1 << (patient & 7))
        for position in range(len(block)):
            on_rules[position] = np.float32(1) if block[position] & bit else np.float32(0)
        weight = root_weight[patient] ** 2
        for term in range(len(z)):
            sums[term] += weight * z[term]
        for copy in range(targets.shape[1]):
            row, factor = (
                mixed[targets[patient, copy]],
                np.float32(signs[patient, copy] * root_weight[patient]),
            )
            for term in range(len(z)):
                row[term] += factor * z[term]
