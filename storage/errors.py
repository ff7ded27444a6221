"""Why a store failed. Only `StoreUnavailable` is worth trying again."""


class StoreError(OSError):
    """A failure of a store. The message names the key and never quotes its contents."""


class StoreUnavailable(StoreError):
    """The store cannot be reached or is overloaded, and may be back soon."""


class AccessDenied(StoreError):
    """The credentials are unknown, revoked or not allowed this key."""


class KeyTaken(StoreError):
    """The key already holds other bytes."""


class DamagedObject(StoreError):
    """The stored bytes are not the ones that were put."""


class OversizedObject(StoreError):
    """The stored object is larger than its reader accepts."""
