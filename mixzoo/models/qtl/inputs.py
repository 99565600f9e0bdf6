"""Checks on a cross: its map, genotype codes and phenotype, also in R/qtl's "csv" layout."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixzoo import columns
from mixzoo.arrays import Array
from mixzoo.models.qtl.chromosome import BACKCROSS, F2, Chromosome
from mixzoo.reading.tables import read_table
from mixzoo.words import counted, listing

ERROR_RATE = 1e-4

_DESIGNS = {"backcross": BACKCROSS, "bc": BACKCROSS, "f2": F2, "intercross": F2}
_MISSING = ("", "-", "NA", "NAN", ".")
_NUMBERS, _LETTERS = ("1", "2", "3", "4", "5"), ("A", "H", "B", "D", "C")
_PEDIGREE = ("sex", "pgm")  # R/qtl's names for the sex and the direction of the cross
_MAX_LENGTH, _MIN_INDIVIDUALS = 5000, 8


class CrossFile(NamedTuple):
    """What `read_cross` returns. Columns named `sex` and `pgm` are in both tables."""

    genotypes: pd.DataFrame
    marker_map: pd.DataFrame
    phenotypes: pd.DataFrame


def read_cross(path: str | os.PathLike) -> CrossFile:
    """Read R/qtl's "csv" layout: names, chromosomes, positions, then a row for each individual.

    >>> _ = (folder / "cross.csv").write_text("bp,m1,m2\\n,1,1\\n,0,7.5\\n98.1,A,H\\n103.4,-,H\\n")
    >>> genotypes, marker_map, phenotypes = read_cross(folder / "cross.csv")
    >>> marker_map["pos_cM"].tolist(), phenotypes["bp"].tolist()
    ([0.0, 7.5], [98.1, 103.4])
    """
    return split_layout(read_table(path))


def split_layout(table: pd.DataFrame) -> CrossFile:
    """The parts of a table whose first two rows hold each marker's chromosome and position."""
    is_marker = ~_absent(table.iloc[0]) if len(table) > 2 else np.zeros(0, bool)
    if not is_marker.any() or is_marker.all() or not _absent(table.iloc[1])[~is_marker].all():
        raise ValueError(
            "This is not R/qtl's csv layout, whose second and third lines give each marker's "
            "chromosome and position, and are empty under the phenotypes. Or give a marker map."
        )
    head, body = table.iloc[:2, is_marker].astype(object), table.iloc[2:]
    found = {"marker": head.columns, "chr": head.iloc[0], "pos_cM": _decimal(head.iloc[1])}
    phenotypes = body.loc[:, ~is_marker].apply(_as_numbers_if_possible)
    genotypes = pd.concat([phenotypes[_pedigree(phenotypes)], body.loc[:, is_marker]], axis=1)
    return CrossFile(genotypes, checked_map(pd.DataFrame(found).reset_index(drop=True)), phenotypes)


def checked_map(marker_map: Any) -> pd.DataFrame:
    """The columns `marker`, `chr` and `pos_cM`, in order of chromosome and position."""
    table = columns.as_table(marker_map)
    marker = columns.labels(columns.column(table, "marker")).astype(str)
    columns.refuse(marker, marker.duplicated(), "is in the map twice")
    table = table.set_axis(pd.Index(marker, name="marker"))
    chromosome = columns.labels(columns.column(table, "chr")).map(_text)
    position = columns.numbers(columns.column(table, "pos_cM"))
    if not len(table):
        raise ValueError("The map has no markers.")
    far = position - position.groupby(chromosome).transform("min") > _MAX_LENGTH
    columns.refuse(position, far, "is too far along its chromosome to be in centimorgans")
    if chromosome.str.isdecimal().all():
        chromosome = chromosome.astype(int)
    rank = {name: i for i, name in enumerate(sorted(set(chromosome), key=_natural))}
    order = np.lexsort((position, chromosome.map(rank)))
    return pd.DataFrame({"chr": chromosome, "pos_cM": position}).iloc[order].reset_index()


@dataclass(frozen=True, eq=False)
class Cross:
    """A checked cross. `chromosomes` and `y` hold only the individuals that have a phenotype."""

    table: pd.DataFrame
    """The columns that are used, as they were given, with the phenotype first."""
    marker_map: pd.DataFrame
    y: pd.Series
    chromosomes: list[Chromosome]
    codes: tuple[str, ...]
    findings: list[str]

    @classmethod
    def of(
        cls,
        genotypes: Any,
        marker_map: Any,
        phenotype: Any,
        cross: str,
        codes: Sequence[Any] | None,
        error_rate: float,
    ) -> Cross:
        design = _DESIGNS.get(str(cross).casefold())
        if design is None:
            raise ValueError(f"cross must be 'backcross' or 'f2', not {cross!r}.")
        if not 0 <= error_rate < 0.5:
            raise ValueError(f"error_rate must be at least 0 and below 0.5, not {error_rate}.")
        table, marker_map = columns.as_table(genotypes).rename(columns=str), checked_map(marker_map)
        if table.columns.has_duplicates:
            raise ValueError(
                f"Column {table.columns[table.columns.duplicated()][0]!r} is repeated."
            )
        y, markers = _phenotype(table, phenotype), marker_map["marker"]
        typed = [marker for marker in markers if marker in table.columns]
        if not typed or y.name in typed:
            cause = f"{y.name!r} is a marker" if typed else f"none of {listing(markers)} is there"
            raise ValueError(f"The genotypes need a phenotype and the map's markers, but {cause}.")
        codes = _checked_codes(codes) if codes is not None else _guess_codes(table[typed])
        _refuse_unmapped(table.drop(columns=[*typed, y.name], errors="ignore"), codes)
        kept = [name for name in _pedigree(table) if name != y.name] + typed
        table, measured = pd.concat([y, table[kept]], axis=1), y.notna().to_numpy()

        findings, chromosomes = [], []
        if not measured.all():
            who = f"{counted((~measured).sum(), 'individual')} with no {y.name}"
            findings.append(
                f"Left out: {who} ({y.index.name or 'row'} {listing(y.index[~measured])})."
            )
        if untyped := [marker for marker in markers if marker not in table.columns]:
            findings.append(f"No column for {listing(untyped)} of the map: taken as untyped.")
        calls, used = _calls(table, markers, codes)[:, measured], table[measured]
        for name, rows in marker_map.groupby("chr", sort=False):
            own = markers[rows.index].to_numpy(), rows["pos_cM"].to_numpy(), calls[rows.index]
            whole = Chromosome(name, design, codes[: len(design.prior)], *own, float(error_rate))
            if str(name).upper() not in ("X", "CHRX"):
                if design is BACKCROSS:
                    cause = f"is not {codes[0]} or {codes[1]} of a backcross (see `cross`, `codes`)"
                    _refuse_calls(used, whole.markers, whole.calls > 2, cause)
                chromosomes.append(whole)
            elif two_state := _as_x(whole, used, codes):
                chromosomes.append(two_state)
            else:
                findings.append(
                    f"Chromosome {name} is left out, since its genotypes are confounded with sex "
                    "or the direction of the cross. To scan it, take one such group at a time."
                )
        if not chromosomes or not calls.any():
            raise ValueError(" ".join(["There are no genotypes to scan.", *findings]))
        autosomes = [c.calls for c in chromosomes if c.design is F2]
        if autosomes and max(c.max() for c in autosomes) < 3:
            raise ValueError(f"No genotype is {codes[2]!r}, so this is no F2. Is it a backcross?")
        return cls(table, marker_map, _quantitative(y[measured]), chromosomes, codes, findings)

    def chromosome(self, name: Any) -> Chromosome:
        """The chromosome of that name."""
        found = [c for c in self.chromosomes if _text(c.name).upper() == _text(name).upper()]
        if not found:
            names = listing((c.name for c in self.chromosomes), 30)
            raise ValueError(f"There is no chromosome {name!r} to scan, only {names}.")
        return found[0]

    def with_rows(self, chromosome: Chromosome, table: pd.DataFrame) -> Chromosome:
        """One of the chromosomes, for other individuals."""
        table = table.rename(columns=str)
        if lacking := [m for m in chromosome.markers if m in self.table and m not in table]:
            raise ValueError(f"The new rows have no column for {listing(lacking)}.")
        codes = self.codes if chromosome.design is F2 else chromosome.genotypes
        return replace(chromosome, calls=_calls(table, chromosome.markers, codes))


def optional_numbers(series: pd.Series) -> pd.Series:
    """Finite numbers, with NaN for the usual signs of a missing value."""
    absent, values = _absent(series), np.full(len(series), np.nan)
    values[~absent] = columns.numbers(series[~absent])
    return pd.Series(values, series.index, name=series.name)


def _phenotype(table: pd.DataFrame, phenotype: Any) -> pd.Series:
    if isinstance(phenotype, str):
        return optional_numbers(columns.column(table, phenotype))
    y = columns.as_series(phenotype, "phenotype")
    if len(y) != len(table):
        raise ValueError(f"There are {len(y)} phenotypes, but {len(table)} rows of genotypes.")
    labelled = isinstance(phenotype, pd.Series | pd.DataFrame) and y.index.is_unique
    if labelled and not y.index.equals(table.index) and y.index.isin(table.index).all():
        raise ValueError(
            "The phenotype's index is that of the genotypes in another order. Match them with "
            ".loc[genotypes.index], or pass .to_numpy() if the rows already correspond."
        )
    return optional_numbers(y.set_axis(table.index))


def _quantitative(y: pd.Series) -> pd.Series:
    if len(y) < _MIN_INDIVIDUALS or y.nunique() < 4:
        raise ValueError(
            f"Column {y.name!r} has {counted(len(y), 'value')}, {y.nunique()} of them distinct. A "
            f"quantitative trait needs at least {_MIN_INDIVIDUALS} values, with 4 distinct."
        )
    return y


def _text(value: Any) -> str:
    """A code or label as text, the same whether it was read as 1, 1.0 or "1"."""
    return "" if pd.isna(value) else re.sub(r"^(-?\d+)\.0$", r"\1", str(value).strip())


def _natural(name: Any) -> list[Any]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(name))]


def _absent(series: pd.Series) -> Array:
    if series.dtype.kind in "iuf":
        return series.isna().to_numpy()
    return np.array([_text(value).upper() in _MISSING for value in series], bool)


def _decimal(series: pd.Series) -> pd.Series:
    """A file with semicolons has decimal commas, which stay text in a column with other text."""
    return series.map(lambda value: value.replace(",", ".") if isinstance(value, str) else value)


def _as_numbers_if_possible(series: pd.Series) -> pd.Series:
    try:
        return optional_numbers(series)
    except ValueError:
        return series


def _pedigree(table: pd.DataFrame) -> list[str]:
    return [name for name in table.columns if name.casefold() in _PEDIGREE]


def _cells(table: pd.DataFrame) -> tuple[Array, list[str]]:
    """Each cell's index, (columns, rows), into the distinct texts, which are "" where missing."""
    index, distinct = pd.factorize(table.to_numpy().T.ravel(), use_na_sentinel=False)
    texts = [_text(value).upper() for value in distinct]
    return index.reshape(table.shape[::-1]), ["" if t in _MISSING else t for t in texts]


def _checked_codes(codes: Sequence[Any]) -> tuple[str, ...]:
    texts = tuple(map(_text, codes))
    if not 2 <= len(texts) == len({text.upper() for text in texts} - set(_MISSING)) <= 5:
        raise ValueError(f"codes must name AA, AB, and any of BB, not BB and not AA, not {codes}.")
    return texts + tuple(f"({name})" for name in ("", "", "BB", "not BB", "not AA")[len(texts) :])


def _guess_codes(table: pd.DataFrame) -> tuple[str, ...]:
    """The usual set of codes that the most cells fit. A heterozygote such as "CB" names its own."""
    index, texts = _cells(table)
    counts = np.bincount(index.ravel(), minlength=len(texts))
    pairs = [t for t in sorted(texts) if len(t) == 2 and t.isalpha() and t[0] != t[1]]
    known = [_NUMBERS, _LETTERS]
    known += [(a + a, a + b, b + b, f"not {b}{b}", f"not {a}{a}") for a, b in map(list, pairs)]
    return max(known, key=lambda codes: counts[np.isin(texts, np.char.upper(codes))].sum())


def _calls(table: pd.DataFrame, markers: Any, codes: tuple[str, ...]) -> Array:
    """(markers, rows): 0 where missing, and otherwise the code's number from 1."""
    index, texts = _cells(table.reindex(columns=list(markers)))
    numbers = {"": 0} | {code.upper(): i for i, code in enumerate(codes, 1)}
    calls = np.array([numbers.get(text, -1) for text in texts], np.int8)[index]
    known = ", ".join(code for code in codes if not code.startswith("("))
    _refuse_calls(
        table, markers, calls < 0, f"is not among the genotype codes {known} (see `codes`)"
    )
    return calls


def _refuse_calls(table: pd.DataFrame, markers: Any, bad: Array, cause: str) -> None:
    if bad.any():
        first = bad.any(1).argmax()
        columns.refuse(table[list(markers)[first]], bad[first], cause)


def _refuse_unmapped(others: pd.DataFrame, codes: tuple[str, ...]) -> None:
    """Other columns may be anything, except what looks like a marker."""
    index, texts = _cells(others.drop(columns=_pedigree(others)))
    coded, absent = np.isin(texts, np.char.upper(codes))[index], np.isin(texts, [""])[index]
    like_marker = coded.sum(1) > 0.9 * (~absent).sum(1)
    if like_marker.any():
        names = listing(map(repr, others.columns.drop(_pedigree(others))[like_marker]))
        raise ValueError(
            f"The map has no place for {names}, whose values are genotype codes. Add each "
            "marker to the map, or drop its column."
        )


def _as_x(chromosome: Chromosome, table: pd.DataFrame, codes: tuple[str, ...]) -> Chromosome | None:
    """In one sex and direction of any cross, X is as in a backcross: two genotypes, one meiosis."""
    groups = table[_pedigree(table)].map(lambda value: _text(value).upper())
    seen = np.setdiff1d(chromosome.calls, [0])
    if (groups.nunique() > 1).any() or len(seen) != 2 or seen.max() > 3:
        return None
    calls = np.searchsorted([0, *seen], chromosome.calls).astype(np.int8)
    genotypes = tuple(codes[call - 1] for call in seen)
    return replace(chromosome, design=BACKCROSS, genotypes=genotypes, calls=calls)
