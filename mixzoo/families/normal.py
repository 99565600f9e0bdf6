"""The mixture of univariate normal distributions."""

from typing import Any

import numpy as np

from mixzoo.arrays import Array, Params
from mixzoo.kernels.elementary import HALF_LOG_TAU
from mixzoo.kernels.jit import borrowing, kernel
from mixzoo.kernels.normalise import block_buffers, normalise


@borrowing
def _fill_joint(joint: Array, block: Array, offset: Array, mean: Array, sd: Array) -> None:
    for k in range(len(mean)):
        row, constant, centre, scale = joint[k], offset[k], mean[k], 1.0 / sd[k]
        for i in range(len(block)):
            z = (block[i] - centre) * scale  # standardised first: sd**2 can leave the range
            row[i] = constant - 0.5 * z * z


@borrowing
def _add_member(
    y: Array, frequency: Array, point: Any, joint: Array, scratch: Array, stats: Array
) -> float:
    """The log-likelihood at one `point`, whose sums are added to `stats`, (3, k)."""
    (offset, mean, sd), size, log_likelihood = point, joint.shape[1], 0.0
    for first in range(0, len(y), size):
        block = y[first : first + size]
        _fill_joint(joint, block, offset, mean, sd)
        log_likelihood += normalise(joint, len(block), frequency[first:], scratch)
        for k in range(len(mean)):
            row, centre, scale = joint[k], mean[k], 1.0 / sd[k]
            count = linear = square = 0.0
            for i in range(len(block)):
                z = 0.0 if row[i] == 0.0 else (block[i] - centre) * scale  # 0 * inf is NaN
                count += row[i]
                linear += row[i] * z
                square += row[i] * z * z
            stats[0, k] += count
            stats[1, k] += linear
            stats[2, k] += square
    return log_likelihood


@kernel
def expect(
    y: Array, frequency: Array, log_weight: Array, mean: Array, sd: Array
) -> tuple[Array, Array]:
    """The pass. `y` is (n,), `frequency` is (n,) or empty, and the parameters are (batch, k).

    Returns the log-likelihood, (batch,), and the sums over rows of r, r*z and r*z**2,
    (3, batch, k), where r is the responsibility and z = (y - mean) / sd.
    """
    batch, components = mean.shape
    joint, scratch = block_buffers(components)
    offset = np.empty(components)
    log_likelihood, stats = np.zeros(batch), np.zeros((3, batch, components))
    for s in range(batch):
        for k in range(components):
            offset[k] = log_weight[s, k] - np.log(sd[s, k]) - HALF_LOG_TAU
        point = offset, mean[s], sd[s]
        log_likelihood[s] = _add_member(y, frequency, point, joint, scratch, stats[:, s])
    return log_likelihood, stats


@kernel
def expect_sets(
    sets: Array, which: Array, offset: Array, mean: Array, sd: Array
) -> tuple[Array, Array]:
    """As `expect`, with member s on the values `sets[which[s]]`. `offset` is log(weight / sd)."""
    batch, components = mean.shape
    joint, scratch = block_buffers(components)
    log_likelihood, stats, ones = np.zeros(batch), np.zeros((3, batch, components)), sets[0, :0]
    for s in range(batch):
        point = offset[s], mean[s], sd[s]
        log_likelihood[s] = _add_member(sets[which[s]], ones, point, joint, scratch, stats[:, s])
    return log_likelihood - sets.shape[1] * HALF_LOG_TAU, stats


@kernel
def score(stats: Array, sd: Array) -> tuple[Array, Array, Array]:
    """The gradient in log weight, mean and sd, each (batch, k)."""
    return stats[0], stats[1] / sd, (stats[2] - stats[0]) / sd


@kernel
def value_and_score(
    y: Array, frequency: Array, log_weight: Array, mean: Array, sd: Array
) -> tuple[Array, Array, Array, Array]:
    """The log-likelihood and `score` at one point, whose parameters are (k,)."""
    row = (1, len(mean))
    value, stats = expect(y, frequency, log_weight.reshape(row), mean.reshape(row), sd.reshape(row))
    by_weight, by_mean, by_sd = score(stats, sd)
    return value, by_weight[0], by_mean[0], by_sd[0]


def maximise(params: Params, stats: Array, equal_variance: bool) -> Params:
    """The M-step. An empty component stays where it is."""
    count = np.maximum(stats[0], 1e-300)
    shift = stats[1] / count
    variance = params["sd"] ** 2 * np.maximum(stats[2] / count - shift**2, 0)
    weight = count / count.sum(-1, keepdims=True)
    if equal_variance:
        variance = (weight * variance).sum(-1, keepdims=True).repeat(count.shape[-1], -1)
    return {"weight": weight, "mean": params["mean"] + params["sd"] * shift, "sd": variance**0.5}


@kernel
def mean_memberships(y: Array, log_weight: Array, mean: Array, sd: Array) -> Array:
    """Responsibilities averaged over the batch, (k, n)."""
    batch, components = mean.shape
    joint, scratch = block_buffers(components)
    size = joint.shape[1]
    offset, result = log_weight - np.log(sd), np.zeros((components, len(y)))
    for first in range(0, len(y), size):
        block = y[first : first + size]
        for s in range(batch):
            _fill_joint(joint, block, offset[s], mean[s], sd[s])
            normalise(joint, len(block), y[:0], scratch)
            for k in range(components):
                row, total = joint[k], result[k, first:]
                for i in range(len(block)):
                    total[i] += row[i]
    result /= batch
    return result


def log_joint(y: Array, params: Params) -> Array:
    """The log of weight times density, (batch, k, n). For a few rows: it is not the tuned pass."""
    weight, mean, sd = (params[name][..., None] for name in ("weight", "mean", "sd"))
    with np.errstate(divide="ignore"):
        return np.log(weight / sd) - HALF_LOG_TAU - 0.5 * ((y - mean) / sd) ** 2


def draw(params: Params, n: int, rng: np.random.Generator) -> Array:
    """A sample of `n` values for each member of the batch, (batch, n)."""
    counts = rng.multinomial(n, params["weight"]).ravel()
    mean, sd = (np.repeat(params[name], counts).reshape(-1, n) for name in ("mean", "sd"))
    return rng.permuted(rng.normal(mean, sd), axis=1)
