"""Items as users code them, and as the positions of their levels."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mixzoo import columns
from mixzoo.arrays import Array

MAX_LEVELS = 100
MISSING = -1
"""The code of a missing answer."""

_TRUTH = {"false": False, "true": True}


@dataclass(frozen=True, eq=False)
class Items:
    """The items' `names`, the `levels` of all of them together, and which each item has."""

    names: pd.Index
    levels: pd.Index
    present: Array
    """(items, levels)."""
    own: Sequence[list]
    """Each item's levels as its column holds them, in the order of `levels`."""
    missing: Collection[Any]

    @classmethod
    def of(cls, table: pd.DataFrame, missing: Collection[Any], counted: Array) -> Items:
        """The items in the columns of `table`, with the levels that its `counted` rows show."""
        own = [_levels(series[counted], missing) for _, series in table.items()]
        kind = _common_type(level for levels in own for level in levels)
        shown = [[kind(level) for level in levels] for levels in own]
        levels = pd.Index(_union(shown, [isinstance(each[0], str) for each in own]), name="level")
        order = [np.argsort(levels.get_indexer(each)) for each in shown]
        own = [[each[i] for i in places] for each, places in zip(own, order, strict=True)]
        names = table.columns if table.columns.dtype.kind in "iu" else table.columns.map(str)
        present = np.array([levels.isin(each) for each in shown])
        return cls(pd.Index(list(names), name="item"), levels, present, own, missing)

    @cached_property
    def sizes(self) -> Array:
        """How many levels each item has."""
        return self.present.sum(1)

    def read(self, table: pd.DataFrame, counted: Array | bool = True) -> Array:
        """Each answer's position among its item's levels, (rows, items), or `MISSING`."""
        codes = np.empty((len(self.names), len(table)), np.int8)
        for name, levels, row in zip(self.names, self.own, codes, strict=True):
            series = columns.column(table, name)
            place, values = pd.factorize(series)
            known = {None: MISSING} | {_key(level): i for i, level in enumerate(levels)}
            found = [known.get(_key(_answer(v, self.missing)), -2) for v in values]
            row[:] = np.array([*found, MISSING])[place]
            cause = f"is not among the levels fitted: {', '.join(map(str, levels))}"
            columns.refuse(series, (row == -2) & counted, cause)
        return np.maximum(codes.T, MISSING)

    def write(
        self, codes: Array, index: pd.Index | None = None, whole: bool = False
    ) -> pd.DataFrame:
        """The inverse of `read`. If `whole`, the table also keeps the levels that no row shows.

        That takes a categorical column, as do text and booleans with gaps.
        """
        table: dict[Any, Any] = {}
        for name, levels, column in zip(self.names, self.own, codes.T, strict=True):
            values, gaps = np.array(levels), column.min(initial=0) < 0
            unseen = whole and not np.bincount(column + 1, minlength=len(levels) + 1)[1:].all()
            if unseen or values.dtype.kind == "U" or (gaps and values.dtype == bool):
                table[name] = pd.Categorical.from_codes(column, levels)
            else:
                table[name] = (np.append(values, np.nan) if gaps else values)[column]
        return pd.DataFrame(table, index)

    def position(self, level: Any) -> Array:
        """Where each item has this level, (items,), or `MISSING` if it lacks it."""
        wanted, keys = _key(_answer(level, ())), ([_key(v) for v in own] for own in self.own)
        return np.array([own.index(wanted) if wanted in own else MISSING for own in keys])


def distinct(codes: Array, frequency: Array) -> tuple[Array, Array, Array]:
    """The distinct rows of `codes` in order, their total frequencies, and which each row is."""
    key, span = np.zeros(len(codes), np.int64), 1
    for column in codes.T:
        base = int(column.max(initial=0)) + 2
        if span * base >= 2**62:
            key, span = np.unique(key, return_inverse=True)[1], len(codes)
        key, span = key * base + column + 1, span * base
    _, first, inverse = np.unique(key, return_index=True, return_inverse=True)
    return codes[first], np.bincount(inverse, frequency, len(first)), inverse


def _levels(series: pd.Series, missing: Collection[Any]) -> list:
    """A column's distinct answers, all of one type. A categorical one keeps all, in order."""
    values = series.cat.categories if series.dtype == "category" else series.dropna().unique()
    if series.dtype.kind in "mMc":
        columns.refuse(series, series.notna(), "is not a label or a real number")
    if series.dtype.kind == "f":
        columns.refuse(series, series.isin([np.inf, -np.inf]), "is infinite")
    if len(values) > MAX_LEVELS:
        raise ValueError(
            f"Column {series.name!r} has {len(values):,} different values, and an item can have at "
            f"most {MAX_LEVELS}. Group them, or leave the column out by naming the `items`."
        )
    answers = [answer for value in values if (answer := _answer(value, missing)) is not None]
    if not answers or not series.count():
        raise ValueError(f"Column {series.name!r} has no answers. Leave it out.")
    if not any(isinstance(_key(answer), str) for answer in answers):  # numbers in a text column
        answers = [_plain(_key(answer)) for answer in answers]
    levels = list(map(_common_type(answers), {_key(a): a for a in answers}.values()))
    return levels if series.dtype == "category" and isinstance(levels[0], str) else sorted(levels)


def _union(shown: Sequence[list], is_text: Sequence[bool]) -> list:
    """All items' levels: sorted, unless categories of text have an order of their own."""
    union = list(dict.fromkeys(v for each in sorted(shown, key=len, reverse=True) for v in each))
    texts = (each for each, text in zip(shown, is_text, strict=True) if text)
    stated = any(sorted(each, key=union.index) != sorted(each) for each in texts)
    return union if stated else sorted(union)


def _common_type(levels: Iterable[Any]) -> type:
    kinds = set(map(type, levels))
    return next(kind for kind in (str, float, int, bool) if kind in kinds)


def _answer(value: Any, missing: Collection[Any]) -> Any:
    """A plain Python value, or None if it stands for no answer."""
    value = _plain(value)
    return None if value == "" or _key(value) in [_key(_plain(m)) for m in missing] else value


def _plain(value: Any) -> Any:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, float | np.floating):
        # Rounded, so that float32 and float64 name the same level.
        return int(value) if float(value).is_integer() else float(f"{value:.7g}")
    return str(value).strip()


def _key(answer: Any) -> Any:
    """What answers are matched on, so that True, "TRUE", 1 and "1" are the same."""
    if not isinstance(answer, str):
        return answer
    if answer.lower() in _TRUTH:
        return _TRUTH[answer.lower()]
    try:
        return float(answer) if answer[-1:].isdigit() else answer
    except ValueError:
        return answer
