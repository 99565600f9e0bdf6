"""EM's path from one start, step by step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from mixzoo.arrays import Array, Params, flatten, join, take
from mixzoo.columns import whole_number
from mixzoo.inference import em, stochastic
from mixzoo.models.base import Model, Seed
from mixzoo.models.states import SelfFitted
from mixzoo.results.fit import as_dataset, settle_seed
from mixzoo.results.point import PointFit, check_method
from mixzoo.results.versions import installed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from mixzoo.reporting.path import Animation

MAX_STEPS = 100_000


@dataclass(frozen=True, repr=False, eq=False)
class EMPath:
    """The points that EM visited. Step 0 is the start, and components keep their labels.

    `params` is an xarray Dataset with the dimension `step`, and `log_likelihood` is (step,).

    >>> path = mz.GeneticLinkage([125, 18, 20, 34]).em_path({"theta": 0.5}, steps=4)
    >>> path.table["theta"].round(4).tolist()
    [0.5, 0.6082, 0.6243, 0.6265, 0.6268]
    """

    model: Model
    seed: int
    method: str
    params: xr.Dataset
    log_likelihood: Array

    @classmethod
    def of(
        cls,
        model: Model,
        start: Mapping[str, Any] | None,
        steps: int,
        accelerated: bool,
        method: str,
        draws: int,
        seed: Seed,
    ) -> EMPath:
        """What `model.em_path` returns."""
        if isinstance(model, SelfFitted):
            raise ValueError(
                f"{type(model).__name__} has no EM path: its fit_em is a method of its own, not "
                "one run of EM from a start."
            )
        method, seed = check_method(model, method), settle_seed(seed)
        steps = whole_number("steps", steps, 1, MAX_STEPS)
        draws = whole_number("draws", draws, 1, 10**9)
        if accelerated and method != "exact":
            raise ValueError(f"Only method='exact' can be accelerated, not {method!r}.")
        problem, space, rng = model.problem, model.problem.space, np.random.default_rng(seed)
        with np.errstate(all="ignore"):
            first = problem.starts(1, rng) if start is None else _checked_start(model, start)
            if not np.isfinite(problem.expect(first)[0][0]):
                raise ValueError("The data are impossible at this start.")
            if method == "exact":
                points = space.unpack(em.trail(problem, space.pack(first), steps, accelerated))
            else:
                points = join([first, *stochastic.run(problem, first, method, steps, draws, rng)])
            values = problem.expect(points)[0] + problem.log_jacobian
        params = as_dataset(model, space.to_user(points), "step")
        name = method.upper() if method != "exact" else "Accelerated EM" if accelerated else "EM"
        return cls(model, seed, name, params.assign_coords(step=np.arange(len(values))), values)

    def __len__(self) -> int:
        return len(self.log_likelihood)

    @property
    def _points(self) -> Params:
        return {name: self.params[name].to_numpy() for name in self.model.dims}

    @property
    def table(self) -> pd.DataFrame:
        """A row for each step, with its `log_likelihood` and every parameter."""
        values = np.c_[self.log_likelihood, flatten(self._points)]
        columns = ["log_likelihood", *self.model.labels]
        return pd.DataFrame(values, pd.RangeIndex(len(self), name="step"), columns)

    def at(self, step: int) -> PointFit:
        """One step as a fit without errors, for its `memberships()`, `predict()` and `plot()`."""
        step = whole_number("step", step, -len(self), len(self) - 1) % len(self)
        params = as_dataset(self.model, take(self._points, step))
        return PointFit(
            self.model,
            self.seed,
            [f"This is step {step} from one start, and need not be a maximum."],
            installed(),
            params=params,
            std_errors=params * np.nan,
            log_likelihood=float(self.log_likelihood[step]),
            converged=False,
            method=self.method,
            optima=self.table.iloc[:0].reset_index(drop=True),
            error_directions=np.zeros((0, len(self.model.labels))),
        )

    def plot(self, *others: EMPath) -> "Figure":
        """The log-likelihood and each parameter against the step, with any `others` beside it.

        >>> model = mz.GeneticLinkage([125, 18, 20, 34])
        >>> figure = model.em_path({"theta": 0.1}).plot(model.em_path({"theta": 0.9}))
        """
        from mixzoo.reporting.path import draw_paths
        from mixzoo.reporting.style import show

        if any(other.model.labels != self.model.labels for other in others):
            raise ValueError("The paths are of different models.")
        return show(lambda figure: draw_paths(figure, [self, *others]))

    def animate(self, frames: int = 20) -> "Animation":
        """The fit over the data at up to `frames` steps: a GIF, to `save` or to show in a notebook.

        >>> path = mz.GeneticLinkage([125, 18, 20, 34]).em_path({"theta": 0.1})
        >>> path.animate(frames=2).save(folder / "em.gif")
        """
        from mixzoo.reporting.path import animate

        return animate(self, whole_number("frames", frames, 2, 500))

    def __repr__(self) -> str:
        table = self.table.to_string(float_format="{:.6g}".format, max_rows=20)
        return f"{self.model!r}\n{self.method}, {len(self) - 1:,} steps\n{table}"


def _checked_start(model: Model, start: Mapping[str, Any]) -> Params:
    """A start in the problem's units. One that the space cannot hold is refused, and not moved."""
    space, given = model.problem.space, model.as_batch(start)
    wanted = space.from_user(given)
    params = space.unpack(space.pack(wanted))
    for name, value in params.items():
        if not np.allclose(value, wanted[name], rtol=1e-3, atol=1e-6):
            nearest = space.to_user(params)[name][0]
            raise ValueError(
                f"The start's {name!r}, {given[name][0]}, breaks a constraint: a bound, a sum or "
                f"values that must be equal. {nearest} would do."
            )
    return params
