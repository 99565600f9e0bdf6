"""What a factory returns for data in Dask chunks or in a memory map."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from mixzoo.arrays import Array, Params
from mixzoo.families.regression import given
from mixzoo.inference.em import Solution
from mixzoo.models.base import Model, Seed
from mixzoo.results.point import PointFit
from mixzoo.scale.chunks import Chunks, is_chunked, is_dask
from mixzoo.scale.problem import ChunkedProblem, plain_errors
from mixzoo.scale.readers import READERS, frequencies
from mixzoo.scale.subsample import subsample
from mixzoo.words import listing

_LOAD = "Load the data, or some of them, with .compute() or np.array(), and make a model of those."
_FROM_PILOT = ("k", "title", "dims", "coords", "predicts", "prediction_range", "lost_dimensions")


def _refuse(purpose: str) -> NoReturn:
    raise ValueError(f"{purpose} needs the rows in memory, and these are read in chunks. {_LOAD}")


def _refused(purpose: str) -> Any:
    """A method that only refuses."""
    return lambda *args, **kwargs: _refuse(purpose)


class ChunkedFit(PointFit):
    """A fit to rows that are not in memory."""

    save = _refused("Keep `params` or `summary()` instead. A saved fit holds its data, so save()")


class ChunkedModel(Model):
    """A model whose `fit_em` reads the rows a chunk at a time. It has no posterior.

    The factory's own model of a subsample is its pilot, which gives it units, labels and starts.

    >>> np.save(folder / "y.npy", mz.datasets.galaxies()["velocity"])
    >>> model = mz.NormalMixture(np.load(folder / "y.npy", mmap_mode="r"), 3)
    >>> round(model.fit_em(seed=1).log_likelihood, 2)
    -203.48
    """

    problem: ChunkedProblem

    @classmethod
    def of(cls, factory: type[Model], /, *args: Any, **kwargs: Any) -> ChunkedModel | None:
        """The model for a factory's arguments, or None if the factory should read them itself."""
        if factory not in READERS:
            if any(map(is_dask, [*args, *kwargs.values()])):
                able = listing(known.__name__ for known in READERS)
                raise TypeError(f"Only {able} take Dask data. Load them first, with .compute().")
            return None
        arguments = inspect.signature(factory).bind(*args, **kwargs).arguments
        data = arguments[READERS[factory].argument]
        return cls(factory, arguments) if is_chunked(data) else None

    def __new__(cls, *args: Any) -> Any:
        return object.__new__(cls)  # `Model` would send chunked data back to `of`

    def __init__(self, factory: type[Model], arguments: Mapping[str, Any]) -> None:
        kind, stated = READERS[factory], dict(arguments)
        chunks = Chunks.of(_members(stated.pop(kind.argument), kind.unnamed, stated))
        sample, weight = subsample(chunks)
        frequency = stated.get("frequency")
        with plain_errors():
            weight = weight * given(frequencies(sample, frequency), 1)
            pilot = factory(**stated | kind.arguments(stated, sample, weight))
            reader = kind(pilot, sample, frequency)
            chunks = chunks.keeping([*pilot.data.columns, frequency])
            problem = reader.settled(pilot.problem, chunks)
            self.problem = ChunkedProblem(chunks, reader, sample.head(2), problem).counted()
        self.__dict__.update({name: getattr(pilot, name) for name in _FROM_PILOT})
        self._pilot, self._settings = pilot, pilot.settings | {"frequency": frequency}

    def __repr__(self) -> str:
        shown = [f"{name}={value!r}" for name, value in self._settings.items() if value]
        rows = f"{self.problem.rows:,} rows in chunks"
        return f"{type(self._pilot).__name__}({', '.join([rows, *shown])})"

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(vars(self).get("_pilot"), name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        raise AttributeError(f"{name} is not there for rows that are read in chunks. {_LOAD}")

    def fit_em(self, *, seed: Seed = None, starts: int = 64, method: str = "exact") -> PointFit:
        """Maximum likelihood on all the rows. Only the search for starts uses the subsample."""
        if str(method).lower() != "exact":
            _refuse(f"method={method!r}")
        return ChunkedFit.of(self, seed, starts)

    @property
    def listed(self) -> Array:
        return self._pilot.listed

    def findings(self, solution: Solution, rng: np.random.Generator) -> list[str]:
        assert solution.problem.pilot
        return self._pilot.findings(Solution(solution.problem.pilot, solution.optima), rng)

    def memberships(self, params: Params, new: Any) -> pd.DataFrame:
        if new is None or is_dask(new):
            _refuse("memberships(new) takes some rows at a time. A table for all of them")
        return self._pilot.memberships(params, new)

    def predictor(self, new: Any) -> tuple[pd.Index, Callable[[Params, slice], Array]]:
        if is_dask(new):
            _refuse("predict()")
        return self._pilot.predictor(new)

    def require_rows(self, purpose: str) -> NoReturn:
        _refuse(purpose)

    require_plain_sample = require_rows

    _data = property(_refused("A table of the data"))
    example: Any = classmethod(_refused("An example"))
    fit_nuts = fit_gibbs = graph_data = graph = describe_priors = _refused("A posterior")
    structure = property(graph)
    draw_data = replicate = _refused("Simulating")
    remade = _refused("Fitting other settings, as mz.select does,")
    draw = _refused("A plot")


def _members(data: Any, name: str, stated: dict[str, Any]) -> dict[Any, Any]:
    """The data, beside any values given for a frequency or label, whose names then stand in."""
    members = dict(data) if isinstance(data, Mapping) else {name: data}
    taken = [*members, *getattr(data, "columns", [getattr(data, "name", None)])]
    for role in ("frequency", "label"):
        if hasattr(values := stated.get(role), "__len__") and not isinstance(values, str):
            stated[role] = role + "_" * (role in taken)
            members[stated[role]] = values
    return members
