"""Array types, and the few operations on batches of parameters that every layer shares."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Params = dict[str, Array]
"""Parameter values by name. The first axis runs over a batch: starts, optima or draws."""


def take(params: Params, index: Any) -> Params:
    """The members of a batch that `index` picks."""
    return {name: value[index] for name, value in params.items()}


def join(batches: Iterable[Params]) -> Params:
    """Several batches as one."""
    batches = list(batches)
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def stacked(parts: Sequence[tuple[Array, ...]]) -> Any:
    """Several tuples of batches as one."""
    return parts[0] if len(parts) == 1 else tuple(map(np.concatenate, zip(*parts, strict=True)))


def batch_size(params: Params) -> int:
    """The number of members of a batch."""
    return len(next(iter(params.values())))


def flatten(params: Params) -> Array:
    """All parameters side by side, with shape (batch, values)."""
    rows = [value.reshape(len(value), math.prod(value.shape[1:])) for value in params.values()]
    return np.concatenate(rows, axis=1)


def unflatten(flat: Array, shapes: dict[str, tuple[int, ...]]) -> Params:
    """The inverse of `flatten`, given each parameter's shape without the batch axis."""
    params, start = {}, 0
    for name, shape in shapes.items():
        stop = start + math.prod(shape)
        params[name], start = flat[:, start:stop].reshape(len(flat), *shape), stop
    return params


def spaced(length: int, most: int) -> Array:
    """At most `most` evenly spaced indices below `length`, with both ends."""
    return np.linspace(0, length - 1, min(length, most)).round().astype(int)


def quantiles(ordered: Array, frequency: Array, shares: Any) -> Array:
    """Order statistics of sorted values, at these shares of the total. `frequency` may be empty."""
    if not len(frequency):
        return ordered[np.maximum(np.ceil(np.multiply(shares, len(ordered))).astype(int) - 1, 0)]
    cumulative = np.cumsum(frequency)
    return ordered[np.searchsorted(cumulative, np.multiply(shares, cumulative[-1]))]


def choose(chances: Array, rng: np.random.Generator) -> Array:
    """One column of each row, drawn in proportion to `chances`."""
    cumulative = chances.cumsum(-1)
    return (cumulative < rng.random((*chances.shape[:-1], 1)) * cumulative[..., -1:]).sum(-1)


def resample(counts: Array, rng: np.random.Generator) -> Array:
    """How often each row is drawn, with replacement, from rows that occur `counts` times."""
    return rng.multinomial(round(counts.sum()), counts / counts.sum())
