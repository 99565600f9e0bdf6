"""One run of nutpie on a warped posterior (see `kernels.warp`)."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
import nutpie
import pyarrow
from nutpie.compile_pymc import CompiledPyMCModel

from mixzoo.arrays import Array, Params, choose
from mixzoo.inference.atlas import Atlas
from mixzoo.inference.target import Target
from mixzoo.kernels import warp

_ROTATING = {"exact_normal_trajectory": True, "max_step_size": 1.1}
"""Three such steps cross a normal. Tuning alone would take one of π, which only flips the sign."""

_STATS = ("diverging", "energy", "step_size", "n_steps", "depth", "maxdepth_reached")


@dataclass(frozen=True)
class Effort:
    """The settings of a run. It takes `thin` steps for each draw that it keeps."""

    tune: int
    target_accept: float
    thin: int = 1
    max_depth: int = 10
    rotating: bool = False
    """Whether to use the integrator that is exact for a standard normal, in place of leapfrog."""


@dataclass(frozen=True)
class Run:
    """Chains laid end to end: points, (chains * draws, size), and statistics, (chains, draws)."""

    x: Array
    stats: Params


def run_nuts(
    target: Target,
    atlas: Atlas | None,
    draws: int,
    chains: int,
    effort: Effort,
    rng: np.random.Generator,
    progress: bool,
) -> Run:
    """Sample z by NUTS, then each draw's chart given z. Every chain can be in any mode at once.

    Without an atlas, z is the target's own point.
    """
    with ExitStack() as unfinished:
        # Interrupted as it starts, nutpie would leave threads running, which crash at exit.
        with _interrupt_deferred():
            sampler = nutpie.sample(
                _as_nutpie_model(target, atlas),
                draws=draws * effort.thin,
                tune=effort.tune,
                chains=chains,
                target_accept=effort.target_accept,
                maxdepth=effort.max_depth,
                **(_ROTATING if effort.rotating else {}),
                seed=int(rng.integers(2**63)),
                progress_bar=progress,
                return_raw_trace=True,
                blocking=False,  # a blocking call swallows Ctrl-C, and returns a part of the trace
            )
            unfinished.callback(sampler.cancel)
        points, stats = sampler.wait().get_arrow_trace()
        unfinished.pop_all()

    def kept(columns: list) -> Array:
        """Each chain's values after tuning, as (chains, draws, thin, values)."""
        steps = np.array(columns).reshape(chains, effort.tune + draws * effort.thin, -1)
        return steps[:, effort.tune :].reshape(chains, draws, effort.thin, -1)

    z = kept([pyarrow.array(chain.column("z")).flatten().to_numpy() for chain in points])
    z = np.array(z[:, :, -1].reshape(chains * draws, -1))
    chart = np.zeros(len(z), int)
    if atlas and len(atlas) > 1:
        chart = choose(warp.chart_chances(target.handle, atlas.packed, z), rng)
    summaries = {n: kept([chain.column(n).to_numpy() for chain in stats])[..., 0] for n in _STATS}
    # Thinning must not hide a divergence.
    summaries = {n: s.any(-1) if s.dtype == bool else s[..., -1] for n, s in summaries.items()}
    return Run(atlas.place(z, chart) if atlas else z, summaries)


@contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Ctrl-C takes effect only once the block has ended."""
    if threading.current_thread() is not threading.main_thread():  # where no signal arrives
        yield
        return
    caught: list[int] = []
    previous = signal.signal(signal.SIGINT, lambda number, frame: caught.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if caught:
            signal.raise_signal(signal.SIGINT)


def _as_nutpie_model(target: Target, atlas: Atlas | None) -> CompiledPyMCModel:
    logp, expand = warp.nutpie_callbacks()
    size, charts = target.size, atlas.packed if atlas else np.empty(0)
    return CompiledPyMCModel(
        compiled_logp_func=logp,
        compiled_expand_func=expand,
        initial_point_func=lambda seed: np.random.default_rng(seed).standard_normal(size),
        user_data=np.array([*target.handle, charts.ctypes.data, len(charts)]),
        shared_data={"target": target, "charts": charts},  # kept alive for their addresses
        shared_var_keys={},
        n_expanded=size,
        shape_info=(["z"], [slice(0, size)], [(size,)]),
        logp_func=None,
        expand_func=None,
        dims={},
        _n_dim=size,
        _shapes={"z": (size,)},
        _coords={},
    )
