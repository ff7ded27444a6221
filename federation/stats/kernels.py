"""The one way that fedsurv compiles a numba kernel."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.registry import cpu_target

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile on first use and cache on disk.

    Kernels are serial and release the GIL, so that callers can thread them: `parallel=True` can abort
    inside Prefect's threads. The cache misses edits to a callee in another file: after changing
    `trees/splitting.py`, delete its callers' `__pycache__` folders.
    """
    return cast(F, numba.njit(nogil=True, cache=True, error_model="numpy")(function))


def inlined_kernel(function: F) -> F:
    """A kernel that is copied into its callers, for work too short to be worth a call."""
    return cast(F, numba.njit(nogil=True, cache=True, error_model="numpy", forceinline=True)(function))


def load_numba() -> None:
    """Do now what numba would do at the first call of any kernel, which takes a good part of a second."""
    cpu_target.target_context.refresh()


class _FirstUseNotice(event.Listener):
    """Explains the wait, once, when a kernel is not in the cache yet."""

    shown = False

    def on_start(self, started: Any) -> None:
        if not self.shown and started.data["dispatcher"].py_func.__module__.startswith("federation."):
            self.shown = True
            print("fedsurv: compiling its kernels for this machine (first use only)...", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        """Required by numba's listener interface."""


event.register("numba:compile", _FirstUseNotice())
