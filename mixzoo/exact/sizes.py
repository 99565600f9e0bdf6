"""Predict the size of products of polynomials, and FLINT's cost for them, without multiplying.

The constants are fitted to `benchmarks/exact.py`. Sizes are floats so that an absurd table gives
an infinite cost rather than an overflow.
"""

import math
from dataclasses import dataclass

from mixzoo.exact.cost import Cost
from mixzoo.exact.inputs import Integers


@dataclass(frozen=True)
class Size:
    """Upper estimates of a polynomial's degrees, number of terms and coefficient length."""

    degrees: list[float]
    terms: float = 1.0
    bits: float = 0.0

    @property
    def box(self) -> float:
        """The number of monomials within the degrees."""
        return math.prod(degree + 1 for degree in self.degrees)

    @property
    def gigabytes(self) -> float:
        return 1e-9 * self.terms * (64 + self.bits / 8)

    def times(self, other: Size, may_be_dense: bool = True) -> tuple[Size, Cost]:
        """The size of a product, and the cost of forming it."""
        pairs, bits = self.terms * other.terms, self.bits + other.bits
        degrees = [a + b for a, b in zip(self.degrees, other.degrees, strict=True)]
        box = Size(degrees).box
        product = Size(degrees, min(pairs, box), bits)
        # FLINT takes one FFT over the whole box if that is far smaller than the list of pairs.
        if may_be_dense and 128 * box < pairs:
            return product, Cost(1.8e-9 * box * (bits + 64), 5e-10 * box * (bits + 64))
        seconds = pairs * (2e-8 + multiplication_seconds(self.bits, other.bits))
        return product, Cost(seconds, product.gigabytes + self.gigabytes)


def multiplication_seconds(bits: float, other_bits: float) -> float:
    """The time to multiply two integers, which GMP does in less than quadratic time."""
    short, long = sorted([bits, other_bits])
    return 1e-12 * long * min(short / 8, 30 * math.sqrt(short) / 8)


def integrand_size(
    matrix: Integers, counts: Integers, may_be_dense: bool = True
) -> tuple[Size, list[Cost]]:
    """The size of ∏ (1 + x ** column) ** count, and the cost of each factor in turn."""
    size, costs = Size([0.0] * len(matrix)), []
    for column, count in zip(matrix.T, counts, strict=True):
        factor = Size([float(a * count) for a in column], count + 1.0, float(count))
        size, cost = size.times(factor, may_be_dense)
        costs.append(cost)
    return size, costs
