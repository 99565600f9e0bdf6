"""Climbing to local maxima, many points at a time, by Newton and BFGS steps."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mixzoo.arrays import Array, stacked

type Objective = Callable[[Array], tuple[Array, Array]]
"""From points, (batch, size), to values, (batch,), and gradients, (batch, size)."""

ROUNDING = 4e-15
"""The share of a value below which no gain can be seen."""

_MAX_SWEEPS = 25
_VALUES_AT_ONCE = 200_000


@dataclass(frozen=True)
class Peaks:
    """Where each climb ended."""

    x: Array
    value: Array
    information: Array
    """Minus the Hessian, (batch, size, size)."""
    gain: Array
    """What a quadratic model says is left to gain."""


def climb(
    objective: Objective,
    x: Array,
    tolerance: float,
    step: float = 1e-6,
    guess: Array | None = None,
) -> Peaks:
    """Climb from each row of `x` until a fresh Hessian puts the remaining gain below `tolerance`.

    `step` is for differencing the gradient. A good `guess` at the information saves one Hessian.
    """
    x = x.copy()
    value, gradient = objective(x)
    value[~np.isfinite(value + gradient.sum(1))] = -np.inf
    information, gain = np.zeros((*x.shape, x.shape[1])), np.full(len(x), np.inf)
    active = np.flatnonzero(np.isfinite(value))
    if guess is not None:
        enough = (tolerance + ROUNDING * np.abs(value[active])) / 10
        _bfgs(objective, x, value, gradient, active, positive_inverse(guess[active]), enough)
    for sweep in range(_MAX_SWEEPS + 1):
        if not len(active):
            break
        point = x[active], value[active], gradient[active]
        information[active] = _observed_information(objective, *point, step)
        inverse = positive_inverse(information[active])
        gain[active] = 0.5 * np.einsum("si,sij,sj->s", point[2], inverse, point[2])
        enough = tolerance + ROUNDING * np.abs(point[1])
        gain[active] *= tolerance / enough
        far = gain[active] > tolerance
        if sweep == _MAX_SWEEPS:
            break
        _bfgs(objective, x, value, gradient, active[far], inverse[far], enough[far] / 10)
        active = active[value[active] > point[1]]
    return Peaks(x, value, information, gain)


def positive_inverse(information: Array) -> Array:
    """The inverse with its eigenvalues made positive, so that steps lead away from saddles."""
    scale = np.maximum(np.abs(np.einsum("sii->si", information)), 1e-24) ** -0.5
    scales = scale[:, :, None] * scale[:, None, :]
    eigenvalues, vectors = np.linalg.eigh(information * scales)
    return scales * ((vectors / np.maximum(np.abs(eigenvalues), 1e-7)[:, None]) @ vectors.mT)


def information_at(objective: Objective, x: Array) -> Array:
    """Minus the Hessian at one point, (size,), from differences of the gradient."""

    def in_parts(points: Array) -> tuple[Array, Array]:
        parts = np.array_split(points, 1 + points.size // _VALUES_AT_ONCE)
        return stacked([objective(part) for part in parts])

    with np.errstate(all="ignore"):
        return _observed_information(in_parts, x[None], *objective(x[None]), 1e-6)[0]


def _observed_information(
    objective: Objective, x: Array, value: Array, gradient: Array, step: float
) -> Array:
    batch, size = x.shape
    information = np.zeros((batch, size, size))
    member, axis = np.divmod(np.arange(batch * size), size)
    steps = np.full(len(axis), step)
    for _ in range(4):
        moved, own = x[member], x[member, axis]
        moved[np.arange(len(axis)), axis] = own + np.maximum(steps, 1e-14 * np.abs(own))
        steps = moved[np.arange(len(axis)), axis] - own  # the step that floats really took
        new_value, new_gradient = objective(moved)
        information[member, axis] = (gradient[member] - new_gradient) / steps[:, None]
        # A step must be small beside its coordinate's standard error, which may be minute.
        bend = np.abs(new_value - value[member] - steps * gradient[member, axis])
        long = ~(bend < 1e-4 + 1e-13 * np.abs(new_value))
        if not long.any():
            break
        member, axis, steps = member[long], axis[long], steps[long] * 1e-3
    # So near a bound that a step rounds to nothing, a log's curvature equals its slope.
    diagonal = np.einsum("sii->si", information)
    diagonal[:] = np.where(diagonal == 0, np.abs(gradient), diagonal)
    return np.nan_to_num((information + information.mT) / 2, posinf=0, neginf=0)


def _bfgs(
    objective: Objective,
    x: Array,
    value: Array,
    gradient: Array,
    active: Array,
    inverse: Array,
    enough: Array,
) -> None:
    """Some BFGS steps on the `active` rows, in place. A refused step is shortened next time."""
    length = np.ones(len(active))
    for _ in range(15 + x.shape[1]):
        here, slope = x[active], gradient[active]
        direction = np.einsum("sij,sj->si", inverse, slope)
        going = length * (direction * slope).sum(1) > enough
        if not going.all():
            active, inverse, enough, length, here, slope, direction = (
                part[going] for part in (active, inverse, enough, length, here, slope, direction)
            )
        if not len(active):
            return
        length = np.minimum(length, ((2 + np.abs(here) / 2) / np.abs(direction)).min(1))
        move = length[:, None] * direction
        new_value, new_gradient = objective(here + move)
        better = (new_value > value[active]) & np.isfinite(new_value + new_gradient.sum(1))
        moved = active[better]
        x[moved] += move[better]
        value[moved], gradient[moved] = new_value[better], new_gradient[better]
        length = np.where(better, np.minimum(4 * length, 1), length / 4)

        change = np.where(better[:, None], slope - new_gradient, 0)
        curvature = (move * change).sum(1)
        unit = move * np.where(curvature > 1e-200, 1 / curvature, 0)[:, None]
        pulled = np.einsum("sij,sj->si", inverse, change)
        half = (move + unit * (change * pulled).sum(1)[:, None]) / 2 - pulled
        update = half[:, :, None] * unit[:, None, :]
        inverse = inverse + update + update.mT
