"""Secure summation: pairwise masks that cancel in the total (Bonawitz et al. 2017, without dropouts).

A pair of sites agrees on a key by X25519. From it and the request's hash both derive one AES-CTR stream,
which one adds and the other subtracts, modulo 2**64. No two requests have the same hash, so no mask serves
twice. The coordinator relays the public keys, and is trusted to relay them unchanged.
"""

import hmac
from collections.abc import Iterable, Mapping
from typing import Annotated

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from pydantic import Field

from federation.errors import InputError, ProtocolError
from federation.protocol.messages import M, Message, Nothing, UInt64s
from federation.protocol.site import Site
from federation.protocol.steps import Release, step

RESOLUTION = 2.0**-28
"""Values are summed in fixed point, which leaves room for totals up to 2**35, about 3e10."""
REACH = 4
"""The sites stand in a ring, and each pairs with so many on either side, so that its work does not grow
with their number. To unmask a site, the coordinator needs the secrets of all those neighbours."""


class PublicKey(Message):
    key: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Masked(Message):
    arrays: dict[str, UInt64s]


def _cipher(key: bytes) -> CipherContext:
    return Cipher(algorithms.AES256(key), modes.CTR(bytes(16))).encryptor()


def keystream(key: bytes, words: int) -> np.ndarray:
    """Cryptographically secure uint64 words, the same for the same 32-byte key."""
    return np.frombuffer(_cipher(key).update(bytes(8 * words)), dtype="<u8")


def _private_key(site: Site) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(site.key("secure sum"))


def _shared_key(site: Site, peer: str, public_key: str) -> bytes:
    agreed: dict[str, bytes] = site.memory.setdefault("shared keys", {})
    if public_key not in agreed:
        try:
            theirs = X25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
            agreed[public_key] = _private_key(site).exchange(theirs)
        except ValueError:
            raise ProtocolError(
                f"Site {site.name} was given an invalid public key for site {peer}."
            ) from None
    return agreed[public_key]


def neighbours(name: str, names: Iterable[str]) -> set[str]:
    """The sites with which this one shares a mask. The relation is symmetric."""
    ring = sorted(names)
    place = ring.index(name)
    return {ring[(place + offset) % len(ring)] for offset in range(-REACH, REACH + 1)} - {name}


@step("round.share_key", stage="align")
def share_key(site: Site, request: Nothing) -> Release[PublicKey]:
    """What leaves the site: a public key."""
    return Release(PublicKey(key=_private_key(site).public_key().public_bytes_raw().hex()), None)


def mask(site: Site, message: Message, peers: Mapping[str, str], request_hash: str) -> Masked:
    if site.name not in peers:
        raise ProtocolError(f"Site {site.name} was asked for a sum that it is no part of.")
    arrays: dict[str, np.ndarray] = dict(message)
    fixed = np.rint(np.concatenate([array.ravel() for array in arrays.values()]) / RESOLUTION)
    if np.abs(fixed).max(initial=0) >= 2.0**63 / len(peers):
        raise InputError(f"Site {site.name}: a sum is too large to mask; check the study's feature ranges.")
    words = fixed.astype(np.int64).view(np.uint64)
    # Reused for every neighbour: a fresh buffer costs more than the cipher that fills it.
    zeros, stream = bytes(words.nbytes), np.empty(len(words) + 2, dtype="<u8")
    for peer in neighbours(site.name, peers):
        key = hmac.digest(_shared_key(site, peer, peers[peer]), request_hash.encode(), "sha256")
        _cipher(key).update_into(zeros, stream.view(np.uint8).data)
        (np.add if site.name < peer else np.subtract)(words, stream[: len(words)], out=words)
    pieces = np.split(words, np.cumsum([array.size for array in arrays.values()])[:-1])
    return Masked(
        arrays={name: piece.reshape(arrays[name].shape) for name, piece in zip(arrays, pieces, strict=True)}
    )


def unmask(kind: type[M], replies: Mapping[str, Masked]) -> M:
    """The total of the replies of every site in the sum."""
    first = next(iter(replies.values())).arrays
    totals = {name: np.zeros_like(first[name]) for name in kind.model_fields if name in first}
    shapes = {name: totals[name].shape if name in totals else None for name in kind.model_fields}
    for site, reply in replies.items():
        if {name: array.shape for name, array in reply.arrays.items()} != shapes:
            raise ProtocolError(f"Site {site} sent a {kind.__name__} whose shape differs from the others'.")
        for name, total in totals.items():
            total += reply.arrays[name]
    return kind(**{name: total.view(np.int64) * RESOLUTION for name, total in totals.items()})
