"""The EM engine: many varied starts, moves from the best, and a second-order finish."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from mixzoo.arrays import Array, Params, flatten, join, stacked, take
from mixzoo.inference.ascent import MARGIN, Finish, race
from mixzoo.inference.climb import climb
from mixzoo.inference.problem import Problem
from mixzoo.inference.tasks import each

METHOD = "EM from many starts, accelerated by SQUAREM and finished by Newton steps"
MATRIX_FREE_METHOD = "EM from many starts, accelerated by quasi-Newton steps"
TOLERANCE = 1e-8
"""The estimated remaining gain in log-likelihood at which a climb stops."""
STARTS = 64

_FINALISTS = 8
_MAX_ROUNDS = 12
_SETTLED = 1e-4  # a cycle that moves no coordinate by more than this leaves the rest to the finish
_SUBSAMPLE_TOLERANCE = 0.05  # well below a subsample's own error
_TASK_WORK = 1e6  # starts times rows times parameters: less would not repay a task's overhead


@dataclass(frozen=True)
class Optima:
    """Distinct points that the search reached, best first."""

    x: Array
    value: Array
    handicap: Array
    count: Array
    """How many starts led there."""
    gain: Array
    information: Array
    """Empty for a matrix-free problem. `Solution.information` serves for any."""

    @property
    def merit(self) -> Array:
        return self.value - self.handicap

    @property
    def converged(self) -> Array:
        return self.gain < 1e4 * TOLERANCE  # rounding can stall a climb a little above the aim

    def __getitem__(self, index: Any) -> Optima:
        return Optima(*(getattr(self, field.name)[index] for field in fields(self)))

    def __add__(self, other: Optima) -> Optima:
        pairs = ((getattr(self, f.name), getattr(other, f.name)) for f in fields(self))
        return Optima(*map(np.concatenate, pairs))


@dataclass(frozen=True)
class Solution:
    """The maxima of a problem, which has tighter bounds than the given one if that collapsed."""

    problem: Problem
    optima: Optima

    @property
    def params(self) -> Params:
        """The maxima in the problem's units, best first."""
        return self.problem.space.unpack(self.optima.x)

    @property
    def log_likelihood(self) -> Array:
        return self.optima.value + self.problem.log_jacobian

    @cached_property
    def information(self) -> Array:
        """Minus the Hessian at the best maximum, (size, size)."""
        if self.problem.matrix_free:
            return self.problem.information(self.optima.x[0])
        return self.optima.information[0]

    @property
    def method(self) -> str:
        return MATRIX_FREE_METHOD if self.problem.matrix_free else METHOD


@dataclass(frozen=True)
class Aim:
    """What lets a matrix-free search stop sooner. Other problems are always finished."""

    tolerance: float = TOLERANCE
    """The estimated remaining gain that is left ungained."""
    bar: float = -np.inf
    """A run is dropped once it cannot hope to come near this value of the problem's `expect`."""
    thorough: bool = True
    """If not, the search makes no moves, and climbs fewer maxima on the full data."""

    def within(self, coarse: Problem) -> Aim:
        """The same for a coarse problem, whose values are on a scale of their own."""
        if coarse.fraction == 1:
            return self
        return replace(self, tolerance=max(self.tolerance, _SUBSAMPLE_TOLERANCE), bar=-np.inf)


_EXACT = Aim()


def solve(
    problem: Problem,
    rng: np.random.Generator,
    starts: int = STARTS,
    *hints: Params,
    aim: Aim = _EXACT,
) -> Solution:
    """Search for the highest sound maximum: `hints`, `starts` starts, and as many moves a round."""
    with np.errstate(all="ignore"):  # wild starts and extrapolations are expected, and rejected
        if problem.pilot:  # whose values are too rough to be held against the bar
            rough = solve(problem.pilot, rng, starts, *hints, aim=replace(aim, bar=-np.inf))
            solution = _scale_up(problem, rough, aim)
        else:
            solution = _coarse_to_fine(problem, rng, starts, aim, *hints)
    optima = solution.optima
    if not np.isfinite(optima.value[0]):
        raise RuntimeError("No start gave a finite likelihood.")
    sound = (optima.value <= optima.value[0]) & np.isfinite(optima.merit) & optima.converged
    sound[0] = True
    kept = optima[sound]
    return replace(solution, optima=_merge_ridges(kept[np.argsort(-kept.value, kind="stable")]))


def solve_from(problem: Problem, starts: Params, aim: Aim = _EXACT) -> Solution:
    """The maxima that these starts lead to, with no search."""
    with np.errstate(all="ignore"):
        return Solution(problem, _refine(problem, starts, aim))


def solution_at(problem: Problem, params: Params) -> Solution:
    """A stationary point as it stands, where a climb could only slide into a collapse."""
    with np.errstate(all="ignore"):
        peak = climb(problem.objective, problem.space.pack(problem.in_order(params)), 1e100)
    zero, one = np.zeros(1), np.ones(1, int)
    return Solution(problem, Optima(peak.x, peak.value, zero, one, zero, peak.information))


def trail(problem: Problem, x: Array, steps: int, accelerated: bool) -> Array:
    """`x`, a batch of one, and the points of up to `steps` EM steps or SQUAREM cycles from it."""
    points = [x]
    if accelerated:
        accelerate(problem, x, steps, points)
    else:
        while len(points) <= steps and (len(points) < 2 or abs(points[-1] - x).max() > TOLERANCE):
            x = points[-1]
            points.append(_step(problem, x)[1])
    return np.concatenate(points)


def spare_components(solution: Solution, rng: np.random.Generator) -> int:
    """By how many components the problem can shrink while BIC improves."""
    coarse = solution.problem.coarse()
    if coarse.fraction < 1 and _plainly_needed(coarse, take(solution.params, [0]), rng):
        return 0
    problem: Problem | None = coarse if coarse.fraction == 1 else solution.problem
    assert problem is not None
    best_value = solution.optima.value[0]
    if problem is not solution.problem:
        best_value = problem.expect(take(solution.params, [0]))[0][0]
    best, spare, dropped = problem.bic(best_value), 0, 0
    while problem := problem.smaller():
        dropped += 1
        aim = Aim(_SUBSAMPLE_TOLERANCE, bar=(problem.bic(0) - best) / 2)
        bic = problem.bic(solve(problem, rng, STARTS // 4, aim=aim).optima.value[0])
        if bic < best:
            best, spare = bic, dropped
        elif bic > best + 10:
            break
    return spare


def _plainly_needed(subsample: Problem, best: Params, rng: np.random.Generator) -> bool:
    """Whether even a subsample rejects one component fewer, as all the rows then must."""
    if not (smaller := subsample.smaller()):
        return True
    bar = subsample.expect(best)[0][0] - MARGIN - subsample.space.size
    aim = Aim(_SUBSAMPLE_TOLERANCE, bar, thorough=False)
    return bool(solve(smaller, rng, STARTS // 4, aim=aim).optima.value[0] < bar)


def _coarse_to_fine(
    problem: Problem, rng: np.random.Generator, starts: int, aim: Aim, *hints: Params
) -> Solution:
    coarse = problem.coarse()
    found = _search(coarse, rng, starts, aim.within(coarse), *hints)
    while finer := problem.finer(Solution(coarse, found)):
        coarse, known = finer, problem.space.unpack(found.x[: _FINALISTS // 2])
        starts = max(starts // 2, 1)  # passes are dearer, but only now do weak components show
        found = _search(coarse, rng, starts, aim.within(coarse), known)
    free = Solution(problem, _transfer(coarse, problem, found, aim))
    bounded = _restrain(coarse, problem, found, aim)
    return bounded if bounded and bounded.optima.merit[0] > free.optima.merit[0] else free


def _scale_up(problem: Problem, pilot: Solution, aim: Aim) -> Solution:
    """The pilot's maxima on all the rows. Passes are dear, so only those that could win climb."""
    if pilot.problem is not problem.pilot:
        problem = problem.scaled_up(pilot.problem)
    found = _valued(problem, pilot.optima[:_FINALISTS])
    hope = found.merit + MARGIN + 2 * problem.space.size * problem.stride
    if hope[0] < aim.bar:
        return Solution(problem, found[:1])
    found = found[hope >= found.merit[0]][:3]
    if problem.matrix_free:
        return Solution(problem, _merge(problem, _race(problem, found.x, found.count, aim), 0.02))
    return Solution(problem, _finish(problem, found, informed=True))


def _valued(problem: Problem, points: Optima) -> Optima:
    """Another problem's points with their values in this one, best first."""
    params = problem.space.unpack(points.x)
    value, stats = problem.expect(params)
    points = replace(points, value=value, handicap=problem.handicap(params, stats))
    return points[np.argsort(-points.merit, kind="stable")]


def _search(
    problem: Problem, rng: np.random.Generator, starts: int, aim: Aim, *known: Params
) -> Optima:
    found = _refine(problem, join([problem.starts(starts, rng), *known]), aim)
    progress = max(20 * aim.tolerance, 1e-3) if problem.matrix_free else 1e-3
    for _ in range(_MAX_ROUNDS if aim.thorough else 0):
        record = found.merit[0]
        parents = np.minimum(rng.geometric(0.6, starts), len(found.x)) - 1
        moved = problem.moves(problem.space.unpack(found.x[parents]), rng)
        found = _refine(problem, moved, aim, found)
        if not found.merit[0] > record + progress:
            break
    return found


def _refine(problem: Problem, starts: Params, aim: Aim, known: Optima | None = None) -> Optima:
    """Short runs from all starts, longer ones from the better half, and a finish for the best."""
    x = problem.space.pack(problem.in_order(starts))
    if problem.matrix_free:
        bar = aim.bar if known is None else max(aim.bar, known.merit[0])
        aim = replace(aim, bar=bar)
        points = _race(problem, x, np.ones(len(x), int), aim)
        for _ in range(len(x)):  # a run may have dropped out behind others that then collapsed
            ended = np.isfinite(points.gain)
            ahead = ~ended & (points.merit > points.merit[ended].max(initial=bar))
            if not ahead.any():
                break
            points = points[~ahead] + _race(problem, points.x[ahead], points.count[ahead], aim)
        return _merge(problem, points if known is None else known + points, 0.02)
    points = _assess(problem, _run(problem, x, 7), np.ones(len(x), int))
    points = points[_leaders(points, max(len(x) // 2, _FINALISTS))]
    points = _assess(problem, _run(problem, points.x, 8), points.count)
    if known is not None:
        points = _merge(problem, known + points, 0.02)
        known, points = points[np.isfinite(points.gain)], points[np.isinf(points.gain)]
    points = _finish(problem, points[_leaders(points, _FINALISTS)])
    return points if known is None else _merge(problem, known + points, 0.02)


def _groups(problem: Problem, x: Array, least: int) -> list[Array]:
    """Starts as tasks of `least` or more. Workers have no say in this, and so change no result."""
    return np.array_split(x, max(min(len(x) // least, int(x.size * problem.rows / _TASK_WORK)), 1))


def _run(problem: Problem, x: Array, cycles: int) -> Array:
    tasks = ((problem, group, cycles) for group in _groups(problem, x, _FINALISTS))
    return np.concatenate(list(each(accelerate, tasks)))


def _race(problem: Problem, x: Array, count: Array, aim: Aim) -> Optima:
    """Where matrix-free runs from `x` end, with their components in order."""
    tasks = (
        (problem, own, aim.tolerance, min(max(len(own) // 4, 3), _FINALISTS), aim.bar)
        for own in _groups(problem, x, STARTS)
    )
    ends = Finish(*stacked(list(each(race, tasks))))
    x = problem.space.pack(problem.in_order(problem.space.unpack(ends.x)))
    return Optima(x, ends.value, ends.handicap, count, ends.gain, np.empty((len(x), 0, 0)))


def _leaders(points: Optima, count: int) -> Array:
    """The best `count`, and the highest of all, which `_restrain` needs if it has collapsed."""
    rank = np.arange(len(points.x))
    return (rank < count) | (points.value == points.value.max(initial=-np.inf))


def _step(problem: Problem, x: Array) -> tuple[Array, Array]:
    """The log-likelihood at `x`, and the point that one EM step leads to."""
    params = problem.space.unpack(x)
    value, stats = problem.expect(params)
    return value, problem.successor(params, stats)


def accelerate(problem: Problem, x: Array, cycles: int, visited: list | None = None) -> Array:
    """SQUAREM (Varadhan and Roland): extrapolate two EM steps, and keep that unless it descends."""
    result, moving, reach = x.copy(), np.arange(len(x)), np.ones((len(x), 1))
    for _ in range(cycles):
        first = _step(problem, x)[1]
        value, second = _step(problem, first)
        change, bend = first - x, second - 2 * first + x
        ratio = np.sqrt((change**2).sum(1) / (bend**2).sum(1))[:, None]
        length = np.clip(np.nan_to_num(ratio, nan=1), 1, reach)
        leap = 2 * length * change + length**2 * bend
        leap_value, third = _step(problem, np.clip(x + leap, second - 2, second + 2))
        good = ((leap_value >= value) & np.isfinite(third).all(1))[:, None]
        result[moving] = np.where(good, third, second)
        if visited is not None:
            visited.append(result.copy())
        reach = np.where(good, reach * 4, np.maximum(length / 4, 1))
        going = np.abs(result[moving] - x).max(1) > _SETTLED
        moving, reach = moving[going], reach[going]
        if not len(x := result[moving]):
            break
    return result


def _assess(problem: Problem, x: Array, count: Array) -> Optima:
    """Unfinished points, with duplicates merged."""
    params = problem.in_order(problem.space.unpack(x))
    value, stats = problem.expect(params)
    size = problem.space.size
    points = Optima(
        problem.space.pack(params),
        np.where(np.isfinite(value), value, -np.inf),
        problem.handicap(params, stats),
        count,
        np.full(len(x), np.inf),
        np.broadcast_to(0.0, (len(x), size, size)),
    )
    return _merge(problem, points, 0.005)


def _finish(problem: Problem, points: Optima, informed: bool = False) -> Optima:
    """Climb each point that has not collapsed. If `informed`, their information is nearly right."""
    collapsed = np.isinf(points.handicap) & np.isfinite(points.handicap).any()
    rest, points = points[collapsed], points[~collapsed]
    if not len(points.x):
        return rest
    peaks = climb(
        problem.objective, points.x, TOLERANCE, guess=points.information if informed else None
    )
    params = problem.space.unpack(peaks.x)
    ordered = problem.in_order(params)
    if not np.array_equal(flatten(ordered), flatten(params)):  # the information must follow
        peaks = climb(problem.objective, problem.space.pack(ordered), TOLERANCE)
        params = problem.space.unpack(peaks.x)
    handicap = problem.handicap(params, problem.expect(params)[1])
    gain = np.minimum(peaks.gain, 1e300)  # an infinite gain marks a point as unfinished
    finished = Optima(peaks.x, peaks.value, handicap, points.count, gain, peaks.information)
    return _merge(problem, finished + rest, 0.02)


def _merge(problem: Problem, points: Optima, radius: float) -> Optima:
    """One point for each group of near neighbours, best first."""
    unfinished = np.isinf(points.gain)
    points = points[np.lexsort((-points.value, -(points.merit - 1e-4 * unfinished)))]
    flat = flatten(problem.space.unpack(points.x))
    near = np.abs(points.value[:, None] - points.value) < radius
    one, other = np.nonzero(near)
    near[one, other] = (np.abs(flat[one] - flat[other]) < radius * (1 + np.abs(flat[other]))).all(1)
    return _absorb(points, near)


def _merge_ridges(optima: Optima) -> Optima:
    """Where two components coincide or one is empty, one maximum is a whole ridge of points."""
    on_ridge = (np.linalg.eigvalsh(optima.information)[:, :1] < 1e-3).all(1)  # true if unknown
    level = np.abs(optima.value[:, None] - optima.value) < 1e-4
    return _absorb(optima, level & on_ridge & on_ridge[:, None])


def _absorb(points: Optima, near: Array) -> Optima:
    """Count each point towards the first that is `near` it."""
    leader = (near | np.eye(len(near), dtype=bool)).argmax(1) if len(near) else points.count
    while not np.array_equal(leader, leader[leader]):
        leader = leader[leader]
    count = np.bincount(leader, points.count, len(leader)).astype(int)
    return replace(points, count=count)[count > 0]


def _transfer(coarse: Problem, problem: Problem, found: Optima, aim: Aim) -> Optima:
    """The coarse problem's maxima in the full one. Only those that could win are climbed again."""
    if coarse is problem:
        return found
    found = found[:_FINALISTS]
    if coarse.matrix_free:
        rivals = (found.merit >= found.merit[0] - MARGIN) & np.isfinite(found.gain)
        # A subsample cannot rank near rivals, and can leave one maximum as several.
        rivals[1:] &= found.value[:-1] - found.value[1:] > 2 * _SUBSAMPLE_TOLERANCE
        found = found[rivals | (np.arange(len(rivals)) == 0)]
    if problem.matrix_free:
        if len(found.x) > 1:
            found = _valued(problem, found)[: 3 if aim.thorough else 2]
        return _merge(problem, _race(problem, found.x, found.count, aim), 0.02)
    if coarse.fraction < 1:  # whose other maxima are not the data's
        if len(found.x) > 1:
            found = _valued(problem, found)
            reach = 0.1 + 2 * problem.space.size / coarse.fraction
            found = found[found.merit + reach >= found.merit[0]][:3]
        guess = np.array([coarse.information(x) for x in found.x]) / coarse.fraction
        return _finish(problem, replace(found, information=guess), informed=True)
    params = problem.space.unpack(found.x)
    value, stats = problem.expect(params)
    gained = np.abs(value - found.value)  # how wrong the coarse problem is about each point
    found = replace(found, value=value, handicap=problem.handicap(params, stats))
    order = np.argsort(-found.merit, kind="stable")
    found, gained = found[order], gained[order]
    contender = found.merit + 0.1 + 2 * gained >= found.merit[0]
    contender[3:] = False
    finished = _finish(problem, found[contender], informed=True)
    return _merge(problem, finished + found[~contender], 0.02)


def _restrain(coarse: Problem, problem: Problem, found: Optima, aim: Aim) -> Solution | None:
    """A bounded fit, where a component that collapses explains what no sound maximum does."""
    collapsed = found[np.isinf(found.handicap) & (found.value > found.merit[0])]
    if not len(collapsed.x):
        return None
    starts = coarse.space.unpack(collapsed.x)
    bounded = problem.restrained(take(starts, [0]))
    if bounded is None:
        return None
    bounded_coarse = bounded.coarse()
    rescued = _refine(bounded_coarse, starts, aim.within(bounded_coarse))
    if bounded_coarse.fraction == coarse.fraction and rescued.merit[0] <= found.merit[0]:
        return None
    return Solution(bounded, _transfer(bounded_coarse, bounded, rescued, aim))
