"""The result of NUTS."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from mixzoo.arrays import Array, Params, flatten
from mixzoo.inference.diagnostics import convergence, mode_table
from mixzoo.models.base import Seed
from mixzoo.results.fit import LEVEL, SampledFit, tails
from mixzoo.words import counted

if TYPE_CHECKING:
    from mixzoo.reporting.predictive import Check, Discrepancy


@dataclass(frozen=True, repr=False, eq=False)
class PosteriorFit(SampledFit):
    """A posterior sample.

    `trace` is the DataTree that ArviZ takes: real Markov chains, already relabelled, in the user's
    units. `trace.sample_stats["mode"]`, (chain, draw), says which of `modes` each draw is in.

    >>> fit = mz.NormalMixture(mz.datasets.galaxies()["velocity"], 2).fit_nuts(seed=1)
    >>> list(fit.summary())
    ['mean', 'sd', 'lower', 'upper', 'ess', 'r_hat']
    """

    trace: xr.DataTree

    engine = "NUTS"

    @cached_property
    def draws(self) -> Params:
        """Each parameter as an array whose first axis runs over all chains' draws."""
        arrays = {name: self.trace["posterior"][name].to_numpy() for name in self.model.dims}
        return {name: a.reshape(self.mode_of_draw.size, *a.shape[2:]) for name, a in arrays.items()}

    @property
    def mode_of_draw(self) -> Array:
        """(chains, draws)."""
        return self.trace["sample_stats"]["mode"].to_numpy()

    @property
    def modes(self) -> pd.DataFrame:
        """Each mode's `share` with its `mc_error`, the `jumps` into it, and its parameter means."""
        table, flat = mode_table(self.mode_of_draw), flatten(self.draws)
        means = [flat[self.mode_of_draw.ravel() == mode].mean(0) for mode in table.index]
        names = [f"{label} (mean)" if label in table else label for label in self.model.labels]
        return table.join(pd.DataFrame(means, table.index, names).loc[:, self.model.listed])

    @cached_property
    def _convergence(self) -> tuple[Array, Array]:
        return convergence(flatten(self.draws).T.reshape(-1, *self.mode_of_draw.shape))

    def summary(self, level: float = LEVEL) -> pd.DataFrame:
        """`mean`, `sd`, a central interval from `lower` to `upper`, bulk `ess` and `r_hat`."""
        flat, (rhat, ess) = flatten(self.draws), self._convergence
        lower, upper = np.quantile(flat, tails(level), axis=0)
        columns = {"mean": flat.mean(0), "sd": flat.std(0, ddof=1), "lower": lower, "upper": upper}
        index = pd.Index(self.model.labels, name="parameter")
        return pd.DataFrame(columns | {"ess": ess, "r_hat": rhat}, index)[self.model.listed]

    def check(
        self, discrepancy: "Discrepancy | None" = None, *, draws: int = 500, seed: Seed = None
    ) -> "Check":
        """Set the data beside replicates from `draws` posterior draws, with p-values and a plot.

        `discrepancy` is a function of `(data)` or of `(data, params)` that gives one number or
        several, or a dict of such functions. `data` is laid out as `model.data` is, and `params`
        maps names to one draw's arrays. Without it, the model's own defaults are used.

        >>> fit = mz.NormalMixture(mz.datasets.faithful()["eruptions"], 1).fit_nuts(seed=1)
        >>> def outlier(data, params):
        ...     return (abs(data["eruptions"] - params["mean"][0]) > 2 * params["sd"][0]).sum()
        >>> list(fit.check(outlier).summary())
        ['observed', 'replicated', 'lower', 'upper', 'p_value']
        >>> "Distance between distributions" in fit.check().failed
        True
        """
        from mixzoo.reporting.predictive import check

        return check(self, discrepancy, draws, seed)

    def loo(self) -> Any:
        """Leave-one-out cross-validation, as ArviZ gives it. Its unit is `model.loo_unit`.

        >>> fit = mz.NormalMixture(mz.datasets.faithful()["eruptions"], 2).fit_nuts(seed=1)
        >>> round(fit.loo().elpd, -1), fit.loo().pareto_k.shape
        (-280.0, (272,))
        """
        from mixzoo.results.loo import cross_validate

        return cross_validate(self)

    def headline(self) -> str:
        chains, draws = self.mode_of_draw.shape
        modes = counted(self.mode_of_draw.max() + 1, "mode")
        return f"Posterior by NUTS: {counted(chains, 'chain')} of {draws:,} draws, {modes}"
