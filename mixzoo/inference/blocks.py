"""A pass as a sum over blocks of rows.

The blocks depend on the number of rows alone, and are added in order. So the result is the same to
the last bit on any number of threads.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import pairwise
from typing import Any

import numba

BLOCK = 2**17
"""The most rows in a block. With fewer, the turns that threads take in Python begin to tell."""

_MOST_PARTS = 8

_in_thread = ContextVar("in_thread", default=False)


def cuts(rows: int) -> list[slice]:
    """Equal blocks. Their number is a power of two, so that threads get equal shares."""
    return _equal(rows, 1 << (max(rows - 1, 0) // BLOCK).bit_length())


def parts(members: int, cost: float) -> list[slice]:
    """A batch in parts for threads. `cost` is a member's, in units of the least worth a thread."""
    count = int(min(members * cost, members, _MOST_PARTS))
    return _equal(members, 1 << max(count.bit_length() - 1, 0))


def _equal(length: int, count: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise(length * i // count for i in range(count + 1))]


def total(function: Callable[[Any], Any], blocks: Sequence[Any]) -> Any:
    """The sum of `function` over `blocks`. It gains from threads if it releases the GIL."""
    return function(blocks[0]) if len(blocks) == 1 else added(threaded(function, blocks))


def added(results: Iterable[Any]) -> Any:
    """The sum, in order, of arrays or of nested tuples of them."""
    first, *rest = results
    if not isinstance(first, tuple):
        return sum(rest, first)
    return getattr(first, "_make", tuple)(map(added, zip(first, *rest, strict=True)))


def threaded[T](function: Callable[[Any], T], blocks: Sequence[Any]) -> list[T]:
    """`function` of each block. This thread works too, and so never waits for a busy pool."""
    if len(blocks) < 2 or _in_thread.get():  # where the cores are already taken
        return list(map(function, blocks))
    waiting, results = deque(enumerate(blocks)), {}

    def work() -> None:
        _in_thread.set(True)
        while True:
            try:
                place, block = waiting.popleft()
            except IndexError:
                return
            results[place] = function(block)

    spare = min(threads(), len(blocks)) - 1
    helpers = [_pool(os.getpid()).submit(copy_context().run, work) for _ in range(spare)]
    try:
        copy_context().run(work)
    finally:
        waiting.clear()  # after an error or Ctrl-C, the others stop at their next block
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return [results[place] for place in range(len(blocks))]


@cache
def threads() -> int:
    """The cores at hand, up to NUMBA_NUM_THREADS, which joblib lowers in its own workers."""
    from joblib import cpu_count

    return min(cpu_count(), numba.config.NUMBA_NUM_THREADS)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork leaves its parent's threads behind."""
    return ThreadPoolExecutor(thread_name_prefix="mixzoo")
