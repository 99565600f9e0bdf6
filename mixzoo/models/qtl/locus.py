"""One locus on one chromosome, at any position: its likelihood's maximum, and its posterior."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from mixzoo.arrays import Array, Params, choose
from mixzoo.families import locus
from mixzoo.inference.climb import climb, positive_inverse
from mixzoo.models.qtl.chromosome import Chromosome
from mixzoo.models.qtl.trait import Trait

_STEP = 0.5  # cM. Between such knots, chances are straight lines to about 1e-5.
_CELLS = 200
_NEGLIGIBLE = 25  # units of log-likelihood below the peak
_ZOOMS = 5


@dataclass(frozen=True, eq=False)
class Track:
    """Genotype chances along a chromosome, (knots, genotypes, individuals)."""

    knots: Array
    chance: Array

    @classmethod
    def of(cls, chromosome: Chromosome) -> Track:
        _, positions, chance = chromosome.loci(_STEP)
        apart = np.diff(positions, prepend=-np.inf) > 1e-6  # maps nudge markers that coincide
        return cls(positions[apart], chance[apart])

    def at(self, position: Array, rows: slice = slice(None)) -> Array:
        """(positions, genotypes, individuals)."""
        index = np.interp(position, self.knots, np.arange(len(self.knots)))
        left = np.minimum(np.nan_to_num(index).astype(int), len(self.knots) - 2)
        part, chance = (index - left)[:, None, None], self.chance[..., rows]
        return (1 - part) * chance[left] + part * chance[left + 1]


@dataclass(frozen=True, eq=False)
class Locus:
    """A trait that one locus on this chromosome affects. `Params` are in the user's units."""

    trait: Trait
    chromosome: Chromosome

    @cached_property
    def track(self) -> Track:
        return Track.of(self.chromosome)

    @cached_property
    def profile(self) -> Array:
        """The log-likelihood ratio at each knot."""
        return self.trait.profile(self.track.chance)[0][0]

    @cached_property
    def _coding(self) -> Array:
        """From the baseline and effects to the genotypes' means."""
        contrasts = self.chromosome.design.contrasts
        return np.vstack([np.ones(contrasts.shape[1]), contrasts])

    def means(self, params: Params) -> Array:
        """(batch, genotypes)."""
        return np.c_[params["baseline"], params["effect"]] @ self._coding

    def fit_at(self, position: Array) -> tuple[Array, Params]:
        """The log-likelihood and the best parameters at each position."""
        ratio, mean, sd = (part[0] for part in self.trait.profile(self.track.at(position)))
        coef = self.trait.scale * np.linalg.solve(self._coding.T, mean.T).T
        params = {"position": position, "baseline": self.trait.centre + coef[:, 0]}
        params |= {"effect": coef[:, 1:], "sd": self.trait.scale * sd}
        return ratio + self.trait.null_log_likelihood, params

    @cached_property
    def maxima(self) -> tuple[Array, Params]:
        """`fit_at` the highest local maxima, best first.

        The likelihood has a corner at every marker, so they are found by ever finer grids.
        """
        knots, padded = self.track.knots, np.r_[-np.inf, self.profile, -np.inf]
        peaks = np.flatnonzero((self.profile > padded[:-2]) & (self.profile >= padded[2:]))
        found = []
        for peak in peaks[np.argsort(-self.profile[peaks], kind="stable")[:8]]:
            grid, best = knots, peak
            for _ in range(_ZOOMS):
                around = grid[np.clip([best - 1, best, best + 1], 0, len(grid) - 1)]
                grid = np.unique(np.interp(np.linspace(0, 2, 13), range(3), around))
                best = (values := self.fit_at(grid)[0]).argmax()
            found.append((-values[best], grid[best]))
        return self.fit_at(np.array(sorted(found))[:, 1])

    def error_directions(self) -> Array:
        """D, whose D.T @ D is the covariance of the best maximum's flattened parameters.

        A corner has no curvature. So the position's error is its root mean square distance from
        the peak under the profile likelihood, which is the usual error where that is quadratic.
        """
        best, trait = {name: value[:1] for name, value in self.maxima[1].items()}, self.trait
        weight = np.ascontiguousarray(self.track.at(best["position"])[0].T)

        def objective(points: Array) -> tuple[Array, Array]:
            passes = (
                locus.value_and_score(trait.values, weight, x[:-1] @ self._coding, x[-1:])
                for x in points
            )
            rows = np.array([[*value, *self._coding @ m, *s] for value, _, m, s in passes])
            return rows[:, 0], rows[:, 1:]

        x = np.c_[best["baseline"] - trait.centre, best["effect"], best["sd"]] / trait.scale
        information = climb(objective, x, tolerance=1e6).information  # no step: x is the maximum
        directions = np.zeros((x.size + 1, x.size + 1))
        directions[1:, 1:] = trait.scale * np.linalg.cholesky(positive_inverse(information)[0]).T
        middle, width = self.cells(everywhere=False)
        share = softmax(self.fit_at(middle)[0] + np.log(width))
        directions[0, 0] = np.sqrt(share @ (middle - best["position"]) ** 2)
        return directions

    def cells(self, everywhere: bool) -> tuple[Array, Array]:
        """The middles and widths of short stretches, cut at markers, in which the locus may lie.

        They are shortest where the likelihood matters, and absent elsewhere unless `everywhere`.
        """
        knots, likely = self.track.knots, self.profile > self.profile.max() - _NEGLIGIBLE
        likely = likely[:-1] | likely[1:]
        reach = np.r_[0, np.cumsum(np.diff(knots) * np.where(likely, 1, 1e-9))]
        edges = np.interp(np.linspace(0, reach[-1], _CELLS + 1), reach, knots)
        borders = knots[1:-1][np.diff(likely)], knots[:-1][~likely], self.chromosome.positions
        edges = np.unique(np.concatenate([edges, *borders]).clip(knots[0], knots[-1]))
        middle, width = (edges[:-1] + edges[1:]) / 2, np.diff(edges)
        kept = (width > 1e-6) & (everywhere | likely[np.searchsorted(knots[1:-1], middle)])
        return middle[kept], width[kept]

    def draw_positions(self, params: Params, data: Params, rng: np.random.Generator) -> Array:
        """A position from its exact posterior given each member of the batch.

        `data` is the model's compact `graph_data`.
        """
        arrays = data["y"], data["chance"], data["log_prior"], self.means(params), params["sd"]
        cell = choose(locus.locus_posterior(*(np.array(a, order="C") for a in arrays)), rng)
        return data["middle"][cell] + data["width"][cell] * rng.uniform(-0.5, 0.5, len(cell))
