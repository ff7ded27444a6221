"""DO NOT USE: sums of `Release`s, which go with their last caller."""

from collections.abc import Iterable, Mapping

import numpy as np

from federation.protocol import masks
from federation.protocol.exact_sums import RESOLUTION
from federation.protocol.messages import M, Message, UInt64s
from federation.protocol.site import Site


class Masked(Message):
    arrays: dict[str, UInt64s]


def mask(site: Site, message: Message, peers: Iterable[str], request_hash: str) -> Masked:
    words = {name: np.rint(array / RESOLUTION).astype(np.int64) for name, array in dict(message).items()}
    return Masked(
        arrays={
            name: masks.mask(site, np.ravel(each).view(np.uint64), peers, request_hash + name).reshape(
                each.shape
            )
            for name, each in words.items()
        }
    )


def unmask(kind: type[M], replies: Mapping[str, Masked]) -> M:
    sums = {
        name: np.sum([reply.arrays[name] for reply in replies.values()], axis=0) for name in kind.model_fields
    }
    return kind(**{name: total.view(np.int64) * RESOLUTION for name, total in sums.items()})
