"""The likelihood-ratio test of one k against a larger, by parametric bootstrap.

The smaller model lies on a boundary of the larger, so the statistic is not chi-square. The test
holds its level only if simulated data are searched as hard as the real data were.
"""

from collections.abc import Iterator

import numpy as np

from mixzoo.arrays import Array, Params, take
from mixzoo.inference import em
from mixzoo.inference.significance import sequential_test
from mixzoo.inference.stack import Stack
from mixzoo.inference.tasks import each
from mixzoo.models.base import Model
from mixzoo.selection.ladder import Rung, splits

_VALUES_AT_ONCE = 2_000_000
_SEARCHES_AT_ONCE = 100  # work that an early stop can waste
_MARGIN = 10
_GLANCE = 4  # SQUAREM cycles


def ratio_test(
    null: Rung, larger: Rung, replicates: int, rng: np.random.Generator, workers: int | None
) -> dict[str, float]:
    """Twice the log `likelihood_ratio`, its `p_value`, and the `replicates` that it took."""
    statistic = max(2 * (larger.log_likelihood - null.log_likelihood), 0.0)
    (own,) = rng.spawn(1)  # workers draw ahead of an early stop, which later tests must not feel
    ratios = _ratios(null, larger, replicates, own, statistic, workers)
    seen, p_value = sequential_test(statistic, ratios, replicates)
    return {"likelihood_ratio": statistic, "p_value": p_value, "replicates": len(seen)}


def _ratios(
    null: Rung,
    larger: Rung,
    replicates: int,
    rng: np.random.Generator,
    statistic: float,
    workers: int | None,
) -> Iterator[float]:
    """Many data sets at once for as long as the problem allows, and the rest one by one."""
    left = replicates
    if null.model.problem.draw_sets(take(null.solution.params, [0]), 1, rng) is not None:
        for part in each(_searched, _glances(null, larger, replicates, rng, statistic), workers):
            left -= len(part)
            yield from part
    tasks = ((null.model, null.best, larger.k, *rng.spawn(1)) for _ in range(left))
    yield from each(_ratio, tasks, workers)


def _ratio(model: Model, truth: Params, k: int, rng: np.random.Generator) -> float:
    drawn = model.simulated(truth, rng)
    null = Rung.of(drawn, rng, em.STARTS // 4, beside=[truth])
    larger = Rung.of(drawn.remade(k=k), rng, em.STARTS // 2, null)
    return 2 * (larger.log_likelihood - null.log_likelihood)


def _glances(
    null: Rung, larger: Rung, replicates: int, rng: np.random.Generator, statistic: float
) -> Iterator[tuple]:
    """A glance at each data set, and tasks that search those that could come near `statistic`.

    One is out of reach if it falls short by more than any set has gained in all, and a margin.
    Only the side of `statistic` on which a ratio falls is exact.
    """
    problem, truth, user = null.solution.problem, take(null.solution.params, [0]), null.best
    width = len(null.model.measured)
    block = max(_VALUES_AT_ONCE // int(problem.observations * width), 1)
    for first in range(0, replicates, block):
        which = np.arange(min(block, replicates - first))
        sets = problem.draw_sets(truth, len(which), rng)
        assert sets is not None
        small, large = Stack(problem, sets), Stack(larger.model.problem, sets)
        with np.errstate(all="ignore"):
            low, fitted = small.climb(take(truth, 0 * which), which, _GLANCE if null.k > 1 else 1)
            high, split = large.climb(splits(user, large.problem, len(which), rng), which, _GLANCE)
            ratios = np.nan_to_num(2 * (high - low), nan=statistic)
        near = ratios + ratios.max() + _MARGIN > statistic
        if null.k == 1:  # whose fit is exact, so that a search could only raise the ratio
            with np.errstate(all="ignore"):
                sound = large.problem.handicap(split, large.expect(split)[1]) == 0
            near &= ~(sound & (2 * (high - low) >= statistic))
        if near.any() and not problem.starts_travel:
            return
        for part in np.array_split(which, -(-len(which) // _SEARCHES_AT_ONCE)):
            doubtful = part[near[part]]
            searches = [
                (Stack(stack.problem, sets[doubtful]), take(known, doubtful))
                for stack, known in ((small, fitted), (large, split))
            ]
            values = np.array([low[part], high[part]])
            yield values, near[part], searches[null.k == 1 :], *rng.spawn(1)


def _searched(
    values: Array, near: Array, searches: list[tuple[Stack, Params]], rng: np.random.Generator
) -> Array:
    """Ratios from the null's and the larger's `values`, (2, sets), once the `near` are searched."""
    values = values.copy()
    if near.any():
        with np.errstate(all="ignore"):
            own = {"set": np.arange(near.sum())}
            found = [stack.search(known | own, rng)[0] for stack, known in searches]
        values[-len(found) :, near] = found  # one component needs no search
    return np.maximum(2 * (values[1] - values[0]), 0)
