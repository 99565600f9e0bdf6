"""What the data cannot answer: separation, and mixtures that too few trials leave unidentified."""

from collections.abc import Sequence

import numpy as np

from mixzoo.arrays import Array, Params, spaced
from mixzoo.families import regression
from mixzoo.families.regression import BINOMIAL, NORMAL, Rows, given
from mixzoo.models.regression.problem import RegressionProblem
from mixzoo.models.regression.rows import take_units
from mixzoo.words import listing

_VAGUE_WEIGHT = 0.2  # a standard error; the flat prior of a share has an sd of 0.29
_MOST_UNITS = 4000


def separation(
    problem: RegressionProblem, best: Params, terms: Sequence[str], gates: Sequence[str]
) -> list[str]:
    """Terms whose estimates run to infinity. There the complete data have no curvature left."""
    if problem.data.family == NORMAL and not len(gates):
        return []
    data, stats, names = problem.data, problem.expect(best)[1], []
    occupied = stats.units[0] > 0.5
    if data.family != NORMAL:
        used = np.setdiff1d(problem.place[occupied], -1)
        curvature = regression.pooled_curvature(stats.curvature[0], problem.place)[used][:, used]
        names += _flat_terms(curvature, problem.place[..., None] == used, data.root, terms)
    if len(gates):
        weight = np.exp(regression.log_weights(data.rows, best)[0, occupied])
        for variance in weight * (1 - weight) * given(data.rows.frequency, 1) * (len(weight) > 1):
            if 0 < variance.sum() < 1e-3:
                names += gates
    if not names:
        return []
    return [
        f"Separation in {listing(dict.fromkeys(names))}: for some rows the outcome or the "
        "component is predicted perfectly, so the maximum-likelihood estimate is infinite, and EM "
        "shows only where it stopped. The posterior is finite, but how far out it lies comes from "
        "the prior."
    ]


def _flat_terms(curvature: Array, place: Array, root: Array, names: Sequence[str]) -> list[str]:
    if not curvature.size:
        return []
    eigenvalues, vectors = np.linalg.eigh(curvature)
    directions = np.linalg.solve(root, place @ vectors[:, eigenvalues < 1e-4])
    effect = np.abs(directions).max((0, 2), initial=0) * np.linalg.norm(root, axis=0)
    return [name for name, size in zip(names, effect, strict=True) if size > 0.02 * effect.max()]


def _few_trials(problem: RegressionProblem) -> bool:
    """With under 2k - 1 trials a unit, only the covariates can tell k binomials apart (Teicher)."""
    rows = problem.data.rows
    if problem.data.family != BINOMIAL or problem.k == 1:
        return False
    trials = regression.by_unit(rows, given(rows.trials, 1) * np.ones(len(rows.y)))
    return trials.max() < 2 * problem.k - 1


def lost_dimensions(problem: RegressionProblem, rows: Rows) -> int:
    """How many free parameters the design leaves open. `rows` are in the user's terms."""
    if not _few_trials(problem):
        return 0
    order = np.argsort(regression.by_unit(rows, problem.data.leverage))
    rare = order[-_MOST_UNITS // 4 :]  # so that no level of a factor is missed
    some = take_units(rows, np.union1d(order[spaced(len(order), _MOST_UNITS)], rare))
    lost = size = problem.space.size
    # Away from special points, the rank of the scores depends on the design alone.
    for x in np.random.default_rng(0).normal(0, size**-0.25, (3, size)):
        if lost:
            lost = min(lost, size - np.linalg.matrix_rank(problem.unit_scores(x, some), rtol=1e-8))
    return int(lost)


def identification(problem: RegressionProblem, best: Params, lost: int) -> list[str]:
    """Whether the design, or else the information at `best`, leaves the answer to the prior."""
    if lost:
        size = problem.space.size
        return [
            f"The mixture is not identified: with these terms and so few trials, the data fix only "
            f"{size - lost} of its {size} free parameters. EM shows one of many equally good fits, "
            "and the posterior's answer comes from the prior. Add a covariate with many values."
        ]
    if _few_trials(problem) and (error := _weight_error(problem, best)) > _VAGUE_WEIGHT:
        return [
            "The mixture is barely identified: the information in these outcomes gives a share a "
            f"standard error of {'over 1' if error > 1 else f'{error:.2f}'}. So the answer on the "
            "shares, and on the effects within each, comes largely from the prior."
        ]
    return []


def _weight_error(problem: RegressionProblem, best: Params) -> float:
    """The largest standard error of a weight, from the expected information near `best`.

    At a boundary the information in the coordinates vanishes, so it is taken a little inside.
    """
    space, data = problem.space, problem.data
    x = space.pack(best)[0]
    x[: problem.k - 1] = x[: problem.k - 1].clip(-3, 3)
    x = x.clip(-8, 8)
    rows = data.rows
    if (count := rows.gating.shape[1]) > 2 * _MOST_UNITS:
        rows = take_units(rows, spaced(count, _MOST_UNITS))
    counts = given(rows.frequency, 1) * np.ones(rows.gating.shape[1])
    original = rows._replace(
        design=data.root.T @ rows.design, gating=data.gating_root.T @ rows.gating
    )
    scores = problem.unit_scores(x, original)
    information = (scores.T * counts) @ scores * data.units / counts.sum()
    step = 1e-4 * np.eye(len(x))
    above, below = (problem.as_family(space.unpack(x + s))["weight"] for s in (step, -step))
    slope = (above - below) / 2e-4
    variance = slope * np.linalg.solve(information + 1e-6 * np.eye(len(x)), slope)
    return float(np.sqrt(variance.sum(0).max()))
