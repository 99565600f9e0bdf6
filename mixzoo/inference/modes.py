"""Finding a posterior's modes, and a first guess at their mass."""

import numpy as np

from mixzoo.arrays import Array, Params, join, take
from mixzoo.inference.atlas import Atlas
from mixzoo.inference.climb import Objective, climb, positive_inverse
from mixzoo.inference.em import Solution

MAX_CHARTS = 12
"""Each chart costs a gradient a step, so past this many only weighty modes get one."""

_WEIGHTY = 0.01
_NEGLIGIBLE = 2e-4  # of the mass; well below what matters, since Laplace's guess is rough
_TOLERANCE = 1e-4
_MANY_ROWS, _SHARP = 20_000, 100  # with more rows and information, modes are the maxima


def find_modes(target: Objective, starts: Array) -> Atlas:
    """Laplace approximations at the distinct maxima above `starts`, heaviest first."""
    with np.errstate(all="ignore"):
        peaks = climb(target, starts, _TOLERANCE, step=1e-5)
    reached = np.isfinite(peaks.value)
    if not reached.any():
        raise ValueError("The posterior density is zero at every start. Check the priors.")
    reached &= peaks.gain <= max(100 * _TOLERANCE, peaks.gain.min())
    scale = positive_inverse(peaks.information[reached])
    log_mass = peaks.value[reached] + np.linalg.slogdet(scale)[1] / 2
    weight = np.maximum(np.exp(log_mass - log_mass.max()), 1e-300)
    atlas = Atlas(weight, peaks.x[reached], (scale + scale.mT) / 2)
    atlas = atlas[np.argsort(-peaks.value[reached], kind="stable")]
    repeats = np.tril(atlas.distances(atlas.centre) < 0.25, -1).any(1)
    atlas = atlas[~repeats]
    atlas = atlas[np.argsort(-atlas.weight, kind="stable")]
    least = np.where(np.arange(len(atlas)) < MAX_CHARTS, _NEGLIGIBLE, _WEIGHTY)
    return atlas[atlas.weight > least]


def starts_from(solution: Solution, rng: np.random.Generator) -> Params:
    """Where to look for the posterior's modes, in the user's units, with EM's best first."""
    problem, optima = solution.problem, solution.optima
    maxima = take(solution.params, optima.value > optima.value[0] - 30)
    if problem.rows > _MANY_ROWS and np.linalg.eigvalsh(solution.information)[0] > _SHARP:
        return problem.space.to_user(join([maxima, *_reorderings(solution, rng)]))
    # The prior can make modes that the likelihood lacks, but less so as the rows grow.
    count = int(np.clip(4000 // problem.rows, 2, 24))
    rivals = (optima.value > optima.value[0] - 5).sum()
    with np.errstate(all="ignore"):
        fresh = [problem.starts(count, rng)]
        if problem.labelled and rivals > 2:  # a spare component, which has many places to settle
            fresh.append(problem.moves(take(solution.params, rng.choice(rivals, 4 * count)), rng))
        batches = [maxima, problem.in_order(join(fresh)), *_reorderings(solution, rng)]
    return problem.space.to_user(join(batches))


def _reorderings(solution: Solution, rng: np.random.Generator) -> list[Params]:
    """Points near the best maximum whose components sort differently.

    Under an ordered prior, one mode whose components' order is in doubt falls into several pieces.
    """
    problem, optima = solution.problem, solution.optima
    if not problem.labelled:
        return []
    variance, axes = np.linalg.eigh(positive_inverse(solution.information[None])[0])
    noise = rng.standard_normal((64, len(axes))) * np.sqrt(np.clip(4 * variance, 0, 1))
    nearby = problem.space.unpack(optima.x[0] + noise @ axes.T)
    orders, first = np.unique(np.argsort(problem.sort_key(nearby)), axis=0, return_index=True)
    changed = (np.diff(orders) < 0).any(1)
    return [problem.in_order(take(nearby, first[changed][:MAX_CHARTS]))]


def number_modes(basin: Array, draws: Array) -> Array:
    """Each draw's mode, numbered by share, from its `basin` and its relabelled values.

    Basins count as one mode unless the draws thin out between them. That joins the pieces into
    which an ordering cuts a mode, and bumps on the shoulder of a larger one.
    """
    labels, counts = np.unique(basin, return_counts=True)
    mode = basin.copy()
    leaders: list[int] = []
    for label in labels[np.argsort(-counts, kind="stable")]:
        own = basin == label
        joined = (m for m in leaders if own.sum() < 5 or not _dips(draws[mode == m], draws[own]))
        mode[own] = leader = next(joined, label)
        if leader == label:
            leaders.append(label)
    _, mode, counts = np.unique(mode, return_inverse=True, return_counts=True)
    return np.argsort(np.argsort(-counts, kind="stable"))[mode]


def _dips(first: Array, second: Array) -> bool:
    """Whether the density halves between two groups, along the line that best separates them."""
    within = np.vstack([first - first.mean(0), second - second.mean(0)])
    spread = np.where(within.std(0) > 0, within.std(0), np.inf)
    gap = (second.mean(0) - first.mean(0)) / spread
    direction = np.linalg.lstsq(np.atleast_2d(np.cov((within / spread).T)), gap, 1e-9)[0] / spread
    along = [group @ direction for group in (first, second)]
    start, end = map(np.median, along)
    step = np.round(5 * (np.concatenate(along) - start) / (end - start))
    counts = (step == np.arange(6)[:, None]).sum(1)
    return bool(counts.min() < counts[[0, -1]].min() / 2)
