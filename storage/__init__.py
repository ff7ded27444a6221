"""Write-once byte stores."""

from storage.errors import (
    AccessDenied,
    DamagedObject,
    KeyTaken,
    OversizedObject,
    StoreError,
    StoreUnavailable,
)
from storage.folder import FolderStore
from storage.s3 import Credentials, S3Store
from storage.store import Store

__all__ = [
    "AccessDenied",
    "Credentials",
    "DamagedObject",
    "FolderStore",
    "KeyTaken",
    "OversizedObject",
    "S3Store",
    "Store",
    "StoreError",
    "StoreUnavailable",
]
