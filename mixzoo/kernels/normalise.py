"""The block normaliser: the E-step that every row-wise family shares."""

import numpy as np

from mixzoo.arrays import Array
from mixzoo.kernels.elementary import exp_nonpositive, larger, log_positive
from mixzoo.kernels.jit import borrowing, kernel
from mixzoo.kernels.lanes import WIDTH, aligned

NO_FREQUENCY = np.empty(0)
"""Stands for frequencies of one, with no array of ones to store or read."""

_LOWEST = float(np.finfo(np.float64).min)


@kernel
def block_buffers(components: int) -> tuple[Array, Array]:
    """`joint` and `scratch` for `normalise`.

    A block is short enough to stay in the L1 cache, and for `components ** rows` to be finite.
    """
    rows = min(480, int(1000 / np.log2(components + 0.01)) // 32 * 32)
    return aligned(components, rows - WIDTH), aligned(2, rows - WIDTH)


@borrowing
def _exponentiate(joint: Array, n: int, top: Array, total: Array) -> None:
    """`joint` becomes exp(joint - top), where `top` is a row's largest and `total` the new sum."""
    for i in range(n):
        top[i], total[i] = _LOWEST, 0.0  # from -inf, an impossible row would give NaN
    for k in range(len(joint)):
        row = joint[k]
        for i in range(n):
            top[i] = larger(top[i], row[i])
    for k in range(len(joint)):
        row = joint[k]
        for i in range(n):
            row[i] = exp_nonpositive(row[i] - top[i])
            total[i] += row[i]


@borrowing
def _exponentiate_pair(first: Array, second: Array, n: int, top: Array, total: Array) -> None:
    """The same with one exponential a row."""
    for i in range(n):
        a, b = first[i], second[i]
        high, low = (a, b) if a > b else (b, a)
        top[i] = level = larger(_LOWEST, high)
        more = 0.0 if high < level else 1.0 if high - level == 0.0 else np.nan
        less = exp_nonpositive(low - level)
        first[i], second[i] = (more, less) if a > b else (less, more)
        total[i] = more + less


@borrowing
def normalise(joint: Array, n: int, frequency: Array, scratch: Array) -> float:
    """Turn log joint densities into responsibilities times frequency; return the log-likelihood.

    `joint` is (components, block) and is changed in place; only its first `n` columns count.
    `frequency` is (n,) or empty, and `scratch` is (2, block).
    """
    top, total = scratch[0], scratch[1]
    if len(joint) == 2:
        _exponentiate_pair(joint[0], joint[1], n, top, total)
    else:
        _exponentiate(joint, n, top, total)
    log_likelihood, product = 0.0, 1.0
    if len(frequency):
        for i in range(n):
            log_total = log_positive(total[i]) if total[i] > 0.0 else -np.inf
            log_likelihood += frequency[i] * (top[i] + log_total) if frequency[i] else 0.0
            total[i] = frequency[i] / total[i] if frequency[i] else 0.0
    else:
        for i in range(n):
            log_likelihood += top[i]
            product *= total[i]  # one log a block, not one a row
            total[i] = 1.0 / total[i]
    for k in range(len(joint)):
        row = joint[k]
        for i in range(n):
            row[i] *= total[i]
    return log_likelihood + np.log(product)
