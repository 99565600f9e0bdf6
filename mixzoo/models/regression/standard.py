"""Rows with orthonormal terms, on which coefficients are of order one and nearly uncorrelated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from mixzoo.arrays import Array, spaced
from mixzoo.families import regression
from mixzoo.families.regression import ABSENT, BINOMIAL, NORMAL, POISSON, Rows, by_unit, given
from mixzoo.inference.blocks import cuts
from mixzoo.kernels.runs import distinct
from mixzoo.models.regression.rows import row_counts, take_units
from mixzoo.words import listing

_GOLDEN = (5**0.5 - 1) / 2
_ROUGH_UNITS = 5000


def root_of(matrix: Array, counts: Array, names: Sequence[str]) -> Array:
    """Upper triangular R, with R.T @ R the mean square of `matrix`, (terms, rows)."""
    root = np.zeros((len(matrix), len(matrix)))
    if len(matrix):
        top = np.linalg.qr((matrix * np.sqrt(counts / counts.sum())).T, mode="r")
        root[: len(top)] = top * np.where(np.diag(top) < 0, -1, 1)[:, None]
    length = np.linalg.norm(root, axis=0)
    for j in np.flatnonzero(np.diag(root) <= 1e-10 * length)[:1]:
        if not length[j]:
            raise ValueError(f"The term {names[j]!r} does not vary, so it has no coefficient.")
        part = np.abs(solve_triangular(root[:j, :j], root[:j, j])) * length[:j] > 1e-6 * length[j]
        others = listing(repr(name) for name in np.array(names[:j])[part].tolist())
        raise ValueError(f"The term {names[j]!r} is collinear with {others}. Leave one out.")
    return root


@dataclass(frozen=True, eq=False)
class Standard:
    """`rows` has the terms inv(root).T @ design, and the gating terms likewise.

    For the normal family, y is what one regression leaves, over its root mean square, `scale`.
    The user's coefficients b then have root @ b = origin + scale * (the coefficients on `rows`).
    """

    family: int
    rows: Rows
    root: Array
    gating_root: Array
    origin: Array
    scale: float
    flat: Array
    """root @ b for the regression that comes nearest to a constant at the mean response."""
    spread: float
    """The sd of a normal response, and one for the other families."""
    floor: float
    """The least sd, over `scale`: a little below the error of rounding the response."""

    @classmethod
    def of(cls, family: int, rows: Rows, root: Array, gating_root: Array, name: str) -> Standard:
        """`name` is the response's."""
        design, gating = np.linalg.inv(root).T @ rows.design, np.linalg.inv(gating_root).T
        rows = rows._replace(design=design, gating=gating @ rows.gating)
        counts, y = row_counts(rows), rows.y
        share = counts / counts.sum()
        origin, scale, spread, floor = np.zeros(len(root)), 1.0, 1.0, 0.0
        if family == NORMAL:
            y = y - given(rows.offset, 0)
            level, origin = share @ y, design @ (share * y)
            origin += design @ (share * (y - origin @ design))  # what rounding left over
            residual = y - origin @ design
            scale, spread = np.sqrt(share @ residual**2), np.sqrt(share @ (y - level) ** 2)
            gap = distinct(np.sort(rows.y))[1]
            if scale <= 1e-13 * np.abs(y).max() or np.isinf(gap):
                raise ValueError(f"Column {name!r} is constant, or an exact sum of the terms.")
            floor = min(gap / 4 / scale, 0.5)
            rows = rows._replace(y=residual / scale, offset=ABSENT)
        elif family == POISSON:
            level = np.log(counts @ y + 0.5) - np.logaddexp.reduce(
                np.log(counts) + given(rows.offset, 0)
            )
        else:
            level = np.log((counts @ y + 0.5) / (counts @ (given(rows.trials, 1) - y) + 0.5))
            level -= (share * given(rows.offset, 0)).sum()
        flat = level * (design @ share)
        return cls(family, rows, root, gating_root, origin, scale, flat, spread, floor)

    @cached_property
    def units(self) -> float:
        """The sample size, with repeats."""
        rows = self.rows
        return rows.frequency.sum() if len(rows.frequency) else rows.gating.shape[1]

    @cached_property
    def blocks(self) -> list[Rows]:
        """A cluster's rows may lie anywhere, so clustered rows stay one block."""
        rows = self.rows
        return [rows] if len(rows.cluster) else [take_units(rows, c) for c in cuts(len(rows.y))]

    @cached_property
    def leverage(self) -> Array:
        return np.einsum("ji,ji->i", self.rows.design, self.rows.design)

    @cached_property
    def reach(self) -> float:
        return self.leverage.max() ** 0.5

    @cached_property
    def pooled(self) -> Array:
        """One regression for all rows, roughly: a few steps only, since it may be separated."""
        terms = len(self.root)
        if self.family == NORMAL:
            return np.zeros(terms)
        rows = take_units(self.rows, spaced(self.rows.gating.shape[1], _ROUGH_UNITS))
        rows = rows._replace(gating=rows.gating[:0])
        params = {"weight": np.ones((1, 1)), "coef": self.flat[None, None]}
        place = regression.placement(1, terms, terms)
        for _ in range(8):
            stats = regression.expect(self.family, rows, params, True)[1]
            params = regression.maximise(self.family, params, stats, place, self.reach)
        return params["coef"][0, 0]

    @cached_property
    def residual(self) -> Array:
        """Each row's distance from `pooled` on the scale of the link."""
        rows, seen = self.rows, self.rows.y
        if self.family == NORMAL:
            return seen
        failures = given(rows.trials, 1) - seen + 0.5 if self.family == BINOMIAL else 1
        return np.log((seen + 0.5) / failures) - self.pooled @ rows.design - given(rows.offset, 0)

    def subsample(self, size: int) -> Standard:
        """About `size` units, weighted to stand for all. Unusual ones are the likelier to be in."""
        rows, count = self.rows, self.rows.gating.shape[1]
        signs = [by_unit(rows, s) for s in (np.ones(len(rows.y)), self.leverage, self.residual**2)]
        counts = given(rows.frequency, 1) * np.ones(count)
        chance = counts * sum(sign / (counts @ sign) for sign in signs)
        chance = np.minimum(chance * size / chance.sum(), 1)
        kept = np.flatnonzero(np.arange(1, count + 1) * _GOLDEN % 1 < chance)  # even, not periodic
        weight = counts[kept] / chance[kept]
        frequency = weight * weight.sum() / (weight @ weight)  # its sum is the effective size
        return replace(self, rows=take_units(rows, kept)._replace(frequency=frequency))
