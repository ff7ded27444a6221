"""The one way that fedsurv compiles a numba kernel."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.registry import cpu_target

from federation.progress import working

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile on first use and cache on disk.

    Kernels are serial and release the GIL, so that callers can thread them: `parallel=True` can abort
    inside Prefect's threads. The cache misses edits to a callee in another file: after changing
    `trees/splitting.py`, delete its callers' `__pycache__` folders.
    """
    return cast(F, numba.njit(nogil=True, cache=True, error_model="numpy")(function))


def inlined_kernel(function: F) -> F:
    """A kernel that is copied into its callers, for work too short to be worth a call.

    It may not allocate or return an array, and so spares its views their atomic counts of references.
    """
    compiled = numba.njit(nogil=True, cache=True, error_model="numpy", forceinline=True, _nrt=False)
    return cast(F, compiled(function))


def load_numba() -> None:
    """Do now what numba would do at the first call of any kernel, which takes a good part of a second."""
    # Numba would import all of scipy.linalg to find BLAS, which only its np.correlate then does without.
    blas = "scipy.linalg.cython_blas"
    sys.modules.setdefault(blas, None)  # type: ignore[arg-type]
    try:
        cpu_target.target_context.refresh()
    finally:
        if sys.modules[blas] is None:
            del sys.modules[blas]


class _Compilation(event.Listener):
    """Explains the wait for a kernel that is not in the cache yet. Numba compiles in one thread at a time."""

    def __init__(self) -> None:
        self._nested: list[ExitStack] = []

    def on_start(self, started: Any) -> None:
        self._nested.append(ExitStack())
        if started.data["dispatcher"].py_func.__module__.startswith("federation."):
            self._nested[-1].enter_context(working("compiling for this machine (first use only)"))

    def on_end(self, ended: Any) -> None:
        self._nested.pop().close()


event.register("numba:compile", _Compilation())
