"""The mixture of multivariate normal distributions, with missing cells and known labels."""

import math
from typing import Any, NamedTuple

import numpy as np

from mixzoo.arrays import Array, Params
from mixzoo.kernels import lanes, tiles
from mixzoo.kernels.dense import cholesky, combine, dot, invert_lower, multiply, transpose
from mixzoo.kernels.elementary import HALF_LOG_TAU
from mixzoo.kernels.jit import borrowing, inline, kernel
from mixzoo.kernels.lanes import WIDTH, add_product, load, repeat
from mixzoo.kernels.normalise import NO_FREQUENCY, block_buffers, normalise

NO_LABEL = np.empty(0)
"""Stands for labels that are all unknown."""

_NO_TERMS = np.empty((0, 0, 0, 0))
_STRIDE = 4 * WIDTH


class Rows(NamedTuple):
    """The data of a pass. It is quickest where like rows are neighbours."""

    y: Array
    """(d, n), with NaN for missing cells."""
    frequency: Array
    """(n,) or empty."""
    label: Array
    """Each row's component, or -1 if that is unknown: (n,) or empty."""
    edges: Array
    """Where each run of rows with the same missing cells and label starts, and then n."""

    @classmethod
    def of(cls, y: Array, frequency: Array = NO_FREQUENCY, label: Array = NO_LABEL) -> Rows:
        y, frequency, label = (np.require(a, float, ["C", "W"]) for a in (y, frequency, label))
        return cls(y, frequency, label, _edges(y, label))


def grouping(y: Array, label: Array = NO_LABEL) -> Array | slice:
    """The order of the rows of `y`, (d, n), that makes like rows neighbours."""
    missing = np.isnan(y)
    keys = [*np.packbits(missing, axis=0)] * bool(missing.any()) + [label] * bool(len(label))
    return np.lexsort(keys) if keys else slice(None)


@kernel
def _edges(y: Array, label: Array) -> Array:
    n = y.shape[1]
    differs, edges, runs = np.zeros(n, np.bool_), np.zeros(n + 1, np.int64), 0
    for a in range(len(y)):
        for i in range(n - 1):
            differs[i] |= math.isnan(y[a, i]) != math.isnan(y[a, i + 1])
    for i in range(n):
        if i == n - 1 or differs[i] or (len(label) and label[i] != label[i + 1]):
            runs += 1
            edges[runs] = i + 1
    return edges[: runs + 1]


@inline
def _whiten(cov: Array, missing: Array, work: Array, whitener: Array) -> float:
    """The inverse factor of the observed cells' covariance, and their log density at the mean."""
    observed = 0
    for a in range(len(cov)):
        observed += not missing[a]
        for b in range(a + 1):
            work[a, b] = 1.0 * (a == b) if missing[a] or missing[b] else cov[a, b]
    log_determinant = cholesky(work)
    invert_lower(work, whitener)
    for a in range(len(cov)):
        whitener[a, a] *= not missing[a]
    return -0.5 * log_determinant - observed * HALF_LOG_TAU


@inline
def _add_multiples(totals: Any, factor: Any, values: Any) -> Any:
    return (
        add_product(totals[0], factor[0], values[0]),
        add_product(totals[1], factor[1], values[1]),
        add_product(totals[2], factor[2], values[2]),
        add_product(totals[3], factor[3], values[3]),
    )


@inline
def _four(value: float) -> Any:
    lane = repeat(value)
    return lane, lane, lane, lane


@inline
def _fill_joint(
    joint: Array, j: int, block: Array, n: int, whitener: Array, origin: Array, diagonal: bool
) -> None:
    """Row `j` of `joint` becomes the squared Mahalanobis distances, `_STRIDE` rows at a time."""
    for i in range(0, n, _STRIDE):
        second, third, fourth = i + WIDTH, i + 2 * WIDTH, i + 3 * WIDTH
        distance = _four(0.0)
        for a in range(len(block)):
            z = _four(origin[j, a])
            for b in range(a if diagonal else 0, a + 1):
                values = (
                    load(block, b, i),
                    load(block, b, second),
                    load(block, b, third),
                    load(block, b, fourth),
                )
                z = _add_multiples(z, _four(whitener[j, a, b]), values)
            distance = _add_multiples(distance, z, z)
        for part in range(4):
            lanes.store(joint, j, i + part * WIDTH, distance[part])


@borrowing
def _add_moments(
    sums: Array,
    j: int,
    shares: Array,
    block: Array,
    n: int,
    mean: Array,
    spread: Array,
    diagonal: bool,
) -> None:
    """Add component `j`'s moments of `n` rows to the lower triangle of `sums[j]`."""
    for i in range(n):  # dropping the least shares avoids slow subnormal numbers
        spread[0, i] = math.sqrt(shares[j, i] if shares[j, i] > 1e-200 else 0.0)
    lanes.store(spread, 0, n, repeat(0.0))
    for a in range(len(block)):
        centre, one = repeat(-mean[j, a]), repeat(1.0)
        for i in range(0, n, WIDTH):
            offset = add_product(centre, one, load(block, a, i))
            lanes.store(spread, a + 1, i, add_product(repeat(0.0), offset, load(spread, 0, i)))
    for a in range(0, len(spread), 3):
        for b in range(0, a + 1, max(a, 3) if diagonal else 3):
            tiles.add_tile(sums, j, spread, a, spread, b, n)


@inline
def _complete(
    sums: Array, cov: Array, whitener: Array, missing: Array, work: Array, slopes: Array
) -> None:
    """Put expected values in the moments' rows and columns for the missing cells."""
    d = len(cov)
    for a in range(d):
        if missing[a]:  # its regression on the observed cells
            for m in range(d):
                work[a, m] = dot(whitener, m, cov, a, m + 1)
            combine(work, a, whitener, d, 1.0, slopes)
    for a in range(d):
        if missing[a]:
            for c in range(d + 1):
                total = 0.0
                for b in range(d):
                    total += slopes[a, b] * sums[c, b + 1]
                sums[c, a + 1] = total
    for a in range(d):
        if missing[a]:
            for c in range(d + 1):
                total = 0.0
                for b in range(d):
                    total += slopes[a, b] * sums[b + 1, c]
                sums[a + 1, c] = total
    for a in range(d):
        for b in range(d):
            if missing[a] and missing[b]:
                sums[a + 1, b + 1] += sums[0, 0] * (cov[a, b] - dot(slopes, a, cov, b, d))


@kernel
def _pass(
    rows: Rows, log_weight: Array, mean: Array, cov: Array, diagonal: bool, terms: Array
) -> tuple[Array, Array]:
    y, frequency, label, edges = rows
    batch, k, d = mean.shape
    joint, scratch = block_buffers(k)
    size = min(joint.shape[1], tiles.BLOCK)
    block, spread = tiles.buffer(d, size), tiles.buffer(d + 1, size)
    whitener, origin, peak = np.zeros((k, d, d)), np.zeros((k, d)), np.zeros(k)
    sums, missing = np.zeros((k, d + 1, d + 1)), np.zeros(d, np.bool_)
    work, slopes = np.zeros((d, d)), np.zeros((d, d))
    log_likelihood, moments = np.zeros(batch), np.zeros((batch, k, d + 1, d + 1))
    for s in range(batch):
        for run in range(len(edges) - 1):
            known, gaps = int(label[edges[run]]) if len(label) else -1, False
            low, high = (0, k) if known < 0 else (known, min(known + 1, k))
            for a in range(d):
                missing[a] = math.isnan(y[a, edges[run]])
                gaps |= missing[a]
            for j in range(low, high):
                peak[j] = log_weight[s, j] + _whiten(cov[s, j], missing, work, whitener[j])
                for a in range(d):
                    origin[j, a] = -dot(whitener[j], a, mean[s], j, a + 1)
            for first in range(edges[run], edges[run + 1], size):
                n = min(size, edges[run + 1] - first)
                for a in range(d):
                    cells, gap = y[a, first:], missing[a]
                    for i in range(n):
                        block[a, i] = 0.0 if gap else cells[i]
                for j in range(low, high):
                    _fill_joint(joint, j, block, n, whitener, origin, diagonal)
                    for i in range(n if len(terms) else 0):
                        terms[0, s, j, first + i] = peak[j] - 0.5 * joint[j, i]
                        terms[1, s, j, first + i] = joint[j, i]
                    top = peak[j]
                    for i in range(n):
                        joint[j, i] = top - 0.5 * joint[j, i]
                if len(terms):
                    continue
                log_likelihood[s] += normalise(joint[low:high], n, frequency[first:], scratch)
                for j in range(low, high):
                    _add_moments(sums, j, joint, block, n, mean[s], spread, diagonal)
            for j in range(low, high):
                for a in range(d + 1):
                    for b in range(a):
                        sums[j, b, a] = sums[j, a, b]
                if gaps:
                    _complete(sums[j], cov[s, j], whitener[j], missing, work, slopes)
                for a in range(d + 1):
                    for b in range(d + 1):
                        moments[s, j, a, b] += sums[j, a, b]
                        sums[j, a, b] = 0.0
        if math.isnan(log_likelihood[s]):
            log_likelihood[s] = -np.inf
    return log_likelihood, moments


def _arguments(params: Params) -> tuple[Array, ...]:
    with np.errstate(divide="ignore"):
        arrays = np.log(params["weight"]), params["mean"], params["cov"]
    return tuple(
        np.array(a, float, order="C", copy=None if a.flags.writeable else True) for a in arrays
    )


def expect(rows: Rows, params: Params, diagonal: bool = False) -> tuple[Array, Array]:
    """The pass. `weight` is (batch, k), `mean` (batch, k, d) and `cov` (batch, k, d, d).

    Returns the log-likelihood, (batch,), and the moments, (batch, k, d + 1, d + 1): the sums over
    rows of responsibility times the expectation of u @ u.T, for u = (1, y - mean). If `diagonal`,
    `cov` must be so, and the moments are right only on their diagonal and first row and column.
    """
    return _pass(rows, *_arguments(params), diagonal, _NO_TERMS)


@kernel
def _pass_sets(
    sets: Array, which: Array, log_weight: Array, mean: Array, cov: Array, diagonal: bool
) -> tuple[Array, Array]:
    batch, k, d = mean.shape
    log_likelihood, moments = np.empty(batch), np.empty((batch, k, d + 1, d + 1))
    none, edges, terms = np.empty(0), np.array([0, sets.shape[2]]), np.empty((0, 0, 0, 0))
    for s in range(batch):
        rows, one = Rows(sets[which[s]], none, none, edges), slice(s, s + 1)
        value, own = _pass(rows, log_weight[one], mean[one], cov[one], diagonal, terms)
        log_likelihood[s], moments[s] = value[0], own[0]
    return log_likelihood, moments


def expect_sets(sets: Array, which: Array, params: Params, diagonal: bool) -> tuple[Array, Array]:
    """As `expect`, with member s on the complete rows `sets[which[s]]`, (d, n)."""
    return _pass_sets(sets, which, *_arguments(params), diagonal)


def row_terms(y: Array, params: Params, label: Array = NO_LABEL) -> Array:
    """The log of weight times density, and the squared Mahalanobis distance, (2, batch, k, n).

    `y` is (d, n). Under a known `label`, the other components have minus infinity for both.
    """
    order = grouping(y, label)
    rows = Rows.of(y[:, order], label=label[order] if len(label) else label)
    terms = np.full((2, *params["weight"].shape, y.shape[1]), -np.inf)
    _pass(rows, *_arguments(params), False, terms)
    return terms if isinstance(order, slice) else terms[..., np.argsort(order)]


@kernel
def score(moments: Array, cov: Array) -> tuple[Array, Array, Array]:
    """The gradient in log weight, mean and covariance, with the shapes of those."""
    batch, k, d, _ = cov.shape
    by_weight, by_mean, by_cov = np.empty((batch, k)), np.zeros((batch, k, d)), np.empty(cov.shape)
    work, precision, excess = np.empty((d, d)), np.empty((d, d)), np.empty((d, d))
    whitener, missing = np.empty((d, d)), np.zeros(d, np.bool_)
    for s in range(batch):
        for j in range(k):
            by_weight[s, j] = count = moments[s, j, 0, 0]
            _whiten(cov[s, j], missing, work, whitener)
            transpose(work, whitener)
            multiply(work, whitener, precision)
            for a in range(d):
                for b in range(d):
                    by_mean[s, j, a] += precision[a, b] * moments[s, j, 0, b + 1]
                    excess[a, b] = 0.5 * (moments[s, j, a + 1, b + 1] - count * cov[s, j, a, b])
            multiply(precision, excess, work)
            transpose(excess, work)
            multiply(precision, excess, by_cov[s, j])
    return by_weight, by_mean, by_cov


@kernel
def value_and_score(
    y: Array, frequency: Array, label: Array, log_weight: Array, mean: Array, cov: Array
) -> tuple[Array, Array, Array, Array]:
    """The log-likelihood and `score` at one point, whose parameters have no batch axis."""
    k, d = mean.shape
    rows, covs = Rows(y, frequency, label, _edges(y, label)), cov.reshape(1, k, d, d)
    diagonal, terms = d < 0, np.empty((0, 0, 0, 0))  # a literal False would compile a second pass
    value, moments = _pass(
        rows, log_weight.reshape(1, k), mean.reshape(1, k, d), covs, diagonal, terms
    )
    by_weight, by_mean, by_cov = score(moments, covs)
    return value, by_weight[0], by_mean[0], by_cov[0]


@kernel
def centre(moments: Array, mean: Array, cov: Array) -> tuple[Array, Array, Array]:
    """Each component's count, new mean, and scatter about that. An empty one stays where it is."""
    batch, k, d = mean.shape
    count, moved, scatter = np.empty((batch, k)), np.empty(mean.shape), np.empty(cov.shape)
    for s in range(batch):
        for j in range(k):
            own = moments[s, j]
            inertia = 1e-12 if own[0, 0] < 1e-6 else 0.0
            count[s, j] = total = own[0, 0] + inertia
            for a in range(d):
                shift = own[0, a + 1] / total
                moved[s, j, a] = mean[s, j, a] + shift
                for b in range(d):
                    product = own[a + 1, b + 1] - shift * own[0, b + 1]
                    scatter[s, j, a, b] = product + inertia * cov[s, j, a, b]
                # Above the rounding error, so that too few rows still give a definite matrix.
                scatter[s, j, a, a] += 1e-11 * max(scatter[s, j, a, a], 1e-3 * own[a + 1, a + 1])
                scatter[s, j, a, a] += 1e-100
    return count, moved, scatter


def draw(params: Params, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """`n` rows, (n, d), and their components, (n,), for parameters with no batch axis."""
    weight, mean, cov = (params[name] for name in ("weight", "mean", "cov"))
    member = rng.choice(len(weight), n, p=weight / weight.sum())
    y = rng.standard_normal((n, mean.shape[1]))
    for j, factor in enumerate(np.linalg.cholesky(cov)):
        y[member == j] = mean[j] + y[member == j] @ factor.T
    return y, member
