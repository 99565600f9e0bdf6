"""How kernels are compiled and cached."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.runtime import rtsys
from platformdirs import user_cache_path

# "reassoc" lets sums vectorise. The other fast-math flags give wrong values at extremes: log(0)
# and divergent trajectories produce both infinities and NaN.
_OPTIONS = {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy"}

_PACKAGE = Path(__file__).parent.parent
_SOURCES = sorted([*_PACKAGE.glob("kernels/*.py"), *_PACKAGE.glob("families/*.py")])

SOURCE_KEY = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:16]
"""Names the disk caches: Numba's and PyTensor's own keys miss edits to helpers in other files."""

_CACHE = Path(numba.config.CACHE_DIR or user_cache_path("mixzoo")) / f"kernels-{SOURCE_KEY}"
with suppress(OSError):
    _CACHE.mkdir(parents=True, exist_ok=True)


class _DiskCache(FunctionCache):
    """Numba's cache, in a folder named by `SOURCE_KEY`, and quicker to read."""

    def __init__(self, function: Callable[..., Any]) -> None:
        # Numba reads its setting here and only here, so other packages keep their own folder.
        previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_CACHE)
        try:
            super().__init__(function)
        finally:
            numba.config.CACHE_DIR = previous

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import all that compiling needs, which takes longer than a small fit.
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def _with_cache(compiled: Any, function: Callable[..., Any]) -> Any:
    if os.access(_CACHE, os.W_OK):
        compiled._cache = _DiskCache(function)
    return compiled


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL, and keep the result on disk where that is possible."""
    # A call between kernels would go to whichever copy was loaded first. Copies round differently,
    # so a seed would give other draws on a cold cache than on a warm one.
    return _with_cache(numba.njit(nogil=True, forceinline=True, **_OPTIONS)(function), function)


def callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compile now, as a C function."""
    types = signature.args, signature.return_type
    compiled = _with_cache(CFunc(function, types, locals={}, options=dict(_OPTIONS)), function)
    compiled.compile()
    return compiled


def inline(function: Callable[..., Any]) -> Any:
    """A helper that is copied into the kernels that call it, so that their loops vectorise."""
    return numba.njit(forceinline=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def borrowing(function: Callable[..., Any]) -> Any:
    """As `inline`, for a helper that makes and returns no array, and so counts no references.

    Each count is an atomic operation, and a pass can spend a quarter of its time on them.
    """
    return numba.njit(forceinline=True, no_cfunc_wrapper=True, _nrt=False, **_OPTIONS)(function)


def part(function: Callable[..., Any]) -> Any:
    """As `inline`, for a large helper that Python must never call: it compiles in half the time."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(forceinline=True, **wrappers, **_OPTIONS)(function)


def driver(function: Callable[..., Any]) -> Any:
    """As `kernel`, for a large one that no other kernel calls: it compiles in half the time."""
    return _with_cache(
        numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function), function
    )
