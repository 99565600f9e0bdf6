"""The normal mixture as EM sees it: standardised values, starts, and what counts as a spike."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mixzoo.arrays import Array, Params, batch_size, choose, quantiles
from mixzoo.families import normal
from mixzoo.families.box import Box, as_vectors
from mixzoo.inference.blocks import cuts, total
from mixzoo.inference.problem import Problem
from mixzoo.inference.space import Positive, Real, Simplex, Space
from mixzoo.inference.stochastic import draw_members
from mixzoo.kernels.normalise import NO_FREQUENCY
from mixzoo.kernels.runs import distinct, run_moments

_SEARCH_ROWS = 800
_LARGEST_SET = 5000  # above it, binning each simulated data set is quicker than fitting all at once


@dataclass(frozen=True, eq=False)
class Sample:
    """Sorted values, (y - centre) / scale, with ties merged where that saves work."""

    values: Array
    frequency: Array
    centre: float
    scale: float
    resolution: float
    """The smallest gap between distinct values, which stands for their rounding."""
    distinct: int

    @classmethod
    def of(cls, y: Array, frequency: Array | None) -> Sample:
        if frequency is None:
            values, frequency = np.sort(y), NO_FREQUENCY
        else:
            order = np.flatnonzero(frequency)[np.argsort(y[frequency > 0])]
            values, frequency = y[order], frequency[order]
        count, gap = distinct(values)
        if count < len(values) and (len(frequency) or count <= len(values) // 2):
            edges = np.flatnonzero(np.r_[True, values[1:] > values[:-1], True])
            values, frequency = values[edges[:-1]], run_moments(values, frequency, edges)[0]
        low, centre, high = quantiles(values, frequency, [0.16, 0.5, 0.84])
        scale = (high - low) / 2 or (values[-1] - values[0]) / 4 or 1.0
        values -= centre
        values /= scale
        return cls(values, frequency, centre, scale, gap / scale, count)

    @cached_property
    def size(self) -> float:
        return self.frequency.sum() if len(self.frequency) else len(self.values)

    @cached_property
    def blocks(self) -> list[tuple[Array, Array]]:
        return [(self.values[cut], self.frequency[cut]) for cut in cuts(len(self.values))]

    @cached_property
    def binned(self) -> Sample:
        """Two points a bin, which match its first three moments (Gauss's quadrature).

        Bins are limited in count and in width, and shrink towards both ends, so that neither a
        narrow component nor a small one far out is blurred.
        """
        values, n = self.values, len(self.values)
        if n <= _SEARCH_ROWS:
            return self
        by_count = quantiles(values, self.frequency, np.linspace(0, 1, _SEARCH_ROWS // 4))
        by_width = np.linspace(values[0], values[-1], _SEARCH_ROWS // 8)
        ends = np.geomspace(1, n / 100, 24).astype(int)
        edges = np.searchsorted(values, np.r_[by_count, by_width, values[ends], values[n - ends]])
        count, mean, variance, third = run_moments(values, self.frequency, np.union1d(edges, n))
        lean = np.divide(third, 2 * variance, out=np.zeros_like(third), where=variance > 0)
        reach = np.sqrt(lean**2 + variance)
        tilt = np.divide(lean, reach, out=np.ones_like(lean), where=reach > 0)
        points = np.c_[mean + lean - reach, mean + lean + reach].ravel()
        weights = (count[:, None] * np.c_[1 + tilt, 1 - tilt] / 2).ravel()
        return replace(self, values=points[weights > 0], frequency=weights[weights > 0])


@dataclass(frozen=True, eq=False)
class NormalProblem(Problem):
    """`floor` bounds each sd. At half the resolution, a density still sums to one on the grid."""

    sample: Sample
    k: int
    equal_variance: bool
    floor: float
    box: Box | None = None

    labelled = ("weight", "mean", "sd")

    def __post_init__(self) -> None:
        sample, shape = self.sample, (self.k,)
        self.__dict__.update(
            space=Space(
                weight=Simplex(shape),
                mean=Real(shape, sample.centre, sample.scale),
                sd=Positive(shape, 0, sample.scale, self.floor, self.equal_variance),
            ),
            observations=sample.size,
            rows=len(sample.values),
            log_jacobian=-sample.size * np.log(sample.scale),
        )

    def expect(self, params: Params) -> tuple[Array, Array]:
        point = np.log(params["weight"]), params["mean"], params["sd"]
        value, stats = total(lambda rows: normal.expect(*rows, *point), self.sample.blocks)
        if self.box:
            change, unseen = self.box.unseen(as_vectors(params), self.observations)
            value += change
            for power, (a, b) in enumerate([(0, 0), (0, 1), (1, 1)]):
                stats[power] += unseen[..., a, b] / params["sd"] ** power
        return value, stats

    def draw_sets(self, params: Params, count: int, rng: np.random.Generator) -> Array | None:
        if self.observations > _LARGEST_SET or self.box:
            return None
        shape = count, int(self.observations)
        own = rng.choice(self.k, shape, p=params["weight"][0]) if self.k > 1 else 0
        return params["mean"][0, own] + params["sd"][0, own] * rng.standard_normal(shape)

    def expect_sets(self, sets: Array, which: Array, params: Params) -> tuple[Array, Array]:
        offset = np.log(params["weight"] / params["sd"])
        return normal.expect_sets(sets, which, offset, params["mean"], params["sd"])

    def maximise(self, params: Params, stats: Array) -> Params:
        return normal.maximise(params, stats, self.equal_variance)

    def score(self, params: Params, stats: Array) -> Params:
        return dict(zip(self.labelled, normal.score(stats, params["sd"]), strict=True))

    def draw_statistics(
        self, params: Params, about: Params, draws: int, rng: np.random.Generator
    ) -> Array:
        if self.box:
            raise ValueError("SAEM and MCEM cannot allow for a box. Leave method out.")
        values = self.sample.values
        members = draw_members(normal.log_joint(values, params), self.sample.frequency, draws, rng)
        z = (values - about["mean"][..., None]) / about["sd"][..., None]
        return np.array([members.sum(-1), np.vecdot(members, z), np.vecdot(members * z, z)])

    def sort_key(self, params: Params) -> Array:
        return params["mean"]

    def _places(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Data values: some drawn by frequency, and some nearest to a random point of the range."""
        values = self.sample.values
        typical = quantiles(values, self.sample.frequency, rng.random(shape))
        anywhere = values[0] + rng.random(shape) * (values[-1] - values[0])
        above = np.searchsorted(values, anywhere).clip(1, len(values) - 1)
        nearest = values[above - (anywhere - values[above - 1] < values[above] - anywhere)]
        return np.where(rng.random(shape) < 0.7, typical, nearest)

    def starts(self, count: int, rng: np.random.Generator) -> Params:
        """Half have their means at random values, and half spread them out as k-means++ does."""
        shape, rows = (count, self.k), np.arange(count)
        candidates = self._places((count, 8 * self.k), rng)
        mean, distance = np.empty(shape), np.full(candidates.shape, np.inf)
        for j in range(self.k):
            chance = np.where(rows[:, None] % 2 * j > 0, distance, 1)
            mean[:, j] = candidates[rows, choose(chance, rng)]
            distance = np.minimum(distance, (candidates - mean[:, j, None]) ** 2)
        highest = np.where(rows[:, None] % 2, 1 / self.k, 1)
        width = np.exp(rng.uniform(np.log(0.3 / self.k), np.log(highest)))
        variety = np.exp(rng.normal(0, 0 if self.equal_variance else 0.4, shape))
        return {
            "weight": rng.dirichlet(np.full(self.k, 3.0), count),
            "mean": mean + 0.05 * width * rng.standard_normal(shape),
            "sd": self.floor + width * variety,
        }

    def moves(self, params: Params, rng: np.random.Generator) -> Params:
        """Move a component, usually a redundant one: to split a broad one, or to a new place."""
        count = batch_size(params)
        weight, mean, sd = (params[name].copy() for name in self.labelled)
        rows, focus = np.arange(count), rng.choice([0, 1, 3], (count, 1))
        apart = (mean[..., None] - mean[:, None]) ** 2 / (sd[..., None] ** 2 + sd[:, None] ** 2)
        use = weight * (apart + np.diag(np.full(self.k, np.inf))).min(-1).clip(1e-3, 1e3) + 1e-9
        moved = rows, choose(use**-focus, rng)
        breadth = (weight * sd) ** focus
        breadth[moved] = 0
        host = rows, choose(breadth, rng)

        split = rng.random(count) < 0.5
        offset = np.where(split, sd[host] * rng.normal(0, 0.7, count), 0)
        mean[moved] = np.where(split, mean[host] + offset, self._places((count,), rng))
        mean[host] -= offset
        weight[moved] = np.where(split, weight[host] / 2, np.exp(rng.uniform(-4, -1.5, count)))
        weight[host] /= 1 + split
        if not self.equal_variance:
            narrow = split & (rng.random(count) < 0.7)  # a clean split into two like halves
            sd[host] *= np.where(narrow, 0.6, 1)
            sd[moved] = self.floor + sd[host] * np.exp(rng.uniform(-2, 1, count) * ~narrow)
        return {"weight": weight / weight.sum(1, keepdims=True), "mean": mean, "sd": sd}

    def _collapsed(self, params: Params, stats: Array) -> Array:
        """Which components, (batch, k), would shrink onto a single value if they could."""
        shrinks = self.maximise(params, stats)["sd"] < self.sample.resolution / 4
        return shrinks & (stats[0] > 0.5) & (self.floor <= self.sample.resolution / 2)

    def _thin(self, params: Params) -> Array:
        """Which components are far narrower than the others, or than the data can resolve."""
        order, rows = np.argsort(params["sd"]), np.arange(batch_size(params))[:, None]
        middle = (params["weight"][rows, order].cumsum(1) < 0.5).sum(1, keepdims=True)
        typical = params["sd"][rows, order[rows, middle]]
        return params["sd"] < np.maximum(
            typical / 10, max(self.sample.resolution, 1.001 * self.floor)
        )

    def handicap(self, params: Params, stats: Array) -> Array:
        """Chance clumps make maxima too, so a thin component must earn more than they can.

        So must one that only pokes into the box, where its tail can take any shape.
        """
        suspect = self._thin(params) & (not self.equal_variance)
        if self.box:
            suspect |= self.box.strays(as_vectors(params))
        cost = (5 + 2 * np.log(self.observations)) * suspect.sum(1)
        return np.where(self._collapsed(params, stats).any(1), np.inf, cost)

    def restrained(self, params: Params) -> Problem | None:
        """No sd below that of the narrowest sound component."""
        stats = self.expect(params)[1]
        collapsed = self._collapsed(params, stats)
        sound = ~collapsed & ~self._thin(params) & (stats[0] > 1.5)
        if not (collapsed.any() and sound.any()):  # it may have collapsed only onto a bin
            return None
        return replace(self, floor=params["sd"][sound].min())

    def coarse(self) -> Problem:
        return (
            self if self.sample.binned is self.sample else replace(self, sample=self.sample.binned)
        )

    def smaller(self) -> Problem | None:
        return replace(self, k=self.k - 1) if self.k > 1 else None
