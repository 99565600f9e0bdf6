"""Sampling weights and primary sampling units."""

from dataclasses import dataclass

import numpy as np

from mixzoo.arrays import Array


@dataclass(frozen=True, eq=False)
class Survey:
    """For each unit: its weight, scaled to a mean of one; how often it occurs; and its PSU."""

    weight: Array
    counts: Array
    psu: Array | None

    def of_trials(self, successes: Array, trials: Array) -> Survey:
        """The design of the same rows split into their successes, and then their failures."""
        psu = None if self.psu is None else np.tile(self.psu, 2)
        return Survey(np.tile(self.weight, 2), np.r_[successes, trials - successes], psu)

    def independent_totals(self, scores: Array) -> Array:
        """From the units' scores, (units, size), rows whose squares sum to the score's variance.

        PSUs count as drawn with replacement from one stratum. With none named, each unit is one.
        """
        weighted = scores * self.weight[:, None]
        if self.psu is None:
            draws, totals = self.counts.sum(), weighted * np.sqrt(self.counts)[:, None]
        else:
            totals = np.transpose([np.bincount(self.psu, s * self.counts) for s in weighted.T])
            draws = len(totals)
        return totals * np.sqrt(draws / max(draws - 1, 1))
