"""The rows as EM sees them: standardised, grouped by what is missing, and thinned for a search."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from mixzoo.arrays import Array, spaced
from mixzoo.families.box import Box
from mixzoo.families.mv_normal import Rows, grouping
from mixzoo.inference.blocks import cuts

_GLANCE = 2048  # rows that are enough to judge a column's scale and resolution
_POOL, _CURVE_BITS = 16, 24  # a subsample is balanced within a random one this many times its size
_THINNING_SEED = 7_305_964_281  # not one that simulated data share, or it would pick by component


@dataclass(frozen=True, eq=False)
class Sample:
    """`rows` and `box` are in units of (y - centre) / scale. The first `named` components are
    those that labels refer to."""

    rows: Rows
    centre: Array
    scale: Array
    noise: Array
    """The variance that rounding gives each feature, (d,)."""
    box: Box | None
    named: int

    @classmethod
    def of(cls, y: Array, frequency: Array, label: Array, box: Box | None) -> Sample:
        """From values, (d, n), and frequencies and labels, (n,) or empty."""
        named = int(label.max(initial=-1)) + 1
        if not frequency.all():
            y, label = y[:, frequency > 0], label[frequency > 0] if len(label) else label
            frequency = frequency[frequency > 0]
        centre, scale, gap = _measure(y, frequency)
        order = grouping(y, label)
        standard = np.subtract(y[:, order], centre[:, None], order="C")
        standard *= 1 / scale[:, None]
        rows = Rows.of(standard, *(a[order] if len(a) else a for a in (frequency, label)))
        noise = np.clip((gap / scale) ** 2 / 12, 1e-20, 0.1)
        return cls(rows, centre, scale, noise, box and box.standardised(centre, scale), named)

    def __len__(self) -> int:
        return self.rows.y.shape[1]

    @cached_property
    def blocks(self) -> list[Rows]:
        """A pass reads only the rows between the edges, so these need no copy."""
        rows = self.rows
        return [
            rows._replace(edges=np.unique(rows.edges.clip(cut.start, cut.stop)))
            for cut in cuts(len(self))
        ]

    @cached_property
    def weights(self) -> Array:
        return self.rows.frequency if len(self.rows.frequency) else np.ones(len(self))

    @cached_property
    def size(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def cells(self) -> Array:
        """How many values each feature has, (d,)."""
        starts = self.rows.edges[:-1]
        return ~np.isnan(self.rows.y[:, starts]) @ np.add.reduceat(self.weights, starts)

    def pick(self, shares: Array) -> Array:
        """The rows, (..., d), at these shares of the total frequency, with zero where missing."""
        return np.nan_to_num(self.rows.y.T[_at_shares(self.rows.frequency, len(self), shares)])

    @cached_property
    def spread(self) -> Array:
        """A rough covariance of all rows, (d, d), which outliers cannot sway."""
        y = self.pick((np.arange(_GLANCE) + 0.5) / _GLANCE).clip(-4, 4)
        y -= y.mean(0)
        return y.T @ y / len(y) + 1e-3 * np.eye(y.shape[1])

    @cached_property
    def axis(self) -> Array:
        """The direction, (d,), along which components are ordered: the first principal one."""
        axis = np.linalg.eigh(self.spread)[1][:, -1]
        return axis * np.sign(axis[np.argmax(np.abs(axis) > 0.3 * np.abs(axis).max())])

    @cached_property
    def _thinned(self) -> dict[int, Sample]:
        return {}

    def thinned(self, count: int) -> Sample:
        """About `count` rows, weighted to stand for as many. Far and labelled rows are favoured."""
        if count not in self._thinned:
            self._thinned[count] = self._thin(count)
        return self._thinned[count]

    def _thin(self, count: int) -> Sample:
        y, _, label, _ = self.rows
        reach = np.einsum(
            "an,an->n", *[y if self.cells.min() == self.size else np.nan_to_num(y)] * 2
        )
        reach = np.minimum(reach / len(y), len(self) / 20)  # or one outlier would take every place
        chance = self.weights * (1 + reach / (reach @ self.weights / self.size))
        chance *= count / chance.sum()
        if len(label):
            chance = np.maximum(chance, (label >= 0) * count / 4 / max((label >= 0).sum(), 1))
        chance = np.minimum(chance, 1)
        # The same rows for every seed, so that fits with different k can be compared in them.
        kept = _balanced(y, chance, np.random.default_rng(_THINNING_SEED))
        frequency = self.weights[kept] / chance[kept] * min(count / self.size, 0.99)
        return replace(
            self, rows=Rows.of(y[:, kept], frequency, label[kept] if len(label) else label)
        )


def _balanced(y: Array, chance: Array, rng: np.random.Generator) -> Array:
    """Rows drawn with these chances, at even steps along a curve that keeps near rows together.

    Each region then gets its due share, which independent draws miss by enough to misrank maxima.
    """
    pool = np.flatnonzero(rng.random(len(chance)) < _POOL * chance)
    features = y[:_CURVE_BITS]
    depth = _CURVE_BITS // len(features)
    places = (np.tanh(np.nan_to_num(values[pool]) / 2) + 1 for values in features)
    cells = [(place * 0.499 * 2**depth).astype(np.int32) for place in places]
    key = np.zeros(len(pool), np.int32)
    for level, own in product(reversed(range(depth)), cells):  # Morton's order
        key = 2 * key + (own >> level & 1)
    pool = pool[np.argsort(key, kind="stable")]
    steps = np.floor(np.maximum(chance[pool], 1 / _POOL).cumsum() + rng.random())
    return np.sort(pool[np.diff(steps, prepend=0) > 0])


def _at_shares(frequency: Array, n: int, shares: Array) -> Array:
    if not len(frequency):
        return (shares * n).astype(int)
    cumulative = np.cumsum(frequency)
    return np.searchsorted(cumulative, shares * cumulative[-1])


def _measure(y: Array, frequency: Array) -> tuple[Array, Array, Array]:
    """Each feature's median, robust scale and smallest gap, from a glance at the rows."""
    n = y.shape[1]
    ordered = np.sort(y[:, spaced(n, _GLANCE)])
    gaps = np.diff(ordered)
    gap = np.where(gaps > 1e-15 * np.abs(ordered[:, 1:]), gaps, np.inf).min(1, initial=np.inf)
    if len(frequency):
        ordered = np.sort(y[:, _at_shares(frequency, n, (np.arange(_GLANCE) + 0.5) / _GLANCE)])
    last = (~np.isnan(ordered)).sum(1, keepdims=True) - 1
    places = (last * [0.16, 0.5, 0.84]).round().astype(int)
    low, centre, high = np.take_along_axis(ordered, places, 1).T
    scale = (high - low) / 2
    for a in np.flatnonzero(~(scale > 0)):  # mostly one value, or mostly missing
        centre[a], scale[a] = np.nanmean(y[a]), np.nanstd(y[a])
    return centre, scale, np.where(np.isfinite(gap), gap, scale)
