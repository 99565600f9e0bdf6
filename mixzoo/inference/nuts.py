"""The NUTS driver: cover the modes, sample, diagnose, and try harder while that fails."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mixzoo.arrays import Array, Params, flatten, spaced
from mixzoo.inference.atlas import Atlas
from mixzoo.inference.diagnostics import MAX_RHAT, MIN_ESS, convergence
from mixzoo.inference.modes import MAX_CHARTS, find_modes, number_modes
from mixzoo.inference.target import Target
from mixzoo.inference.warp import Effort, Run, run_nuts

_NEAR_MISS, _LAST_TRY = 1.0, Effort(300, 0.99, 6, 8)  # a run that fails narrowly needs only length

# Charts whiten the posterior, so that tuning has little to find but the step size.
BUDGET = (
    Effort(100, 0.8, max_depth=7),
    Effort(200, 0.95, max_depth=8),
    Effort(300, 0.99, 2, 8),
    _LAST_TRY,
)
"""The runs that are tried in turn, until one passes."""

MAX_GRADIENTS = 1000
"""No run follows one that took more gradients than this for each draw."""

_PILOT, _PILOT_DRAWS, _PILOT_CHAINS = Effort(50, 0.8, max_depth=6), 200, 4
_RARE = 1e-3
_NORMAL = 0.1  # the log density's sd about a normal's, over the root of the dimension
_BRISK = Effort(30, 0.8, max_depth=7, rotating=True)


@dataclass(frozen=True)
class Chains:
    """Relabelled draws, with the chains end to end, and their diagnostics."""

    params: Params
    stats: Params
    """The sampler's statistics and each draw's `mode`, (chains, draws)."""
    rhat: Array
    ess: Array
    """Like `rhat`, one for each value of the flattened parameters."""
    attempts: int

    @property
    def faults(self) -> float:
        """Zero if the run passes, and larger the worse it is. Short runs are held to less."""
        total = self.stats["mode"].size
        slow = np.nanmax(min(MIN_ESS, total / 8) / self.ess, initial=0) - 1
        apart = np.nanmax(self.rhat - 1, initial=0) / max(MAX_RHAT - 1, 40 / total) - 1
        return max(slow, 0) + max(apart, 0) + self.stats["diverging"].sum() / 20


def sample(
    target: Target,
    starts: Array,
    relabel: Callable[[Params, int], Params],
    draws: int,
    chains: int,
    rng: np.random.Generator,
    progress: bool,
) -> Chains:
    """Sample the posterior, whose modes are sought from `starts`, (points, size).

    `relabel` takes the draws and the index of a typical one, and gives them consistent labels.
    """
    atlas = modes = survey(target, starts, rng)
    results: list[Chains] = []
    for effort in (_BRISK, *BUDGET) if _nearly_normal(target, modes) else BUDGET:
        if effort is _LAST_TRY and results[-1].faults >= _NEAR_MISS:
            break
        run = run_nuts(target, atlas, draws, chains, effort, rng, progress)
        results.append(_diagnose(target, modes, run, relabel))
        if not results[-1].faults or len(atlas) * run.stats["n_steps"].mean() > MAX_GRADIENTS:
            break
        atlas = _improve(atlas, run, rng)
    return replace(min(results, key=lambda result: result.faults), attempts=len(results))


def _nearly_normal(target: Target, modes: Atlas) -> bool:
    """Whether one chart's normal density is within a fraction of the posterior's, at its draws."""
    if len(modes) > 1:
        return False
    z = np.random.default_rng(0).standard_normal((16, target.size))
    excess = target(modes.place(z, np.zeros(len(z), int)))[0] + (z**2).sum(1) / 2
    return bool(np.isfinite(excess).all() and excess.std() < _NORMAL * target.size**0.5)


def survey(target: Target, starts: Array, rng: np.random.Generator) -> Atlas:
    """A chart for each mode that matters. Where there are several, a short run shapes them."""
    modes = find_modes(target, starts)
    if len(modes) == 1:
        return modes
    pilot = run_nuts(target, modes, _PILOT_DRAWS, _PILOT_CHAINS, _PILOT, rng, progress=False)
    modes = modes.refit(pilot.x)
    return modes[modes.weight > _RARE]


def _improve(atlas: Atlas, run: Run, rng: np.random.Generator) -> Atlas:
    """Fit the charts to the last run, with new ones where it diverged."""
    trouble = run.x[run.stats["diverging"].ravel()]
    room = min(MAX_CHARTS - len(atlas), 2)
    if len(trouble) and room > 0:
        points = rng.permutation(trouble)[:room]
        atlas = atlas.beside(atlas.charts_at(points, np.ones(len(points))), 0.1)
    return atlas.refit(run.x[spaced(len(run.x), 4000)])


def _diagnose(
    target: Target, modes: Atlas, run: Run, relabel: Callable[[Params, int], Params]
) -> Chains:
    shape = run.stats["diverging"].shape
    terms = modes.log_terms(run.x)
    params = relabel(target.constrain(run.x), int(terms[:, modes.weight.argmax()].argmax()))
    flat = flatten(params)
    mode = number_modes(terms.argmax(1), flat)
    rhat, ess = convergence(flat.T.reshape(-1, *shape))
    return Chains(params, run.stats | {"mode": mode.reshape(shape)}, rhat, ess, 1)
