"""Dirichlet priors and their moments. With rational parameters every moment is rational."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from flint import fmpq, fmpz
from numpy.typing import ArrayLike

from mixzoo.exact.inputs import as_array, rational


@dataclass(frozen=True)
class Prior:
    """Parameters for the mixing weights, and for the levels in the first and second component."""

    alpha: list[fmpq]
    beta: list[fmpq]
    gamma: list[fmpq]

    @property
    def parameters(self) -> list[fmpq]:
        return self.alpha + self.beta + self.gamma


def read_parameters(values: ArrayLike | None, name: str, length: int) -> list[fmpq]:
    """Check `length` positive numbers. None means the uniform prior."""
    if values is None:
        return [fmpq(1)] * length
    array = as_array(values, name, ndim=1)
    if len(array) != length:
        raise ValueError(f"{name} has {len(array)} entries, but this model needs {length}")
    parameters = []
    for i, value in enumerate(array):
        number = rational(value, f"{name}[{i}]")
        if number <= 0:
            raise ValueError(f"{name}[{i}] is {value}, which is not positive")
        parameters.append(fmpq(number.numerator, number.denominator))
    return parameters


def moment(parameters: Sequence[fmpq], powers: Sequence[int]) -> fmpq:
    """E[∏ θ_j ** powers_j] for θ ~ Dirichlet(parameters)."""
    numerator = math.prod(map(_rising, parameters, powers, strict=True), start=fmpq(1))
    return numerator / _rising(sum(parameters, fmpq(0)), sum(powers))


def _rising(x: fmpq, n: int) -> fmpq:
    """The rising factorial (x)_n = x (x + 1) ... (x + n - 1)."""
    if x.q == 1:
        return fmpq(fmpz(x.p).rising(n))
    if n <= 1:
        return x**n
    return _rising(x, n // 2) * _rising(x + n // 2, n - n // 2)


def split_weights(first: fmpq, second: fmpq, total: int, bits: int | None) -> list[fmpq]:
    """(first)_b (second)_(total - b) / (second)_total, for b = 0, ..., total.

    This is the factor by which a moment changes when b of `total` draws move from the second
    component to the first. Each step is rounded to `bits` bits, unless that is None.
    """
    weights = [fmpq(1)]
    for b in range(total):
        weights.append(rounded(weights[-1] * (first + b) / (second + (total - b - 1)), bits))
    return weights


def rounded(x: fmpq, bits: int | None) -> fmpq:
    """Keep the leading `bits` bits of a positive number, or all of it if that is None."""
    if bits is None:
        return x
    unit = fmpq(2) ** (x.p.bit_length() - x.q.bit_length() - bits)
    return (x / unit).floor() * unit


def split_weight_bits(first: fmpq, second: fmpq, total: int, bits: int | None) -> float:
    """Estimate the length of `split_weights` as integers over a common denominator."""
    logs = [math.log2(int(x.p)) - math.log2(int(x.q)) for x in (first, second)]
    # The least common multiple of 1, ..., n has about 1.44 n bits; a heavy prior adds to that.
    per_draw = 1.5 + max(0, max(logs) - math.log2(total + 1))
    return total * per_draw + (bits or 0) + max(0, -min(logs))
