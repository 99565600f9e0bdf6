"""Checks on the NPMLE's columns, and their standard units."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mixzoo import columns
from mixzoo.arrays import Array
from mixzoo.families import mixing

_MAX_COUNT, _SHAPES, _MAX_SPAN = 1e9, (0.05, 1e9), 1e12

KERNELS = {
    "poisson": (mixing.Poisson(), None),
    "binomial": (mixing.Binomial(), "trials"),
    "normal": (mixing.Normal(), "sd"),
    "exponential": (mixing.Gamma(), None),
    "gamma": (mixing.Gamma(), "shape"),
}
"""Each family's kernel, and the argument that it needs."""


def needed_argument(family: str, **given: Any) -> str | None:
    """Which of the `given` arguments the family takes, once it is known to have just that."""
    if family not in KERNELS:
        raise ValueError(f"family must be one of {', '.join(KERNELS)}, not {family!r}.")
    needed = KERNELS[family][1]
    for name, value in given.items():
        if (value is None) == (name == needed):
            raise ValueError(
                f"family={family!r} {'needs' if value is None else 'takes no'} {name}."
            )
    return needed


def beside(y: pd.Series, values: Any, name: str) -> pd.Series:
    """One number, or one for each row, as a column on the index of `y`."""
    series = columns.as_series(np.full(len(y), values) if np.ndim(values) == 0 else values, name)
    if len(series) != len(y):
        raise ValueError(f"{name} has {len(series)} values, but {y.name!r} has {len(y)}.")
    return columns.numbers(series.set_axis(y.index))


def observations(family: str, y: pd.Series, known: pd.Series | None) -> tuple[Array, Array]:
    """Each row's value and size in the user's units, given its `known` trials, sd or shape."""
    if family in ("poisson", "binomial"):
        for counts in (y,) if known is None else (y, known):
            columns.refuse(counts, columns.whole_counts(counts) > _MAX_COUNT, "is above 10⁹")
    elif family != "normal":
        columns.refuse(y, y <= 0, "is not positive")
    if known is None:
        return y.to_numpy(), np.ones(len(y))
    columns.refuse(known, known <= 0, "is not positive")
    if family == "binomial":
        columns.refuse(y, y > known, "is more than its number of trials")
        return (y / known).to_numpy(), known.to_numpy()
    if family == "gamma":
        columns.refuse(known, ~known.between(*_SHAPES), "is not a shape from 0.05 to 10⁹")
        return y.to_numpy(), known.to_numpy()
    columns.refuse(known, ~known.between(1e-100, 1e100), "is not between 10⁻¹⁰⁰ and 10¹⁰⁰")
    return y.to_numpy(), known.to_numpy() ** -2.0


@dataclass(frozen=True)
class Units:
    """The solver sees (value - shift) / scale. Only normal rows' sizes have units."""

    shift: float = 0.0
    scale: float = 1.0
    size_scale: float = 1.0

    @classmethod
    def of(cls, family: str, y: pd.Series, size: Array) -> Units:
        if family in ("poisson", "binomial"):
            return cls()
        middle = float(y.median())
        if family != "normal":
            far = np.abs(np.log10(y) - np.log10(middle)) > 50
            columns.refuse(y, far, "is over 10⁵⁰ times larger or smaller than the median")
            return cls(0.0, middle)
        far = np.abs(y - middle) * size**0.5 > _MAX_SPAN
        columns.refuse(y, far, "is over 10¹² of its standard errors from the median")
        typical = float(np.median(size))
        return cls(middle, typical**-0.5, typical)

    def standard(self, value: Array) -> Array:
        return (value - self.shift) / self.scale

    def users(self, value: Array) -> Array:
        return self.shift + self.scale * value
