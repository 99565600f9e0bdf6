"""Rows in Dask chunks or in a memory map, as tables that are read one at a time."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.inference import blocks


def is_dask(data: Any) -> bool:
    """Whether these are Dask data or a mapping that holds some, judged without importing Dask."""
    if isinstance(data, Mapping):
        return any(map(is_dask, data.values()))
    return type(data).__module__.startswith("dask")


def is_chunked(data: Any) -> bool:
    """As `is_dask`, or else backed by a file. The copy of a memory map keeps only its type."""
    if isinstance(data, Mapping):
        return any(map(is_chunked, data.values()))
    return is_dask(data) or (isinstance(data, np.memmap) and data.filename is not None)


@dataclass(frozen=True, eq=False)
class Chunks:
    """Members, each a table or a column, that lie side by side and are cut at the same rows."""

    members: dict[Hashable, Any]
    parts: list[tuple]
    """For each chunk, every member's rows: a view, or a Dask `Delayed`."""
    edges: list[int]

    @classmethod
    def of(cls, members: Mapping[Hashable, Any]) -> Chunks:
        """The names label those members that have no labels of their own."""
        members = {name: _checked(name, data) for name, data in members.items()}
        lead = next(filter(is_dask, members.values()), None)
        if lead is None:
            edges = [0, *(cut.stop for cut in blocks.cuts(len(next(iter(members.values())))))]
        else:
            edges = [0, *accumulate(_lengths(lead))]
        if not edges[-1]:
            raise ValueError("The data have no rows to fit.")
        cut = [_delayed(m) if m is lead else _cut(name, m, edges) for name, m in members.items()]
        return cls(members, list(zip(*cut, strict=True)), edges)

    def __len__(self) -> int:
        return self.edges[-1]

    def keeping(self, names: Sequence[Hashable]) -> Chunks:
        """A Dask frame then reads only these columns, where its source allows."""
        name, lead = next(iter(self.members.items()))
        if not _is_frame(lead) or lead.ndim == 1:
            return self
        used = [column for column in lead.columns if str(column) in map(str, names)]
        return (
            self if len(used) == len(lead.columns) else self.of(self.members | {name: lead[used]})
        )

    def map[T](self, function: Callable[[pd.DataFrame, int], T]) -> list[T]:
        """`function` of each chunk that has rows, and of the position of its first row."""
        task = partial(_apply, function, list(self.members))
        spans = zip(pairwise(self.edges), self.parts, strict=True)
        jobs = [(first, *parts) for (first, stop), parts in spans if stop > first]
        if not is_dask(self.members):
            return blocks.threaded(lambda job: task(*job), jobs)
        import dask

        # One node for all chunks, so that what `function` holds travels once to each worker.
        shared = dask.delayed([task], traverse=False)
        return list(dask.compute(*(dask.delayed(_call)(shared, *job) for job in jobs)))

    def total(self, function: Callable[[pd.DataFrame], Any]) -> Any:
        """The sum of `function` over all rows: one reduction, always in the same order."""
        return blocks.added(self.map(partial(_by_blocks, function)))


def _is_frame(data: Any) -> bool:
    """A Dask frame or series, as against an array."""
    return hasattr(data, "map_partitions")


def _checked(name: Hashable, data: Any) -> Any:
    data = data if is_chunked(data) else np.asarray(data)
    if data.ndim not in (1, 2):
        raise ValueError(f"{name} must have one or two dimensions, not {data.ndim}.")
    return data


def _delayed(data: Any) -> list:
    if _is_frame(data):
        return data.to_delayed()
    return list((data.rechunk({1: -1}) if data.ndim == 2 else data).to_delayed().ravel())


def _lengths(data: Any) -> Sequence[int]:
    if not (_is_frame(data) or np.isnan(data.shape[0])):
        return data.chunks[0]
    import dask

    return dask.compute(*map(dask.delayed(len), _delayed(data)))


def _cut(name: Hashable, data: Any, edges: list[int]) -> list:
    """A member's rows between these edges."""
    if is_dask(data):
        data = data.to_dask_array() if _is_frame(data) else data
        data = data.copy().compute_chunk_sizes() if np.isnan(data.shape[0]) else data
    if len(data) != edges[-1]:
        raise ValueError(f"{name} has {len(data)} values, but the data have {edges[-1]} rows.")
    if is_dask(data):
        return _delayed(data.rechunk({0: tuple(np.diff(edges).tolist())}))
    return [np.asarray(data[first:stop]) for first, stop in pairwise(edges)]


def _call(shared: list[Callable[..., Any]], *job: Any) -> Any:
    return shared[0](*job)


def _apply(function: Callable[..., Any], names: list[Hashable], first: int, *parts: Any) -> Any:
    table, *others = map(_table, names, parts, strict=True)
    # Each partition of a file counts its rows from zero, which would misplace an error.
    if table.index.name is None and table.index.equals(pd.RangeIndex(len(table))):
        table = table.set_axis(pd.RangeIndex(first, first + len(table)))
    if others:
        table = pd.concat([table, *(other.set_axis(table.index) for other in others)], axis=1)
    with np.errstate(all="ignore"):  # as in the engine, whose setting reaches no other process
        return function(table, first)


def _table(name: Hashable, part: Any) -> pd.DataFrame:
    if isinstance(part, pd.DataFrame):
        return part
    if isinstance(part, pd.Series):
        return part.to_frame(name if part.name is None else part.name)
    if part.dtype.names:
        return pd.DataFrame({field: part[field] for field in part.dtype.names}, copy=False)
    wide = part.ndim == 2 and part.shape[1] != 1
    names = [f"x{a}" for a in range(part.shape[1])] if wide else [name]
    return pd.DataFrame(part, columns=names, copy=False)


def _by_blocks(function: Callable[[pd.DataFrame], Any], table: pd.DataFrame, first: int) -> Any:
    """However large the user's chunks are, temporaries stay small."""
    return blocks.added(function(table.iloc[cut]) for cut in blocks.cuts(len(table)))
