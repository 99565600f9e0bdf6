"""Checks on what users pass in. Each error names the column, the row and the cause."""

from collections.abc import Hashable, Iterable, Mapping
from numbers import Integral
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import xarray as xr

from mixzoo.arrays import Array

MAX_VALUE, MAX_COUNT = 1e100, 1e15  # squares stay finite, and whole numbers exact


def is_table(data: Any) -> bool:
    """Whether the data have named columns."""
    return hasattr(data, "columns") or isinstance(data, Mapping) or _is_labelled_array(data)


def _is_labelled_array(data: Any) -> bool:
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    return isinstance(data, xr.DataArray) and data.ndim == 2 and data.dims[1] in data.coords


def as_table(data: Any) -> pd.DataFrame:
    """A pandas frame from anything that `is_table`. Numbers held as objects become numbers."""
    if not is_table(data):
        raise TypeError(f"The data must be a table with named columns, not {type(data).__name__}.")
    if isinstance(data, xr.Dataset):
        data = data.to_dataframe().reset_index() if len(data.sizes) > 1 else data.to_dataframe()
    elif isinstance(data, xr.DataArray):
        data = data.to_pandas()
    elif hasattr(data, "columns") and not isinstance(data, pd.DataFrame):
        data = {name: np.asarray(data[name]) for name in data.columns}
    table = pd.DataFrame(data).infer_objects()
    for i in np.flatnonzero([dtype.kind == "O" for dtype in table.dtypes]):
        if pd.api.types.infer_dtype(table.iloc[:, i]) == "decimal":  # as databases give them
            table.isetitem(i, table.iloc[:, i].astype(float))
    return table


def new_values(new: Any, name: Hashable) -> pd.Series:
    """A vector, or of a table its only column or else the column `name`."""
    if is_table(new):
        table = as_table(new)
        new = table if table.shape[1] == 1 else column(table, name)
    return as_series(new, "new")


def column(table: pd.DataFrame, name: Hashable) -> pd.Series:
    """The column `name`, in any letter case if none has that exact name."""
    found = matching(name, table.columns)
    if len(found) != 1:
        columns = ", ".join(repr(c) for c in table.columns[:30])
        problem = "more than one column" if found else "no column"
        raise ValueError(f"There is {problem} named {name!r}. The columns are {columns}.")
    return table[found[0]]


def matching(name: Any, candidates: Iterable[Any]) -> list[Any]:
    """The candidates equal to `name`, or else those that are equal once `folded`."""
    candidates = list(candidates)
    exact = [c for c in candidates if c == name]
    return exact or [c for c in candidates if folded(c) == folded(name)]


def folded(name: Any) -> str:
    """A name without its letter case, padding, or the difference between spaces and underscores."""
    return "_".join(normalize("NFC", str(name)).casefold().split())


def as_series(values: Any, default_name: str) -> pd.Series:
    """A vector, or a table with one column, as a named Series. It may share the user's memory."""
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if not isinstance(values, pd.Series):
        if np.ma.is_masked(values):
            values = np.ma.filled(values.astype(float), np.nan)
        array = np.atleast_1d(np.asarray(values))
        if array.shape[1:] not in ((), (1,)):
            raise ValueError(f"{default_name} must be one column of values, not {array.shape}.")
        values = pd.Series(array.ravel(), name=getattr(values, "name", None) or None, copy=False)
    name = default_name if values.name is None else str(values.name)
    return pd.Series(values.array, values.index, name=name, copy=False)


def refuse(series: pd.Series, bad: Any, cause: str) -> None:
    """Raise a ValueError about the first row of `series` where `bad` is true, if there is one."""
    rows = np.flatnonzero(bad)
    if len(rows):
        value = series.iloc[rows[0]]
        shown = "the value" if pd.isna(value) else repr(value) if isinstance(value, str) else value
        others = f" (as in {len(rows) - 1} more rows)" if len(rows) > 1 else ""
        place = f"{series.index.name or 'row'} {series.index[rows[0]]}"
        raise ValueError(f"Column {series.name!r}, {place}: {shown} {cause}{others}.")


def numbers(series: pd.Series) -> pd.Series:
    """A read-only float64 copy of a column whose values are all finite numbers."""
    refuse(series, series.isna(), "is missing (NaN)")
    parsed = series
    if series.dtype.kind in "mMc":
        refuse(series, np.ones(len(series), bool), "is not a real number")
    if series.dtype.kind not in "iufb":
        parsed = pd.to_numeric(series.astype(object), errors="coerce")
        refuse(series, parsed.isna(), "is not a number")
    values = parsed.to_numpy(dtype=float, copy=True)
    if too_large(values):
        refuse(series, np.isinf(values), "is infinite")
        refuse(series, np.abs(values) > MAX_VALUE, "is beyond ±10¹⁰⁰")
    values.flags.writeable = False
    return pd.Series(values, series.index, name=series.name, copy=False)


def too_large(values: Array, axis: int = 0) -> Array:
    """Whether any value along `axis` is beyond `MAX_VALUE`, apart from NaN."""
    low, high = (extreme.reduce(values, axis, initial=0) for extreme in (np.fmin, np.fmax))
    return np.maximum(-low, high) > MAX_VALUE


def nonnegative(series: pd.Series) -> pd.Series:
    """As `numbers`, for values that cannot be negative."""
    values = numbers(series)
    refuse(values, values < 0, "is negative")
    return values


def whole_counts(series: pd.Series) -> pd.Series:
    """As `numbers`, for counts."""
    values = nonnegative(series)
    refuse(values, values % 1 != 0, "is not a whole number")
    refuse(values, values > MAX_COUNT, "is above 10¹⁵")
    return values


def frequencies(frequency: Any, y: pd.Series) -> Array:
    """How often each value of `y` occurs."""
    counts = whole_counts(as_series(frequency, "frequency")).to_numpy()
    if len(counts) != len(y):
        raise ValueError(f"frequency has {len(counts)} values, but {y.name!r} has {len(y)}.")
    return counts


def labels(series: pd.Series) -> pd.Series:
    """A copy of a column of labels, as numbers if all are numbers, and otherwise as text."""
    refuse(series, series.isna(), "is missing")
    values = series.astype(object).infer_objects()
    if values.dtype.kind not in "iuf":
        values = values.astype(str).str.strip()
        refuse(series, values == "", "is empty")
    return values


def codes(series: pd.Series, levels: pd.Index) -> Array:
    """The position of each label among `levels`."""
    found = levels.get_indexer(labels(series))
    refuse(series, found < 0, f"is not among those fitted: {', '.join(map(str, levels[:30]))}")
    return found


def whole_number(name: str, value: Any, lowest: int, highest: int) -> int:
    """An argument that must be an integer in a range."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise ValueError(f"{name} must be a whole number, not {value!r}.")
    if not lowest <= int(value) <= highest:
        raise ValueError(f"{name} must be from {lowest:,} to {highest:,}, not {value}.")
    return int(value)


def bounds(name: str, pair: Any) -> tuple[float, float]:
    """An argument that must be (lower, upper), where None, "none" or "" stands for no bound."""
    try:
        ends = zip(pair, (-np.inf, np.inf), strict=True)
        lower, upper = (limit if folded(end) in ("", "none") else float(end) for end, limit in ends)
    except TypeError, ValueError:
        raise ValueError(f"{name} must be (lower, upper), not {pair!r}.") from None
    if not lower < upper:
        raise ValueError(f"{name} must run upwards, not from {lower:g} to {upper:g}.")
    return lower, upper
