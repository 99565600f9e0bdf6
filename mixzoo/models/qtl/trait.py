"""A phenotype in standard units, and its fit at many loci."""

import math
from dataclasses import dataclass

import numpy as np

from mixzoo.arrays import Array
from mixzoo.families import locus
from mixzoo.kernels.elementary import HALF_LOG_TAU

LOG_TEN = math.log(10)


@dataclass(frozen=True, eq=False)
class Trait:
    """`values` are (y - centre) / scale, with mean 0 and variance 1."""

    values: Array
    centre: float
    scale: float
    floor: float
    """The least sd within a genotype, in standard units: half the smallest gap between values."""

    @classmethod
    def of(cls, y: Array) -> Trait:
        values = y - y.mean()
        values -= values.mean()  # what rounding left of a large offset
        scale = float(values.std())
        floor = np.clip(np.diff(np.unique(values)).min() / scale / 2, 1e-6, 0.5)
        return cls(values / scale, float(y.mean()), scale, float(floor))

    @property
    def null_log_likelihood(self) -> float:
        """That of one normal distribution, in the user's units."""
        return -len(self.values) * (HALF_LOG_TAU + 0.5 + math.log(self.scale))

    def profile(
        self, chance: Array, shuffles: Array | None = None, tolerance: float = 1e-9
    ) -> tuple[Array, Array, Array]:
        """What `locus.profile` gives for `shuffles` of the values, or for a batch of just them."""
        y = self.values[None] if shuffles is None else shuffles
        return locus.profile(y, np.ascontiguousarray(chance), self.floor**2, tolerance)
