"""A race of accelerated EM runs, which needs no matrix of second derivatives."""

from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from mixzoo.arrays import Array, Params, stacked
from mixzoo.inference.climb import ROUNDING
from mixzoo.inference.problem import Problem
from mixzoo.kernels.secant import Runs, advance

MARGIN = 30.0
"""Maxima this far below the best in log-likelihood matter neither to EM nor to the posterior."""

_MAX_STEPS = 3000
_HEAT = 10  # steps between looks at the whole field
_SURPRISE = 10  # how many times its estimate a run may yet gain


class Finish(NamedTuple):
    """Where each run ended. `gain` is what is left by estimate, and infinite if it dropped out."""

    x: Array
    value: Array
    handicap: Array
    gain: Array


def race(problem: Problem, x: Array, tolerance: float, finalists: int, bar: float) -> Finish:
    """Climb from each row of `x` until less than `tolerance` seems left to gain.

    After each heat the worse half drops out, down to `finalists`. So does any run that has
    collapsed, or cannot hope to come within `MARGIN` of `bar` or of a run that has finished.
    """
    runs, handicap, trial = Runs.at_start(x), np.zeros(len(x)), x.copy()
    active, dropped = np.arange(len(x)), np.zeros(len(x), bool)
    for step in range(1, _MAX_STEPS + 1):
        steps, states = zip(*problem.in_parts(partial(_look, problem), trial), strict=True)
        value, gradient, successor = stacked(steps)
        advance(runs, active, trial, value, gradient, successor)
        taken, value, gain = value == runs.value[active], runs.value[active], runs.gain[active]
        done = ~(gain > tolerance + ROUNDING * np.abs(value))
        out = value + MARGIN + _SURPRISE * gain < bar
        if step % _HEAT and not (done | out).any():
            continue
        if step % _HEAT == 0 or done.any():
            handicap[active[taken]] = np.hstack(list(starmap(problem.handicap, states)))[taken]
        handicap[active[np.isnan(gain)]] = np.inf  # EM's own step fails only in a collapse
        merit = value - handicap[active]
        bar = merit[done].max(initial=bar)
        if step % _HEAT == 0:
            out |= np.argsort(np.argsort(-merit)) >= max(len(active) // 2, finalists)
            out |= np.isinf(merit) & (np.isfinite(merit).any() or np.isfinite(bar))
        dropped[active] = out & ~done | np.isnan(gain)
        active, trial = active[~(out | done)], trial[~(out | done)]
        if not len(active):
            break
    gain = runs.gain / (1 + ROUNDING * np.abs(runs.value) / tolerance)  # as `climb` gives it
    return Finish(runs.x, runs.value, handicap, np.where(dropped, np.inf, gain))


def _look(problem: Problem, x: Array) -> tuple[tuple[Array, Array, Array], tuple[Params, Any]]:
    """The value, gradient and EM's next point; and what `handicap` takes."""
    params = problem.space.unpack(x)
    value, stats = problem.expect(params)
    gradient = problem.gradient(x, params, stats)
    return (value, gradient, problem.successor(params, stats)), (params, stats)
