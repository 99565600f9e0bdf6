"""Classes of independent categorical items as EM sees them."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from mixzoo.arrays import Array, Params, batch_size
from mixzoo.families import categorical
from mixzoo.families.categorical import proportions, safe_log
from mixzoo.inference.blocks import cuts, total
from mixzoo.inference.problem import Problem
from mixzoo.inference.space import Simplex, Space


@dataclass(frozen=True)
class RaggedSimplex(Simplex):
    """Probabilities, (k, items, levels), that are zero where `present`, (items, levels), is not."""

    present: Array = field(kw_only=True)
    least: float = 1e-16
    """Close enough to zero to count as a boundary, and far enough to climb away from."""

    def __post_init__(self) -> None:
        sizes = self.present.sum(1)
        starts, item = np.r_[0, sizes.cumsum()], np.arange(len(sizes)).repeat(sizes)
        later = np.setdiff1d(np.arange(starts[-1]), starts)
        self.__dict__.update(
            _place=np.flatnonzero(self.present), _starts=starts, _later=later, _item=item[later]
        )

    _place: Array = field(init=False)
    _starts: Array = field(init=False)
    _later: Array = field(init=False)
    _item: Array = field(init=False)

    @property
    def free_shape(self) -> tuple[int, ...]:
        return self.shape[0], len(self._later)

    @property
    def coordinates(self) -> tuple[Array, Array]:
        """Each coordinate's place among the unpadded levels, and its item."""
        return self._later, self._item

    def unpadded(self, value: Array) -> Array:
        """The levels that are present, end to end, (batch, k, d)."""
        return value.reshape(*value.shape[:2], self.present.size).take(self._place, -1)

    def padded(self, value: Array) -> Array:
        """The inverse of `unpadded`."""
        if len(self._place) < self.present.size:
            value, given = np.zeros((*value.shape[:2], self.present.size)), value
            value[..., self._place] = given
        return value.reshape(len(value), *self.shape)

    def pack(self, value: Array) -> Array:
        logs = np.log(np.maximum(self.unpadded(value), self.least))
        return logs.take(self._later, -1) - logs.take(self._starts[self._item], -1)

    def unpack(self, x: Array) -> Array:
        rows = np.array(x, order="C").reshape(math.prod(x.shape[:2]), x.shape[2])
        value = categorical.from_logits(rows, self._place, self._starts, self.present.size)
        return value.reshape(len(x), *self.shape)

    def pull(self, value: Array, score: Array) -> Array:
        rows = (np.array(a, order="C").reshape(-1, self.present.size) for a in (value, score))
        pulled = categorical.logit_score(*rows, self._place, self._starts)
        return pulled.reshape(len(value), *self.free_shape)


@dataclass(frozen=True, eq=False)
class CategoricalProblem(Problem):
    """`k` classes for the rows `y`, (n, d), which occur `frequency`, (n,), times.

    `present`, (items, levels), marks each item's levels, and `y` has a column for each mark.
    """

    y: Array
    frequency: Array
    present: Array
    k: int
    log_jacobian: float = 0.0

    labelled = ("weight", "probability")

    def __post_init__(self) -> None:
        self.__dict__.update(
            space=self._space(), observations=self.frequency.sum(), rows=len(self.y)
        )

    @cached_property
    def profiles(self) -> RaggedSimplex:
        return RaggedSimplex((self.k, *self.present.shape), present=self.present)

    def _space(self) -> Space:
        return Space(weight=Simplex((self.k,)), probability=self.profiles)

    @cached_property
    def _blocks(self) -> list[tuple[Array, Array]]:
        return [
            (np.require(self.y[cut].T, float, ["C", "W"]), self.frequency[cut])
            for cut in cuts(self.rows)
        ]

    def _pass(self, weight: Array, chance: Array) -> tuple[Array, Array, Array]:
        """The family's pass, for each class's `chance` of each column of `y`, (batch, k, d)."""
        logs = safe_log(weight), safe_log(chance)
        return total(lambda rows: categorical.expect(*rows, *logs), self._blocks)

    def expect(self, params: Params) -> tuple[Array, Params]:
        chance = self.profiles.unpadded(params["probability"])
        value, members, tally = self._pass(params["weight"], chance)
        return value, {"weight": members, "probability": self.profiles.padded(tally)}

    def maximise(self, params: Params, stats: Params) -> Params:
        return categorical.maximise(params, stats)

    def score(self, params: Params, stats: Params) -> Params:
        return stats

    def sort_key(self, params: Params) -> Array:
        # The weight settles ties, which are common on a boundary.
        return params["probability"][..., 0, 0] + 1e-6 * params["weight"]

    def _levels_of(self, rows: Array) -> Array:
        """How often these rows show each level of each item, (..., d)."""
        return self.y[rows]

    def starts(self, count: int, rng: np.random.Generator) -> Params:
        """Each class is random, and half of them lean towards a row, as narrow classes must."""
        rows = rng.choice(self.rows, (count, self.k), p=proportions(self.frequency))
        lean = self._levels_of(rows) * rng.integers(2, size=(count, self.k, 1))
        return {
            "weight": rng.dirichlet(np.full(self.k, 3.0), count),
            "probability": proportions(self.profiles.padded(rng.gamma(1 + lean))),
        }

    def moves(self, params: Params, rng: np.random.Generator) -> Params:
        """Redraw one class. The rest move a little too, since EM cannot leave a boundary."""
        fresh = self.starts(batch_size(params), rng)
        moved = rng.integers(self.k, size=(batch_size(params), 1)) == np.arange(self.k)
        share = np.where(moved, 1, 0.05)
        blend = {
            name: value + np.expand_dims(share, (*range(2, value.ndim),)) * (fresh[name] - value)
            for name, value in params.items()
        }
        return blend | {"weight": proportions(blend["weight"])}

    def smaller(self) -> Problem | None:
        return replace(self, k=self.k - 1) if self.k > 1 else None

    def rank(self, rng: np.random.Generator) -> int:
        """How many combinations of the parameters the probabilities of the rows determine.

        It is the rank of the rows' scores, which is the same at almost every point, and which
        random sums of the scores keep.
        """
        x = self.space.pack(replace(self, frequency=np.ones(self.rows)).starts(1, rng))
        mixes = (rng.standard_normal(self.rows) for _ in range(self.space.size + 3))
        scores = np.vstack([replace(self, frequency=mix).objective(x)[1] for mix in mixes])
        return int(np.linalg.matrix_rank(scores, rtol=1e-12))
