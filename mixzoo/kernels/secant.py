"""One step of limited-memory BFGS for many runs, with EM's step as the first guess at Newton's.

EM's step is about the gradient times the inverse of the complete-data information (Jamshidian and
Jennrich 1997), so the memory has only the missing information to learn.
"""

from typing import NamedTuple

import numpy as np

from mixzoo.arrays import Array
from mixzoo.kernels.dense import dot
from mixzoo.kernels.jit import inline, kernel

_MEMORY = 16
_PLAIN_STEPS = 3  # far from a maximum, EM's own steps are long and safe
_FAR = 0.04  # and it is still far while such a step gains this much a parameter
_POINT, _GRADIENT, _STEP, _DIRECTION = np.arange(4)  # Numba compiles anew for each Python integer


class Runs(NamedTuple):
    """The state of each run."""

    at: Array
    """(runs, 4, size): the last point taken, its gradient, EM's step and the search direction."""
    value: Array
    gain: Array
    """What is thought to be left to gain. NaN once a run can go no further."""
    length: Array
    """The multiple of the direction that is being tried, or zero for EM's own step."""
    wait: Array
    """The steps of plain EM that are still to come."""
    memory: Array
    """(runs, memory, 3, size): recent changes in the point, and falls in gradient and step."""
    stored: Array

    @classmethod
    def at_start(cls, x: Array) -> Runs:
        runs, size = x.shape
        at, memory = np.zeros((runs, 4, size)), np.empty((runs, _MEMORY, 3, size))
        at[:, _POINT] = x
        value, gain, length = np.full(runs, -np.inf), np.full(runs, np.inf), np.zeros(runs)
        return cls(
            at, value, gain, length, np.full(runs, _PLAIN_STEPS), memory, np.zeros(runs, int)
        )

    @property
    def x(self) -> Array:
        return self.at[:, _POINT]


@inline
def _direct(at: Array, memory: Array, stored: int, work: Array, weights: Array) -> None:
    """The two-loop recursion."""
    size, oldest = at.shape[1], max(stored - _MEMORY, 0)
    for a in range(size):
        work[_GRADIENT, a], at[_DIRECTION, a] = at[_GRADIENT, a], at[_STEP, a]
    for age in range(stored - 1, oldest - 1, -1):
        pair, i = memory[age % _MEMORY], age % _MEMORY
        weights[0, i] = dot(pair, _POINT, pair, _GRADIENT, size)
        weights[1, i] = weight = dot(pair, _POINT, work, _GRADIENT, size) / weights[0, i]
        for a in range(size):
            work[_GRADIENT, a] -= weight * pair[_GRADIENT, a]
            at[_DIRECTION, a] -= weight * pair[_STEP, a]
    for age in range(oldest, stored):
        pair, i = memory[age % _MEMORY], age % _MEMORY
        weight = weights[1, i] - dot(pair, _GRADIENT, at, _DIRECTION, size) / weights[0, i]
        for a in range(size):
            at[_DIRECTION, a] += weight * pair[_POINT, a]


@kernel
def advance(
    runs: Runs, active: Array, trial: Array, value: Array, gradient: Array, successor: Array
) -> None:
    """Take or refuse each `trial` point, (active, size), and write the next in its place."""
    size = trial.shape[1]
    change, weights = np.empty((3, size)), np.empty((2, _MEMORY))
    for i, run in enumerate(active):
        at, length, rise = runs.at[run], runs.length[run], value[i] - runs.value[run]
        finite = np.isfinite(value[i] + dot(gradient, i, successor, i, size))
        if finite and (rise > 0 or not length):
            for a in range(size):
                step = successor[i, a] - trial[i, a]
                change[_POINT, a], at[_POINT, a] = trial[i, a] - at[_POINT, a], trial[i, a]
                change[_GRADIENT, a] = at[_GRADIENT, a] - gradient[i, a]
                change[_STEP, a] = at[_STEP, a] - step
                at[_GRADIENT, a], at[_STEP, a] = gradient[i, a], step
            bend = dot(change, _POINT, change, _GRADIENT, size)
            straight = 4 * bend < dot(change, _POINT, at, _GRADIENT, size)
            if dot(at, _GRADIENT, at, _STEP, size) < 0:  # past a bound that only the M-step knows
                runs.wait[run], runs.stored[run] = 4 * _PLAIN_STEPS, 0
            if not length and rise > _FAR * size:
                runs.wait[run] = max(runs.wait[run], 1)
            if runs.wait[run]:
                runs.wait[run], length = runs.wait[run] - 1, 0.0
            else:
                length = max(2 * length, 2) if straight and bend <= 0 else 1.0
                if bend > 0 and dot(change, _GRADIENT, change, _STEP, size) > 0:
                    pair = runs.memory[run, runs.stored[run] % _MEMORY]
                    for a in range(size):
                        for part in range(3):
                            pair[part, a] = change[part, a]
                    runs.stored[run] += 1
            _direct(at, runs.memory[run], runs.stored[run], change, weights)
            slope = dot(at, _GRADIENT, at, _DIRECTION, size)
            if not slope > 0:
                runs.stored[run], length, slope = 0, 0.0, dot(at, _GRADIENT, at, _STEP, size)
            # Aitken's sum of a geometric series, from the last rise and the one that is expected.
            rate = min(abs(slope / rise), 0.9) if rise else 0.9
            runs.value[run], runs.gain[run] = value[i], abs(slope) / (1 - rate)
            longest = 0.0
            for a in range(size):
                longest = max(longest, abs(at[_DIRECTION, a]))
            length = min(length, 1 / longest)
        elif not length:
            runs.gain[run] = np.nan
        elif length > 0.1:
            length /= 4
        else:
            runs.stored[run], length = 0, 0.0
        runs.length[run] = length
        for a in range(size):
            trial[i, a] = at[_POINT, a] + (length * at[_DIRECTION, a] if length else at[_STEP, a])
