"""The Bayes factor of a parametric model against a Dirichlet process mixture.

On a finite sample the parametric model is one partition of the values, to which the process gives
some probability, and the Bayes factor is its posterior over its prior probability. A chain would
hardly ever visit it. So the partition's own term is integrated, and the sum over all partitions is
estimated a value at a time, with that value's cluster summed out (Rao-Blackwellised) at each step.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy import stats
from scipy.special import betaln, gammaln, logsumexp, softmax

from mixzoo.arrays import Array
from mixzoo.families.normal_chains import absorb
from mixzoo.inference.blocks import threaded
from mixzoo.kernels.elementary import HALF_LOG_TAU
from mixzoo.kernels.normalise import NO_FREQUENCY
from mixzoo.models.normal.model import NormalMixture
from mixzoo.selection.chains import Batch
from mixzoo.selection.open_model import OpenModel

MAX_VALUES = 20_000

_FILTERS, _FIRST_PARTICLES = 16, 64
_BUDGET = 1e6  # of particles a filter, times values


@dataclass(frozen=True)
class ProcessComparison:
    """A log Bayes factor and its Monte Carlo error. Above zero, it favours the parametric model."""

    log_bayes_factor: float
    std_error: float
    log_evidence: float
    """That of the Dirichlet process mixture, on the scale of `mz.evidence`."""
    seed: int
    health: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        side = "parametric model" if self.log_bayes_factor > 0 else "Dirichlet process"
        line = (
            f"log Bayes factor {self.log_bayes_factor:.3f} ± {self.std_error:.3f}, for the {side}"
        )
        return "\n".join([line, *self.health])


def bayes_factor(
    model: OpenModel, parametric: str | NormalMixture, tolerance: float, seed: int
) -> ProcessComparison:
    """What `ProcessFit.bayes_factor` returns."""
    sample, rng = model.sample, np.random.default_rng(seed)
    if not 0 < tolerance < math.inf:
        raise ValueError(f"tolerance must be a positive number, not {tolerance!r}.")
    if sample.size > MAX_VALUES:
        raise ValueError(
            f"The Bayes factor takes at most {MAX_VALUES:,} values, not {sample.size:,.0f}."
        )
    jacobian, own_error, health = -sample.size * math.log(sample.scale), 0.0, []
    if isinstance(parametric, str) and parametric in ("normal", "base"):
        own = (_one_cluster if parametric == "normal" else _all_apart)(model) + jacobian
    elif isinstance(parametric, NormalMixture) and _same_values(parametric, model):
        from mixzoo.selection.evidence import evidence

        found = evidence(parametric, seed=rng, tolerance=tolerance / 3)
        own, own_error, health = found.log_evidence, found.std_error, found.health
    else:
        raise ValueError(
            "parametric must be 'normal', 'base', or an mz.NormalMixture of the same data, "
            f"not {parametric!r}."
        )
    value, error = _all_partitions(model, 0.94 * tolerance, rng)
    value, error = value + jacobian, math.hypot(error, own_error)
    if error > tolerance:
        health = [*health, "The budget ran out first, so the true error may be larger still."]
    return ProcessComparison(float(own - value), error, float(value), seed, health)


def _same_values(given: NormalMixture, model: OpenModel) -> bool:
    other = given.problem.sample
    if other.size != model.sample.size:
        return False
    counts = other.frequency.astype(int) if len(other.frequency) else 1
    units = (other.centre, other.scale) == (model.sample.centre, model.sample.scale)
    ours = model.sample.values.repeat(model.counts)
    return units and np.allclose(other.values.repeat(counts), ours)


def _all_partitions(
    model: OpenModel, tolerance: float, rng: np.random.Generator
) -> tuple[float, float]:
    """The log evidence of the process and its error, from independent particle filters."""
    particles, most = _FIRST_PARTICLES, int(_BUDGET / (model.sample.size + 100))
    while True:
        runs = np.array(threaded(partial(_filter, model, particles), rng.spawn(_FILTERS)))
        error = float(softmax(runs).std(ddof=1) * math.sqrt(_FILTERS))
        if error <= tolerance or 2 * particles > most:
            return logsumexp(runs) - math.log(_FILTERS) - _log_mass(model), error
        particles = int(min(particles * np.clip(1.5 * (error / tolerance) ** 2, 2, 16), most))


def _filter(model: OpenModel, particles: int, rng: np.random.Generator) -> float:
    """One estimate of the log evidence, with the values in an order of its own."""
    values, total, seen = model.sample.values, 0.0, 0
    rows = rng.permutation(np.arange(len(values)).repeat(model.counts))
    shares = rng.permuted(np.indices((particles, 2))[0], axis=0) + rng.random((particles, 2))
    empty = np.zeros((particles, 6, 0)), np.zeros(particles, np.int64)
    batch, y = Batch(model, *empty, model.hyper_at(shares / particles), rng), values[rows]
    while True:
        batch.tables = np.pad(batch.tables, [(0, 0), (0, 0), (0, 4)])
        state = batch.tables, batch.sizes, batch.hyper, model.prior
        added, log_weight = absorb(y[seen : seen + seen // 4 + 1], seen, *state, rng)
        total, seen = total + logsumexp(log_weight) - math.log(particles), seen + added
        if seen == len(y) or total == -math.inf:
            return total
        marks = (np.arange(particles) + rng.random()) / particles
        chosen = np.searchsorted(softmax(log_weight).cumsum()[:-1], marks)
        batch.tables, batch.sizes, batch.hyper = (part[chosen] for part in state[:3])
        used, counts = np.unique(rows[:seen], return_counts=True)
        tied = len(used) < seen / 6
        if tied:
            batch.advance(values[used], counts.astype(float), sweeps=2)
        else:
            batch.advance(y[:seen], NO_FREQUENCY, sweeps=2)


def _log_mass(model: OpenModel) -> float:
    """The log prior chance that no cluster's sd is below the floor. The prior is scaled by it."""
    if model.prior.equal_variance:
        return math.log(model.mass(1))
    alpha = model.hyper_at((np.arange(200)[:, None] + 0.5) / 200)[:, 1:]
    kept, weight = model.floor_grid
    # The generating function of the number of clusters, at the chance that one is kept.
    terms = betaln(alpha, model.sample.size) - betaln(
        np.maximum(alpha * kept, 1e-300), model.sample.size
    )
    return logsumexp(terms, b=weight / len(alpha))


def _one_cluster(model: OpenModel) -> float:
    """The log evidence of a single normal, with its mean and variance from the base measure."""
    prior, values, n = model.prior, model.sample.values, model.sample.size
    mean = np.average(values, weights=model.counts)
    scatter = model.counts @ (values - mean) ** 2

    def log_likelihood(variance: Array) -> Array:
        level = stats.norm.logpdf(mean, prior.centre, np.sqrt(prior.spread**2 + variance / n))
        rest = (n - 1) * (HALF_LOG_TAU + np.log(variance) / 2) + scatter / variance / 2
        return level - rest - math.log(n) / 2

    return _over_one_variance(model, log_likelihood)


def _all_apart(model: OpenModel) -> float:
    """The log evidence when each value has a mean, and a variance, of its own."""
    prior, counts = model.prior, model.counts
    squares = (model.sample.values - prior.centre) ** 2

    def log_density(variance: Array, squares: Array) -> Array:
        variance = variance + prior.spread**2
        return -HALF_LOG_TAU - np.log(variance) / 2 - squares / variance / 2

    if prior.equal_variance:
        typical = np.asarray(np.average(squares, weights=counts))
        return _over_one_variance(model, lambda v: counts.sum() * log_density(v, typical))

    low, high = _log_variances(model)
    step = 0.1 / math.sqrt(max(prior.shape, 4))
    log_variance = np.arange(low + step / 2, high, step)
    table = log_density(np.exp(log_variance), squares[:, None])
    top = table.max(1)
    table = np.exp(table - top[:, None])

    def given_rate(log_rate: Array, likelihood: bool) -> Array:
        chances = stats.loggamma.pdf(log_rate - log_variance[:, None], prior.shape) * step
        with np.errstate(divide="ignore"):
            if likelihood:
                return counts @ (np.log(table @ chances) + top[:, None])
            return counts.sum() * np.log(chances.sum(0))

    def over_rate(likelihood: bool) -> float:
        if not prior.rate_shape:
            return given_rate(np.log(model.typical_hyper[:1]), likelihood)[0]
        own = stats.loggamma(prior.rate_shape, -math.log(prior.rate_rate))
        return _log_integral(lambda t: own.logpdf(t) + given_rate(t, likelihood), low - 20, high)

    return over_rate(likelihood=True) - over_rate(likelihood=False)


def _log_variances(model: OpenModel) -> tuple[float, float]:
    """From the floor to far above both the data and the prior."""
    prior = model.prior
    reach = max(np.abs(model.sample.values - prior.centre).max() ** 2, model.typical_hyper[0])
    return 2 * math.log(prior.floor), math.log(reach) + 10 + 10 / prior.shape


def _over_one_variance(model: OpenModel, log_likelihood: Callable[[Array], Array]) -> float:
    """The log of the mean likelihood under the prior of a variance."""
    prior = model.prior

    def log_joint(log_variance: Array) -> Array:
        if prior.rate_shape:
            shapes, t = (prior.shape, prior.rate_shape), -log_variance - math.log(prior.rate_rate)
            density = prior.shape * t - sum(shapes) * np.logaddexp(0, t) - betaln(*shapes)
        else:
            t = math.log(model.typical_hyper[0]) - log_variance
            density = prior.shape * t - np.exp(t) - gammaln(prior.shape)
        return density + log_likelihood(np.exp(log_variance))

    return _log_integral(log_joint, *_log_variances(model)) - math.log(model.mass(1))


def _log_integral(log_function: Callable[[Array], Array], low: float, high: float) -> float:
    """By the midpoint rule, on grids that close in on where the function matters."""
    for _ in range(3):
        edges, step = np.linspace(low, high, 401, retstep=True)
        values = log_function(edges[:-1] + step / 2)
        first, last = np.flatnonzero(values > values.max() - 30)[[0, -1]]
        low, high = edges[max(first - 1, 0)], edges[min(last + 2, 400)]
    return logsumexp(values) + math.log(step)
