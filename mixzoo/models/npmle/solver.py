"""The maximum over all mixing distributions, with its proof.

The gradient function d(place) = sum of frequency * (density there / mixed density - 1) is the slope
of the log-likelihood towards a point mass. The log-likelihood is concave in the distribution, so
no distribution gains more than the highest d (Lindsay 1983). Each round adds the peaks of d and
solves for the weights (Wang 2007), and then moves the support points too, by Newton steps.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, optimize

from mixzoo.arrays import Array
from mixzoo.models.npmle.sample import Sample

TOLERANCE = 1e-7
"""The highest gradient at which the solver stops, unless rounding hides so little."""

_MAX_ROUNDS, _NEWTON_STEPS, _HALVINGS = 200, 8, 30
_SUBDIVISIONS = np.linspace(0, 1, 9)


@dataclass(frozen=True, eq=False)
class Mixing:
    """A discrete mixing distribution, whose weights sum to one, on a sample."""

    sample: Sample
    place: Array
    weight: Array

    @classmethod
    def of(cls, sample: Sample, place: Array, weight: Array) -> Mixing:
        """With its points sorted, distinct and of positive weight."""
        place, group = np.unique(place[weight > 0], return_inverse=True)
        weight = np.bincount(group, weight[weight > 0])
        return cls(sample, place, weight / weight.sum())

    @cached_property
    def mixed(self) -> Array:
        return np.maximum(self.sample.mixed(self.place, self.weight), 1e-150)

    @cached_property
    def cover(self) -> float:
        """At the maximum this is at least 1, since no row can gain from a point mass of its own."""
        return float((self.mixed / self.sample.frequency).min() * self.sample.total)

    def can_replace(self, other: Mixing) -> bool:
        """Whether it is as likely, and starves no row, which later steps would mend only slowly."""
        gain = self.sample.frequency @ np.log(self.mixed / other.mixed)
        return bool(gain >= -self.sample.rounding and self.cover >= min(other.cover, 1) / 10)

    def derivatives(self, place: Array, orders: int) -> tuple[Array, Array]:
        """The gradient function, (orders, places), and the information in the weights there.

        With three orders, the information is also in the products of weight and move.
        """
        sample, root = self.sample, np.sqrt(self.sample.frequency)
        factor, sums, information = root / self.mixed, np.zeros(()), np.zeros(())
        for part, density in sample.blocks(place, orders):
            density *= factor[part]
            scores = density[:2].reshape(-1, density.shape[-1])
            sums, information = sums + density @ root[part], information + scores @ scores.T
        return sums - sample.total * np.eye(orders, 1), information


@dataclass(frozen=True)
class Peaks:
    """The local maxima of the gradient function, and the places that part their basins."""

    place: Array
    height: Array
    rounding: Array
    """What it may add to each height: little, unless counts or frequencies are huge."""
    valleys: Array

    def above(self, tolerance: float) -> Array:
        """The places that are clearly higher."""
        return self.place[self.height > np.maximum(tolerance, 2 * self.rounding)]


def search_grid(sample: Sample) -> Array:
    """Every peak lies within a few widths of some row: farther out, all densities are convex."""
    return np.union1d(sample.binned.lattice(4, 2), sample.ends)


def solve(
    sample: Sample, grid: Array, start: Mixing | None = None, tolerance: float = TOLERANCE
) -> tuple[Mixing, Peaks]:
    """The NPMLE, and the peaks of its gradient function."""
    if start is None and sample.binned is not sample:
        start = solve(sample.binned, grid, tolerance=1e-3)[0]
    fit = _spread(sample) if start is None else Mixing(sample, start.place, start.weight)
    if fit.cover < 1e-6:
        spread = _spread(sample)
        fit = Mixing.of(
            sample, np.r_[fit.place, spread.place], np.r_[fit.weight, spread.weight / 100]
        )
    fit, highest = _polish(fit, tolerance) if start else fit, np.inf
    for _ in range(_MAX_ROUNDS):
        peaks = find_peaks(fit, grid)
        if not len(peaks.above(tolerance)):
            break
        fit = _reweigh(fit, peaks.above(tolerance / 2))
        # Merging can undo a split whose gain is too small to see, and leave the gradient as it was.
        stalled, highest = 0.9 < peaks.height.max() / highest < 1.1, peaks.height.max()
        moved = _polish(fit if stalled else _merged(fit, peaks.valleys), tolerance)
        fit = moved if moved.can_replace(fit) else fit
    else:
        return fit, find_peaks(fit, grid)
    if len((merged := _merged(fit, peaks.valleys)).place) < len(fit.place):
        theirs = find_peaks(merged := _polish(merged, tolerance), grid)
        return (fit, peaks) if len(theirs.above(tolerance)) else (merged, theirs)
    return fit, peaks


def _spread(sample: Sample) -> Mixing:
    """A start that is near every row."""
    unit = 2 ** np.floor(np.log2(sample.width) + 1)
    place = (np.round(sample.centre / unit) * unit).clip(*sample.ends)
    return Mixing.of(sample, place, sample.frequency)


def _merged(fit: Mixing, valleys: Array) -> Mixing:
    """One point for each basin: near the maximum, several stand in for one true point."""
    basin = np.searchsorted(valleys, fit.place)
    weight = np.bincount(basin, fit.weight)
    place = np.bincount(basin, fit.weight * fit.place) / np.maximum(weight, 1e-300)
    return Mixing.of(fit.sample, place, weight)


def find_peaks(fit: Mixing, grid: Array) -> Peaks:
    """The ends, and where the slope falls through zero: by a cubic in each cell, then by Newton."""
    sample = fit.sample
    height, slope, bend = sample.gradient(fit.mixed, grid, 3)
    t, step = _SUBDIVISIONS[:-1], np.diff(grid)[:, None]
    fine = np.r_[(grid[:-1, None] + step * t).ravel(), grid[-1]]
    cubic = (1 - t) ** 2 * ((1 + 2 * t) * slope[:-1, None] + t * step * bend[:-1, None])
    cubic += t**2 * ((3 - 2 * t) * slope[1:, None] - (1 - t) * step * bend[1:, None])
    rising = np.r_[cubic.ravel(), slope[-1]] > 0
    # A bound of the mean is a turning point, where only the curvature tells a peak from a valley.
    for end, inward in ((0, True), (-1, False)):
        if sample.kernel.mean(grid[end]) in sample.kernel.bounds:
            rising[end] = (bend[end] > 0) == inward
    turns = np.diff(np.r_[1, rising, 0].astype(int))
    after = np.flatnonzero(turns < 0)
    place = (fine[np.maximum(after - 1, 0)] + fine[np.minimum(after, len(fine) - 1)]) / 2
    low, high = fine[np.maximum(after - 3, 0)], fine[np.minimum(after + 2, len(fine) - 1)]
    for _ in range(3):
        _, first, second = sample.gradient(fit.mixed, place, 3)
        place = np.clip(place - first / np.where(second < 0, second, np.inf), low, high)
    place = np.r_[place, grid[height.argmax()]]
    ratio = np.c_[sample.frequency, sample.frequency * sample.blur] / fit.mixed[:, None]
    sums = np.sum([density[0] @ ratio[part] for part, density in sample.blocks(place, 1)], axis=0)
    return Peaks(place, sums[:, 0] - sample.total, sums[:, 1], fine[np.flatnonzero(turns > 0)])


def _factor(information: Array) -> tuple[Array, Array]:
    """Scales, and the Cholesky factor of the scaled matrix, which a ridge keeps definite."""
    scale = np.maximum(np.diag(information), 1e-200) ** -0.5
    scaled = information * scale * scale[:, None] + 1e-12 * np.eye(len(scale))
    return scale, linalg.cholesky(scaled, check_finite=False)


def _reweigh(fit: Mixing, new: Array) -> Mixing:
    """A step to the best weights of a quadratic model, on the old points and the `new` ones."""
    place, weight = np.r_[fit.place, new], np.r_[fit.weight, np.zeros(len(new))]
    (slope,), information = fit.derivatives(place, 1)
    scale, root = _factor(information)
    target = root @ (weight / scale) + linalg.solve_triangular(root, scale * slope, trans="T")
    best = scale * optimize.nnls(root, target, maxiter=30 * len(place))[0]
    for halving in range(_HALVINGS):
        trial = Mixing.of(fit.sample, place, weight + (best - weight) / 2**halving)
        if trial.can_replace(fit):
            return trial
    return fit


def _polish(fit: Mixing, tolerance: float) -> Mixing:
    """Newton steps in the weights and places together. A weight that reaches zero drops out."""
    sample = fit.sample
    for _ in range(_NEWTON_STEPS):
        k = len(fit.place)
        (height, slope, bend), information = fit.derivatives(fit.place, 3)
        curvature = np.maximum(np.abs(bend), 1e-9 * np.diag(information)[k:] * fit.weight + 1e-200)
        if (np.abs(height) + slope**2 / curvature).max() < max(tolerance, sample.rounding) / 10:
            break
        information[k:, k:] += np.diag(curvature / fit.weight)
        scale, root = _factor(information)
        step = scale * linalg.cho_solve((root, False), scale * np.r_[height, slope])
        change, move = step[:k], step[k:] / fit.weight
        length = 1 / max((-change / fit.weight).max(), 1)
        for _ in range(4):
            weight = fit.weight + length * change
            place = sample.kernel.fold(fit.place + length * move).clip(*sample.ends)
            trial = Mixing.of(sample, place, np.where(weight > 1e-9 * fit.weight, weight, 0))
            if trial.can_replace(fit):
                fit = trial
                break
            length /= 3
        else:
            break
    return fit
