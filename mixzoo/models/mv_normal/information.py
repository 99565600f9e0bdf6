"""Louis' formula for complete rows: what the hidden components take from the information.

The log of weight times density is linear in the products of u = (1, y - mean), so the missing
information is the variance over components of a score that is linear in those too.
"""

from itertools import combinations

import numpy as np

from mixzoo.arrays import Array, Params
from mixzoo.families import mv_normal
from mixzoo.families.mv_normal import Rows
from mixzoo.models.mv_normal.analysis import shares

_VALUES_AT_ONCE = 1_000_000
_SURE = 1e-10  # a row with less doubt than this between two components adds nothing


def moved_moments(moments: Array, shift: Array) -> Array:
    """Moments, (1, k, d + 1, d + 1), about means that lie `shift`, (batch, k, d), further on."""
    batch, k, d = shift.shape
    change = np.tile(np.eye(d + 1), (batch, k, 1, 1))
    change[..., 1:, 0] = -shift
    return change @ moments @ change.mT


def complete_value(params: Params, moments: Array) -> Array:
    """The expected complete-data log-likelihood, (batch,), up to a constant."""
    cov = params["cov"]
    level = np.log(params["weight"]) - np.linalg.slogdet(cov)[1] / 2
    excess = (mv_normal.score(moments, cov)[2] * cov).sum((2, 3))  # distances, less a constant
    return (moments[..., 0, 0] * level - excess).sum(1)


def products_variance(rows: Rows, params: Params) -> Array:
    """How the components' sums of products vary with the hidden labels, (k * m, k * m).

    The m products of a component are the lower triangle of u @ u.T. `params` is a batch of one.
    """
    (k, d), (y, frequency, label, _) = params["mean"].shape[1:], rows
    size = (d + 1) * (d + 2) // 2
    variance, step = np.zeros((k, size, k, size)), _VALUES_AT_ONCE // size + 1
    for first in range(0, y.shape[1], step):
        block, counts, known = (a[..., first : first + step] for a in (y, frequency, label))
        share = shares(mv_normal.row_terms(block, params, known)[0])[0][0]
        for pair in map(list, combinations(range(k), 2)):
            doubt = share[pair].prod(0) * (counts if len(counts) else 1)
            kept = np.flatnonzero(doubt > _SURE)
            gap = _products(block.take(kept, 1) - params["mean"][0, pair, :, None], doubt[kept])
            both = (gap @ gap.T).reshape(2, size, 2, size)
            for a, b in np.ndindex(2, 2):
                variance[pair[a], :, pair[b]] += both[a, :, b] * (1 if a == b else -1)
    return variance.reshape(k * size, -1)


def _products(offset: Array, weight: Array) -> Array:
    """From (2, d, n), the lower triangles of u @ u.T times root `weight`, (2 * m, n)."""
    _, d, n = offset.shape
    products = np.empty((2, (d + 1) * (d + 2) // 2, n))
    products[:, 0] = np.sqrt(weight)
    for a in range(1, d + 1):
        first = a * (a + 1) // 2
        np.multiply(offset[:, a - 1], products[:, 0], out=products[:, first])
        np.multiply(offset[:, :a], products[:, first, None], out=products[:, first + 1 :][:, :a])
    return products.reshape(2 * products.shape[1], n)
