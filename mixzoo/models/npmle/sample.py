"""The data as the NPMLE's solver sees them, and its sums over rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from mixzoo.arrays import Array
from mixzoo.families.mixing import Kernel, Rows

_VALUES_AT_ONCE = 2**16
_BINS_A_WIDTH, _BINS_AN_OCTAVE = 16, 8


@dataclass(frozen=True, eq=False)
class Sample:
    """Distinct rows, with positive frequencies. Densities are relative to each row's highest."""

    kernel: Kernel
    value: Array
    size: Array
    frequency: Array

    @classmethod
    def of(cls, kernel: Kernel, value: Array, size: Array, frequency: Array) -> Sample:
        """With ties merged, and without the rows that never occur."""
        used = frequency > 0
        value, size, frequency = value[used], size[used], frequency[used]
        group = _groups(value, size)
        member = np.empty(group.max() + 1, int)
        member[group] = np.arange(len(group))
        return cls(kernel, value[member], size[member], np.bincount(group, frequency))

    @cached_property
    def total(self) -> float:
        return float(self.frequency.sum())

    @cached_property
    def rows(self) -> Rows:
        return self.kernel.rows(self.value, self.size)

    @cached_property
    def centre(self) -> Array:
        """The place where each row's likelihood peaks."""
        return self.kernel.place(self.value)

    @cached_property
    def width(self) -> Array:
        """How far from there its likelihood changes much."""
        return np.minimum(self.size**-0.5, self.kernel.widest)

    @cached_property
    def ends(self) -> tuple[float, float]:
        """No support point lies beyond these places."""
        return self.centre.min(), self.centre.max()

    @cached_property
    def blur(self) -> Array:
        """The relative error that rounding may leave in each row's density."""
        return 3e-16 * (12 + np.abs(self.rows.c) + 1e-15 * (self.centre / self.width) ** 2)

    @cached_property
    def rounding(self) -> float:
        """The same for the log-likelihood."""
        return float(self.frequency @ self.blur)

    @cached_property
    def binned(self) -> Sample:
        """Nearly the same likelihood, from rows whose number does not grow with the data."""
        level = np.round(_BINS_AN_OCTAVE * np.log2(self.size))
        cell = np.floor(
            _BINS_A_WIDTH
            * self.centre
            / np.minimum(2 ** (-level / _BINS_AN_OCTAVE / 2), self.kernel.widest)
        )
        group, mass = _groups(cell, level), self.frequency * self.size
        if group.max() > len(group) / 2 or len(group) < 2000:
            return self
        frequency, size = np.bincount(group, self.frequency), np.bincount(group, mass)
        value = np.clip(np.bincount(group, mass * self.value) / size, *self.kernel.bounds)
        return Sample(self.kernel, value, size / frequency, frequency)

    def lattice(self, points_a_width: float, reach: float) -> Array:
        """Sorted places that lie that densely for `reach` widths around every row."""
        level, parts = np.floor(np.log2(self.width)), []
        for octave in np.unique(level):
            unit = 2.0**octave  # each of these rows is from one to two units wide
            cells, step = (
                np.unique(np.round(self.centre[level == octave] / unit)),
                1 / points_a_width,
            )
            offsets = np.arange(-2 * reach, 2 * reach + step, step)
            parts.append(unit * step * np.unique(np.round((cells[:, None] + offsets) / step)))
        return np.unique(np.concatenate(parts).clip(*self.ends))

    def resampled(self, rng: np.random.Generator) -> Sample:
        """A bootstrap sample."""
        counts = rng.multinomial(round(self.total), self.frequency / self.total).astype(float)
        used = counts > 0
        return replace(self, value=self.value[used], size=self.size[used], frequency=counts[used])

    def blocks(self, place: Array, orders: int) -> Iterator[tuple[slice, Array]]:
        """Slices of the rows, each with its `Kernel.densities`, few enough to stay in the cache."""
        terms, step = self.kernel.terms(place), max(_VALUES_AT_ONCE // len(place) // 64, 2) * 64
        for first in range(0, len(self.value), step):
            part = slice(first, first + step)
            yield part, self.kernel.densities(Rows(*(r[part] for r in self.rows)), terms, orders)

    def mixed(self, place: Array, weight: Array) -> Array:
        """Each row's density under a mixing distribution, (rows,)."""
        return np.concatenate([weight @ density[0] for _, density in self.blocks(place, 1)])

    def gradient(self, mixed: Array, place: Array, orders: int = 1) -> Array:
        """The gradient function and its derivatives, (orders, places), given `mixed`."""
        ratio = self.frequency / mixed
        sums = sum(density @ ratio[part] for part, density in self.blocks(place, orders))
        return sums - self.total * np.eye(orders, 1)


def _groups(first: Array, second: Array) -> Array:
    """A number from 0 for each distinct pair, by hashing, which takes linear time."""
    group, distinct = pd.factorize(first)
    if len(distinct) == len(first) or np.ptp(second) == 0:
        return group
    return pd.factorize(pd.factorize(second)[0] * len(distinct) + group)[0]
