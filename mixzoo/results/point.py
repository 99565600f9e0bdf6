"""The result of EM."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mixzoo.arrays import Array, Params, flatten, take, unflatten
from mixzoo.columns import whole_number
from mixzoo.inference import em, stochastic
from mixzoo.models.base import Model, Seed
from mixzoo.models.states import Estimate, SelfFitted
from mixzoo.results import health
from mixzoo.results.deferred import Errors, deferring
from mixzoo.results.fit import LEVEL, Fit, as_dataset, settle_seed, tails
from mixzoo.results.versions import installed


@deferring("std_errors", "error_directions")
@dataclass(frozen=True, repr=False, eq=False)
class PointFit(Fit):
    """A maximum-likelihood fit, unless `method` says otherwise.

    `params` and `std_errors` are xarray Datasets; a standard error on a boundary is NaN.
    `log_likelihood` is that of the data as given, with all constants. `optima` has a row for each
    distinct maximum found, best first, with the number of starts that led to it.

    >>> fit = mz.NormalMixture(mz.datasets.galaxies()["velocity"], 3).fit_em(seed=1)
    >>> round(fit.log_likelihood, 2), fit.params["sd"].dims
    (-203.48, ('component',))
    """

    params: xr.Dataset
    std_errors: xr.Dataset
    log_likelihood: float
    converged: bool
    method: str
    optima: pd.DataFrame
    error_directions: Array
    """A matrix D, (directions, values), whose D.T @ D is the covariance of the parameters."""

    engine = "EM"

    @classmethod
    def of(cls, model: Model, seed: Seed, starts: int, method: str = "exact") -> PointFit:
        """What `model.fit_em` returns."""
        method, seed = check_method(model, method), settle_seed(seed)
        rng = np.random.default_rng(seed)
        starts = whole_number("starts", starts, 1, 2000)
        if isinstance(model, SelfFitted):
            found = model.point_estimate(rng)
        else:
            solution = em.solve(model.problem, rng, starts)
            account = solution.method
            if method != "exact":
                solution, account = stochastic.solve(solution, method, rng, starts)
            found = replace(_describe(model, solution, rng), method=account)
        return cls._made(model, seed, found)

    @classmethod
    def at(cls, model: Model, solution: em.Solution, seed: int) -> PointFit:
        """The fit for maxima that are already found."""
        return cls._made(model, seed, _describe(model, solution, np.random.default_rng(seed)))

    @classmethod
    def _made(cls, model: Model, seed: int, found: Estimate) -> PointFit:
        errors: Any = found.std_errors
        params = as_dataset(model, take(found.params, 0))
        if not callable(errors):
            errors = params.copy(data={name: errors[name][0] for name in model.dims})
        return cls(
            model=model,
            seed=seed,
            health=found.health,
            versions=installed(),
            params=params,
            std_errors=errors,
            log_likelihood=float(found.optima["log_likelihood"].iloc[0]),
            converged=found.converged,
            method=found.method,
            optima=found.optima,
            error_directions=found.directions,  # type: ignore[arg-type]
        )

    @cached_property
    def _best(self) -> Params:
        return {name: self.params[name].to_numpy()[None] for name in self.model.dims}

    @cached_property
    def _errors(self) -> Array:
        return np.hstack([self.std_errors[name].to_numpy().ravel() for name in self.model.dims])

    @property
    def maxima(self) -> Params:
        """The parameters of each row of `optima`, as a batch. Those not listed are the best's."""
        shapes = {name: value.shape[1:] for name, value in self._best.items()}
        found = self.optima.iloc[:, 2:].reindex(columns=self.model.labels).to_numpy()
        return unflatten(np.where(self.model.listed, found, flatten(self._best)), shapes)

    def points(self, most: int) -> Params:
        return self._best

    def summary(self, level: float = LEVEL) -> pd.DataFrame:
        """`estimate`, `std_error`, and a Wald interval from `lower` to `upper`, within bounds."""
        value, range_of = flatten(self._best)[0], self.model.range_of
        ranges = np.vstack([np.tile(range_of(n), (v.size, 1)) for n, v in self._best.items()])
        half = NormalDist().inv_cdf(tails(level)[1]) * self._errors
        lower, upper = np.clip([value - half, value + half], *ranges.T)
        columns = {"estimate": value, "std_error": self._errors, "lower": lower, "upper": upper}
        return pd.DataFrame(columns, pd.Index(self.model.labels, name="parameter"))[
            self.model.listed
        ]

    def estimate(
        self, function: Callable[[Params], Array], level: float = LEVEL
    ) -> tuple[Array, Array, Array]:
        """By the delta method. Directions that the data do not determine count as known."""
        flat, shapes = flatten(self._best), {n: v.shape[1:] for n, v in self._best.items()}
        step = 0.01 * self.error_directions
        with np.errstate(all="ignore"):
            values = function(unflatten(np.vstack([flat, flat + step, flat - step]), shapes))
        above, below = np.split(values[1:], 2)
        half = NormalDist().inv_cdf(tails(level)[1]) * np.linalg.norm(above - below, axis=0) / 0.02
        return values[0], values[0] - half, values[0] + half

    @property
    def algorithm(self) -> str:
        """EM, SAEM or MCEM."""
        name = self.method.partition(":")[0]
        return name if name.lower() in stochastic.METHODS else self.engine

    def headline(self) -> str:
        state = "converged" if self.converged else "not converged"
        found = f"{self.model.maximises} by {self.algorithm}"
        return f"{found}: log-likelihood {self.log_likelihood:.3f}, {state}"


def check_method(model: Model, method: str) -> str:
    """The name of a kind of EM that serves this model, in lower case."""
    name = str(method).lower()
    if name not in ("exact", *stochastic.METHODS):
        raise ValueError(f"method must be 'exact', 'saem' or 'mcem', not {method!r}.")
    if name != "exact" and not stochastic.draws_hidden(getattr(model, "problem", None)):
        raise ValueError(
            f"{type(model).__name__} cannot draw its hidden variables, which {name.upper()} needs. "
            "Leave method out."
        )
    return name


def _describe(model: Model, solution: em.Solution, rng: np.random.Generator) -> Estimate:
    maxima = solution.problem.space.to_user(solution.params)
    errors = Errors(model, solution)
    unknown = np.zeros(len(model.labels), bool) if errors.wait else errors.unknown()
    names = ["log_likelihood", *compress(model.labels, model.listed)]
    values = np.c_[solution.log_likelihood, flatten(maxima)[:, model.listed]]
    found = pd.DataFrame(values, columns=names, copy=False)
    found.insert(1, "count", solution.optima.count, allow_duplicates=True)
    return Estimate(
        params=maxima,
        std_errors=errors.dataset if errors.wait else errors.by_name(),
        directions=errors.directions if errors.wait else errors.directions(),
        optima=found,
        converged=bool(solution.optima.converged[0]),
        method=solution.method,
        health=health.of_data(model, solution, rng) + health.of_em(model, solution, unknown),
    )
