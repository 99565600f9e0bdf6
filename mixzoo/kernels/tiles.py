"""Matrix products over a block of rows, in tiles of three by three that stay in registers.

Data are stored by column, (columns, rows). Every buffer comes from `buffer`, whose padding lets a
tile run past the block's end. A tile that passes the last column repeats it.
"""

from typing import Any

from mixzoo.arrays import Array
from mixzoo.kernels.jit import borrowing, inline
from mixzoo.kernels.lanes import WIDTH, across, add_product, aligned, load, repeat, store

BLOCK = 288
"""Rows in a block: whole tiles, and few enough for the L1 cache."""

_STRIP = 3 * WIDTH


@inline
def buffer(columns: int, rows: int) -> Array:
    """Zeros, (columns, rows or a few more)."""
    return aligned(columns, (rows + 4 * WIDTH) // WIDTH * WIDTH)


@borrowing
def _clear_tail(block: Array, n: int) -> None:
    """Zero what a tile may read beyond the first `n` rows."""
    for a in range(len(block)):
        store(block, a, n, repeat(0.0))


@borrowing
def fetch(block: Array, data: Array, first: int, n: int) -> None:
    """Copy `n` rows of `data` into `block`, where all the members of a batch then find them."""
    for a in range(len(data)):
        source, target = data[a, first:], block[a]
        for i in range(n):
            target[i] = source[i]
    _clear_tail(block, n)


@inline
def _add_three(totals: Any, factor: Any, values: Any) -> Any:
    return (
        add_product(totals[0], factor, values[0]),
        add_product(totals[1], factor, values[1]),
        add_product(totals[2], factor, values[2]),
    )


@inline
def _three(first: int, count: int) -> tuple[int, int, int]:
    return first, min(first + 1, count - 1), min(first + 2, count - 1)


@borrowing
def combine_columns(result: Array, factors: Array, s: int, block: Array, n: int) -> None:
    """The first `n` rows of `result` become `factors[s] @ block`."""
    zero, (_, count, columns) = repeat(0.0), factors.shape
    for i in range(0, n, _STRIP):
        for first in range(0, count, 3):
            a, b, c = _three(first, count)
            top = middle = bottom = zero, zero, zero
            for j in range(columns):
                values = load(block, j, i), load(block, j, i + WIDTH), load(block, j, i + 2 * WIDTH)
                top = _add_three(top, repeat(factors[s, a, j]), values)
                middle = _add_three(middle, repeat(factors[s, b, j]), values)
                if c > b:
                    bottom = _add_three(bottom, repeat(factors[s, c, j]), values)
            for part in range(3):
                store(result, a, i + part * WIDTH, top[part])
                store(result, b, i + part * WIDTH, middle[part])
                if c > b:
                    store(result, c, i + part * WIDTH, bottom[part])


@borrowing
def add_tile(sums: Array, s: int, left: Array, row: int, right: Array, column: int, n: int) -> None:
    """The part of `add_products` that starts at `sums[s, row, column]`."""
    (_, rows, columns), zero = sums.shape, repeat(0.0)
    (a, b, c), (p, q, r) = _three(row, rows), _three(column, columns)
    top = middle = bottom = zero, zero, zero
    for i in range(0, n, WIDTH):
        values = load(right, p, i), load(right, q, i), load(right, r, i)
        top = _add_three(top, load(left, a, i), values)
        middle = _add_three(middle, load(left, b, i), values)
        if c > b:
            bottom = _add_three(bottom, load(left, c, i), values)
    for part in range(3):
        if column + part < columns:
            sums[s, a, column + part] += across(top[part])
            if b > a:
                sums[s, b, column + part] += across(middle[part])
            if c > b:
                sums[s, c, column + part] += across(bottom[part])


@borrowing
def add_products(sums: Array, s: int, left: Array, right: Array, n: int, symmetric: bool) -> None:
    """Add `left @ right.T` to `sums[s]`, over `n` rows that were fetched into `right`.

    If `symmetric`, only the lower triangle is right.
    """
    _clear_tail(left, n)
    for column in range(0, sums.shape[2], 3):
        for row in range(column if symmetric else 0, sums.shape[1], 3):
            add_tile(sums, s, left, row, right, column, n)
