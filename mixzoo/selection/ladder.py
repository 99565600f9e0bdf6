"""Fits with more and more components, each of which helps the next and is never beaten by it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from mixzoo.arrays import Array, Params, join, take
from mixzoo.inference import em
from mixzoo.inference.problem import Problem
from mixzoo.inference.tasks import all_of
from mixzoo.models.base import Model

_ROUGH_GAIN = 2e-5  # for each observation: the most that a rough fit may leave ungained
_SKETCH_STARTS = 24  # components in all, since a start costs what its components do
_ROUGH_STARTS, _ROUGH_MOVES = 2, 6  # beside the sketches
_SCREENED_ROWS, _SCREENED_MODELS = 1000, 20
_CONTENDER = 14  # in BIC, which is odds of a thousand to one
_SPLIT = 0.3  # how far the halves of a component start apart, in coordinates of order one

type Key = tuple[str, int]


@dataclass(frozen=True, eq=False)
class Rung:
    """A model and its maxima. If `rough`, the search was short, and stopped a little early."""

    model: Model
    solution: em.Solution
    rough: bool = False

    @classmethod
    def of(
        cls,
        model: Model,
        rng: np.random.Generator,
        starts: int,
        below: Rung | None = None,
        beside: Iterable[Params] = (),
        rough: bool = False,
    ) -> Rung:
        """Fit `model`, helped by a fit with fewer components and by points in the user's units."""
        problem, aim = model.problem, _aim(model) if rough else em.Aim()
        solution = _solve(problem, rng, starts, below.best if below else None, beside, aim)
        if below and solution.log_likelihood[0] < below.log_likelihood - 1e-6:  # gains were spikes
            same = duplicated(below.best, problem, np.argmax(below.best["weight"], 1))
            solution = em.solution_at(problem, same)
        return cls(model, solution, rough)

    def finished(self) -> Rung:
        """The same fit, climbed to its maximum."""
        if not self.rough:
            return self
        return Rung(
            self.model, em.solve_from(self.solution.problem, take(self.solution.params, [0]))
        )

    @property
    def bic(self) -> float:
        return self.model.problem.bic(self.log_likelihood)

    @property
    def k(self) -> int:
        return self.model.settings["k"]

    @property
    def log_likelihood(self) -> float:
        return float(self.solution.log_likelihood[0])

    @property
    def best(self) -> Params:
        """The highest maximum, in the user's units, as a batch of one."""
        return _best(self.solution)


def fit_all(
    models: dict[Key, Model], rng: np.random.Generator, screen: bool, workers: int | None = None
) -> dict[Key, Rung]:
    """Fit `models`, which come by covariance model, simplest first, and then by k.

    With `screen`, many models of large data get a rough search, and the contenders a full one.
    """
    rows = next(iter(models.values())).problem.rows
    rungs: dict[Key, Rung] = {}

    def task(key: Key) -> tuple:
        beside = [rung.best for rung in rungs.values() if rung.k == key[1]]
        return models[key], *rng.spawn(1), em.STARTS, _below(key, rungs), beside

    if not (screen and rows > _SCREENED_ROWS and len(models) > _SCREENED_MODELS):
        for keys in _diagonals(models):
            rungs |= zip(keys, all_of(Rung.of, map(task, keys), workers, rows), strict=True)
        return {key: rungs[key] for key in models}

    sketches = _sketches(models, rng, workers)
    names = dict.fromkeys(name for name, _ in reversed(models))  # the dearest first
    ladders = ({key: models[key] for key in models if key[0] == name} for name in names)
    tasks = ((ladder, sketches, *rng.spawn(1)) for ladder in ladders)
    for ladder in all_of(_rough_ladder, tasks, workers, rows):
        rungs |= ladder
    bar = min(rung.bic for rung in rungs.values()) + _CONTENDER
    for key in models:
        below = _below(key, rungs)
        if rungs[key].bic < bar or (below and below.log_likelihood > rungs[key].log_likelihood):
            rungs[key] = Rung.of(*task(key))
    return {key: rungs[key] for key in models}


def _rough_ladder(
    models: dict[Key, Model], sketches: dict[Key, Params], rng: np.random.Generator
) -> dict[Key, Rung]:
    """One covariance model's fits, each from all the sketches with its k and moves of its own."""
    rungs: dict[Key, Rung] = {}
    for key, model in models.items():
        space, problem = model.problem.space, model.problem.coarse()
        own = take(space.from_user(sketches[key]), np.zeros(_ROUGH_MOVES, int))
        beside = [sketch for (_, k), sketch in sketches.items() if k == key[1]]
        beside = [join([*beside, space.to_user(problem.moves(own, rng))])]
        rungs[key] = Rung.of(model, rng, _ROUGH_STARTS, _below(key, rungs), beside, rough=True)
    return rungs


def _sketches(
    models: dict[Key, Model], rng: np.random.Generator, workers: int | None
) -> dict[Key, Params]:
    """Each model's maximum on its coarse data, from which all others with its k can then start."""
    found: dict[Key, em.Solution] = {}

    def task(key: Key) -> tuple:
        below, peers = _below(key, found), [found[other] for other in found if other[1] == key[1]]
        # The one most alike, and the likeliest.
        peers = peers[-1:] + sorted(peers[:-1], key=lambda peer: peer.optima.value[0])[-1:]
        starts, model = max(_SKETCH_STARTS // key[1], 4), models[key]
        hints = below and _best(below), list(map(_best, peers))
        return model.problem.coarse(), *rng.spawn(1), starts, *hints, _aim(model)

    for keys in _diagonals(models):
        fits = all_of(_solve, map(task, keys), workers, models[keys[0]].problem.rows)
        found |= zip(keys, fits, strict=True)
    return {key: _best(solution) for key, solution in found.items()}


def _solve(
    problem: Problem,
    rng: np.random.Generator,
    starts: int,
    below: Params | None,
    beside: Iterable[Params],
    aim: em.Aim,
) -> em.Solution:
    hints = [problem.space.from_user(params) for params in beside]
    if below is not None:
        hints.insert(0, splits(below, problem, min(below["weight"].shape[1], starts), rng))
    elif problem.space.blocks["weight"].shape == (1,):
        starts = 1  # one component has one maximum
    return em.solve(problem, rng, starts, *hints, aim=aim)


def _aim(model: Model) -> em.Aim:
    """What a rough fit is content with. Closeness is cheap until spare components slow EM."""
    gain = _ROUGH_GAIN * model.problem.observations * min(model.settings["k"] / 10, 1) ** 4
    return em.Aim(gain, thorough=False)


def _best(solution: em.Solution) -> Params:
    return solution.problem.space.to_user(take(solution.params, [0]))


def _below[T](key: Key, fits: dict[Key, T]) -> T | None:
    """The fit with the same covariance model and the next smaller k."""
    smaller = [other for other in fits if other[0] == key[0] and other[1] < key[1]]
    return fits[max(smaller)] if smaller else None


def _diagonals(keys: Iterable[Key]) -> list[list[Key]]:
    """Fits that can run side by side, since each needs only smaller k and simpler covariances."""
    names, sizes = (list(dict.fromkeys(part)) for part in zip(*keys, strict=True))
    steps = {key: names.index(key[0]) + sizes.index(key[1]) for key in keys}
    return [[key for key in steps if steps[key] == step] for step in sorted({*steps.values()})]


def duplicated(params: Params, larger: Problem, chosen: Array) -> Params:
    """The same mixtures in `larger`'s units, with copies of each one's `chosen` component.

    `params` is a batch in the user's units, of one or of as many as `chosen`.
    """
    blocks, k = larger.space.blocks, params["weight"].shape[1]
    spare = blocks["weight"].shape[0] - k
    source = np.c_[np.tile(np.arange(k), (len(chosen), 1)), np.tile(chosen[:, None], spare)]
    member = np.arange(len(chosen)) % len(params["weight"])
    wider = {name: np.zeros((len(chosen), *block.shape)) for name, block in blocks.items()}
    for name, value in params.items():  # one component lacks what only several can have: gating
        wider[name] = value[member[:, None], source] if name in larger.labelled else value[member]
    wider["weight"] = wider["weight"] / np.where(source == chosen[:, None], spare + 1, 1)
    return larger.space.from_user(wider)


def splits(params: Params, larger: Problem, count: int, rng: np.random.Generator) -> Params:
    """`count` starts for `larger`, which split each component in turn, the heaviest first."""
    chosen = np.resize(np.argsort(-params["weight"][0]), count)
    same = duplicated(params, larger, chosen)
    x = larger.space.pack(same)
    moved, k = larger.space.unpack(x + rng.normal(0, _SPLIT, x.shape)), params["weight"].shape[1]
    for name in set(larger.labelled) - {"weight"}:
        same[name][:, k:] = moved[name][:, k:]
    return same
