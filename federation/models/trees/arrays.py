"""Trees as flat arrays: what a site shares, and what a model stores."""

from functools import cached_property
from typing import Self

import numpy as np
from pydantic import model_validator

from federation.models.bins import Bins
from federation.protocol.messages import Int16s, Int32s, Message, UInt8s, UInt64s

LEAF = -1
SHARE_STEPS = 20
RATIO_STEPS = 32
MAX_LOG_RATIO = 8


class Trees(Message):
    """A forest that holds no time, no count and no patient's value.

    Nodes are listed tree after tree, each split followed by its left and then its right subtree. That
    order needs no child pointers, so no message can hold a cycle or point outside its arrays.
    """

    bins: Bins
    feature: Int32s
    """(nodes,) a split's position in `bins.features`, or LEAF."""
    goes_right: UInt64s
    """(splits,) bit k is set when bin k goes right."""
    left_share: UInt8s
    """(splits,) the patients who went left, in 1/SHARE_STEPS."""
    log_ratio: Int16s
    """(leaves, outputs) the log hazard ratio for each cause in each period, in 1/RATIO_STEPS."""

    @model_validator(mode="after")
    def _well_formed(self) -> Self:
        feature = self.feature
        if feature.ndim != 1 or ((feature < LEAF) | (feature >= len(self.bins))).any():
            raise ValueError("each split must name one of the trees' features")
        if self.ends[-1:].sum() != len(feature):
            raise ValueError("the last tree is unfinished")
        splits = int(np.count_nonzero(feature != LEAF))
        if not self.goes_right.shape == self.left_share.shape == (splits,):
            raise ValueError("each split needs its bins and its share")
        if ((self.left_share < 1) | (self.left_share >= SHARE_STEPS)).any():
            raise ValueError("each split must send some patients either way")
        if self.log_ratio.ndim != 2 or len(self.log_ratio) != len(feature) - splits or not self.outputs:
            raise ValueError("each leaf needs a ratio for each output")
        limit = MAX_LOG_RATIO * RATIO_STEPS
        if ((self.log_ratio < -limit) | (self.log_ratio > limit)).any():
            raise ValueError("a leaf's hazard ratio is out of range")
        return self

    @cached_property
    def ends(self) -> np.ndarray:
        """The position after each tree's last node, which is where leaves first lead splits by one more."""
        lead = (2 * (self.feature == LEAF).view(np.int8) - 1).astype(np.int32)
        np.cumsum(lead, dtype=np.int32, out=lead)
        np.maximum.accumulate(lead, out=lead)
        return np.searchsorted(lead, np.arange(1, lead.max(initial=0) + 1, dtype=np.int32)) + 1

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.ends, prepend=0)

    @property
    def outputs(self) -> int:
        return int(self.log_ratio.shape[1])

    def __len__(self) -> int:
        return len(self.ends)

    def with_splits(self) -> np.ndarray:
        """The positions of the trees that are more than a root."""
        return np.flatnonzero(self.sizes > 1)

    @cached_property
    def features_used(self) -> tuple[np.ndarray, np.ndarray]:
        """(tree, feature) for each feature that each tree splits on."""
        splits, width = np.flatnonzero(self.feature != LEAF), max(len(self.bins), 1)
        pairs = np.unique(np.searchsorted(self.ends, splits, side="right") * width + self.feature[splits])
        return np.divmod(pairs, width)

    def take(self, chosen: np.ndarray) -> "Trees":
        """The trees at these positions, in their present order, without the features that none uses."""
        nodes = np.repeat(np.bincount(chosen, minlength=len(self)) > 0, self.sizes)
        is_leaf, feature = self.feature == LEAF, self.feature[nodes]
        # LEAF indexes the spare last entry of both tables.
        used = np.zeros(len(self.bins) + 1, dtype=bool)
        used[feature] = True
        renumbered = np.append(np.cumsum(used[:-1]) - 1, LEAF).astype(np.int32)
        # Part of valid trees is valid, and checking again would be most of the filter's time.
        return Trees.model_construct(
            bins=self.bins.only(used[:-1]),
            feature=renumbered[feature],
            goes_right=self.goes_right[nodes[~is_leaf]],
            left_share=self.left_share[nodes[~is_leaf]],
            log_ratio=self.log_ratio[nodes[is_leaf]],
        )
