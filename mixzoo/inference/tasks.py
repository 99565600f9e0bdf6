"""Independent tasks through joblib, so that `joblib.parallel_config` says where they run."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from itertools import batched, chain, islice, starmap
from typing import Any

import numpy as np

from mixzoo.inference.blocks import threaded

_WAVE = 16  # tasks a worker: this many wait in memory, and an early stop wastes them
_THREADED_ROWS = 2000  # with fewer, a fit is mostly Python, and threads only take turns

_in_worker = ContextVar("in_worker", default=False)


def each[T](
    function: Callable[..., T], arguments: Iterable[tuple], workers: int | None = None
) -> Iterator[T]:
    """`function` of each tuple of `arguments`, in order. Both are made only as they are needed.

    The results are the same for any `workers` if the tasks share no random generator.
    """
    arguments = iter(arguments)
    first = list(islice(arguments, 2))
    arguments = chain(first, arguments)
    if len(first) < 2 or (count := _count(workers)) == 1:
        yield from starmap(function, arguments)
        return
    from joblib import Parallel, delayed

    task, errors = delayed(_run), np.geterr()
    # By default joblib would turn large arrays into memory maps, which factories take for files.
    with Parallel(workers, max_nbytes=None) as parallel:
        for wave in batched(arguments, _WAVE * count, strict=False):
            yield from parallel(task(errors, function, *own) for own in wave)


def all_of[T](
    function: Callable[..., T], arguments: Iterable[tuple], workers: int | None, rows: int
) -> list[T]:
    """As `each`, but where joblib has one worker, tasks on many `rows` run on threads."""
    if rows < _THREADED_ROWS or workers or _in_worker.get() or _count(workers) > 1:
        return list(each(function, arguments, workers))
    return threaded(lambda own: function(*own), list(arguments))


def _count(workers: int | None) -> int:
    if _in_worker.get() or (workers is None and "joblib" not in sys.modules):
        return 1  # nobody can have configured joblib, and a small fit is quicker than its import
    from joblib import effective_n_jobs

    return max(effective_n_jobs(workers), 1)


def _run(errors: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    """A task as it would run in the caller, but for starting no tasks of its own."""
    token = _in_worker.set(True)
    try:
        with np.errstate(**errors):
            return function(*arguments)
    finally:
        _in_worker.reset(token)
