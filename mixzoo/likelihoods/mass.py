"""How much of a model's prior its bounds keep."""

import math

import numpy as np
import pymc as pm
from pymc.distributions.shape_utils import change_dist_size
from pymc.pytensorf import compile as compile_graph
from pytensor.graph import ancestors

from mixzoo.inference.target import NO_COMPILING
from mixzoo.likelihoods.distribution import Tensor
from mixzoo.likelihoods.transforms import Span

_ERROR = 0.003
_BATCH, _ROUNDS = 10_000, 200
_NESTED_BATCH, _NESTED_ROUNDS = 1000, 10  # a variable with random parents is drawn one at a time


def is_proper(model: pm.Model) -> bool:
    """Whether the prior has draws."""
    try:
        pm.draw(model.free_RVs, random_seed=0, mode=NO_COMPILING)
    except NotImplementedError:
        return False
    return True


def log_prior_mass(model: pm.Model, rng: np.random.Generator) -> tuple[float, float]:
    """The log of the chance that a prior draw is within every `Span`, and its standard error.

    A span can cut a prior, as the floor of a standard deviation does, and the density is not scaled
    up to make good the loss. Variables that are cut must be independent of each other.
    """
    total = variance = 0.0
    for rv in model.free_RVs:
        transform = model.rvs_to_transforms[rv]
        span = getattr(transform, "span", transform)
        if isinstance(span, Span) and (span.lower is not None or span.upper is not None):
            nested = set(ancestors([rv])) & set(model.free_RVs) != {rv}
            share, spread = _share_inside(rv, span, nested, transform.ndim_supp > 0, rng)
            total, variance = total + share, variance + spread
    return total, math.sqrt(variance)


def _share_inside(
    rv: Tensor, span: Span, nested: bool, joint: bool, rng: np.random.Generator
) -> tuple[float, float]:
    """The log of the share of draws, and its variance. Independent values are counted apart."""
    batch = rv[None] if nested else change_dist_size(rv, _BATCH, expand=True)
    lower = -np.inf if span.lower is None else span.lower
    upper = np.inf if span.upper is None else span.upper
    within, seed = (batch >= lower) & (batch <= upper), int(rng.integers(2**63))
    draw = compile_graph([], within, random_seed=seed, mode=NO_COMPILING)
    kept, count = np.zeros(1), 0
    for _ in range(_NESTED_ROUNDS if nested else _ROUNDS):
        inside = np.concatenate([draw() for _ in range(_NESTED_BATCH if nested else 1)])
        inside = inside.reshape(len(inside), -1)
        kept = kept + (inside.all(1).sum() if nested or joint else inside.sum(0))
        count += len(inside)
        variance = np.sum(1 / np.maximum(kept, 1) - 1 / count)
        if variance < _ERROR**2:
            break
    if np.min(kept) < 20:
        raise ValueError(
            f"The prior of {rv.name!r} has almost no mass on the values that the model and the "
            "data's resolution allow. Check its units."
        )
    return float(np.log(kept / count).sum()), float(variance)
