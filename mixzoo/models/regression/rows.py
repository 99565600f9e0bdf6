"""Operations on the family's `Rows`: picking, merging and regrouping them."""

from typing import Any

import numpy as np
import pandas as pd

from mixzoo.arrays import Array
from mixzoo.families.regression import ABSENT, Rows, given
from mixzoo.kernels.runs import distinct

_BY_ROW = ("y", "trials", "offset", "cluster", "repeats")


def _pick(rows: Rows, row: Array | slice, unit: Array | slice) -> Rows:
    vectors = {name: v[row] for name in _BY_ROW if len(v := getattr(rows, name))}
    return rows._replace(
        **vectors,
        design=np.ascontiguousarray(rows.design[:, row]),
        gating=np.ascontiguousarray(rows.gating[:, unit]),
        frequency=rows.frequency[unit] if len(rows.frequency) else ABSENT,
    )


def take_units(rows: Rows, units: Any) -> Rows:
    """These units, with all their rows. Clusters must be given in increasing order."""
    if not len(rows.cluster):
        return _pick(rows, units, units)
    taken = _pick(rows, np.flatnonzero(np.isin(rows.cluster, units)), units)
    return taken._replace(cluster=np.searchsorted(units, taken.cluster).astype(float))


def unclustered(rows: Rows) -> Rows:
    """Each row as a unit of its own."""
    if not len(rows.cluster):
        return rows
    spread = _pick(rows, slice(None), rows.cluster.astype(int))
    return spread._replace(cluster=ABSENT, repeats=ABSENT, frequency=row_counts(rows))


def row_counts(rows: Rows) -> Array:
    """How much each row counts, (rows,)."""
    counts = np.ones(rows.gating.shape[1]) * given(rows.frequency, 1)
    if len(rows.cluster):
        return counts[rows.cluster.astype(int)] * given(rows.repeats, 1)
    return counts


def single_trials(rows: Rows) -> Rows:
    """Binomial rows as trials that each have their own component: successes, then failures."""
    n, counts = len(rows.y), given(rows.frequency, 1)
    twice = np.tile(np.arange(n), 2)
    frequency = np.r_[counts * rows.y, counts * (given(rows.trials, 1) - rows.y)]
    y = np.repeat([1.0, 0.0], n)
    return _pick(rows, twice, twice)._replace(y=y, trials=ABSENT, frequency=frequency)


def collapse(rows: Rows) -> Rows:
    """The same likelihood from fewer rows: identical ones merged, and none that never occurs."""
    name = "repeats" if len(rows.cluster) else "frequency"
    counts, n = getattr(rows, name), len(rows.y)
    keys = [*rows.design, rows.y, rows.trials, rows.offset]
    pattern = _patterns([rows.cluster, *keys] if len(rows.cluster) else [*keys, *rows.gating])
    if pattern is None and counts.all():
        return rows
    pattern = np.arange(n) if pattern is None else pattern
    totals = np.bincount(pattern, counts if len(counts) else None).astype(float)
    example = np.empty(len(totals), int)
    example[pattern] = np.arange(n)
    kept = example[totals > 0]
    merged = _pick(rows, kept, slice(None) if len(rows.cluster) else kept)
    return merged._replace(**{name: totals[totals > 0]})


def _patterns(keys: list[Array]) -> Array | None:
    """A code for each distinct row, or None as soon as merging is seen to save little."""
    codes, enough = np.zeros(len(keys[0]), int), max(0.8 * len(keys[0]), 1000)
    for key in keys:
        if len(key) and key.min() < key.max():
            if distinct(np.sort(key))[0] > enough:  # far quicker to learn than codes are
                return None
            own, values = pd.factorize(key)
            codes, patterns = pd.factorize(codes * len(values) + own)
            if len(patterns) > enough:
                return None
    return codes
