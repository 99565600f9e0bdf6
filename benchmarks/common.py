"""What the benchmarks share: clocks, peers and tables."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

SETTINGS = {metric: {"adaptation": metric} for metric in ("diag", "low_rank")}
# The integrator that mixzoo asks nutpie for on a nearly normal posterior.
SETTINGS["rotating"] = SETTINGS["low_rank"] | {
    "exact_normal_trajectory": True,
    "max_step_size": 1.1,
}


def timed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[float, Any]:
    """Seconds of wall clock, and the result."""
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - start, result


def measured(function: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[float, float, Any]:
    """Seconds, the megabytes by which the process grew at its peak (on Linux), and the result."""

    def peak() -> float:
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1e3

    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = peak()
    seconds, result = timed(function, *args, **kwargs)
    return seconds, peak() - before, result


def process_seconds(code: str, repeats: int = 3) -> float:
    """The median time of a new Python process that runs `code`."""
    command = [sys.executable, "-c", code]
    options: dict[str, Any] = {"check": True, "capture_output": True}
    return float(np.median([timed(subprocess.run, command, **options)[0] for _ in range(repeats)]))


def run_r(code: str, data: pd.DataFrame) -> list[float]:
    """The numbers that R prints, with the table as `data`. R times itself, without loading it."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.csv"
        data.to_csv(path, index=False)
        script = f'options(digits=15); data <- read.csv("{path}"); {code}'
        output = subprocess.run(["Rscript", "-e", script], capture_output=True, check=True)
    return [float(word) for word in output.stdout.split()]


def smallest_ess(trace: Any, names: Iterable[str]) -> float:
    """The bulk effective sample size of the worst value of these variables."""
    import arviz as az

    return float(az.ess(trace["posterior"].to_dataset()[list(names)]).to_dataarray().min())


def stock_nuts(model: Any, names: list[str], seeds: Iterable[int], **options: Any) -> pd.DataFrame:
    """Seconds and effective draws of nutpie on a plain PyMC model, with each metric, compiled."""
    import nutpie

    compiled, rows = nutpie.compile_pymc_model(model, var_names=names), []
    for seed in seeds:
        for metric in options.get("metrics", ("diag", "low_rank")):
            settings = {"chains": 4, "seed": seed, "progress_bar": False} | SETTINGS[metric]
            seconds, trace = timed(nutpie.sample, compiled, **settings, tune=options.get("tune"))
            rows.append((f"PyMC, nutpie {metric}", seconds, smallest_ess(trace, names)))
    return pd.DataFrame(rows, columns=["sampler", "seconds", "ess"])


def our_nuts(make: Callable[[], Any], seeds: Iterable[int]) -> pd.DataFrame:
    """The same for all of `make().fit_nuts()`, with its EM, after one fit that compiles."""
    make().fit_nuts(draws=10, seed=0, progress=False)
    rows = []
    for seed in seeds:
        seconds, fit = timed(lambda seed=seed: make().fit_nuts(seed=seed, progress=False))
        rows.append(("mixzoo", seconds, smallest_ess(fit.trace, fit.model.dims)))
    return pd.DataFrame(rows, columns=["sampler", "seconds", "ess"])


def show_rates(title: str, *runs: pd.DataFrame) -> None:
    """Each sampler's medians over its seeds, and how many times faster mixzoo is."""
    table = pd.concat(runs).eval("ess_a_second = ess / seconds").groupby("sampler").median()
    table["mixzoo_is"] = table["ess_a_second"]["mixzoo"] / table["ess_a_second"]
    print(f"\n{title}\n{table.round(2).to_string()}", flush=True)
