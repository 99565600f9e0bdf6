"""The posterior of a number of components, as a Series that knows where it came from."""

from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np
import pandas as pd
from pandas.plotting import PlotAccessor

from mixzoo.arrays import Params
from mixzoo.models.normal.model import NormalMixture
from mixzoo.results.fit import LEVEL, tails

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TERMS_AT_ONCE = 2_000_000


class Predictive(Protocol):
    def predict(self, new: Any, level: float = LEVEL) -> pd.DataFrame: ...


@dataclass(frozen=True, eq=False)
class Mixtures:
    """Posterior draws of mixtures of any size. Each of `params` is (draws, most components)."""

    model: NormalMixture
    params: Params

    def predict(self, new: Any, level: float = LEVEL) -> pd.DataFrame:
        (index, density), shares = self.model.predictor(new), tails(level)
        result = np.empty((3, len(index)))
        step = max(_TERMS_AT_ONCE // self.params["weight"].size, 1)
        for first in range(0, len(index), step):
            rows = slice(first, first + step)
            values = density(self.params, rows)
            result[:, rows] = values.mean(0), *np.quantile(values, shares, axis=0)
        return pd.DataFrame(result.T, index, ["density", "lower", "upper"])


class _Plot(PlotAccessor):
    """Called bare, the posterior beside its density. Otherwise pandas's own, as in `plot.bar()`."""

    def __call__(self, *args: Any, **kwargs: Any) -> "Figure":
        if args or kwargs:
            return super().__call__(*args, **kwargs)
        from mixzoo.reporting.sizes import draw_sizes
        from mixzoo.reporting.style import show

        return show(lambda figure: draw_sizes(self._parent, figure))


class PosteriorOfK(pd.Series):
    """Probabilities by k, which sum to one. Whatever is computed from it is a plain Series.

    `method` says how they were found, `mc_error` has their Monte Carlo standard errors, and
    `health` lists findings in plain words. `plot()` draws them beside the predictive density.
    """

    method: str
    mc_error: pd.Series
    health: list[str]
    model: NormalMixture
    seed: int
    _predictive: Predictive
    _metadata: ClassVar = ["_name", "method", "mc_error", "health", "model", "seed", "_predictive"]

    @classmethod
    def of(
        cls,
        probability: pd.Series,
        mc_error: Any,
        *,
        method: str,
        model: NormalMixture,
        predictive: Predictive,
        health: list[str],
        seed: int,
    ) -> PosteriorOfK:
        made = cls(probability, name="probability")
        made.mc_error = pd.Series(mc_error, made.index, name="mc_error")
        made.method = made.attrs["method"] = method
        made.health, made.model, made.seed, made._predictive = health, model, seed, predictive
        return made

    @property
    def _constructor(self) -> Callable[..., pd.Series]:
        return pd.Series

    @property
    def plot(self) -> _Plot:
        return _Plot(self)

    def predict(self, new: Any, level: float = LEVEL) -> pd.DataFrame:
        """The `density` at `new` values, averaged over k, with a band from `lower` to `upper`."""
        return self._predictive.predict(new, level)

    def summary(self) -> pd.DataFrame:
        """The `probability` and `mc_error` of each k."""
        return pd.concat([self, self.mc_error], axis=1)

    def __repr__(self) -> str:
        table = self.summary().to_string(float_format="{:.4f}".format, max_rows=60)
        return "\n".join([f"By {self.method}", table, *(f"! {each}" for each in self.health)])

    def _repr_html_(self) -> str:
        table = self.summary().to_html(float_format="{:.4f}".format, max_rows=60)
        findings = "".join(f"<li>{escape(finding)}</li>" for finding in self.health)
        return f"<div><p>By {self.method}</p>{table}<ul>{findings}</ul></div>"
