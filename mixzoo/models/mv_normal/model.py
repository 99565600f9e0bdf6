"""The `MvNormalMixture` factory."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from mixzoo import columns
from mixzoo.arrays import Array, Params, batch_size, spaced, take
from mixzoo.families import mv_normal
from mixzoo.families.mv_normal import NO_LABEL
from mixzoo.inference.em import Solution
from mixzoo.kernels.normalise import NO_FREQUENCY
from mixzoo.models import truncation
from mixzoo.models.base import Model, Seed
from mixzoo.models.mv_normal import analysis, imputation, prior, table
from mixzoo.models.mv_normal.problem import MvNormalProblem
from mixzoo.models.mv_normal.sample import Sample
from mixzoo.models.mv_normal.structure import COVARIANCES, Structure
from mixzoo.models.normal.model import MAX_COMPONENTS, MAX_SIMULATED
from mixzoo.priors import Priors
from mixzoo.words import counted, listing, number

if TYPE_CHECKING:
    import pymc as pm
    from matplotlib.figure import Figure

    from mixzoo.reporting.section import Section
    from mixzoo.results.fit import Fit
    from mixzoo.results.point import PointFit
    from mixzoo.results.posterior import PosteriorFit

_ROWS_AND_PRIORS = ("_data", "y", "index", "frequency", "label", "box", "measured", "parts")


class MvNormalMixture(Model):
    """A mixture of `k` multivariate normal distributions for a table or an array, (n, d).

    Its parameters are `weight` (component), `mean` (component, feature) and `cov` (component,
    feature, other_feature). Missing cells are integrated out. `features` picks the columns.

    `covariance` is one of mclust's 14 models, from "EII" to "VVV". With "VVV" or "EEE", `zeros`
    lists pairs of features that are uncorrelated within components ("a:b" or ("a", "b")), or
    `compound` gives all features one variance and one correlation.

    `frequency` says how often each row occurs, and `label` gives its class, or is missing where
    that is unknown. Each is a column's name, or (n,) values. `box` says that rows are seen only
    within bounds, as {"a": (0, None)} or ["a=0:"].

    >>> fit = MvNormalMixture(mz.datasets.faithful(), 2).fit_em(seed=1)
    >>> round(fit.log_likelihood, 2), fit.params["mean"].values.round(1).tolist()
    (-1130.26, [[2.0, 54.5], [4.3, 80.0]])
    """

    title = "Multivariate normal mixture"
    loo_unit = "a row, with all its repeats if there is a frequency"
    predicts = "density"
    dims: ClassVar = {
        "weight": ("component",),
        "mean": ("component", "feature"),
        "cov": ("component", "feature", "other_feature"),
    }
    COVARIANCES: ClassVar = COVARIANCES
    covariances: ClassVar = {name: {"covariance": name} for name in COVARIANCES}

    problem: MvNormalProblem

    def __init__(
        self,
        data: Any,
        k: int,
        *,
        covariance: str = "VVV",
        frequency: Any = None,
        features: Any = (),
        label: Any = None,
        zeros: Any = (),
        compound: bool = False,
        box: Any = (),
        priors: Priors = None,
    ) -> None:
        self.k = columns.whole_number("k", k, 1, MAX_COMPONENTS)
        given = table.as_table(data)
        counts, known = table.role(given, frequency, "frequency"), table.role(given, label, "label")
        roles = {series.name for series in (counts, known) if series is not None}
        chosen = (
            [features] if isinstance(features, str) else [] if features is None else list(features)
        )
        chosen = [columns.column(given, name).name for name in chosen]
        stated, chosen = (
            bool(chosen),
            chosen or [name for name in given.columns if name not in roles],
        )
        names = [str(name) for name in chosen]
        if len(set(used := [*names, *map(str, roles)])) < len(used):
            twice = next(name for name in used if used.count(name) > 1)
            raise ValueError(f"Column {twice!r} is used twice.")

        self.y, self.index = table.values(given, chosen), given.index
        frame = pd.DataFrame(self.y.T, given.index, names, copy=False)
        self.frequency, self.label, components = NO_FREQUENCY, NO_LABEL, pd.RangeIndex(self.k)
        if counts is not None:
            self.frequency = frame[str(counts.name)] = columns.whole_counts(counts).to_numpy()
        if known is not None:
            kept, self.label, components = table.classes(known, self.k)
            frame[str(known.name)] = kept.to_numpy()
        table.check_cells(self.y, names, given.index, self.frequency > 0)

        ends = table.box_ends({} if box is None else box, names)
        self.box = truncation.checked_box(ends, frame[names] if np.isfinite(ends).any() else frame)
        pairs = table.zero_pairs(() if zeros is None else zeros, names)
        structure = Structure(str(covariance).upper(), pairs, bool(compound))
        sample = Sample.of(self.y, self.frequency, self.label, self.box)
        table.check_size(sample, self.k, structure, names)
        self.problem = MvNormalProblem(sample, self.k, structure)
        self.parts = prior.checked(priors, names)
        self.measured = names
        self.coords = {"component": components, "feature": pd.Index(names)}
        self.coords["other_feature"] = self.coords["feature"]
        self.coords = {dim: index.rename(dim) for dim, index in self.coords.items()}
        bounded = self.box.bounded.tolist() if self.box else []
        super().__init__(
            frame,
            k=self.k,
            covariance=structure.name,
            frequency=None if counts is None else str(counts.name),
            features=names if stated else [],
            label=None if known is None else str(known.name),
            zeros=[[names[a], names[b]] for a, b in pairs],
            compound=structure.compound,
            box=[f"{names[a]}={ends[0, a]}:{ends[1, a]}" for a in bounded],
            priors=self.parts or None,
        )

    @classmethod
    def from_table(  # type: ignore[override]
        cls,
        data: pd.DataFrame,
        *,
        k: int,
        covariance: str = "VVV",
        frequency: str | None = None,
        features: Sequence[str] = (),
        label: str | None = None,
        zeros: Sequence[str] = (),
        compound: bool = False,
        box: Sequence[str] = (),
        priors: Priors = None,
    ) -> Self:
        """The model for a table, with every argument in a form that a command line can give."""
        form: dict[str, Any] = {"covariance": covariance, "zeros": zeros, "compound": compound}
        roles: dict[str, Any] = {"frequency": frequency, "features": features, "label": label}
        return cls(data, k, **form, **roles, box=box, priors=priors)

    def remade(self, data: Any = None, **changes: Any) -> Self:
        if data is not None or len(self.label) or changes.keys() - {"k", "covariance"}:
            return super().remade(data, **changes)
        # `mz.select` makes a hundred of these, which share the checked rows.
        settings, sample = self._settings | changes, self.problem.sample
        k = columns.whole_number("k", settings["k"], 1, MAX_COMPONENTS)
        structure = replace(self.problem.structure, name=str(settings["covariance"]).upper())
        table.check_size(sample, k, structure, self.measured)
        other = object.__new__(type(self))
        other.__dict__.update(
            {name: value for name, value in vars(self).items() if name in _ROWS_AND_PRIORS},
            k=k,
            problem=MvNormalProblem(sample, k, structure),
            coords=self.coords | {"component": pd.RangeIndex(k, name="component")},
            _settings=settings | {"k": k, "covariance": structure.name},
        )
        return other

    @classmethod
    def example(cls) -> Self:
        truth = {
            "weight": np.array([0.4, 0.6]),
            "mean": np.array([[10.0, 50.0], [16.0, 70.0]]),
            "cov": np.array([[[1.0, -3.0], [-3.0, 36.0]], [[4.0, 9.0], [9.0, 64.0]]]),
        }
        y = mv_normal.draw(truth, 300, np.random.default_rng(0))[0]
        return cls(pd.DataFrame(y, columns=["length", "mass"]), 2)

    # What only this model answers.

    def impute(self, fit: "Fit", new: Any = None, level: float = 0.95) -> pd.DataFrame:
        """Each missing cell's expected `value`, its `sd`, and an interval, by (row, feature).

        A posterior allows for doubt about the parameters; an EM fit takes them as known.

        >>> data = mz.datasets.faithful().astype(float)
        >>> data.loc[0, "waiting"] = np.nan
        >>> model = MvNormalMixture(data, 2)
        >>> model.impute(model.fit_em(seed=1)).round().iloc[0].to_dict()
        {'value': 76.0, 'sd': 6.0, 'lower': 65.0, 'upper': 87.0}
        """
        return imputation.summary(self._rows(new), self._points(fit, 100), level)

    def completed(
        self, fit: "Fit", copies: int = 5, new: Any = None, *, seed: Seed = None
    ) -> list[pd.DataFrame]:
        """Copies of the features with the missing cells drawn anew: multiple imputation.

        >>> model = MvNormalMixture(mz.datasets.faithful(), 2)
        >>> [rows] = model.completed(model.fit_em(seed=1), 1, [[2.0, np.nan]], seed=1)
        >>> bool(40 < rows.loc[0, "waiting"] < 70)
        True
        """
        count, rng = columns.whole_number("copies", copies, 1, 10_000), np.random.default_rng(seed)
        points, rows = self._points(fit, count), self._rows(new)
        return [
            imputation.draw(rows, take(points, [i % batch_size(points)]), rng) for i in range(count)
        ]

    def outliers(self, fit: "Fit", new: Any = None) -> pd.DataFrame:
        """How unusual each row is, on the cells that it has.

        `score` is minus the log density. `distance` is Mahalanobis's, from the row's likeliest
        `component`. `p_value` is the chance that a member of its component lies farther out.

        >>> model = MvNormalMixture(mz.datasets.faithful(), 2)
        >>> model.outliers(model.fit_em(seed=1), [[2, 55], [2, 90]])["p_value"].round(2).tolist()
        [0.98, 0.0]
        """
        return analysis.outliers(self._rows(new), self._points(fit, 100), self.coords["component"])

    def separation(self, fit: "Fit", level: float = 0.95) -> pd.DataFrame:
        """The features, from the one that best separates the components to the worst.

        `alone` is the share of a feature's variance that knowing the component removes, and
        `beyond_others` the same once all other features are known. Each has an interval.

        >>> model = MvNormalMixture(mz.datasets.faithful(), 2)
        >>> model.separation(model.fit_em(seed=1))["alone"].round(2).to_dict()
        {'eruptions': 0.9, 'waiting': 0.81}
        """
        self._points(fit, 1)
        return analysis.separation(fit, self.coords["feature"], level)

    def unseen(self, fit: "Fit", level: float = 0.95) -> pd.Series:
        """The number of rows outside the box: its `estimate`, from `lower` to `upper`.

        >>> data = mz.datasets.faithful().query("waiting > 50")
        >>> model = MvNormalMixture(data, 2, box={"waiting": (50.5, None)})
        >>> count = model.unseen(model.fit_em(seed=1))  # 26 were left out
        >>> bool(count["lower"] < 26 < count["upper"])
        True
        """
        self._points(fit, 1)
        return truncation.unseen(self.box, fit, lambda params: params, level)

    def _points(self, fit: "Fit", most: int) -> Params:
        if not isinstance(fit.model, MvNormalMixture) or fit.model.labels != self.labels:
            raise ValueError(f"The fit is of another model: {fit.model}.")
        return fit.points(most)

    def _rows(self, new: Any) -> analysis.Cells:
        """The data with their labels, or `new` rows, whose labels are never read."""
        names = self.coords["feature"]
        if new is None:
            return analysis.Cells(self.y, self.label, self.index, names)
        if not columns.is_table(new):
            one_row = isinstance(new, pd.Series) and set(names) <= set(new.index)
            new = new.to_frame().T if one_row else np.asarray(new)
            new = new[None] if new.ndim == 1 and len(names) > 1 else new
        given = table.as_table(new)
        if isinstance(new, np.ndarray):
            if given.shape[1] != len(names):
                raise ValueError(f"New rows need {len(names)} columns, not {given.shape[1]}.")
            given = given.set_axis(names, axis=1)
        return analysis.Cells(table.values(given, names), NO_LABEL, given.index, names)

    # What the engines and the fits need.

    @property
    def structure(self) -> Any:
        return self.parts.get("weight"), self.box and self.box.bounded.tolist()

    def graph_data(self, compact: bool) -> dict[str, Array]:
        y, frequency, label = self.y, self.frequency, self.label
        if compact:
            order = mv_normal.grouping(y, label)
            y, frequency, label = (a[..., order] if len(a) else a for a in (y, frequency, label))
        seen, sample = ~np.isnan(y.T), self.problem.sample
        data = {"y": np.where(seen, y.T, sample.centre)} | prior.numbers(self.problem, self.parts)
        optional = {"frequency": frequency, "label": label, "seen": () if seen.all() else seen}
        data |= {name: np.asarray(value, float) for name, value in optional.items() if len(value)}
        return data | ({"box": self.box.ends} if self.box else {})

    def graph(self, data: Mapping[str, Any]) -> "pm.Model":
        from mixzoo.models.mv_normal.graph import build

        return build(self, data)

    @cached_property
    def _probes(self) -> Array:
        """Rows, (d, rows), at even steps along the main axis, and the extremes of some features."""
        sample = self.problem.sample
        y = sample.pick((np.arange(2000) + 0.5) / 2000)
        steps = np.argsort(y @ sample.axis)[spaced(len(y), 16 + 12 * self.k)]
        rows = np.unique(np.r_[steps, y.argmin(0)[:8], y.argmax(0)[:8]])
        return (sample.centre + sample.scale * y[rows]).T

    def log_joint(self, params: Params) -> Array:
        return mv_normal.row_terms(self._probes, params)[0]

    def probe_memberships(self, params: Params) -> Array:
        """With more rows that hold the components that labels name in their places."""
        pins = np.repeat(np.eye(self.k, self.problem.sample.named), self._probes.shape[1], axis=1)
        pins = np.broadcast_to(pins, (batch_size(params), *pins.shape))
        return np.concatenate([super().probe_memberships(params), pins], axis=-1)

    def _draw(self, params: Params, rows: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Values in place of these rows, (rows, d), with their missing cells; and components."""
        y, member = (self.box.draw if self.box else mv_normal.draw)(params, len(rows), rng)
        return np.where(np.isnan(self.y.T[rows]), np.nan, y), member

    def draw_data(self, params: Params, rng: np.random.Generator) -> pd.DataFrame:
        """A row for every repeat, with cells and labels missing where the data's are."""
        one, rows = take(params, 0), np.arange(len(self.index))
        if abs(one["weight"].sum() - 1) > 1e-6:
            raise ValueError(f"'weight' must sum to 1, not {one['weight'].sum():g}.")
        unit = one["cov"] / self.problem.cov.scale
        if not np.allclose(unit, unit.mT) or (np.linalg.eigvalsh(unit) <= 0).any():
            raise ValueError("Each 'cov' must be symmetric and positive definite.")
        if len(self.frequency):
            columns.whole_number(
                "n", int(self.problem.observations), 1, MAX_SIMULATED // len(self.y)
            )
            rows = np.repeat(rows, self.frequency.astype(int))
        y, member = self._draw(one, rows, rng)
        data = pd.DataFrame(y, columns=self.measured)
        if len(self.label):
            known = (self.label[rows] >= 0) & (member < self.problem.sample.named)
            data[self._settings["label"]] = pd.Series(self.coords["component"][member]).where(known)
        return data

    def replicate(self, params: Params, rng: np.random.Generator) -> tuple[pd.Series, Array]:
        """The rows' positions along the main axis."""
        sample, weights = self.problem.sample, self.row_weights()
        rows = np.arange(len(weights))
        if len(self.frequency) or len(rows) > 2000:
            rows = rng.choice(rows, int(min(sample.size, 2000)), p=weights / weights.sum())
        drawn = [self._draw(take(params, i), rows, rng)[0] for i in range(batch_size(params))]
        along = np.nan_to_num((np.array([self.y.T[rows], *drawn]) - sample.centre) / sample.scale)
        along = along @ sample.axis
        return pd.Series(along[0], name="first principal component"), along[1:]

    def memberships(self, params: Params, new: Any) -> pd.DataFrame:
        rows = self._rows(new)
        chances = analysis.memberships(rows, params)
        return pd.DataFrame(chances.T, rows.rows, self.coords["component"], copy=False)

    def predictor(self, new: Any) -> tuple[pd.Index, Callable[[Params, slice], Array]]:
        cells = self._rows(new)
        return cells.rows, lambda params, rows: analysis.density(cells.y[:, rows], params, self.box)

    def findings(self, solution: Solution, rng: np.random.Generator) -> list[str]:
        return truncation.findings(solution.problem.sample.box, take(solution.params, [0]))  # type: ignore[attr-defined]

    # What the report needs.

    def answer(self, fit: "Fit") -> list[str]:
        share, mean = (
            fit.estimate(lambda p: 100 * p["weight"]),
            fit.estimate(lambda p: p["mean"])[0],
        )
        leading = self.coords["feature"].get_indexer(self.separation(fit).index[:4])
        text = [
            f"The {counted(self.problem.observations, 'row')} of {listing(self.measured)} are "
            f"described by {counted(self.k, 'group')}, with {self.problem.structure}."
        ]
        for j, name in enumerate(self.coords["component"]):
            centre = listing(f"{self.measured[a]} {number(mean[j, a])}" for a in sorted(leading))
            text.append(
                f"Group {name} holds {share[0][j]:.1f}% of {'all rows' if self.box else 'them'} "
                f"({share[1][j]:.1f} to {share[2][j]:.1f}), about {centre}."
            )
        if self.k > 1 and len(leading) > 1:
            text.append(f"On its own, {self.measured[leading[0]]} separates the groups best.")
        return text + ([truncation.in_words(self.unseen(fit))] if self.box else [])

    def draw(self, figure: "Figure", *fits: "Fit") -> None:
        from mixzoo.models.mv_normal.figures import draw_pairs

        draw_pairs(self, figure, fits)

    def describe_priors(self) -> dict[str, str]:
        return prior.described(self.parts)

    def sections(self, em: "PointFit", nuts: "PosteriorFit") -> "list[Section]":
        from mixzoo.models.mv_normal.report import sections

        return sections(self, nuts)
