"""A mixture of multivariate t distributions that covers a posterior, with one chart a component."""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp, softmax

from mixzoo.arrays import Array
from mixzoo.kernels.elementary import HALF_LOG_TAU
from mixzoo.kernels.warp import DEGREES_OF_FREEDOM

_EM_STEPS = 10


@dataclass(frozen=True)
class Atlas:
    """Weights, (charts,); centres, (charts, size); and scale matrices, (charts, size, size)."""

    weight: Array
    centre: Array
    scale: Array

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, index: Any) -> Atlas:
        weight, *rest = (getattr(self, field.name)[index] for field in fields(self))
        return Atlas(weight / weight.sum(), *rest)

    def beside(self, other: Atlas, share: float) -> Atlas:
        """Both sets of charts, with `share` of the weight on the other's."""
        return Atlas(
            np.concatenate([(1 - share) * self.weight, share * other.weight]),
            np.concatenate([self.centre, other.centre]),
            np.concatenate([self.scale, other.scale]),
        )

    @cached_property
    def factor(self) -> Array:
        return np.linalg.cholesky(self.scale)

    @cached_property
    def whitener(self) -> Array:
        return np.linalg.inv(self.factor)

    @cached_property
    def log_determinant(self) -> Array:
        return np.log(np.einsum("jii->ji", self.factor)).sum(1)

    @cached_property
    def packed(self) -> Array:
        """The charts as `kernels.warp` reads them."""
        rows = [self.centre, np.log(self.weight)[:, None], self.log_determinant[:, None]]
        precision = self.whitener.mT @ self.whitener
        parts = [self.factor, self.factor.mT, precision, np.stack(np.broadcast_arrays(*rows), 1)]
        return np.ascontiguousarray(np.concatenate(parts, axis=1))

    def distances(self, x: Array) -> Array:
        """Squared Mahalanobis distances, (points, charts)."""
        pairs = zip(self.centre, self.whitener, strict=True)
        return np.stack([(((x - c) @ w.T) ** 2).sum(1) for c, w in pairs], axis=1)

    def log_terms(self, x: Array) -> Array:
        """The log of weight times density, (points, charts)."""
        df, size = DEGREES_OF_FREEDOM, x.shape[1]
        power = (df + size) / 2
        constant = math.lgamma(power) - math.lgamma(df / 2) - size / 2 * math.log(df * math.pi)
        log_kernel = -power * np.log1p(self.distances(x) / df)
        return constant + np.log(self.weight) - self.log_determinant + log_kernel

    def log_density(self, x: Array) -> Array:
        return logsumexp(self.log_terms(x), axis=1)

    def place(self, z: Array, chart: Array) -> Array:
        """Each row of `z` through its chart."""
        x = np.empty_like(z)
        for j in np.unique(chart):
            x[chart == j] = self.centre[j] + z[chart == j] @ self.factor[j].T
        return x

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        z = rng.standard_normal((count, self.centre.shape[1]))
        z /= np.sqrt(rng.chisquare(DEGREES_OF_FREEDOM, (count, 1)) / DEGREES_OF_FREEDOM)
        return self.place(z, rng.choice(len(self), count, p=self.weight))

    def refit(self, x: Array, worth: Array | float = 1.0) -> Self:
        """EM on the draws `x`, each counted `worth` times. With few, a chart keeps its shape."""
        atlas, inertia = self, x.shape[1] + 2
        for _ in range(_EM_STEPS):
            share = softmax(atlas.log_terms(x), axis=1) * np.reshape(worth, (-1, 1))
            count = share.sum(0) + inertia
            centre = (share.T @ x + inertia * self.centre) / count[:, None]
            scatter = [(s * (x - c).T) @ (x - c) for s, c in zip(share.T, centre, strict=True)]
            scale = (scatter + inertia * self.scale) / count[:, None, None]
            weight = share.sum(0) + 0.1
            atlas = type(self)(weight / weight.sum(), centre, scale)
        return atlas

    def charts_at(self, points: Array, weight: Array) -> Atlas:
        """New charts at these points, each a tighter copy of the one that owns its point."""
        owner = self.log_terms(points).argmax(1)
        return Atlas(weight / weight.sum(), points, self.scale[owner] / 2)

    def pooled(self) -> Atlas:
        """One chart that spans them all."""
        centre = self.weight @ self.centre
        apart = self.centre - centre
        scale = np.tensordot(self.weight, self.scale, 1) + (self.weight * apart.T) @ apart
        return Atlas(np.ones(1), centre[None], scale[None])


class Normals(Atlas):
    """Normal charts, which fit a posterior more closely where nothing rests on their tails."""

    def log_terms(self, x: Array) -> Array:
        constant = np.log(self.weight) - self.log_determinant - x.shape[1] * HALF_LOG_TAU
        return constant - self.distances(x) / 2

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        z = rng.standard_normal((count, self.centre.shape[1]))
        return self.place(z, rng.choice(len(self), count, p=self.weight))
