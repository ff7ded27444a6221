"""Secure summation: pairwise masks that cancel in the total (Bonawitz et al. 2017, without dropouts).

A pair of sites agrees on a key by X25519. From it and the request's hash both derive one AES-CTR stream,
which one adds and the other subtracts. No two requests have the same hash, so no mask serves twice. The
coordinator relays the public keys, and is trusted to relay them unchanged.
"""

import hmac
from collections.abc import Iterable

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from federation.errors import ProtocolError
from federation.protocol.site import Site

REACH = 4
"""The sites stand in a ring, and each pairs with so many on either side, so that its work does not grow
with their number. To unmask a site, the coordinator needs the secrets of all those neighbours."""


def keystream(key: bytes, words: int, dtype: np.dtype | type = np.uint64) -> np.ndarray:
    """Cryptographically secure unsigned words, the same for the same 32-byte key."""
    word = np.dtype(dtype).newbyteorder("<")
    cipher = Cipher(algorithms.AES256(key), modes.CTR(bytes(16))).encryptor()
    return np.frombuffer(cipher.update(bytes(word.itemsize * words)), dtype=word)


def derive(key: bytes, *purpose: str) -> bytes:
    return hmac.digest(key, "\0".join(purpose).encode(), "sha256")


def _private_key(site: Site) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(site.key("secure sum"))


def public_key(site: Site) -> str:
    return _private_key(site).public_key().public_bytes_raw().hex()


def pair_key(site: Site, peer: str) -> bytes:
    """What only this site and `peer` know, for this round's members."""
    agreed: dict[str, bytes] = site.memory.setdefault("pair keys", {})
    if peer not in agreed:
        try:
            theirs = X25519PublicKey.from_public_bytes(bytes.fromhex(site.members.sites[peer].key))
            agreed[peer] = derive(_private_key(site).exchange(theirs), site.members.digest)
        except ValueError:
            raise ProtocolError(
                f"Site {site.name} was given an invalid public key for site {peer}."
            ) from None
    return agreed[peer]


def neighbours(name: str, names: Iterable[str]) -> set[str]:
    """The sites with which this one shares a mask. The relation is symmetric."""
    ring = sorted(names)
    place = ring.index(name)
    return {ring[(place + offset) % len(ring)] for offset in range(-REACH, REACH + 1)} - {name}


def mask(site: Site, words: np.ndarray, peers: Iterable[str], purpose: str, modulus: int = 0) -> np.ndarray:
    """Unsigned words, masked so that the peers' add up to their total, modulo 2**bits or `modulus`."""
    masked = words.copy()
    for peer in neighbours(site.name, peers):
        stream = keystream(derive(pair_key(site, peer), purpose), words.size, words.dtype).reshape(
            words.shape
        )
        if modulus:
            stream = stream % modulus
        masked += stream if site.name < peer else modulus - stream
    return masked % modulus if modulus else masked


def common_secret(site: Site) -> bytes:
    """At the dealer: what all the sites will know, and the coordinator never."""
    return site.key("common secret", site.members.digest)


def sealed(site: Site, peer: str, secret: bytes) -> bytes:
    """Hides the common secret from all but `peer` or, applied at the other end, reveals it."""
    return bytes(a ^ b for a, b in zip(secret, derive(pair_key(site, peer), "common secret"), strict=True))
