"""A posterior's leave-one-out cross-validation, as the record that ArviZ compares."""

import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import arviz as az
import numpy as np
import xarray as xr

from mixzoo.arrays import Array, Params, batch_size, take
from mixzoo.inference.loo import leave_one_out
from mixzoo.inference.target import pointwise
from mixzoo.models.states import StateModel

if TYPE_CHECKING:
    from mixzoo.results.posterior import PosteriorFit

_VALUES_AT_ONCE = 50_000


def cross_validate(fit: "PosteriorFit") -> az.ELPDDataLOO:
    """What `fit.loo` returns."""
    model, draws, efficiency = fit.model, fit.mode_of_draw.size, 1.0
    if len(fit.mode_of_draw) > 1:
        ess = az.ess(fit.trace["posterior"].to_dataset(), method="mean")
        efficiency = np.hstack([np.ravel(values) for values in ess.values()]).mean() / draws
    function = model.pointwise if isinstance(model, StateModel) else pointwise(model.build())
    elpd, shape, left_in = leave_one_out(_batches(function, fit.draws), draws, efficiency)
    good = min(1 - 1 / np.log10(draws), 0.7)
    if poor := int((shape > good).sum()):
        message = f"Pareto k is above {good:.2f} for {poor} of {len(shape)}, so LOO is too hopeful."
        warnings.warn(message, stacklevel=3)
    rows = {"row": np.arange(len(elpd))}
    return az.ELPDDataLOO(
        elpd=float(elpd.sum()),
        se=float(len(elpd) * elpd.var(ddof=len(elpd) > 1)) ** 0.5,
        p=float((left_in - elpd).sum()),
        n_samples=draws,
        n_data_points=len(elpd),
        scale="log",
        warning=bool(poor),
        good_k=good,
        elpd_i=xr.DataArray(elpd, rows, name="y"),
        pareto_k=xr.DataArray(shape, rows, name="y"),
    )


def _batches(function: Callable[[Params], Array], params: Params) -> Iterator[Array]:
    """Log-likelihoods, (some draws, rows), in batches whose temporaries stay in the cache."""
    step = max(_VALUES_AT_ONCE // function(take(params, [0])).size, 1)
    for first in range(0, batch_size(params), step):
        values = function(take(params, slice(first, first + step)))
        yield values.reshape(len(values), -1)
