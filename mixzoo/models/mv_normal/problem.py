"""The multivariate normal mixture as EM sees it, and what counts as a spurious maximum."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mixzoo.arrays import Array, Params, batch_size, join, take
from mixzoo.families import mv_normal
from mixzoo.families.covariance import FIXED
from mixzoo.inference.blocks import total
from mixzoo.inference.climb import information_at
from mixzoo.inference.problem import Problem
from mixzoo.inference.space import Real, Simplex, Space
from mixzoo.models.mv_normal import information, starts
from mixzoo.models.mv_normal.sample import Sample
from mixzoo.models.mv_normal.structure import Covariances, Structure

PARAMETERS = ("weight", "mean", "cov")

_SEARCH_ROWS, _ROWS_A_MEAN = 1500, 15
_CHEAP_PASS = 6e5  # multiplications, above which the starts are cut, down to `_LEAST_SHARE`
_LEAST_SHARE = 1 / 8
_FEW_ROWS = 5  # for each row that a component needs to be fitted at all
_LARGEST_SET = 5000  # above it, a subsample of each simulated data set is quicker
_VALUES_AT_ONCE = 1_000_000
_WIDE = 12  # features, from which a third of the moves loosen the covariances
_THIN = 1 / 16  # of the typical variance
_NEEDLE = 1e5  # between a component's variances, each over the typical one


@dataclass(frozen=True, eq=False)
class MvNormalProblem(Problem):
    """Its units are the same for every `structure` and k. `bound` is a least value for the pivots
    of each covariance, (d,), in place of the one that the data's rounding gives."""

    sample: Sample
    k: int
    structure: Structure
    bound: Array | None = None
    fraction: float = 1.0

    labelled = PARAMETERS
    matrix_free = True
    starts_travel = False  # they are partitions of these rows

    def __post_init__(self) -> None:
        sample, k, d = self.sample, self.k, len(self.sample.scale)
        self.__dict__.update(
            space=Space(
                weight=Simplex((k,)), mean=Real((k, d), sample.centre, sample.scale), cov=self.cov
            ),
            observations=sample.size,
            rows=len(sample),
            log_jacobian=-sample.cells @ np.log(sample.scale),
        )

    @cached_property
    def cov(self) -> Covariances:
        scale, layout = self.sample.scale, self.structure.layout(self.k, self.sample.scale)
        return Covariances(
            (self.k, *layout.guide.shape), 0.0, np.outer(scale, scale), layout=layout
        )

    @cached_property
    def floor(self) -> Array:
        return self.cov.pivot_floor(self.sample.noise) if self.bound is None else self.bound

    def expect(self, params: Params) -> tuple[Array, Array]:
        diagonal, blocks = self.structure.diagonal, self.sample.blocks
        value, moments = total(lambda rows: mv_normal.expect(rows, params, diagonal), blocks)
        if self.sample.box:
            change, unseen = self.sample.box.unseen(params, self.observations)
            return value + change, moments + unseen
        return value, moments

    def draw_sets(self, params: Params, count: int, rng: np.random.Generator) -> Array | None:
        sample, n = self.sample, int(self.observations)
        if n > _LARGEST_SET or sample.box or sample.named or np.isnan(sample.rows.y).any():
            return None
        y = mv_normal.draw(take(params, 0), count * n, rng)[0]
        return np.ascontiguousarray(y.reshape(count, n, -1).mT)

    def expect_sets(self, sets: Array, which: Array, params: Params) -> tuple[Array, Array]:
        return mv_normal.expect_sets(sets, which, params, self.structure.diagonal)

    def successor(self, params: Params, stats: Array) -> Array:
        mean, cov = (np.ascontiguousarray(params[name]) for name in ("mean", "cov"))
        count, mean, scatter = mv_normal.centre(stats, mean, cov)
        return np.hstack(
            [
                np.log(count[:, 1:] / count[:, :1]),
                mean.reshape(len(mean), -1),
                self.cov.maximise(scatter, count, cov, self.floor),
            ]
        )

    def maximise(self, params: Params, stats: Array) -> Params:
        return self.space.unpack(self.successor(params, stats))

    def score(self, params: Params, stats: Array) -> Params:
        gradients = mv_normal.score(stats, np.ascontiguousarray(params["cov"]))
        return dict(zip(PARAMETERS, gradients, strict=True))

    def gradient(self, x: Array, params: Params, stats: Array) -> Array:
        score, first = self.score(params, stats), self.space.size - self.cov.free_shape[0]
        return np.hstack(
            [
                self.space.blocks["weight"].pull(params["weight"], score["weight"]),
                score["mean"].reshape(len(x), -1),
                self.cov.pull_at(x[:, first:], score["cov"]),
            ]
        )

    def information(self, x: Array) -> Array:
        """By Louis' formula where rows are complete, which spares a pass for each parameter."""
        rows, d = self.sample.rows, len(self.sample.scale)
        size = self.k * (d + 1) * (d + 2) // 2
        if self.sample.box or self.sample.cells.min() < self.observations or size > 8 * len(x):
            return super().information(x)
        point = self.space.unpack(x[None])
        moments = mv_normal.expect(rows, point)[1]

        def if_labelled(x: Array) -> tuple[Array, Array]:
            params = self.space.unpack(x)
            stats = information.moved_moments(moments, params["mean"] - point["mean"])
            return information.complete_value(params, stats), self.gradient(x, params, stats)

        # The gradient is linear in the moments, so one unit of each product gives its slope.
        member, (a, b) = np.arange(size), np.tile(np.tril_indices(d + 1), self.k)
        slopes = []
        for part in np.array_split(member, 1 + size * moments.size // _VALUES_AT_ONCE):
            units, own = np.zeros((len(part), *moments.shape[1:])), part * self.k // size
            units[part - part[0], own, a[part], b[part]] = 1
            units[part - part[0], own, b[part], a[part]] = 1
            again = 0 * part
            slopes.append(self.gradient(x[None][again], take(point, again), units))
        slope = np.vstack(slopes)
        missing = slope.T @ information.products_variance(rows, point) @ slope
        return information_at(if_labelled, x) - missing

    def sort_key(self, params: Params) -> Array:
        """Components that labels name keep their places, ahead of the others."""
        key = params["mean"] @ self.sample.axis
        key[..., : self.sample.named] = -1e30 / np.arange(1, self.sample.named + 1)
        return key

    def user_sort_key(self, params: Params) -> Array:
        return self.sort_key({"mean": (params["mean"] - self.sample.centre) / self.sample.scale})

    def _affordable(self, count: int) -> int:
        """How many of `count` starts to make: fewer where a pass is dear, and one if enough."""
        sample, d = self.sample, len(self.sample.scale)
        label = sample.rows.label
        if self.k == 1 or (len(label) and label.min() >= 0):
            return 1
        work = self.rows * (40 + d * (4 if self.structure.diagonal else d))
        work += len(sample.rows.edges) * (2000 + 4 * d**3) + (
            2000 * sample.box.work if sample.box else 0
        )
        share = np.clip(_CHEAP_PASS / (self.k * work), _LEAST_SHARE, 1)
        return min(count, max(round(count * share), 2))

    def _projected(self, params: Params) -> Params:
        return params | {"cov": self.cov.unpack(self.cov.pack(params["cov"]))}

    def starts(self, count: int, rng: np.random.Generator) -> Params:
        params = starts.fresh(self.sample, self.k, self._affordable(count), rng)
        if batch_size(params) < count:  # k-means often finds one partition many times
            marks = np.sort(params["weight"] + params["mean"].sum(-1)).round(6)
            params = take(params, np.sort(np.unique(marks, axis=0, return_index=True)[1]))
        return self._projected(params)

    def moves(self, params: Params, rng: np.random.Generator) -> Params:
        params = take(params, slice(self._affordable(batch_size(params))))
        if self.k == 1:
            return params
        cut = batch_size(params) // 3 * (len(self.sample.scale) >= _WIDE)
        loose = starts.loosened(take(params, slice(cut)), rng)
        moved = starts.moved(self.sample, take(params, slice(cut, None)), rng)
        return self._projected(join([moved, loose]))

    def _suspects(self, params: Params) -> tuple[Array, Array, Array]:
        """The log pivots, (batch, k, d), and which components have collapsed, and are thin."""
        logs = self.cov.log_pivots(self.cov.pack(params["cov"]))
        variance = np.einsum("skaa->ska", params["cov"]) * self.cov.layout.metric**2
        singular = np.sort(logs) < np.log(1e-9 * np.sort(variance))
        collapsed = (singular | ~(logs > np.log(1.5 * self.floor))).any(-1)
        typical = (params["weight"][..., None] * logs).sum(1, keepdims=True)
        few = params["weight"] * self.observations < _FEW_ROWS * self._needed
        # Seen from a far outlier, any few rows lie on a line with it, and EM creeps along that.
        collapsed |= few & (np.ptp(logs - typical, axis=-1) > np.log(_NEEDLE))
        return logs, collapsed, few & (logs < typical + np.log(_THIN)).any(-1)

    @property
    def _needed(self) -> int:
        """The fewest rows that give a component a covariance of its own."""
        return 2 if self.structure.kind == FIXED else len(self.sample.scale) + 1

    def handicap(self, params: Params, stats: Array) -> Array:
        """A few rows can lie near a plane by chance, so a thin, small component must earn more.

        So must one that only pokes into the box, where its tail can take any shape.
        """
        _, collapsed, suspect = self._suspects(params)
        if self.sample.box:
            suspect |= self.sample.box.strays(params)
        cost = (5 + self._needed * np.log(self.observations)) * (suspect | collapsed).sum(1)
        return np.where(collapsed.any(1) & (self.bound is None), np.inf, cost)

    def restrained(self, params: Params) -> Problem | None:
        """No pivot below half those of the sound components."""
        logs, collapsed, thin = self._suspects(params)
        if not (sound := ~collapsed & ~thin).any():
            return replace(self, bound=np.maximum(self.floor, 1e-9))
        return replace(self, bound=np.maximum(self.floor, np.exp(logs[sound].min(0)) / 2))

    @cached_property
    def _coarse(self) -> Problem:
        count = _SEARCH_ROWS + _ROWS_A_MEAN * self.k * len(self.sample.scale)
        if self.rows < 2 * count or self.k == 1:
            return self
        sample = self.sample.thinned(count)
        return replace(self, sample=sample, fraction=min(count / self.observations, 0.99))

    def coarse(self) -> Problem:
        return self._coarse

    def smaller(self) -> Problem | None:
        return replace(self, k=self.k - 1) if self.k > max(self.sample.named, 1) else None
