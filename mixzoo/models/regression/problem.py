"""A mixture of regressions as EM sees it: starts, moves, subsamples, and what counts as a spike."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from mixzoo.arrays import Array, Params, batch_size, take
from mixzoo.families import regression
from mixzoo.families.regression import NORMAL, Rows, Stats
from mixzoo.inference.blocks import total
from mixzoo.inference.em import Solution
from mixzoo.inference.problem import Problem
from mixzoo.inference.space import Logits, Positive, Real, Simplex, Space, ZeroSum
from mixzoo.models.regression.standard import Standard
from mixzoo.models.regression.survey import Survey

PARAMETERS = ("weight", "coef", "shared_coef", "gating_coef", "sd")

_SEARCH_UNITS, _UNITS_A_PARAMETER, _LARGEST_SEARCH = 500, 40, 40_000
_SAME, _RIVAL = 0.5, 10  # in a subsample's log-likelihood
_FEW_ROWS = 5  # for each of a component's own parameters


class WhitenedSpace(Space):
    """Coefficients of `data`'s orthonormal terms, which the user sees on the terms as written."""

    def __init__(self, data: Standard, **blocks: Real) -> None:
        super().__init__(**blocks)
        self._inverse, self._gating_inverse = map(np.linalg.inv, (data.root, data.gating_root))

    def mix(self, params: Params) -> Params:
        mixed, free = dict(params), params["coef"].shape[-1]
        mixed["coef"] = params["coef"] @ self._inverse[:free, :free].T
        if "shared_coef" in params:
            both = params["shared_coef"] @ self._inverse[:, free:].T
            mixed |= {"coef": mixed["coef"] + both[:, None, :free], "shared_coef": both[:, free:]}
        if "gating_coef" in params:
            mixed["gating_coef"] = params["gating_coef"] @ self._gating_inverse.T
        return mixed


@dataclass(frozen=True, eq=False)
class RegressionProblem(Problem):
    """The first `free` terms have a coefficient for each component. `floor` bounds each sd.

    `surveyed` is a survey design, with the units that it describes in the user's terms.
    """

    data: Standard
    k: int
    free: int
    floor: float = 0.0
    surveyed: tuple[Survey, Rows] | None = None
    fraction: float = 1.0
    matrix_free: bool = False

    def __post_init__(self) -> None:
        space = self._space()
        labelled = tuple(n for n in space.blocks if n != "shared_coef" and "weight" in space.blocks)
        sizes = {"observations": self.data.units, "rows": len(self.data.rows.y)}
        self.__dict__.update(sizes, space=space, labelled=labelled)

    def _space(self) -> Space:
        data, k, free = self.data, self.k, self.free
        kind = Real if data.family == NORMAL else Logits
        shift = np.linalg.solve(data.root, data.origin)
        blocks = {"weight": Simplex((k,)), "coef": kind((k, free), shift[:free], data.scale)}
        if len(shift) > free:
            blocks["shared_coef"] = kind(shift[free:].shape, shift[free:], data.scale)
        if len(data.gating_root):
            blocks["gating_coef"] = ZeroSum((k, len(data.gating_root)))
        if data.family == NORMAL:
            blocks["sd"] = Positive((k,), 0, data.scale, self.floor)
        return WhitenedSpace(data, **blocks)

    @cached_property
    def log_jacobian(self) -> float:  # type: ignore[override]
        data = self.data
        rows = regression.by_unit(data.rows, np.ones(self.rows))
        count = (rows * regression.given(data.rows.frequency, 1)).sum()
        return regression.log_constant(data.family, data.rows) - count * np.log(data.scale)

    @cached_property
    def place(self) -> Array:
        """The coefficients that are fitted: see `regression.placement`."""
        return regression.placement(self.k, self.free, len(self.data.root))

    def as_family(self, params: Params) -> Params:
        """The family's parameters, from this problem's, in either's units."""
        return params

    def expect(self, params: Params, curved: bool = True) -> tuple[Array, Stats]:
        family, point = self.data.family, self.as_family(params)
        return total(lambda rows: regression.expect(family, rows, point, curved), self.data.blocks)

    def maximise(self, params: Params, stats: Stats) -> Params:
        new = regression.maximise(self.data.family, params, stats, self.place, self.data.reach)
        return {name: new[name] for name in params}

    def score(self, params: Params, stats: Stats) -> Params:
        sd = np.ascontiguousarray(params.get("sd", stats.units))
        gradients = regression.score(stats, self.free, sd, "sd" in params)
        return dict(zip(PARAMETERS, gradients, strict=True))

    def _objective(self, x: Array) -> tuple[Array, Array]:
        params = self.space.unpack(x)
        value, stats = self.expect(params, curved=False)
        return value, self.space.pull(params, self.score(params, stats))

    def unit_scores(self, x: Array, rows: Rows) -> Array:
        """The gradient of each unit's log-likelihood, (units, size). `rows` are the user's."""
        scores, step = [], 1e-5
        for change in step * np.eye(len(x)):
            pair = self.space.to_user(self.space.unpack(np.array([x + change, x - change])))
            joint = regression.log_joint(self.data.family, rows, self.as_family(pair))
            scores.append(np.subtract(*logsumexp(joint, axis=1)) / (2 * step))
        return np.transpose(scores)

    def survey_scores(self, x: Array) -> Array | None:
        if self.surveyed is None:
            return None
        survey, rows = self.surveyed
        return survey.independent_totals(self.unit_scores(x, rows))

    def sort_key(self, params: Params) -> Array:
        """With an intercept, this is the mean of each component's linear predictor."""
        return params["coef"][..., 0]

    def user_sort_key(self, params: Params) -> Array:
        return params["coef"] @ self.data.root[0, : self.free]

    def _lines(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Free coefficients that fit a few random rows: exactly, or shrunk to the pooled fit."""
        data, free = self.data, self.free
        chosen = rng.integers(self.rows, size=(*shape, 2 * free))
        used = np.arange(2 * free) < free * rng.integers(1, 3, (*shape, 1))
        x = data.rows.design[:free].T[chosen] * used[..., None]
        ridge = np.exp(rng.uniform(-7, 1.5, (*shape, 1, 1)) + 2 * (free > 4)) * np.eye(free)
        change = np.linalg.solve(x.mT @ x + ridge, x.mT @ data.residual[chosen, None])[..., 0]
        change /= np.maximum(np.linalg.norm(change, axis=-1, keepdims=True) / 6, 1) ** 0.8
        return data.pooled[:free] + change + rng.normal(0, 0.05, change.shape)

    def _needed(self, count: int) -> int:
        """One regression has one maximum. Two have few, where the data are large."""
        if self.k == 2 and self.fraction < 1:
            return min(count, 8 + count // 4)
        return count if self.k > 1 else 1

    def starts(self, count: int, rng: np.random.Generator) -> Params:
        count = self._needed(count)
        shape = (count, self.k)
        gates = rng.normal(0, 1, (*shape, len(self.data.gating_root))) * rng.random((count, 1, 1))
        params = {
            "weight": rng.dirichlet(np.full(self.k, 3.0), count),
            "coef": self._lines(shape, rng),
            "shared_coef": np.tile(self.data.pooled[self.free :], (count, 1)),
            "gating_coef": gates - gates.mean(1, keepdims=True),
            "sd": self.floor + np.exp(rng.uniform(-2, 0, (count, 1)) + rng.uniform(-1, 1, shape)),
        }
        return {name: params[name] for name in self.space.blocks}

    def moves(self, params: Params, rng: np.random.Generator) -> Params:
        """Move one component: to split another, or onto a new line."""
        params = take(params, slice(self._needed(batch_size(params))))
        if self.k == 1:
            return params
        count, new = batch_size(params), {name: value.copy() for name, value in params.items()}
        weight, coef, member = new["weight"], new["coef"], np.arange(count)
        moved = member, rng.integers(self.k, size=count)
        host = member, (moved[1] + rng.integers(1, self.k, size=count)) % self.k
        split = rng.random(count) < 0.5
        width = new["sd"][host] if "sd" in new else np.exp(rng.uniform(-3, 0.5, count))
        gap = rng.normal(0, self.free**-0.5, (count, self.free)) * (width * split)[:, None]
        coef[moved] = np.where(split[:, None], coef[host] + gap, self._lines((count,), rng))
        coef[host] -= gap
        weight[moved] = np.where(split, weight[host] / 2, np.exp(rng.uniform(-3.5, -1, count)))
        weight[host] /= 1 + split
        weight += 0.01
        weight /= weight.sum(1, keepdims=True)
        if "sd" in new:
            new["sd"][moved] = self.floor + width * np.exp(rng.uniform(-3, 1, count))
        if "gating_coef" in new:  # softened, since a sharp gate would shut the new component out
            gates = new["gating_coef"]
            gates[moved] = gates[host] + rng.normal(0, 0.5, gates[host].shape)
            gates -= gates.mean(1, keepdims=True)
            gates /= np.maximum(np.abs(gates).max((1, 2), keepdims=True) / 3, 1)
        return new

    def _collapsed(self, params: Params, stats: Stats) -> Array:
        """Which components, (batch, k), would shrink onto a line that chance can explain.

        Many rows on one exact line are a real group, unless coarse rounding put them there.
        """
        shrinks = self.maximise(params, stats)["sd"] < self.data.floor / 2
        coarse = self.data.floor > params["sd"].max(1, keepdims=True) / 50
        shrinks &= coarse | (stats.rows < _FEW_ROWS * (self.free + 1))
        return shrinks & (stats.rows > 0.5) & (self.floor <= self.data.floor)

    def handicap(self, params: Params, stats: Stats) -> Array:
        """A few rows can lie near a line by chance, so a thin, small component must earn more."""
        if "sd" not in params:
            return super().handicap(params, stats)
        sd, needed = params["sd"], self.free + 1
        typical = np.exp((params["weight"] * np.log(sd)).sum(1, keepdims=True))
        thin = (sd < np.maximum(typical / 4, 1.001 * self.floor)) & (
            stats.rows < _FEW_ROWS * needed
        )
        cost = (5 + needed * np.log(self.observations)) * thin.sum(1)
        return np.where(self._collapsed(params, stats).any(1), np.inf, cost)

    def restrained(self, params: Params) -> Problem | None:
        """No sd below that of the narrowest component that has not collapsed."""
        sound = params["sd"][~self._collapsed(params, self.expect(params)[1])]
        return replace(self, floor=max(sound.min(), 1.01 * self.floor)) if len(sound) else None

    def _subsample(self, size: int) -> Problem:
        if self.data.rows.gating.shape[1] < 2 * size:
            return self
        data = self.data.subsample(size)
        fraction = min(data.units / self.data.units, 0.99)
        return replace(self, data=data, fraction=fraction, matrix_free=True)

    @cached_property
    def _coarse(self) -> Problem:
        return self._subsample(_SEARCH_UNITS + _UNITS_A_PARAMETER * self.space.size)

    def coarse(self) -> Problem:
        return self._coarse

    def finer(self, found: Solution) -> Problem | None:
        """A subsample will do once it fixes every coordinate to within about a half, and has no
        second maximum so near its first that the full data could rank them otherwise."""
        coarse, behind = found.problem, found.optima.merit[0] - found.optima.merit
        assert isinstance(coarse, RegressionProblem)
        size = 4 * coarse.data.rows.gating.shape[1]
        if coarse is self or size > _LARGEST_SEARCH:
            return None
        doubtful = ((behind > _SAME) & (behind < _RIVAL) & np.isfinite(found.optima.gain)).any()
        if doubtful or np.linalg.eigvalsh(found.information)[0] < 4:
            return self._subsample(size)
        return None

    def smaller(self) -> Problem | None:
        return replace(self, k=self.k - 1) if self.k > 1 else None
