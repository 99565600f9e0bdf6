"""A likelihood whose pass is one reduction over chunks of rows."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.arrays import Array, Params
from mixzoo.inference.problem import Problem
from mixzoo.scale.chunks import Chunks
from mixzoo.scale.readers import WEIGHT, Reader
from mixzoo.scale.subsample import stride

_FROM_PILOT = ("space", "labelled", "matrix_free")


@dataclass(frozen=True, eq=False)
class ChunkedProblem(Problem):
    """Each block of rows becomes a problem like `pilot`, and what those return is added up.

    All that reads no rows, such as the M-step, is the pilot's. `head` is a row or two.
    """

    chunks: Chunks
    reader: Reader
    head: pd.DataFrame
    pilot: Problem = None  # type: ignore[assignment]
    observations: float = 0.0
    log_jacobian: float = 0.0

    def __post_init__(self) -> None:
        shared = {name: getattr(self.pilot, name) for name in _FROM_PILOT}
        self.__dict__.update(shared, rows=len(self.chunks), stride=stride(self.chunks))

    def counted(self) -> ChunkedProblem:
        """With the totals of all the rows, each of which is checked on the way."""
        observations, log_jacobian = self._total(_totals)
        return replace(self, observations=observations, log_jacobian=log_jacobian)

    @cached_property
    def _template(self) -> Problem:
        """The pilot without its rows, since it travels in every pass."""
        return self.reader(self.pilot, self.head)

    def _total(self, function: Callable[[Problem], Any]) -> Any:
        return self.chunks.total(partial(_on_rows, function, self.reader, self._template))

    def expect(self, params: Params) -> tuple[Array, Any]:
        return self._total(methodcaller("expect", params))

    def objective(self, x: Array) -> tuple[Array, Array]:
        return self._total(methodcaller("objective", x))

    def maximise(self, params: Params, stats: Any) -> Params:
        return self.pilot.maximise(params, stats)

    def successor(self, params: Params, stats: Any) -> Array:
        return self.pilot.successor(params, stats)

    def score(self, params: Params, stats: Any) -> Params:
        return self.pilot.score(params, stats)

    def gradient(self, x: Array, params: Params, stats: Any) -> Array:
        return self.pilot.gradient(x, params, stats)

    def starts(self, count: int, rng: np.random.Generator) -> Params:
        return self.pilot.starts(count, rng)

    def sort_key(self, params: Params) -> Array:
        return self.pilot.sort_key(params)

    def handicap(self, params: Params, stats: Any) -> Array:
        return self.pilot.handicap(params, stats)

    def scaled_up(self, pilot: Problem) -> Problem:
        return replace(self, pilot=pilot)

    def smaller(self) -> Problem | None:
        smaller = self.pilot.smaller()
        return smaller and self.scaled_up(smaller)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Errors without what held only for some rows: how many are alike, and the pilot's column."""
    try:
        yield
    except ValueError as error:
        text = re.sub(r" \(as in [\d,]+ more rows?\)", "", str(error))
        raise ValueError(text.replace(f", {WEIGHT!r}", "")) from None


def _totals(problem: Problem) -> tuple[float, float]:
    return problem.observations, problem.log_jacobian


def _on_rows(function: Callable, reader: Reader, template: Problem, table: pd.DataFrame) -> Any:
    return function(reader(template, table))
