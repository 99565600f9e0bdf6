"""Posterior predictive checks: do data simulated from the fit look like the real ones?

A discrepancy may depend on the parameters as well as the data (Gelman, Meng and Stern 1996), so
each posterior draw gives it one value for the real data and one for a replicate.
"""

import inspect
import textwrap
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mixzoo import columns
from mixzoo.arrays import Array, Params, batch_size, take
from mixzoo.models.base import Model, Seed
from mixzoo.reporting.section import Section
from mixzoo.reporting.style import ENGINE_COLOURS, legend, plain, show
from mixzoo.results.fit import Fit, settle_seed
from mixzoo.words import listing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Discrepancy = Callable[..., Any] | Mapping[str, Callable[..., Any]]

EXTREME = 0.005
"""A p-value this close to 0 or to 1 counts as a failure."""

_MAX_SINGLE_ROWS = 100_000
_MAX_PANELS = 12
_QUANTILES = {
    "Smallest value": 0.0,
    "Lower decile": 0.1,
    "Lower quartile": 0.25,
    "Median": 0.5,
    "Upper quartile": 0.75,
    "Upper decile": 0.9,
    "Largest value": 1.0,
}


@dataclass(frozen=True, repr=False, eq=False)
class Check:
    """What `fit.check()` gives: each discrepancy, (draws, names), for data and replicates."""

    observed: pd.DataFrame
    replicated: pd.DataFrame
    values: tuple[pd.Series, Array] | None = None
    """What `Model.replicate` gave, if the discrepancies are the defaults."""

    @cached_property
    def p_values(self) -> pd.Series:
        """The share of draws whose replicate is above the data, with ties counted as a half."""
        tied = np.isclose(self.replicated, self.observed, rtol=1e-12, atol=0)
        return (
            (self.replicated > self.observed).astype(float).mask(tied, 0.5).mean().rename("p_value")
        )

    @property
    def failed(self) -> list[str]:
        """The discrepancies whose p-value is within `EXTREME` of 0 or 1."""
        return list(self.p_values.index[np.minimum(self.p_values, 1 - self.p_values) < EXTREME])

    def summary(self) -> pd.DataFrame:
        """The `observed` and `replicated` medians, the replicates' 95% range, and the `p_value`."""
        real = np.quantile(self.observed, 0.5, axis=0, method="nearest")
        drawn = np.quantile(self.replicated, [0.5, 0.025, 0.975], axis=0, method="nearest")
        names = ["observed", "replicated", "lower", "upper"]
        return pd.DataFrame(np.vstack([real, drawn]).T, self.p_values.index, names).join(
            self.p_values
        )

    def plot(self) -> "Figure":
        """A panel for each discrepancy, with the most extreme first if they are many."""
        return show(self.draw)

    def draw(self, figure: "Figure") -> None:
        """The same, on a given figure."""
        extreme = (self.p_values - 0.5).abs().nlargest(_MAX_PANELS).index
        names = [name for name in self.p_values.index if name in extreme]
        width = min(len(names), 4) if len(names) > 1 else 2
        heights = [2.3] * (self.values is not None) + [1.8] * -(-len(names) // width)
        figure.set_size_inches(9, sum(heights) + 0.5)
        grid = figure.add_gridspec(len(heights), width, height_ratios=heights)
        if self.values is not None:
            _draw_values(figure.add_subplot(grid[0, :]), *self.values)
        for place, name in enumerate(names, width * (self.values is not None)):
            axes = figure.add_subplot(grid[place])
            _draw_discrepancy(
                axes, self.observed[name].to_numpy(), self.replicated[name].to_numpy()
            )
            title = textwrap.shorten(str(name), 30, placeholder="…")
            weight = "bold" if name in self.failed else "normal"
            axes.set_title(f"{plain(title)}\np = {self.p_values[name]:.3f}", fontweight=weight)
        if labelled := [axes for axes in figure.axes if axes.get_legend_handles_labels()[0]]:
            legend(figure, labelled[0])

    def verdict(self) -> str:
        """The result in a sentence."""
        if not self.failed:
            return "The model reproduces each of these features of the data."
        return (
            f"The model does not reproduce these features of the data: {listing(self.failed)} "
            f"(p is below {EXTREME} or above {1 - EXTREME})."
        )

    def __repr__(self) -> str:
        return f"{self.summary().to_string(float_format='{:.4g}'.format)}\n{self.verdict()}"


def check(fit: Fit, discrepancy: Discrepancy | None, draws: int, seed: Seed) -> Check:
    """What `fit.check` returns."""
    params = fit.points(columns.whole_number("draws", draws, 1, 10**6))
    # A stream of its own, since the data may have been simulated with the same seed.
    rng = np.random.default_rng([fit.seed if seed is None else settle_seed(seed), 1])
    if discrepancy is None:
        return _default(fit.model, params, rng)
    return _own(fit.model, discrepancy, params, rng)


def _as_check(pairs: Mapping[Any, Any], values: tuple[pd.Series, Array] | None = None) -> Check:
    """From each discrepancy's values for the data and for the replicates, (2, draws)."""
    tables = (pd.DataFrame({name: pair[i] for name, pair in pairs.items()}) for i in (0, 1))
    real, drawn = (table.rename_axis(index="draw", columns="discrepancy") for table in tables)
    return Check(real, drawn, values)


def _default(model: Model, params: Params, rng: np.random.Generator) -> Check:
    observed, replicates = model.replicate(params, rng)
    if model.nominal:
        return _as_check(model.discrepancies(params, rng), (observed, replicates))
    ordered = np.sort(np.vstack([observed, replicates]), axis=1)
    features = dict(
        zip(_QUANTILES, np.quantile(ordered, [*_QUANTILES.values()], axis=1), strict=True)
    )
    features["Standard deviation"] = ordered.std(1)
    features["Distance between distributions"] = _distances(ordered)
    pairs = {name: np.broadcast_arrays(v[0], v[1:]) for name, v in features.items() if np.ptp(v)}
    return _as_check(model.discrepancies(params, rng) | pairs, (observed, replicates))


def _distances(ordered: Array) -> Array:
    """Anderson and Darling's distance of each sorted row from them all, which sees any shape."""
    grid = np.quantile(ordered[:, :: ordered.shape[1] // 500 + 1], np.linspace(0.005, 0.995, 100))
    below = np.array([row.searchsorted(grid, "right") for row in ordered]) / ordered.shape[1]
    mean = below.mean(0)
    return ordered.shape[1] * ((below - mean) ** 2 / np.maximum(mean * (1 - mean), 1e-12)).mean(1)


def _own(model: Model, discrepancy: Discrepancy, params: Params, rng: np.random.Generator) -> Check:
    functions = discrepancy if isinstance(discrepancy, Mapping) else {None: discrepancy}
    if not functions or not all(map(callable, functions.values())):
        raise TypeError(
            "A discrepancy is a function of (data) or (data, params), or a dict of them."
        )
    needs_params = {name: _takes_params(function) for name, function in functions.items()}

    def measure(data: pd.DataFrame, point: Params, names: Any) -> dict[Any, float]:
        found: dict[Any, float] = {}
        for name in names:  # copies, since a function may change what it is given
            extra = [{key: np.array(v)[()] for key, v in point.items()}] * needs_params[name]
            found |= _named(name, functions[name], functions[name](data.copy(), *extra))
        return found

    real, varying = _single_rows(model, model.data), [n for n in functions if needs_params[n]]
    fixed, rows = measure(real, take(params, 0), functions), []
    if not fixed:
        raise ValueError("The discrepancy gave no numbers.")
    for s in range(batch_size(params)):
        replicate = _single_rows(model, model.draw_table(take(params, [s]), rng))
        point = take(params, s)
        rows.append((fixed | measure(real, point, varying), measure(replicate, point, functions)))
    observed, replicated = (pd.DataFrame(side) for side in zip(*rows, strict=True))
    sides = dict(zip(("the data", "a replicate"), observed.align(replicated), strict=True))
    for which, table in sides.items():
        if len(bad := table.columns[table.isna().any()]):
            raise ValueError(f"The discrepancy {bad[0]!r} is NaN or absent for {which}.")
    return _as_check({name: (observed[name], replicated[name]) for name in fixed})


def _takes_params(function: Callable[..., Any]) -> bool:
    try:
        signature = inspect.signature(function, annotation_format=Format.STRING)
        given = list(signature.parameters.values())
    except ValueError:  # a built-in
        return False
    second = [p for p in given if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)][1:2]
    return any(p.default is p.empty or p.name == "params" for p in second)


def _named(name: Any, function: Callable[..., Any], result: Any) -> dict[Any, float]:
    """A function's result, which is one number or several, as numbers by name."""
    own = name or getattr(function, "__name__", "<lambda>").replace("<lambda>", "discrepancy")
    try:
        if isinstance(result, Mapping | pd.Series):
            return {f"{own}[{k}]" if name else str(k): float(v) for k, v in result.items()}
        values = np.asarray(result, dtype=float)
    except TypeError, ValueError:
        raise TypeError(f"The discrepancy {own!r} must give numbers, not {result!r}.") from None
    if values.size == 1:
        return {own: values.item()}
    return {f"{own}[{', '.join(map(str, place))}]": v for place, v in np.ndenumerate(values)}


def _single_rows(model: Model, table: pd.DataFrame) -> pd.DataFrame:
    """Each repeat as a row with a frequency of one, so that a function may ignore frequencies."""
    if (name := model.settings.get("frequency")) is None:
        return table
    times = columns.column(table, name)
    if times.sum() > _MAX_SINGLE_ROWS:
        return table
    table = table.iloc[np.arange(len(table)).repeat(times.to_numpy(int))].reset_index(drop=True)
    table[times.name] = 1
    return table


def section_of(result: Check, title: str) -> Section:
    """A check as a part of the report."""
    text = (
        f"{len(result.observed):,} data sets were simulated from the posterior. A p-value is the "
        "share of them with a larger value than the real data, so one near 0 or 1 shows a misfit."
    )
    table = result.summary().drop(columns="replicated").rename_axis("Feature")
    table["p_value"] = table["p_value"].map("{:.3f}".format)
    table.columns = pd.Index(["Observed", "Simulated, from", "to", "p-value"])
    return Section(title, [result.verdict(), text], result.draw, table)


def _edges(values: Array, count: int) -> Array:
    if (values % 1 == 0).all() and np.abs(values).max() < 1e15:  # or bins would hold unequal shares
        width = np.ceil(np.ptp(values) / count) or 1
        return np.arange(values.min(), values.max() + width + 0.5, width) - 0.5
    return np.histogram_bin_edges(
        values if np.ptp(values) > 1e-12 * np.abs(values).max() else values[:1], count
    )


def _draw_values(axes: Any, observed: pd.Series, replicates: Array) -> None:
    edges = _edges(observed.to_numpy(), int(np.clip(2 * len(observed) ** 0.5, 10, 50)))
    counts = np.array([np.histogram(values, edges)[0] for values in replicates])
    lower, upper = np.quantile(counts, [0.025, 0.975], axis=0)
    band = {"color": ENGINE_COLOURS["NUTS"], "alpha": 0.25, "label": "simulated, 95% band"}
    axes.stairs(upper, edges, baseline=lower, fill=True, **band)
    axes.stairs(np.histogram(observed, edges)[0], edges, color="black", label="observed")
    axes.set(xlabel=plain(observed.name), ylabel="values in the bin")


def _draw_discrepancy(axes: Any, real: Array, drawn: Array) -> None:
    """The replicates' histogram; or, if the data's value varies too, one against the other."""
    colour = ENGINE_COLOURS["NUTS"]
    if (real == real[0]).all():
        finite = drawn[np.isfinite(drawn)] if np.isfinite(drawn).any() else np.zeros(1)
        style = {"color": colour, "alpha": 0.4, "histtype": "stepfilled", "label": "simulated"}
        axes.hist(finite, _edges(finite, 25), **style)
        axes.axvline(real[0], color="black", label="observed")
        axes.set(yticks=[])
        axes.spines["left"].set_visible(False)
    else:
        axes.plot(real, drawn, ".", color=colour, alpha=0.4, markersize=3)
        limits = min(axes.get_xlim() + axes.get_ylim()), max(axes.get_xlim() + axes.get_ylim())
        axes.plot(limits, limits, color="black", linewidth=0.8)
        axes.set(xlabel="observed", ylabel="simulated", xlim=limits, ylim=limits)
    axes.locator_params(nbins=4)
