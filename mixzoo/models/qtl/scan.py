"""The genome scan: a LOD score at each locus, with thresholds and an interval for the location."""

import math
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from mixzoo import columns
from mixzoo.arrays import Array
from mixzoo.models.base import Seed
from mixzoo.models.qtl import thresholds
from mixzoo.models.qtl.chromosome import Chromosome
from mixzoo.models.qtl.inputs import ERROR_RATE, Cross
from mixzoo.models.qtl.trait import LOG_TEN, Trait
from mixzoo.words import counted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_PERMUTATIONS = 10**6
_JARQUE_BERA = 10  # at no more than 150 values, so that slight departures never count


class Location(NamedTuple):
    """A chromosome's highest `lod`, its position, and the interval around it, in cM."""

    chr: Any
    pos_cM: float
    lower: float
    upper: float
    lod: float


def scan(
    genotypes: Any,
    marker_map: Any,
    phenotype: Any,
    cross: str = "backcross",
    step: float = 1.0,
    *,
    codes: Sequence[Any] | None = None,
    error_rate: float = ERROR_RATE,
) -> Scan:
    """Interval mapping of a "backcross" or an "f2", at each marker and every `step` cM.

    `genotypes` has a row for each individual and a column for each marker. `marker_map` has the
    columns `marker`, `chr` and `pos_cM`. `phenotype` is a column's name, or values, (n,). `codes`
    names AA, AB, BB, not BB and not AA, unless they are 1 to 5, "AHBDC" or pairs of alleles.
    `error_rate` is the chance that a genotype is wrong.

    >>> found = scan(*mz.datasets.simulated_cross(), "trait")
    >>> list(found.table), found.interval().chr
    (['locus', 'chr', 'pos_cM', 'lod'], 2)
    >>> bool(found.table["lod"].max() > found.threshold(0.05, seed=1))
    True
    """
    return Scan(Cross.of(genotypes, marker_map, phenotype, cross, codes, error_rate), step)


class Scan:
    """A genome scan. `table` has each `locus`, its `chr` and `pos_cM`, and its `lod`.

    `health` lists findings in plain words, such as what was left out.
    """

    def __init__(self, cross: Cross, step: float = 1.0) -> None:
        if not (step == 0 or 1e-3 <= step < math.inf):
            raise ValueError(f"step must be at least 0.001 cM, or 0 for markers only, not {step}.")
        self.cross, self.step, self._trait = cross, float(step), Trait.of(cross.y.to_numpy())
        parts, at_peaks = [], []
        for chromosome in cross.chromosomes:
            names, positions, chance = chromosome.loci(self.step)
            lod = self._trait.profile(chance)[0][0] / LOG_TEN
            part = {"locus": names, "chr": chromosome.name, "pos_cM": positions, "lod": lod}
            parts.append(pd.DataFrame(part))
            at_peaks.append((lod.max(), chance[lod.argmax()].copy()))
        self.table = pd.concat(parts, ignore_index=True)
        self.health = cross.findings + self._shape_findings(max(at_peaks, key=itemgetter(0))[1])

    def _shape_findings(self, chance: Array) -> list[str]:
        """Whether the trait is clearly not normal, unless the highest peak is what makes it so."""
        basis, y = thresholds.score_basis(chance[None])[0], self._trait.values
        explained, skew, kurtosis = (
            ((basis @ y) ** 2).sum() / len(y),
            np.mean(y**3),
            np.mean(y**4) - 3,
        )
        if explained > 0.5 or min(len(y), 150) * (skew**2 + kurtosis**2 / 4) / 6 < _JARQUE_BERA:
            return []
        return [
            f"{self.cross.y.name} is far from normal (skewness {skew:.1f}, excess kurtosis "
            f"{kurtosis:.1f}). That can make false peaks where markers are sparse, so the "
            "asymptotic threshold may be too low. Test by permutation, or transform the trait."
        ]

    def _genome(self) -> Iterator[tuple[Chromosome, Array]]:
        """Made again each time, so that only one chromosome's chances are in memory."""
        return ((c, c.loci(self.step)[2]) for c in self.cross.chromosomes)

    def permute(self, permutations: int = 1000, *, seed: Seed = None, strata: Any = None) -> Array:
        """The genome's highest LOD in each shuffle of the phenotype, (permutations,).

        Individuals are shuffled within `strata`, a label for each row of the genotypes. By default
        those typed at clearly different shares of the markers are kept apart.
        """
        count = columns.whole_number("permutations", permutations, 1, _MAX_PERMUTATIONS)
        if strata is None:
            strata = thresholds.typing_strata(self.cross.chromosomes)
        else:
            labels, table = columns.as_series(strata, "strata"), self.cross.table
            if len(labels) != len(table):
                raise ValueError(f"strata has {len(labels)} values, for {len(table)} individuals.")
            strata = pd.factorize(columns.labels(labels[table.iloc[:, 0].notna().to_numpy()]))[0]
        chances, rng = (chance for _, chance in self._genome()), np.random.default_rng(seed)
        return thresholds.permuted_maxima(self._trait, chances, strata, count, rng)

    def threshold(
        self,
        alpha: float = 0.05,
        method: str = "permutation",
        *,
        permutations: int = 1000,
        seed: Seed = None,
        strata: Any = None,
    ) -> float:
        """The LOD that a genome with no locus passes with the chance `alpha`.

        `method` is "permutation", or "asymptotic", which is instant but assumes a normal trait.
        """
        if not 0 < alpha <= 0.5:
            raise ValueError(f"alpha must be above 0 and at most 0.5, such as 0.05, not {alpha}.")
        if method == "asymptotic":
            return thresholds.asymptotic_threshold(self._genome(), alpha)
        if method != "permutation":
            raise ValueError(f"method must be 'permutation' or 'asymptotic', not {method!r}.")
        above = math.floor(alpha * (permutations + 1) + 1e-9)  # the data count as one more shuffle
        if above < 1:
            raise ValueError(
                f"alpha={alpha} needs {math.ceil(1 / alpha) - 1} permutations or more."
            )
        return float(np.sort(self.permute(permutations, seed=seed, strata=strata))[-above])

    def interval(self, chr: Any = None, *, drop: float | None = None) -> Location:
        """The peak of a chromosome, by default the highest, with its LOD support interval.

        The default `drop`, 1.5 in a backcross and 1.8 in an F2, aims at 95% confidence or more.
        """
        name = self.table["chr"][self.table["lod"].idxmax()] if chr is None else chr
        chromosome = self.cross.chromosome(name)
        drop = chromosome.design.drop if drop is None else drop
        if not drop > 0:
            raise ValueError(f"drop must be positive, not {drop}.")
        rows = self.table[self.table["chr"] == chromosome.name]
        position, lod = rows["pos_cM"].to_numpy(), rows["lod"].to_numpy()
        inside = np.flatnonzero(lod > lod.max() - drop)
        ends = position[np.clip([inside[0] - 1, inside[-1] + 1], 0, len(lod) - 1)]
        return Location(chromosome.name, *map(float, [position[lod.argmax()], *ends, lod.max()]))

    @property
    def peaks(self) -> pd.DataFrame:
        """Each chromosome's `interval`, highest first."""
        table = pd.DataFrame([self.interval(c.name) for c in self.cross.chromosomes])
        return table.set_index("chr").sort_values("lod", ascending=False, kind="stable")

    def plot(self, threshold: float | None = None) -> "Figure":
        """The LOD curve, with `threshold`, or else with the asymptotic one at the 5% level."""
        from mixzoo.models.qtl.figures import draw_scan
        from mixzoo.reporting.style import show

        lines = {"threshold": threshold}
        if threshold is None:
            lines = {"5% threshold, asymptotic": self.threshold(method="asymptotic")}
        return show(lambda figure: draw_scan(figure, self, lines))

    def _headline(self) -> str:
        size = counted(len(self.cross.y), "individual")
        return f"Scan of {self.cross.y.name} in {size}, at {len(self.table):,} loci"

    def __repr__(self) -> str:
        peaks = self.peaks.to_string(float_format="{:.2f}".format)
        return "\n".join([self._headline(), peaks, *(f"! {finding}" for finding in self.health)])
