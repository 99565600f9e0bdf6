"""The mixture of classes within which items are independent and categorical.

A row counts how often each item showed each level: once for an answer, never for a missing one.
A class has one probability vector an item. Arrays are padded with zeros to the most levels that any
item has, and d is items times levels. A row's density is that of its answers in a given order, so
it has no multinomial coefficient.
"""

import math

import numpy as np

from mixzoo.arrays import Array, Params, batch_size, take
from mixzoo.kernels import tiles
from mixzoo.kernels.elementary import exp_nonpositive
from mixzoo.kernels.jit import kernel
from mixzoo.kernels.normalise import block_buffers, normalise

SMALLEST = 1e-300
"""Stands for a probability of zero, whose log times a count of zero would be NaN."""


@kernel
def expect(
    counts: Array, frequency: Array, log_weight: Array, log_probability: Array
) -> tuple[Array, Array, Array]:
    """The pass. `counts` is (d, n), and `frequency` is (n,) or empty.

    `log_weight` is (batch, k) and `log_probability` is (batch, k, d). Returns the log-likelihood,
    (batch,), and each class's expected rows and counts, which are also the score in those two logs.
    """
    batch, classes, columns = log_probability.shape
    joint, scratch = block_buffers(classes)
    log_likelihood, members = np.zeros(batch), np.zeros((batch, classes))
    tally = np.zeros((batch, classes, columns))
    size = min(joint.shape[1], tiles.BLOCK)
    block, shares = tiles.buffer(columns, size), tiles.buffer(classes, size)
    for first in range(0, counts.shape[1], size):  # outermost: a block is read once
        n = min(size, counts.shape[1] - first)
        tiles.fetch(block, counts, first, n)
        for s in range(batch):
            tiles.combine_columns(shares, log_probability, s, block, n)
            for k in range(classes):
                row, own, constant = joint[k], shares[k], log_weight[s, k]
                for i in range(n):
                    row[i] = own[i] + constant
            log_likelihood[s] += normalise(joint, n, frequency[first:], scratch)
            for k in range(classes):
                row, own, total = joint[k], shares[k], 0.0
                for i in range(n):
                    own[i] = row[i]
                    total += row[i]
                members[s, k] += total
            tiles.add_products(tally, s, shares, block, n, False)
    return log_likelihood, members, tally


@kernel
def value_and_score(
    counts: Array, frequency: Array, log_weight: Array, log_probability: Array
) -> tuple[Array, Array, Array]:
    """The log-likelihood and its gradient at one point, whose parameters are (k,) and (k, d)."""
    k, d = log_probability.shape
    value, members, tally = expect(
        counts, frequency, log_weight.reshape((1, k)), log_probability.reshape((1, k, d))
    )
    return value, members[0], tally[0]


def safe_log(probability: Array) -> Array:
    """Logs that are finite, and laid out for the pass."""
    return np.log(np.maximum(probability, SMALLEST), order="C")


def logs(params: Params) -> tuple[Array, Array]:
    """`weight`, (batch, k), and `probability`, (batch, k, ...), as logs with one last axis."""
    weight, probability = safe_log(params["weight"]), safe_log(params["probability"])
    return weight, probability.reshape(*weight.shape, math.prod(probability.shape[2:]))


@kernel
def to_proportions(tally: Array, fallback: Array) -> Array:
    """Rows, (any, levels), scaled to sum to one. A row of zeros becomes that of `fallback`."""
    result = np.empty_like(tally)
    for i in range(len(tally)):
        total = 0.0
        for j in range(tally.shape[1]):
            total += tally[i, j]
        for j in range(tally.shape[1]):
            result[i, j] = tally[i, j] / total if total else fallback[i, j]
    return result


@kernel
def from_logits(logits: Array, place: Array, starts: Array, width: int) -> Array:
    """Probabilities, (any, width), from each item's log ratios to its first level, (any, free).

    Item i has the levels `starts[i]` up to `starts[i + 1]`, and `place` puts them in the result.
    """
    result = np.zeros((len(logits), width))
    for s in range(len(logits)):
        for item in range(len(starts) - 1):
            first, stop, top = starts[item], starts[item + 1], 0.0
            for j in range(first + 1, stop):
                top = max(top, logits[s, j - item - 1])
            result[s, place[first]] = total = exp_nonpositive(-top)
            for j in range(first + 1, stop):
                result[s, place[j]] = value = exp_nonpositive(logits[s, j - item - 1] - top)
                total += value
            for j in range(first, stop):
                result[s, place[j]] /= total
    return result


@kernel
def logit_score(value: Array, score: Array, place: Array, starts: Array) -> Array:
    """A score in the logs of the probabilities `value`, (any, width), as one in the log ratios."""
    result, each = np.empty((len(value), len(place) - len(starts) + 1)), np.empty(len(place))
    for s in range(len(value)):
        for item in range(len(starts) - 1):
            first, stop, total = starts[item], starts[item + 1], 0.0
            likeliest, rest = first, 0.0
            for j in range(first, stop):
                total += score[s, place[j]]
                likeliest = j if value[s, place[j]] > value[s, place[likeliest]] else likeliest
            for j in range(first, stop):
                each[j] = score[s, place[j]] - value[s, place[j]] * total if j != likeliest else 0.0
                rest += each[j]
            each[likeliest] = -rest  # its own difference would cancel near a boundary
            for j in range(first + 1, stop):
                result[s, j - item - 1] = each[j]
    return result


def maximise(params: Params, stats: Params) -> Params:
    """The M-step. Where a class saw nothing of an item, its probabilities stay as they are."""
    old = params["probability"]
    rows = (np.ascontiguousarray(a).reshape(-1, old.shape[-1]) for a in (stats["probability"], old))
    chance = to_proportions(*rows).reshape(old.shape)
    return {"weight": proportions(stats["weight"]), "probability": chance}


def proportions(values: Array) -> Array:
    """Values scaled to sum to one along the last axis."""
    return values / values.sum(-1, keepdims=True)


def log_joint(y: Array, params: Params) -> Array:
    """The log of weight times density, (batch, k, n), for rows `y`, (n, d). Not the tuned pass."""
    log_weight, log_probability = logs(params)
    return log_weight[..., None] + log_probability @ y.T


def log_density(y: Array, params: Params) -> Array:
    """The mixture's log density, (batch, n)."""
    return np.logaddexp.reduce(log_joint(y, params), axis=1)


def mean_memberships(y: Array, params: Params) -> Array:
    """Responsibilities averaged over the batch, (n, k), with one member in memory at a time."""
    total = np.zeros((len(y), params["weight"].shape[1]))
    for s in range(batch_size(params)):
        joint = log_joint(y, take(params, [s]))[0]
        chance = np.exp(joint - joint.max(0))
        total += (chance / chance.sum(0)).T
    return total / batch_size(params)
