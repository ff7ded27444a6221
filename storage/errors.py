"""Why a store failed. Each kind is also a built-in error, for callers that are only handed a store."""


class StoreError(OSError):
    """A failure of a store. The message names the key and never quotes its contents."""


class StoreUnavailable(StoreError, ConnectionError):
    """The store cannot be reached or is overloaded, and may be back soon."""


class AccessDenied(StoreError, PermissionError):
    """The credentials are unknown, revoked or not allowed this key."""


class KeyTaken(StoreError, FileExistsError):
    """The key already holds other bytes."""


class DamagedObject(StoreError, ValueError):
    """The stored bytes are not the ones that were put."""


class OversizedObject(StoreError, ValueError):
    """The stored object is larger than its reader accepts."""
