"""Boy preference as EM sees it: two logistic regressions, the first with no effect of a son."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from mixzoo.arrays import Array, Params, batch_size
from mixzoo.families import regression
from mixzoo.families.regression import BINOMIAL, Rows, Stats
from mixzoo.inference.problem import Problem
from mixzoo.inference.space import Logits, Probability, Space
from mixzoo.models.regression.problem import RegressionProblem
from mixzoo.models.regression.standard import Standard, root_of


def standardise(rows: Rows, names: list[str]) -> Standard:
    """The first term, having a son, stays as it is: a coefficient held at zero must stay zero."""
    counts = regression.given(rows.frequency, 1) * np.ones(len(rows.y))
    root = root_of(np.roll(rows.design, -1, 0), counts, [*names[1:], names[0]])
    return Standard.of(BINOMIAL, rows, block_diag(1.0, root[:-1, :-1]), np.empty((0, 0)), "")


class _ControlSpace(Space):
    inverse: Array

    def mix(self, params: Params) -> Params:
        return params | {"coef": params["coef"] @ self.inverse.T}


@dataclass(frozen=True, eq=False)
class BoyProblem(RegressionProblem):
    """Its parameters are `share`, `son_effect`, and `coef` for the controls."""

    k: int = 2
    free: int = 1

    def _space(self) -> Space:
        root = self.data.root[1:, 1:]
        space = _ControlSpace(
            share=Probability(()), son_effect=Logits(()), coef=Logits((len(root),))
        )
        space.inverse = np.linalg.inv(root)
        return space

    @cached_property
    def place(self) -> Array:
        return regression.placement(2, 1, len(self.data.root)) - 1

    def as_family(self, params: Params) -> Params:
        share, effect = params["share"][:, None], params["son_effect"][:, None, None]
        weight = np.hstack([1 - share, share]).clip(0)
        return {"weight": weight, "coef": effect * [[0], [1]], "shared_coef": params["coef"]}

    def maximise(self, params: Params, stats: Stats) -> Params:
        new = super().maximise(self.as_family(params), stats)
        share, effect = new["weight"][:, 1], new["coef"][:, 1, 0]
        return {"share": share, "son_effect": effect, "coef": new["shared_coef"]}

    def score(self, params: Params, stats: Stats) -> Params:
        by = super().score(params, stats)
        by_odds = by["weight"][:, 1] - params["share"] * by["weight"].sum(1)
        return {"share": by_odds, "son_effect": by["coef"][:, 1, 0], "coef": by["shared_coef"]}

    def ridge(self, share: Array) -> Params:
        """Points with these shares and about the one regression's average effect."""
        effect, coef = self.data.pooled[0], self.data.pooled[1:]
        son_effect = np.clip(effect / share, -4 - abs(effect), 4 + abs(effect))
        return {"share": share, "son_effect": son_effect, "coef": np.tile(coef, (len(share), 1))}

    def starts(self, count: int, rng: np.random.Generator) -> Params:
        params = self.ridge(rng.uniform(0.02, 0.98, count))
        noise = rng.normal(0, 1, count) * rng.choice([0.1, 3], count)
        return params | {"son_effect": params["son_effect"] + noise}

    def moves(self, params: Params, rng: np.random.Generator) -> Params:
        return self.starts(batch_size(params) // 4 + 1, rng)

    def smaller(self) -> Problem | None:
        return None
