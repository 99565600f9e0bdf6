"""Leave-one-out cross-validation by Pareto-smoothed importance sampling (Vehtari et al. 2024).

The estimates are ArviZ's. It smooths one row at a time, from an array of all draws by all rows.
Only a row's lowest log-likelihoods are smoothed, so here the draws pass by, and those are kept.
"""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
from scipy.special import boxcox, softmax

from mixzoo.arrays import Array, stacked
from mixzoo.inference.blocks import threaded

_ROWS_AT_ONCE = 128
_PRIOR_ROWS = 10  # the weight of the prior guess that the Pareto shape is one half


def leave_one_out(batches: Iterable[Array], draws: int, efficiency: float) -> Array:
    """Each row's log density when left out, its Pareto k, and that density when in, (3, rows).

    `batches` are log-likelihoods, (any, rows), of `draws` draws in all. `efficiency` is the
    effective share of those.
    """
    tail = int(3 * (draws / efficiency) ** 0.5) if draws * efficiency > 225 else draws // 5
    if tail < 5:
        raise ValueError(f"LOO needs at least 25 draws, not {draws}.")
    states: list[tuple[Array, Array]] = []
    for batch in _at_least(2 * tail, batches):
        parts = np.split(batch, range(_ROWS_AT_ONCE, batch.shape[1], _ROWS_AT_ONCE), axis=1)
        states = states or [(part.T[:, :0], np.full((2, part.shape[1]), -np.inf)) for part in parts]
        threaded(partial(_absorb, states, parts, tail), range(len(parts)))
    with np.errstate(all="ignore"):  # a tail of equal values has no shape
        return np.array(stacked(threaded(partial(_estimate, draws), states)))


def _at_least(count: int, batches: Iterable[Array]) -> Iterator[Array]:
    waiting = []
    for batch in batches:
        waiting.append(batch)
        if sum(map(len, waiting)) >= count:
            joined, waiting = np.vstack(waiting), []
            yield joined
    if waiting:
        yield np.vstack(waiting)


def _absorb(states: list[tuple[Array, Array]], parts: list[Array], tail: int, i: int) -> None:
    """Keep each row's `tail + 1` lowest values, and the log sums of exp(∓value) over the rest."""
    lowest, sums = states[i]
    values = np.ascontiguousarray(np.hstack([lowest, parts[i].T]))
    values.partition(tail, axis=1)
    rest = values[:, tail + 1 :]
    states[i] = values[:, : tail + 1].copy(), np.logaddexp(sums, [_log_sum(-rest), _log_sum(rest)])


def _log_sum(logs: Array) -> Array:
    top = logs.max(1)
    return top + np.log(np.exp(logs - top[:, None]).sum(1))


def _estimate(draws: int, state: tuple[Array, Array]) -> tuple[Array, Array, Array]:
    """The weights are 1 / likelihood, so a draw that is not smoothed adds one to the numerator."""
    lowest, sums = state
    raw = np.sort(-lowest)
    top, count = raw[:, -1], raw.shape[1] - 1
    weights = np.exp(raw - top[:, None])
    shape, scale = _pareto(weights[:, 1:] - weights[:, :1])
    odds = count / (count - 0.5 - np.arange(count))
    fitted = np.minimum(weights[:, :1] + scale[:, None] * boxcox(odds, shape[:, None]), 1)
    logs = raw.copy()
    np.copyto(logs[:, 1:], np.log(fitted) + top[:, None], where=np.isfinite(shape)[:, None])
    numerator = np.logaddexp(np.log(draws - count - 1), _log_sum(logs - raw))
    left_in = np.logaddexp(sums[1], _log_sum(lowest)) - np.log(draws)
    return numerator - np.logaddexp(sums[0], _log_sum(logs)), shape, left_in


def _pareto(excess: Array) -> tuple[Array, Array]:
    """Zhang and Stephens' estimates of the shape and scale, for sorted rows. NaN if many tie."""
    count = excess.shape[1]
    points, quartile = 30 + int(count**0.5), excess[:, int(count / 4 - 0.5)]
    grid = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    rates = grid / (3 * quartile[:, None]) + 1 / excess[:, -1:]
    shapes = np.transpose([np.log1p(-rate[:, None] * excess).mean(1) for rate in rates.T])
    rate = np.vecdot(rates, softmax(count * (np.log(-rates / shapes) - shapes - 1), axis=1))
    shape = np.log1p(-rate[:, None] * excess).mean(1)
    shrunk = np.nan_to_num((count * shape + _PRIOR_ROWS / 2) / (count + _PRIOR_ROWS), nan=np.inf)
    return np.where(quartile > excess[:, 0], shrunk, np.nan), -shape / rate
