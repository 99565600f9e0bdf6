"""`mz.dirichlet_process`: a mixture of normals with no fixed number of components."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from mixzoo.arrays import Array, Params, spaced, take
from mixzoo.columns import as_series
from mixzoo.families import normal
from mixzoo.models.base import Model, Seed
from mixzoo.models.normal.model import NormalMixture
from mixzoo.priors import Conjugate, Prior, RichardsonGreen
from mixzoo.results.fit import LEVEL, settle_seed
from mixzoo.selection import chains
from mixzoo.selection.open_model import OpenModel
from mixzoo.selection.partitions import ProcessComparison, bayes_factor
from mixzoo.selection.sizes import Mixtures, PosteriorOfK

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_CONCENTRATION = 50
MAX_PAIRED = 5000

_CONCENTRATION = Prior("Gamma", alpha=2, beta=4)
_BASE = RichardsonGreen()


@dataclass(frozen=True, repr=False, eq=False)
class ProcessFit:
    """The posterior of a Dirichlet process mixture.

    `clusters` is the posterior of the number of clusters among the data, as `mz.posterior_k` gives
    that of k. `draws` has the `weight`, `mean` and `sd` of mixtures, each (draws, components), in
    no order and padded with zero weights. `concentration`, (draws,), goes with them.
    """

    clusters: PosteriorOfK
    draws: Params
    concentration: Array
    _opened: OpenModel

    @property
    def model(self) -> NormalMixture:
        """The data and the base measure, as a mixture of one component."""
        return self.clusters.model

    @property
    def health(self) -> list[str]:
        """Findings in plain words. Empty when all is well."""
        return self.clusters.health

    def predict(self, new: Any, level: float = LEVEL) -> pd.DataFrame:
        """The predictive `density` at `new` values, with a band from `lower` to `upper`."""
        return self.clusters.predict(new, level)

    def co_clustering(self, new: Any = None) -> pd.DataFrame:
        """The chance that two rows share a cluster, (rows, rows), for the data or `new` values."""
        y = self.model.y if new is None else self.model._new_values(new)
        if len(y) > MAX_PAIRED:
            raise ValueError(
                f"co_clustering takes at most {MAX_PAIRED:,} rows, not {len(y):,}. Give it fewer, "
                "as in fit.co_clustering(y[:1000])."
            )
        values, rows = np.unique(y, return_inverse=True)
        count = len(self.concentration)
        chosen = spaced(count, count if len(values) < 500 else 1000)
        together = np.zeros((len(values), len(values)))
        for some in np.array_split(chosen, 40):
            memberships = softmax(normal.log_joint(values, take(self.draws, some)), axis=1)
            used = memberships[memberships.max(2, initial=0) > 1e-3]
            together += used.T @ used / len(chosen)
        together = together[np.ix_(rows, rows)].clip(max=1)
        np.fill_diagonal(together, 1)
        return pd.DataFrame(together, y.index, y.index, copy=False)

    def bayes_factor(
        self,
        parametric: str | NormalMixture = "normal",
        *,
        seed: Seed = None,
        tolerance: float = 0.1,
    ) -> ProcessComparison:
        """The Bayes factor of a parametric model against this process.

        "normal" puts all values in one cluster, and "base" gives each a cluster of its own. An
        `mz.NormalMixture` of the same data with a proper prior will also do. It works until the
        standard error of the log is below `tolerance`.
        """
        seed = self.clusters.seed if seed is None else settle_seed(seed)
        return bayes_factor(self._opened, parametric, tolerance, seed)

    def plot(self) -> "Figure":
        """The number of clusters, the predictive density, and the co-clustering."""
        from mixzoo.reporting.sizes import draw_process
        from mixzoo.reporting.style import show

        return show(lambda figure: draw_process(self, figure))

    def __repr__(self) -> str:
        return f"Clusters of a Dirichlet process mixture\n{self.clusters!r}"

    def _repr_html_(self) -> str:
        return f"<p><b>Clusters of a Dirichlet process mixture</b></p>{self.clusters._repr_html_()}"


def dirichlet_process(
    y: Any,
    *,
    concentration: float | Prior = _CONCENTRATION,
    equal_variance: bool = False,
    frequency: Any = None,
    priors: RichardsonGreen | Conjugate = _BASE,
    seed: Seed = None,
    mc_error: float = 0.01,
) -> ProcessFit:
    """Fit a Dirichlet process mixture of normals to the values `y`, (n,).

    `concentration` is a number, or `mz.Prior("Gamma", alpha=, beta=)`. `priors` is the base
    measure; the default takes its scale from the data. `equal_variance` and `frequency` are as in
    `mz.NormalMixture`. It works until no probability of a number of clusters has a Monte Carlo
    error above `mc_error`.

    >>> fit = dirichlet_process(mz.datasets.galaxies()["velocity"], seed=1, mc_error=0.03)
    >>> round(float(fit.clusters.loc[3:].sum()), 2), list(fit.predict([10, 20]))
    (1.0, ['density', 'lower', 'upper'])
    """
    if isinstance(y, Model):
        raise TypeError("dirichlet_process takes the values themselves, not a model.")
    chains.check_error(mc_error)
    y = as_series(y, "y")  # the sampler needs even a memory map's rows at hand
    model = NormalMixture(y, 1, equal_variance=equal_variance, frequency=frequency, priors=priors)
    opened, seed = OpenModel.of(model, process=True, **_weights(concentration)), settle_seed(seed)
    run = chains.sample(opened, mc_error, np.random.default_rng(seed))
    table = run.table.rename_axis("clusters")
    clusters = PosteriorOfK.of(
        table["probability"],
        table["mc_error"],
        method="split-merge sampling",
        model=model,
        predictive=Mixtures(model, run.mixtures),
        health=run.findings,
        seed=seed,
    )
    return ProcessFit(clusters, run.mixtures, run.concentration, opened)


def _weights(concentration: Any) -> dict[str, float]:
    """What `OpenModel.of` takes for this concentration."""
    shape = rate = mean = math.nan
    if isinstance(concentration, Real):
        shape, rate, mean = 0.0, 0.0, float(concentration)
    elif isinstance(concentration, Prior) and concentration.distribution == "Gamma":
        params = concentration.params
        if set(params) == {"alpha", "beta"} and all(map(np.isscalar, params.values())):
            shape, rate = float(params["alpha"]), float(params["beta"])
            mean = shape / rate
    if not 0 < mean <= MAX_CONCENTRATION:
        raise ValueError(
            f"concentration must be a positive number up to {MAX_CONCENTRATION}, or "
            f"mz.Prior('Gamma', alpha=, beta=) with such a mean, not {concentration!r}."
        )
    return {"concentration": mean, "concentration_shape": shape, "concentration_rate": rate}
