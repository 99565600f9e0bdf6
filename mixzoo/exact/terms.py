"""How many terms the expanded integrand has, found without expanding it."""

import math
from collections import defaultdict
from itertools import accumulate
from operator import mul

from flint import fmpz_mat
from numpy.typing import ArrayLike

from mixzoo.exact.cost import DEFAULT_LIMITS, Cost, Limits
from mixzoo.exact.inputs import Integers, read_integrand
from mixzoo.exact.lattice import smallest_basis
from mixzoo.exact.progress import progress_bar
from mixzoo.exact.sizes import integrand_size

type Rows = tuple[tuple[int, ...], ...]


def num_terms(
    matrix: ArrayLike, counts: ArrayLike, *, limits: Limits = DEFAULT_LIMITS, progress: bool = True
) -> int:
    """Count the terms of `expand_integrand` for a matrix of shape (d, n) and n counts.

    >>> num_terms([[4, 3, 2, 1, 0], [0, 1, 2, 3, 4]], [51, 18, 73, 25, 75])
    48646
    """
    matrix, counts = read_integrand(matrix, counts)
    matrix = matrix[smallest_basis(matrix, counts).rows]
    size, _ = integrand_size(matrix, counts)
    # Number the monomials in the box, so that multiplying by a column's monomial is a shift.
    strides = list(accumulate(matrix @ counts + 1, mul, initial=1))[:-1]
    shifts = [
        part * sum(map(mul, strides, column, strict=True))
        for column, count in zip(matrix.T, counts, strict=True)
        for part in _doubling_parts(count)
    ]
    as_bits = Cost(1e-10 * size.box * (len(shifts) + 1), 5e-10 * size.box)
    as_set = Cost(1e-7 * size.terms * (len(shifts) + 1), 2e-7 * size.terms)
    cost = min(as_bits, as_set, key=lambda cost: cost.gigabytes)
    limits.enforce(cost, "Counting these terms", "num_terms_bounds gives bounds on the number.")
    bits, monomials = 1, {0}
    with progress_bar("Counting terms", cost.seconds, progress) as advance:
        for shift in shifts:
            if cost is as_bits:
                bits |= bits << shift
            else:
                monomials.update([x + shift for x in monomials])
            advance(cost.seconds / len(shifts))
    return bits.bit_count() if cost is as_bits else len(monomials)


def _doubling_parts(count: int) -> list[int]:
    """Split `count` as 1 + 2 + 4 + ... + rest; the subsets then add up to each of 0 ... count."""
    return [min(2**i, count + 1 - 2**i) for i in range(count.bit_length())]


def num_terms_bounds(
    matrix: ArrayLike, counts: ArrayLike, *, limits: Limits = DEFAULT_LIMITS
) -> tuple[int, int]:
    """Bound `num_terms` from below and above, for a matrix of shape (d, n) and n counts.

    Both bounds are sums over the linearly independent sets S of columns: of ∏ counts[S], and of
    index(S) ∏ counts[S]. Here index(S) = [ℝS ∩ L : ℤS], and L is the lattice that all columns
    generate. For a two-way table every index is 1, so the bounds meet. The work depends on the
    matrix and not on the size of the counts.

    >>> num_terms_bounds([[4, 3, 2, 1, 0], [0, 1, 2, 3, 4]], [51, 18, 73, 25, 75])
    (22273, 48646)
    """
    matrix, counts = read_integrand(matrix, counts)
    # Leave each column out of S or take it in. What matters afterwards is the remaining columns
    # modulo the span of S, and the many sets that agree in this are carried as one.
    sums = {_hermite(_lattice_coordinates(matrix)): [1, 1]}
    for done, count in enumerate(counts):
        entries = len(sums) * len(matrix) * (len(counts) - done)
        cost = Cost(1e-6 * entries * (len(counts) - done), 4e-8 * entries)
        limits.enforce(cost, "Finishing these bounds")
        following: dict[Rows, list[int]] = defaultdict(lambda: [0, 0])
        for rows, (lower, upper) in sums.items():
            rest = tuple(row[1:] for row in rows)
            choices = [(rest, lower, upper)]
            # In Hermite form the column is (g, 0, ..., 0), and g multiplies the index.
            if count and rows and rows[0][0]:
                choices.append((rest[1:], lower * count, upper * count * rows[0][0]))
            for remaining, low, high in choices:
                bounds = following[_hermite(remaining)]
                bounds[0] += low
                bounds[1] += high
        sums = following
    lower, upper = sums[()]
    return lower, upper


def _hermite(rows: Rows) -> Rows:
    """The non-zero rows of the Hermite normal form."""
    if not any(map(any, rows)):
        return ()
    return tuple(tuple(map(int, row)) for row in fmpz_mat(rows).hnf().tolist() if any(row))


def _lattice_coordinates(matrix: Integers) -> Rows:
    """Rewrite the columns in a basis of the lattice that they generate."""
    basis = fmpz_mat(_hermite(tuple(map(tuple, matrix.T))))
    if basis.nrows() == 0:
        return ()
    coordinates = (basis * basis.transpose()).solve(basis * fmpz_mat(matrix.tolist()))
    return tuple(tuple(map(math.floor, row)) for row in coordinates.tolist())
