"""A table in `mixzoo.exact`'s terms, laid out as rows of the categorical family."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mixzoo import columns
from mixzoo.arrays import Array, Params
from mixzoo.exact import toric
from mixzoo.families import categorical

_MAX_ENTRIES = 5_000_000


@dataclass(frozen=True, eq=False)
class Cells:
    """Every column of the reduced toric matrix, whether it was observed or not."""

    y: Array
    """(cells, items * levels)."""
    present: Array
    """Which levels each item has, (items, levels)."""
    log_states: Array
    """The log of the number of states in each cell."""
    names: pd.Index
    """An item shows its level, or if it has several variables, how many took each level."""

    @classmethod
    def of(cls, model: toric.Model) -> Cells:
        levels = np.array([levels for _, levels in model.groups])
        present = np.arange(levels.max()) < levels[:, None]
        if (cells := model.shape()[1]) * present.size > _MAX_ENTRIES:
            raise ValueError(
                f"This table has {cells:,} cells, but with its items and levels the limit is "
                f"{_MAX_ENTRIES // present.size:,}."
            )
        matrix = model.matrix()
        y = np.zeros((cells, present.size))
        y[:, present.ravel()] = matrix.T
        items = [
            [":".join(map(str, c)) if size > 1 else str(c.argmax()) for c in matrix[rows].T]
            for rows, (size, _) in zip(model.rows, model.groups, strict=True)
        ]
        names = pd.Index([" ".join(parts) for parts in zip(*items, strict=True)], name="cell")
        return cls(y, present, np.array([math.log(m) for m in model.multiplicities()]), names)

    def probability(self, params: Params, cells: Any = slice(None)) -> Array:
        """The chance that one observation falls in each of these cells, (batch, cells)."""
        return np.exp(categorical.log_density(self.y[cells], params) + self.log_states[cells])

    def find(self, new: Any) -> Array:
        """The positions of cells given by name, or as the index or column "cell" of a table."""
        if columns.is_table(new):
            table = columns.as_table(new)
            new = table.index if table.index.name == "cell" else columns.column(table, "cell")
        return columns.codes(columns.as_series(new, "cell").map(str), self.names)
