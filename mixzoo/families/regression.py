"""The mixture of binomial, Poisson or normal regressions, with canonical links.

A unit is what belongs to one component: a row, or a cluster of rows. The parameters are `weight`
(k,), `coef` (k, free terms), and where they apply `shared_coef` (shared terms,), `gating_coef`
(k, gating terms) and `sd` (k,), each after a batch axis.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from mixzoo.arrays import Array, Params
from mixzoo.kernels import tiles
from mixzoo.kernels.dense import cholesky, dot, solve_factored
from mixzoo.kernels.elementary import HALF_LOG_TAU, exp_nonpositive, log_positive
from mixzoo.kernels.jit import borrowing, kernel
from mixzoo.kernels.normalise import block_buffers, normalise

FAMILIES = ("binomial", "poisson", "normal")
BINOMIAL, POISSON, NORMAL = range(3)
ABSENT = np.empty(0)


class Rows(NamedTuple):
    """The data, as C-ordered float arrays. An empty vector stands for its default."""

    y: Array
    design: Array
    """(terms, rows): the free terms, then the shared ones."""
    gating: Array
    """(gating terms, units)."""
    trials: Array = ABSENT
    offset: Array = ABSENT
    cluster: Array = ABSENT
    """Each row's unit, counted from zero."""
    repeats: Array = ABSENT
    """How often a row occurs within its cluster."""
    frequency: Array = ABSENT
    """What each unit's log-likelihood is multiplied by."""


class Stats(NamedTuple):
    """Sums over the data, weighted by responsibility. Each starts with the axes (batch, k)."""

    units: Array
    prior_units: Array
    """The sum of the gated weights, or zero without gating."""
    rows: Array
    squares: Array
    """Of standardised residuals. Like `rows`, it is for the normal family only."""
    slope: Array
    """The gradient in all the terms, as if none were shared."""
    gating_slope: Array
    curvature: Array
    """Minus the complete-data Hessian in all the terms, if it was asked for."""


def given(values: Array, default: float) -> Array | float:
    """One of the optional vectors of `Rows`, or else its default."""
    return values if len(values) else default


@borrowing
def _sum(values: Array, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += values[i]
    return total


@borrowing
def _fill_density(
    family: int, y: Array, trials: Array, sd: float, eta: Array, slope: Array, curve: Array
) -> None:
    """Replace `eta` by the log density less `log_constant`, and give its two derivatives."""
    if family == NORMAL:
        scale, log_sd = 1.0 / sd, np.log(sd)
        for i in range(len(y)):
            z = (y[i] - eta[i]) * scale
            eta[i], slope[i], curve[i] = -0.5 * z * z - log_sd, z * scale, scale * scale
    elif family == POISSON:
        for i in range(len(y)):
            small = exp_nonpositive(-abs(eta[i]))
            mean = small if eta[i] < 0.0 else 1.0 / small
            eta[i], slope[i], curve[i] = y[i] * eta[i] - mean, y[i] - mean, mean
    else:
        for i in range(len(y)):
            small = exp_nonpositive(-abs(eta[i]))
            likelier = 1.0 / (1.0 + small)
            # Counting the rarer outcome avoids cancelling two large terms.
            rare, sign = (y[i], 1.0) if eta[i] < 0.0 else (trials[i] - y[i], -1.0)
            eta[i] = -rare * abs(eta[i]) - trials[i] * log_positive(1.0 + small)
            slope[i] = sign * (rare - trials[i] * small * likelier)
            curve[i] = trials[i] * small * likelier * likelier


class _Block(NamedTuple):
    """Room for the terms of some rows and units, and for one member's values on them."""

    terms: Array
    weighted: Array
    gating: Array
    eta: Array
    slope: Array
    curve: Array
    joint: Array
    prior: Array
    scratch: Array
    ones: Array


@borrowing
def _weigh(family: int, data: Rows, first: int, n: int, params: Any, s: int, block: Any) -> float:
    """Member `s`'s log-likelihood for a block, whose `joint` becomes its responsibilities."""
    y, _, gating, trials, offset, cluster, repeats, frequency = data
    (log_weight, coef, gating_coef, sd), m = params, gating.shape[1] if len(cluster) else n
    seen, shift, counts = y[first : first + n], offset[first:], frequency[first:]
    tried = trials[first:] if len(trials) else block.ones
    tiles.combine_columns(block.eta, coef, s, block.terms, n)
    if len(gating):
        tiles.combine_columns(block.prior, gating_coef, s, block.gating, m)
    for k in range(len(block.joint)):
        row, gate, eta, level = block.joint[k], block.prior[k], block.eta[k], log_weight[s, k]
        for i in range(n if len(offset) else 0):
            eta[i] += shift[i]
        _fill_density(family, seen, tried, sd[s, k], eta, block.slope[k], block.curve[k])
        if len(cluster):
            for i in range(m):
                row[i] = level
            for i in range(n):
                row[int(cluster[i])] += eta[i] * repeats[i] if len(repeats) else eta[i]
        else:
            for i in range(n):
                row[i] = level + eta[i]
        for i in range(m if len(gating) else 0):
            row[i] += gate[i]
            gate[i] += level
    if len(cluster) and not len(counts):  # one product over all units would overflow
        counts = block.ones
    value = normalise(block.joint, m, counts, block.scratch)
    return value - normalise(block.prior, m, counts, block.scratch) if len(gating) else value


@borrowing
def _gather(data: Rows, n: int, s: int, block: Any, stats: Stats) -> None:
    """Add a weighed block to member `s`'s statistics. `squares` still lacks its factor sd**2."""
    cluster, repeats, gated = data.cluster, data.repeats, len(data.gating) > 0
    m = data.gating.shape[1] if len(cluster) else n
    for k in range(len(block.joint)):
        row, gate, slope, curve = block.joint[k], block.prior[k], block.slope[k], block.curve[k]
        stats.units[s, k] += _sum(row, m)
        if gated:
            stats.prior_units[s, k] += _sum(gate, m)
            for i in range(m):
                gate[i] = row[i] - gate[i]
        if len(cluster):
            own = block.eta[k]
            for i in range(n):
                own[i] = row[int(cluster[i])] * (repeats[i] if len(repeats) else 1.0)
            row = own
        count = square = 0.0
        for i in range(n):
            raw = slope[i] if row[i] else 0.0  # 0 * inf is NaN
            slope[i] = raw * row[i]
            count += row[i]
            square += raw * slope[i]
        stats.rows[s, k] += count
        stats.squares[s, k] += square
        if len(block.weighted):
            for i in range(n):
                curve[i] = curve[i] * row[i] if row[i] else 0.0
            for j in range(len(block.terms)):
                column, product = block.terms[j], block.weighted[j]
                for i in range(n):
                    product[i] = curve[i] * column[i]
            tiles.add_products(stats.curvature[s], k, block.weighted, block.terms, n, np.bool_(1))
    tiles.add_products(stats.slope, s, block.slope, block.terms, n, np.bool_(0))
    if gated:
        tiles.add_products(stats.gating_slope, s, block.prior, block.gating, m, np.bool_(0))


@kernel
def _sweep(
    family: int,
    data: Rows,
    log_weight: Array,
    coef: Array,
    shared: Array,
    gating_coef: Array,
    sd: Array,
    curved: bool,
    chances: Array,
) -> tuple[Array, Stats]:
    """The pass. It adds the responsibilities to `chances`, (k, units), unless that is empty."""
    (batch, components, free), terms, rows = coef.shape, len(data.design), len(data.y)
    joint, scratch = block_buffers(components)
    size = width = min(joint.shape[1], tiles.BLOCK)
    if len(data.cluster):  # a cluster's rows may lie anywhere, so all rows are one block
        size, width = rows, data.gating.shape[1]
        joint, scratch = np.empty((components, width)), np.empty((2, width))
    block = _Block(
        terms=tiles.buffer(terms, size),
        weighted=tiles.buffer(terms * curved, size),
        gating=tiles.buffer(len(data.gating), width),
        eta=tiles.buffer(components, size),
        slope=tiles.buffer(components, size),
        curve=tiles.buffer(components, size),
        joint=joint,
        prior=tiles.buffer(components, width),
        scratch=scratch,
        ones=np.ones(max(size, width)),
    )
    every = np.empty((batch, components, terms))
    for s, k, j in np.ndindex(every.shape):
        every[s, k, j] = coef[s, k, j] if j < free else shared[s, j - free]

    value, sums = np.zeros(batch), np.zeros((4, batch, components))
    by_term, by_gate = np.zeros((batch, components, terms)), np.zeros(gating_coef.shape)
    curvature = np.zeros((batch, components, terms * curved, terms * curved))
    stats = Stats(sums[0], sums[1], sums[2], sums[3], by_term, by_gate, curvature)
    params = log_weight, every, gating_coef, sd
    for first in range(0, rows, size):  # the outer loop, so that a batch reads the data once
        n = min(size, rows - first)
        units = width if len(data.cluster) else n
        tiles.fetch(block.terms, data.design, first, n)
        tiles.fetch(block.gating, data.gating, first, units)
        for s in range(batch):
            value[s] += _weigh(family, data, first, n, params, s, block)
            for k in range(len(chances)):
                column, row = chances[k, first:], joint[k]
                for i in range(units):
                    column[i] += row[i]
            _gather(data, n, s, block, stats)
    for s, k in np.ndindex(sd.shape):
        sums[3, s, k] = sums[3, s, k] * sd[s, k] ** 2 if family == NORMAL else 0.0
    for s, k, j, other in np.ndindex(curvature.shape):
        curvature[s, k, j, other] = curvature[s, k, max(j, other), min(j, other)]
    return value, stats


def _arrays(params: Params) -> list[Array]:
    """The parameters as the pass takes them, with stand-ins for those that do not apply."""
    batch, k = params["weight"].shape
    with np.errstate(divide="ignore"):
        arrays = [np.log(params["weight"]), params["coef"]]
    absent = {"shared_coef": (batch, 0), "gating_coef": (batch, k, 0), "sd": (batch, k)}
    arrays += [params[name] if name in params else np.ones(shape) for name, shape in absent.items()]
    return [np.array(array, dtype=float, order="C") for array in arrays]


def expect(family: int, rows: Rows, params: Params, curved: bool) -> tuple[Array, Stats]:
    """The log-likelihood less `log_constant`, (batch,), and the statistics."""
    return _sweep(family, rows, *_arrays(params), curved, np.empty((0, 0)))


def mean_memberships(family: int, rows: Rows, params: Params) -> Array:
    """Responsibilities averaged over the batch, (k, units)."""
    batch, k = params["weight"].shape
    chances = np.zeros((k, rows.gating.shape[1]))
    _sweep(family, rows._replace(frequency=ABSENT), *_arrays(params), False, chances)
    return chances / batch


@kernel
def score(stats: Stats, free: int, sd: Array, normal: bool) -> tuple:
    """The gradient in log weight, coef, shared_coef, gating_coef and sd."""
    batch, components, terms = stats.slope.shape
    by_weight, by_sd = np.empty((batch, components)), np.zeros((batch, components))
    by_coef, by_shared = np.empty((batch, components, free)), np.zeros((batch, terms - free))
    for s in range(batch):
        for k in range(components):
            by_weight[s, k] = stats.units[s, k] - stats.prior_units[s, k]
            if normal:
                by_sd[s, k] = (stats.squares[s, k] - stats.rows[s, k]) / sd[s, k]
            for j in range(free):
                by_coef[s, k, j] = stats.slope[s, k, j]
            for j in range(free, terms):
                by_shared[s, j - free] += stats.slope[s, k, j]
    return by_weight, by_coef, by_shared, stats.gating_slope, by_sd


@kernel
def value_and_score(*inputs: Array) -> tuple:
    """The log-likelihood and `score` at one point.

    `inputs` are the family, (1,); constants to add; the fields of `Rows`; and the parameters.
    """
    family, constants = int(inputs[0][0]), inputs[1]
    log_weight, coef, shared, gating_coef, sd = inputs[10:]
    sd = sd[None]
    params = log_weight[None], coef[None], shared[None], gating_coef[None], sd
    value, stats = _sweep(family, Rows(*inputs[2:10]), *params, np.bool_(0), np.empty((0, 0)))
    value[0] += constants.sum()
    by = score(stats, coef.shape[1], sd, family == NORMAL)
    return value, by[0][0], by[1][0], by[2][0], by[3][0], by[4][0]


def placement(k: int, free: int, terms: int) -> Array:
    """Where each component's terms are in [*coef, *shared_coef], (k, terms)."""
    own = np.arange(k * free).reshape(k, free)
    return np.hstack([own, np.broadcast_to(k * free + np.arange(terms - free), (k, terms - free))])


@kernel
def pooled_curvature(curvature: Array, place: Array) -> Array:
    """One member's curvature in the coefficients that `place` names. It holds those below zero."""
    pooled = np.zeros((place.max() + 1, place.max() + 1))
    for k, a, b in np.ndindex(curvature.shape):
        if min(place[k, a], place[k, b]) >= 0 and np.isfinite(curvature[k, a, b]):
            pooled[place[k, a], place[k, b]] += curvature[k, a, b]
    return pooled


@kernel
def _newton(stats: Stats, place: Array) -> tuple[Array, Array, Array]:
    """Newton's step, (batch, k, terms); its length; and how it changes the sum of `squares`."""
    batch, components, terms = stats.slope.shape
    step = np.zeros((batch, components, terms))
    length, change = np.zeros((batch, components)), np.zeros((batch, components))
    for s in range(batch):
        matrix = pooled_curvature(stats.curvature[s], place)
        vector = np.zeros((1, len(matrix)))
        for a in range(len(matrix)):
            matrix[a, a] += 1e-10 * (matrix[a, a] + 1)  # an empty component stays where it is
        for k, a in np.ndindex(place.shape):
            vector[0, place[k, a]] += stats.slope[s, k, a] if place[k, a] >= 0 else 0.0
        cholesky(matrix)
        solve_factored(matrix, vector)
        for k, a in np.ndindex(place.shape):
            step[s, k, a] = vector[0, place[k, a]] if place[k, a] >= 0 else 0.0
        for k, a in np.ndindex(place.shape):
            bend = dot(stats.curvature[s, k], a, step[s], k, terms)
            change[s, k] += step[s, k, a] * (bend - 2 * stats.slope[s, k, a])
            length[s, k] = np.hypot(length[s, k], step[s, k, a])
    return step, length, change


def maximise(family: int, params: Params, stats: Stats, place: Array, reach: float) -> Params:
    """An M-step that cannot descend: a damped Newton step in the coefficients that `place` names.

    `reach` is the greatest length of a row of the design. The gating terms must be orthonormal.
    """
    step, length, change = _newton(stats, place)
    new, free = {}, params["coef"].shape[-1]
    if family == NORMAL:
        squares = np.maximum(stats.squares + change, 0)
        new["sd"] = params["sd"] * np.sqrt((squares + 1e-200) / (stats.rows + 1e-200))
    else:
        # A row's curvature grows at most by exp(the change in its predictor), which makes this
        # share of the step an ascent, with no second pass to check it.
        most = reach * (length.max(1, keepdims=True) if place.shape[1] > free else length) + 1e-100
        step *= (np.log1p(most) / most)[..., None]
    new["coef"] = params["coef"] + step[..., :free]
    if "shared_coef" in params:
        new["shared_coef"] = params["shared_coef"] + step[:, 0, free:]

    weight = np.maximum(stats.units, 1e-300)
    if "gating_coef" in params:  # Böhning's bound: a softmax's curvature is at most one half
        total = stats.units.sum(1, keepdims=True)
        new["gating_coef"] = params["gating_coef"] + 2 * stats.gating_slope / total[..., None]
        weight = params["weight"] * np.exp(2 * (stats.units - stats.prior_units) / total)
    return new | {"weight": weight / weight.sum(1, keepdims=True)}


def log_constant(family: int, rows: Rows) -> float:
    """The part of the log-likelihood that no parameter changes."""
    y, each = rows.y, np.full(len(rows.y), -HALF_LOG_TAU if family == NORMAL else 0.0)
    if family == POISSON:
        each = -special.gammaln(y + 1)
    elif len(rows.trials):
        each = -np.log1p(rows.trials) - special.betaln(y + 1, rows.trials - y + 1)
    return float((by_unit(rows, each) * given(rows.frequency, 1)).sum())


def by_unit(rows: Rows, values: Array) -> Array:
    """Sums over each unit's rows, with their repeats, along the last axis."""
    if not len(rows.cluster):
        return values
    n, units = len(rows.cluster), rows.gating.shape[1]
    entries = given(rows.repeats, 1) * np.ones(n), rows.cluster.astype(int), np.arange(n + 1)
    sums = values.reshape(-1, n) @ sparse.csr_array(entries, shape=(n, units))
    return sums.reshape(*values.shape[:-1], units)


def linear_predictor(rows: Rows, params: Params) -> Array:
    """(batch, k, rows)."""
    _, coef, shared, *_ = _arrays(params)
    free, others = np.split(rows.design, [coef.shape[-1]])
    return coef @ free + (shared @ others + given(rows.offset, 0))[:, None]


def inverse_link(family: int, eta: Array) -> Array:
    """The mean of the response; for the binomial, of one trial."""
    return (special.expit, np.exp, np.positive)[family](eta)


def log_weights(rows: Rows, params: Params) -> Array:
    """(batch, k, units)."""
    log_weight, _, _, gating_coef, _ = _arrays(params)
    return special.log_softmax(log_weight[..., None] + gating_coef @ rows.gating, axis=1)


def log_joint(family: int, rows: Rows, params: Params) -> Array:
    """Log weight times density less constants, (batch, k, units). It is not the tuned pass."""
    eta = linear_predictor(rows, params)
    if family == NORMAL:
        sd = params["sd"][..., None]
        density = -0.5 * ((rows.y - eta) / sd) ** 2 - np.log(sd)
    elif family == POISSON:
        density = rows.y * eta - np.exp(np.minimum(eta, 600))
    else:
        density = rows.y * eta - given(rows.trials, 1) * np.logaddexp(0, eta)
    return log_weights(rows, params) + by_unit(rows, density)


def draw(family: int, rows: Rows, params: Params, rng: np.random.Generator) -> Array:
    """New responses, (batch, rows), with a new component for every unit."""
    log_weight = log_weights(rows, params)
    component = (log_weight + rng.gumbel(size=log_weight.shape)).argmax(1)
    if len(rows.cluster):
        component = component[:, rows.cluster.astype(int)]
    eta = np.take_along_axis(linear_predictor(rows, params), component[:, None], 1)[:, 0]
    if family == NORMAL:
        return rng.normal(eta, np.take_along_axis(params["sd"], component, 1))
    if family == POISSON:
        return rng.poisson(np.exp(np.minimum(eta, 40)))
    return rng.binomial(np.int64(given(rows.trials, 1)), special.expit(eta))
