"""West's (1993) adaptive importance sampler."""

from dataclasses import dataclass

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import logsumexp, softmax

from mixzoo.arrays import Array
from mixzoo.inference.atlas import Atlas
from mixzoo.inference.climb import Objective

_KERNELS = 500
_MAX_COMPONENTS = 40
_DEFENSIVE_SHARE = 0.15


@dataclass(frozen=True)
class Round:
    """Points, (draws, size), and the logs of target over proposal density, (draws,)."""

    x: Array
    log_weight: Array
    proposal: Atlas

    @classmethod
    def of(cls, target: Objective, proposal: Atlas, draws: int, rng: np.random.Generator) -> Round:
        x = proposal.draw(draws, rng)
        return cls(x, target(x)[0] - proposal.log_density(x), proposal)

    @property
    def weight(self) -> Array:
        return softmax(self.log_weight)

    @property
    def ess(self) -> float:
        return float(1 / (self.weight**2).sum())

    @property
    def pareto_k(self) -> float:
        finite = self.log_weight[np.isfinite(self.log_weight)]
        return float(array_stats.psislw(-finite)[1])  # ArviZ takes log-likelihoods, and negates

    @property
    def log_evidence(self) -> float:
        return float(logsumexp(self.log_weight) - np.log(len(self.x)))

    @property
    def std_error(self) -> float:
        """Of `log_evidence`."""
        return float(np.sqrt(max(1 / self.ess - 1 / len(self.x), 0)))


def adapt(
    target: Objective, modes: Atlas, draws: int, rounds: int, rng: np.random.Generator
) -> list[Round]:
    """Sample from a mixture, revise it from the weighted sample, and repeat.

    Wide copies of `modes` and of the mixture itself join every proposal: the first so that no round
    loses a mode, and the second so that each reaches further along any ridge.
    """
    mixture, history = modes, []
    for left in reversed(range(rounds)):
        defence = _widened(mixture).beside(_widened(modes), 0.25)
        proposal = mixture.beside(defence, _DEFENSIVE_SHARE * (2 if left else 1))
        history.append(Round.of(target, proposal, draws // 2 if left else draws, rng))
        if left:
            mixture = _revise(mixture, history[-1], len(modes), rng)
    return history


def _widened(atlas: Atlas) -> Atlas:
    """Equal weights, and scales as much larger as the dimension allows."""
    factor = 1 + 10 / atlas.centre.shape[1]
    return Atlas(np.full(len(atlas), 1 / len(atlas)), atlas.centre, factor * atlas.scale)


def _revise(mixture: Atlas, sample: Round, fewest: int, rng: np.random.Generator) -> Atlas:
    """A kernel at each weighted point, collapsed to as many as the sample can give local scales."""
    # Capping the weights (Ionides 2008) stops one lucky point from taking the whole mixture.
    weight = np.minimum(sample.weight, len(sample.x) ** -0.5)
    weight /= weight.sum()
    ess, size = 1 / (weight**2).sum(), sample.x.shape[1]
    chosen, times = np.unique(rng.choice(len(weight), _KERNELS, p=weight), return_counts=True)
    count = int(np.clip(ess / (3 * size + size**2 / 2), fewest, max(fewest, _MAX_COMPONENTS)))
    metric = np.linalg.cholesky(np.tensordot(mixture.weight, mixture.scale, 1))
    whitened = np.linalg.solve(metric, sample.x[chosen].T).T
    centres, weights = collapse(whitened, times.astype(float), count)
    return mixture.charts_at(centres @ metric.T, weights).refit(sample.x, ess * weight)


def collapse(points: Array, weights: Array, count: int) -> tuple[Array, Array]:
    """Average the lightest point with its nearest neighbour, until only `count` are left."""
    points, weights = points.copy(), weights.copy()
    while len(weights) > count:
        lightest = weights.argmin()
        point, weight = points[lightest], weights[lightest]
        points, weights = np.delete(points, lightest, 0), np.delete(weights, lightest)
        nearest = ((points - point) ** 2).sum(1).argmin()
        weights[nearest] += weight
        points[nearest] += (point - points[nearest]) * weight / weights[nearest]
    return points, weights
