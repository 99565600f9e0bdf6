"""The result of sequential updating."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mixzoo import columns
from mixzoo.arrays import Array
from mixzoo.dynamic.model import MAX_TIMES, DynamicModel
from mixzoo.dynamic.updating import Sample, effective, log_prior, look_back, update
from mixzoo.models.base import Seed
from mixzoo.results.fit import LEVEL, settle_seed, tails
from mixzoo.words import counted, listing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORECAST_DRAWS = 4  # for each draw of the filter
_FEW = 25  # effective draws
_SUMMARY = ["mean", "sd", "lower", "median", "upper"]


@dataclass(frozen=True, repr=False, eq=False)
class Filtered:
    """Each time's state given the observations so far. A `t` is a position in `y`.

    Tables have the `mean`, `sd`, `median`, and a 95% interval from `lower` to `upper`.

    >>> run = mz.dynamic.first_order().filter([0.5, 1.1, 2.0], seed=1)
    >>> run.states.shape, run.forecast(2).index.tolist()
    ((3, 5), [3, 4])
    """

    model: DynamicModel
    y: pd.Series
    draws: int
    seed: int
    samples: list[Sample]
    """Weighted states for each time: `x`, (draws, states), and `weight`, (draws,)."""

    @classmethod
    def of(cls, model: DynamicModel, y: pd.Series, draws: int, seed: Seed) -> Filtered:
        """What `model.filter` returns."""
        run = cls(model, y, draws, settle_seed(seed), [])
        rng = np.random.default_rng(run.seed)
        with np.errstate(all="ignore"):  # proposals stray outside the states' support
            for t, value in enumerate(y):
                run.samples.append(update(model, run._before(t), value, t, draws, rng))
        return run

    def _before(self, t: int) -> Sample:
        return (
            self.samples[t - 1] if t else Sample(np.zeros((1, len(self.model.states))), np.ones(1))
        )

    def _time(self, t: int, beyond: int = 0) -> int:
        return columns.whole_number("t", t, 0, len(self.y) - 1 + beyond)

    def _ahead(self, t: int, steps: int) -> list[Array]:
        """Draws of the states at `t` and after, given the observations before `t`."""
        rng = np.random.default_rng([self.seed, t, 1])
        states = [self._before(t).pick(_FORECAST_DRAWS * self.draws, rng)]
        for time in range(t, t + steps):
            states.append(self.model.draw_states(states[-1], time, rng))
        return states[1:]

    def _forecasts(self, t: int, steps: int) -> list[list[float]]:
        rng, states = np.random.default_rng([self.seed, t, 2]), enumerate(self._ahead(t, steps), t)
        drawn = (self.model.draw_observations(x, time, rng) for time, x in states)
        return [_summary(y, np.full(len(y), 1 / len(y))) for y in drawn]

    @cached_property
    def _log_densities(self) -> Array:
        return np.where(self.y.isna(), np.nan, [sample.log_evidence for sample in self.samples])

    @property
    def log_evidence(self) -> float:
        """The log density of all the observations."""
        return float(np.nansum(self._log_densities))

    @cached_property
    def _hindsight(self) -> Array:
        """Each sample's effective size when it is weighted by all the observations."""
        weight, sizes = self.samples[-1].weight, [self.samples[-1].ess]
        with np.errstate(all="ignore"):
            for t in range(len(self.y) - 1, 0, -1):
                weight = look_back(self.model, self.samples[t - 1], self.samples[t].x, weight, t)
                sizes.append(effective(weight))
        return np.array(sizes[::-1])

    @property
    def std_error(self) -> float:
        """The Monte Carlo error of `log_evidence`, as if draws were independent: so cautious."""
        return float(np.sqrt(np.maximum(1 / self._hindsight - 1 / self.draws, 0).sum()))

    @property
    def health(self) -> list[str]:
        """Findings in plain words; empty when all is well."""
        if not (thin := self._hindsight < _FEW).any():
            return []
        return [
            f"The answer rests on as few as {counted(self._hindsight.min(), 'effective draw')} of "
            f"the state at {listing(self.y.index[thin])}, so do not trust the evidence, or the "
            "states soon after. Later values are far from what the model expected, or a state "
            "hardly evolves. Use heavier tails, more evolution noise, or more draws."
        ]

    @property
    def states(self) -> pd.DataFrame:
        """A row for each time. With several states, the columns are grouped under their names."""
        tables = {
            name: pd.DataFrame(
                [_summary(s.x[:, i], s.weight) for s in self.samples], self.y.index, _SUMMARY
            )
            for i, name in enumerate(self.model.states)
        }
        return pd.concat(tables, axis=1) if len(tables) > 1 else tables[self.model.states[0]]

    @property
    def one_step(self) -> pd.DataFrame:
        """The forecast of each observation from those before it, and its `log_density` there."""
        rows = [self._forecasts(t, 1)[0] for t in range(len(self.y))]
        return pd.DataFrame(rows, self.y.index, _SUMMARY).assign(log_density=self._log_densities)

    def forecast(self, steps: int = 1) -> pd.DataFrame:
        """The next `steps` observations, by their `t`."""
        steps, end = columns.whole_number("steps", steps, 1, MAX_TIMES // 100), len(self.y)
        index = pd.RangeIndex(end, end + steps, name="t")
        return pd.DataFrame(self._forecasts(end, steps), index, _SUMMARY)

    def density(self, t: int, states: Any) -> Array:
        """The filtered density at time `t` of some `states`: (n,), or (n, states) for several."""
        t, x = self._time(t), np.asarray(states, float).reshape(-1, len(self.model.states))
        with np.errstate(all="ignore"):
            density = log_prior(self.model, self._before(t), x, t)
            possible = np.isfinite(density)
            density[possible] += self.model.log_observation(self.y.iloc[t], x[possible], t)
        return np.exp(density - self.samples[t].log_evidence)

    def forecast_density(self, t: int, values: Any) -> Array:
        """The density of `values`, (n,), as the observation at `t`, up to one past the end."""
        t, y = self._time(t, 1), columns.numbers(columns.as_series(values, "values")).to_numpy()
        return np.exp(self.model.log_observation(y[:, None], self._ahead(t, 1)[0], t)).mean(1)

    def plot(self, truth: Any = None) -> "Figure":
        """The observations with their forecasts, and each state's filtered distribution.

        `truth` is a table with a column for each state, as `model.simulate` gives.
        """
        from mixzoo.dynamic.figures import draw_run
        from mixzoo.reporting.style import show

        return show(lambda figure: draw_run(figure, self, truth))

    def __repr__(self) -> str:
        evidence = f"log evidence {self.log_evidence:.2f} ± {self.std_error:.2f}"
        table = self.states.to_string(float_format="{:.4g}".format, max_rows=10)
        heading = f"Filtered over {counted(len(self.y), 'time')}: {evidence}"
        return "\n".join([heading, table, *(f"! {finding}" for finding in self.health)])


def _summary(values: Array, weight: Array) -> list[Any]:
    mean, (low, high) = weight @ values, tails(LEVEL)
    quantiles = np.quantile(values, [low, 0.5, high], weights=weight, method="inverted_cdf")
    return [mean, np.sqrt(weight @ (values - mean) ** 2), *quantiles]
