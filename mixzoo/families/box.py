"""Normal mixtures that are seen only inside a box, with an unknown number of rows outside."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from mixzoo.arrays import Array, Params
from mixzoo.families import mv_normal
from mixzoo.kernels import rectangle

_GAUSS_POINTS = {1: 40, 2: 20, 3: 12}  # along each axis, by the integral's dimension
_SOBOL_POINTS = 4096
_MOSTLY_UNSEEN = 0.05
_MAX_DRAWN = 10**8


@cache
def nodes(bounded: int) -> Array:
    """A fixed rule for `rectangle.chances`, so that the likelihood is smooth and repeatable."""
    size = bounded - 1
    if not size:
        return np.ones((1, 1))
    if size not in _GAUSS_POINTS:
        from scipy.stats import qmc

        points = qmc.Sobol(size, seed=0).random(_SOBOL_POINTS)
        return np.c_[points.clip(1e-12, 1 - 1e-12), np.full(len(points), 1 / len(points))]
    t, weight = np.polynomial.legendre.leggauss(_GAUSS_POINTS[size])
    # Crowding the points towards both ends tames the normal quantile's poles there.
    points, weight = 0.5 + t * (3 - t**2) / 4, weight * 0.75 * (1 - t**2)
    grid = np.indices((len(t),) * size).reshape(size, -1).T
    return np.ascontiguousarray(np.c_[points[grid], weight[grid].prod(1)])


def as_vectors(params: Params) -> Params:
    """A univariate mixture's parameters as those of a multivariate one with a single feature."""
    mean, cov = params["mean"][..., None], params["sd"][..., None, None] ** 2
    return {"weight": params["weight"], "mean": mean, "cov": cov}


@dataclass(frozen=True, eq=False)
class Box:
    """`ends` has the lower and upper bound of each feature, (2, d), which may be infinite."""

    ends: Array

    @cached_property
    def bounded(self) -> Array:
        return np.flatnonzero(np.isfinite(self.ends).any(0))

    @property
    def work(self) -> int:
        """The number of normal quantiles in one component's chance."""
        return nodes(len(self.bounded)).size

    def standardised(self, centre: Array | float, scale: Array | float) -> Box:
        return Box((self.ends - centre) / scale)

    def excludes(self, y: Array) -> Array:
        """Which rows, (..., d), lie outside."""
        return ((y < self.ends[0]) | (y > self.ends[1])).any(-1)

    def chances(self, mean: Array, cov: Array) -> tuple[Array, Array, Array]:
        """The box's chance under each normal, and its gradient in the mean and the covariance."""
        own, size = self.bounded, len(self.bounded)
        corner = ..., own[:, None], own
        arrays = mean[..., own].reshape(-1, size), cov[corner].reshape(-1, size, size)
        inputs = (np.array(a, float, order="C") for a in (*arrays, self.ends[:, own]))
        chance, *gradients = rectangle.chances(*inputs, nodes(size))
        by_mean, by_cov = np.zeros(mean.shape), np.zeros(cov.shape)
        by_mean[..., own] = gradients[0].reshape(*mean.shape[:-1], size)
        by_cov[corner] = gradients[1].reshape(*mean.shape[:-1], size, size)
        return chance.reshape(mean.shape[:-1]), by_mean, by_cov

    def share_seen(self, params: Params) -> Array:
        """The mixture's chance of the box, (batch,)."""
        return (params["weight"] * self.chances(params["mean"], params["cov"])[0]).sum(-1)

    def unseen(self, params: Params, seen: float) -> tuple[Array, Array]:
        """What the rows outside add to the results of `mv_normal.expect`, given `seen` inside."""
        weight, mean, cov = (params[name] for name in ("weight", "mean", "cov"))
        chance, by_mean, by_cov = self.chances(mean, cov)
        share = (weight * chance).sum(-1)
        moments = np.empty((*weight.shape, cov.shape[-1] + 1, cov.shape[-1] + 1))
        moments[..., 0, 0] = outside = np.maximum(1 - chance, 0)
        moments[..., 0, 1:] = moments[..., 1:, 0] = -(cov @ by_mean[..., None])[..., 0]
        moments[..., 1:, 1:] = outside[..., None, None] * cov - 2 * cov @ by_cov @ cov
        change = np.where(share > 1e-200, -seen * np.log(share), -np.inf)
        return change, (seen * weight / share[:, None])[..., None, None] * moments

    def strays(self, params: Params) -> Array:
        """Which components, (batch, k), lie almost wholly outside."""
        return self.chances(params["mean"], params["cov"])[0] < _MOSTLY_UNSEEN

    def draw(self, params: Params, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """As `mv_normal.draw`, with every row inside."""
        weight, mean, cov = (params[name] for name in ("weight", "mean", "cov"))
        chance = self.chances(mean, cov)[0]
        member = rng.choice(len(weight), n, p=weight * chance / (weight @ chance))
        y = np.empty((n, mean.shape[1]))
        for j in np.unique(member):
            rows, own = np.flatnonzero(member == j), mean[j : j + 1]
            if len(rows) > _MAX_DRAWN * chance[j]:
                raise ValueError(f"Component {j} lies too far outside the box to draw from.")
            one = {"weight": np.ones(1), "mean": own, "cov": cov[j : j + 1]}
            while len(rows):
                drawn = mv_normal.draw(one, int(min(1.2 * len(rows) / chance[j] + 8, 1e6)), rng)[0]
                drawn = drawn[~self.excludes(drawn)][: len(rows)]
                y[rows[: len(drawn)]], rows = drawn, rows[len(drawn) :]
        return y, member
