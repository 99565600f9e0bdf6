"""What a maximum-likelihood fit and a posterior have in common."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from mixzoo.arrays import Array, Params, batch_size, spaced, take
from mixzoo.columns import whole_number
from mixzoo.models.base import Model, Seed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEVEL = 0.95

_DRAWS_FOR_ESTIMATES = 4000


@dataclass(frozen=True, repr=False, eq=False)
class Fit(ABC):
    """A fitted model. `health` lists findings in plain words, and is empty when all is well."""

    model: Model
    seed: int
    health: list[str]
    versions: dict[str, str]

    engine: ClassVar[str]

    @abstractmethod
    def summary(self, level: float = LEVEL) -> pd.DataFrame:
        """One row for each parameter, with an interval that has the coverage `level`."""

    @abstractmethod
    def points(self, most: int) -> Params:
        """At most `most` sets of parameters whose average stands for the fit."""

    @abstractmethod
    def estimate(
        self, function: Callable[[Params], Array], level: float = LEVEL
    ) -> tuple[Array, Array, Array]:
        """The value and interval of any `function` from parameters to an array.

        Its argument maps names to arrays with a leading batch axis, which its result keeps.

        >>> fit = mz.NormalMixture(mz.datasets.galaxies()["velocity"], 3).fit_em(seed=1)
        >>> gap, lower, upper = fit.estimate(lambda p: p["mean"][:, 1] - p["mean"][:, 0])
        """

    @abstractmethod
    def headline(self) -> str:
        """One line on how the fit ended."""

    def memberships(self, new: Any = None) -> pd.DataFrame:
        """The probability of each component, (rows, components), for the data or for `new` rows."""
        return self.model.memberships(self.points(1000), new)

    def predict(self, new: Any, level: float = LEVEL) -> pd.DataFrame:
        """The model's prediction for each `new` row, with the `lower` and `upper` of its interval.

        >>> fit = mz.NormalMixture(mz.datasets.galaxies()["velocity"], 3).fit_em(seed=1)
        >>> list(fit.predict([10, 20]))
        ['density', 'lower', 'upper']
        """
        index, result = self.model.prediction(self, new, level)
        result = np.clip(result, *self.model.prediction_range)
        return pd.DataFrame(result.T, index, [self.model.predicts, "lower", "upper"])

    def plot(self) -> "Figure":
        """The fit over the data, as a Matplotlib figure."""
        from mixzoo.reporting.style import show

        return show(lambda figure: self.model.draw(figure, self))

    def save(self, path: str | os.PathLike) -> None:
        """Write the fit, with its model and data, as one netCDF file that `mz.load` reads."""
        from mixzoo.results.storage import save

        save(self, path)

    def __repr__(self) -> str:
        findings = [f"! {finding}" for finding in self.health]
        table = self.summary().to_string(float_format="{:.5g}".format, max_rows=60)
        return "\n".join([repr(self.model), self.headline(), table, *findings])

    def _repr_html_(self) -> str:
        findings = "".join(f"<li>{escape(finding)}</li>" for finding in self.health)
        table = self.summary().to_html(float_format="{:.5g}".format, max_rows=60)
        heading = f"<p><b>{escape(repr(self.model))}</b><br>{escape(self.headline())}</p>"
        return f'<div class="tex2jax_ignore">{heading}{table}<ul>{findings}</ul></div>'


class SampledFit(Fit):
    """A fit whose uncertainty is a sample of parameters."""

    @property
    @abstractmethod
    def draws(self) -> Params:
        """Each parameter as an array whose first axis runs over the sample."""

    def points(self, most: int) -> Params:
        return take(self.draws, spaced(batch_size(self.draws), most))

    def estimate(
        self, function: Callable[[Params], Array], level: float = LEVEL
    ) -> tuple[Array, Array, Array]:
        """The mean over the sample, and an equal-tailed interval."""
        values = function(self.points(_DRAWS_FOR_ESTIMATES))
        ordered = np.sort(np.moveaxis(values, 0, -1).copy())  # quicker than `quantile` alone
        lower, upper = np.quantile(ordered, tails(level), axis=-1, overwrite_input=True)
        return values.mean(0), lower, upper


def as_dataset(model: Model, params: Params, *leading: str) -> xr.Dataset:
    """Arrays with the model's dimensions, after any `leading` ones, under the user's labels."""
    variables = {name: ((*leading, *dims), params[name]) for name, dims in model.dims.items()}
    return xr.Dataset(variables, {dim: index.to_numpy() for dim, index in model.coords.items()})


def settle_seed(seed: Seed) -> int:
    """An integer that repeats the fit, even if the user gave none."""
    if seed is None or isinstance(seed, np.random.Generator):
        return int(np.random.default_rng(seed).integers(2**32))
    return whole_number("seed", seed, 0, 2**128)


def tails(level: float) -> tuple[float, float]:
    """The probabilities at the ends of a central interval."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, not {level}.")
    return (1 - level) / 2, (1 + level) / 2
