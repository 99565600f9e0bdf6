"""Every model's public calls, small and large: `python benchmarks/features.py [model ...]`.

Data are simulated afresh from the model's example, with as many rows and with `GROWTH` times as
many. Each cell has seconds, and the megabytes by which the process grew at its peak. A first,
unlisted run of each call compiles. The command line is a new process, with a warm cache.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import measured

import mixzoo as mz
from mixzoo.catalogue import CATALOGUE
from mixzoo.models.states import PointModel

GROWTH = {"tcell": 4, "school-flows": 5, "qtl": 10}  # of rows that each add parameters or loci
DEFAULT_GROWTH = 30


def simulated(name: str, growth: int, rng: np.random.Generator) -> mz.Model:
    example = CATALOGUE[name].load().example()
    if name == "school-flows":
        return example.remade(mz.datasets.simulated_school_flows(rng, grades=3, years=12 * growth))
    data = pd.concat([example.data] * growth, ignore_index=True)
    if name == "independence":  # its rows are the cells of a table
        data = example.data.assign(count=example.data["count"] * growth)
    elif name == "tcell":
        data["well"] = data["well"] + "-" + data.index.astype(str)
    truth = example.fit_em(seed=1).points(1)
    return example.remade(data).simulated(truth, rng)


def options(model: mz.Model) -> list[str]:
    """The model's settings, as the command line takes them."""
    words = []
    for key, value in model.settings.items():
        if isinstance(value, dict) and key == "marker_map":
            pd.DataFrame(value).to_csv(value := Path(FOLDER, "map.csv"), index=False)
        if value is True:
            words.append(f"--{key}")
        elif value and key != "priors":
            words += [f"--{key}", *map(str, value if isinstance(value, list | tuple) else [value])]
    return words


def costs(name: str, model: mz.Model, command_line: bool) -> dict[str, str]:
    table = {}

    def cost(title, function, *args, **kwargs):
        seconds, megabytes, result = measured(function, *args, **kwargs)
        table[title] = f"{seconds:.3g} s, {megabytes:.0f}"
        return result

    model = cost("factory", model.remade, model.data)
    fits = {"EM": cost("fit_em", model.fit_em, seed=1)}
    if not isinstance(model, PointModel):
        fits["NUTS"] = cost("fit_nuts", model.fit_nuts, seed=1, progress=False)
        cost("compare", mz.compare, *fits.values())
        cost("check", fits["NUTS"].check, seed=1)
        cost("loo", fits["NUTS"].loo)
    fit, path = fits.get("NUTS", fits["EM"]), Path(FOLDER, "fit.nc")
    cost("simulate", model.simulate, fits["EM"].params, seed=1)
    cost("memberships", fit.memberships)
    new = model.data.query("group != 'PHA'") if name == "tcell" else model.data  # not fitted
    cost("predict", fit.predict, new)
    cost("plot", lambda: fit.plot().savefig(Path(FOLDER, "fit.png")))
    cost("save", fit.save, path)
    cost("load", mz.load, path)
    cost("report", mz.report, *fits.values(), path=Path(FOLDER, "report.html"))
    if command_line:
        model.data.to_csv(data := Path(FOLDER, "data.csv"), index=False)
        command = [sys.executable, "-m", "mixzoo", "report", name, data, *options(model)]
        seconds = measured(subprocess.run, command, cwd=FOLDER, check=True, capture_output=True)[0]
        table["command line"] = f"{seconds:.3g} s"
    return table


if __name__ == "__main__":
    generator = np.random.default_rng()
    with tempfile.TemporaryDirectory() as FOLDER:
        for model_name in sys.argv[1:] or CATALOGUE:
            costs(model_name, simulated(model_name, 1, generator), command_line=False)
            columns = {}
            for times in (1, GROWTH.get(model_name, DEFAULT_GROWTH)):
                sized = simulated(model_name, times, generator)
                columns[f"x{times}: {len(sized.data):,} rows"] = costs(model_name, sized, True)
            print(f"\n{model_name}\n{pd.DataFrame(columns)}", flush=True)
