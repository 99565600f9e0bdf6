"""The toric matrix of an independence model, and the ways to lay out its data."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations, pairwise

import numpy as np
from flint import fmpz
from numpy.typing import ArrayLike, NDArray

from mixzoo.exact.cost import DEFAULT_LIMITS, Cost, Limits
from mixzoo.exact.inputs import Integers, integers, read_groups


def multinomial(parts: Iterable[int]) -> fmpz:
    """Count the orderings of a multiset in which each kind occurs `parts` times."""
    parts = list(parts)
    return math.prod(map(fmpz.bin_uiui, accumulate(parts), parts, strict=True), start=fmpz(1))


@dataclass(frozen=True)
class Model:
    """An independence model: (number of variables, number of levels) for each group.

    A *state* gives each variable a level. A *cell* is a column of the reduced matrix: the states
    that differ only in the order of the variables within groups.
    """

    groups: list[tuple[int, int]]

    @cached_property
    def rows(self) -> list[slice]:
        """The rows of the matrix that belong to each group."""
        edges = accumulate((levels for _, levels in self.groups), initial=0)
        return [slice(*pair) for pair in pairwise(edges)]

    def shape(self, reduced: bool = True) -> tuple[int, int]:
        widths = (math.comb(s + k - 1, s) if reduced else k**s for s, k in self.groups)
        return self.rows[-1].stop, math.prod(widths)

    def matrix_cost(self, reduced: bool = True) -> Cost:
        entries = min(math.prod(self.shape(reduced)), 1e300)
        return Cost(seconds=5e-8 * entries, gigabytes=32e-9 * entries)

    def matrix(self) -> NDArray[np.int64]:
        """The reduced matrix, shape (levels, cells)."""
        parts = [_columns(s, k).T for s, k in self.groups]
        picks = np.indices([part.shape[1] for part in parts]).reshape(len(parts), -1)
        return np.vstack([part[:, pick] for part, pick in zip(parts, picks, strict=True)])

    def multiplicities(self) -> list[int]:
        """The number of states in each cell."""
        result = [1]
        for s, k in self.groups:
            orderings = [int(multinomial(column)) for column in _columns(s, k).tolist()]
            result = [a * b for a in result for b in orderings]
        return result

    def cell_of_state(self) -> list[int]:
        """The cell of each state, with the states in the order 0..00, 0..01, 0..10, ..."""
        result = [0]
        for s, k in self.groups:
            index = {tuple(column): i for i, column in enumerate(_columns(s, k).tolist())}
            cells = [index[tuple(map(state.count, range(k)))] for state in np.ndindex((k,) * s)]
            result = [a * len(index) + b for a in result for b in cells]
        return result


def _columns(size: int, levels: int) -> NDArray[np.int64]:
    """One group's columns, shape (cells, levels), in descending lexicographic order."""
    bars = np.array(list(combinations(range(size + levels - 1), levels - 1)))  # stars and bars
    return np.diff(bars[::-1], prepend=-1, append=size + levels - 1) - 1


def _length(n: int) -> str:
    return str(n) if n <= 10**18 else "over 10**18"


@dataclass(frozen=True)
class Table:
    """Checked data: the counts by cell, and by state if that is how they were given."""

    model: Model
    counts: Integers
    layout: NDArray[np.int64]
    """The cell of each count that was given, in the shape that they had."""
    by_state: Integers | None = None

    def constant_cost(self, bits_per_draw: int = 1) -> Cost:
        """The cost of the factorials, and of Python's quadratic work on a result as long."""
        bits = float(sum(self.counts) * sum(s for s, _ in self.model.groups) * bits_per_draw)
        return self.model.matrix_cost() + Cost(2e-12 * bits * bits + 1e-6 * bits, 5e-8 * bits)

    def normalising_constant(self) -> fmpz:
        if self.by_state is not None:
            return multinomial(self.by_state)
        sizes = map(fmpz, self.model.multiplicities())
        return math.prod(map(pow, sizes, self.counts, strict=True), start=multinomial(self.counts))

    def log_normalising_constant(self) -> float:
        """Its logarithm in floats, whose cost does not grow with the counts."""
        given = self.counts if self.by_state is None else self.by_state
        terms = [math.lgamma(sum(given) + 1), *(-math.lgamma(count + 1) for count in given)]
        if self.by_state is None:
            terms += list(self.counts * [math.log(m) for m in self.model.multiplicities()])
        return math.fsum(terms)


def read_table(s: ArrayLike, t: ArrayLike, counts: ArrayLike) -> Table:
    """Check the data, and tell from their shape which layout they have."""
    model, given = Model(read_groups(s, t)), integers(counts, "counts")
    cells, states = model.shape()[1], model.shape(reduced=False)[1]
    if given.shape == (cells,):
        return Table(model, given, np.arange(cells))
    if given.shape == (states,):
        cell = sorted(model.cell_of_state())
    elif given.ndim > 1:
        axes = tuple(levels for size, levels in model.groups for _ in range(size))
        if given.shape != axes:
            raise ValueError(
                f"counts has shape {given.shape}, but a table with an axis for each variable "
                f"of this model has shape {axes}"
            )
        cell = model.cell_of_state()
    else:
        wanted = _length(cells)
        if states != cells:
            wanted += f" (reduced) or {_length(states)} (non-reduced)"
        raise ValueError(f"counts has {given.size} entries, but this model needs {wanted}")
    reduced = np.zeros(cells, dtype=object)
    np.add.at(reduced, cell, given.ravel())
    return Table(model, reduced, np.reshape(cell, given.shape), given.ravel())


def toric_shape(s: ArrayLike, t: ArrayLike, *, reduced: bool = True) -> tuple[int, int]:
    """Give the shape (d, n) of `toric_matrix` without building it.

    >>> toric_shape([4], [1]), toric_shape([4], [1], reduced=False)
    ((2, 5), (2, 16))
    """
    return Model(read_groups(s, t)).shape(reduced)


def toric_matrix(
    s: ArrayLike, t: ArrayLike, *, reduced: bool = True, limits: Limits = DEFAULT_LIMITS
) -> NDArray[np.int64]:
    """Build the matrix, shape (d, n), whose columns say how often each level occurs in a state.

    There is a row for each level of each group. Columns are in descending lexicographic order;
    the non-reduced matrix repeats each one for every state that has it.

    >>> toric_matrix([1, 2], [1, 1])
    array([[1, 1, 1, 0, 0, 0],
           [0, 0, 0, 1, 1, 1],
           [2, 1, 0, 2, 1, 0],
           [0, 1, 2, 0, 1, 2]])
    """
    model = Model(read_groups(s, t))
    limits.enforce(model.matrix_cost(reduced), "This toric matrix")
    return model.matrix() if reduced else model.matrix().repeat(model.multiplicities(), axis=1)


def reduce_counts(s: ArrayLike, t: ArrayLike, counts: ArrayLike) -> list[int]:
    """Add up the counts of states that share a column; the result has one entry a column.

    A flat non-reduced vector follows the sorted columns of `toric_matrix(reduced=False)`. An
    array with an axis for each variable is indexed by state. The two orders differ:

    >>> reduce_counts([3], [1], [0, 1, 2, 3, 4, 5, 6, 7])
    [0, 6, 15, 7]
    >>> reduce_counts([3], [1], [[[0, 1], [2, 3]], [[4, 5], [6, 7]]])
    [0, 7, 14, 7]
    """
    return read_table(s, t, counts).counts.tolist()


def normalising_constant(
    s: ArrayLike, t: ArrayLike, counts: ArrayLike, *, limits: Limits = DEFAULT_LIMITS
) -> int:
    """Count the sequences of observations that give `counts`, in any layout of `reduce_counts`.

    The marginal likelihood is this number times an integral that depends on the reduced counts.

    >>> normalising_constant([2], [1], [1, 2, 0]), normalising_constant([2], [1], [1, 1, 1, 0])
    (12, 6)
    """
    table = read_table(s, t, counts)
    limits.enforce(table.constant_cost(), "This normalising constant")
    return int(table.normalising_constant())
