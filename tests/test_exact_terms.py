"""The toric matrix, the expanded integrand, and the number of its terms."""

import math
from collections import Counter
from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mixzoo import exact

quick = settings(derandomize=True, deadline=None, max_examples=100, database=None)


@st.composite
def integrands(draw):
    rows, columns = draw(st.integers(1, 3)), draw(st.integers(1, 5))
    row = st.lists(st.integers(0, 4), min_size=columns, max_size=columns)
    return np.array(draw(st.lists(row, min_size=rows, max_size=rows))), draw(row)


def test_published_matrices():
    assert exact.toric_matrix([1, 2], [1, 1]).tolist() == [
        [1, 1, 1, 0, 0, 0],
        [0, 0, 0, 1, 1, 1],
        [2, 1, 0, 2, 1, 0],
        [0, 1, 2, 0, 1, 2],
    ]
    assert exact.toric_matrix([4], [1], reduced=False).tolist() == [
        [4, 3, 3, 3, 3, 2, 2, 2, 2, 2, 2, 1, 1, 1, 1, 0],
        [0, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4],
    ]


@pytest.mark.parametrize("reduced", [True, False])
def test_shape_is_that_of_the_matrix(reduced):
    matrix = exact.toric_matrix([3, 1, 2], [2, 3, 1], reduced=reduced)
    assert exact.toric_shape([3, 1, 2], [2, 3, 1], reduced=reduced) == matrix.shape


def test_published_polynomial():
    polynomial = exact.expand_integrand(exact.toric_matrix([2], [1]), [1, 1, 1], ["x", "y"])
    x, y = polynomial.context().gens()
    assert polynomial == (y**2 + 1) * (x**2 + 1) * (x * y + 1)
    assert exact.to_half(polynomial) == [[3, 3, 1], [3, 1, 1], [2, 2, 1], [2, 0, 1]]


@pytest.mark.parametrize(
    ("s", "t", "counts", "terms"),
    [
        ([4], [1], [51, 18, 73, 25, 75], 48_646),
        ([4], [1], [51, 4, 4, 5, 5, 12, 12, 12, 12, 12, 13, 6, 6, 6, 7, 75], 48_646),
        ([1, 1], [3, 3], [4, 2, 2, 2, 2, 4, 2, 2, 2, 2, 4, 2, 2, 2, 2, 4], 3_892_097),
        ([1, 1], [2, 2], [43, 16, 3, 6, 11, 10, 9, 18, 16], 34_177_836),
    ],
)
def test_published_numbers_of_terms(s, t, counts, terms):
    matrix = exact.toric_matrix(s, t, reduced=len(counts) == exact.toric_shape(s, t)[1])
    lower, upper = exact.num_terms_bounds(matrix, counts)
    assert exact.num_terms(matrix, counts) == upper == terms
    # The coin's independent sets are the empty set, each distinct column and each pair of them.
    pairs = sum(a * b for a, b in combinations([51, 18, 73, 25, 75], 2))
    assert lower == (terms if s == [1, 1] else 1 + 242 + pairs)


@quick
@given(integrands())
def test_expansion_equals_brute_force(integrand):
    matrix, counts = integrand
    expected = Counter()
    for split in product(*(range(count + 1) for count in counts)):
        expected[tuple((matrix @ split).tolist())] += math.prod(
            map(math.comb, counts, split, strict=True)
        )
    polynomial = exact.expand_integrand(matrix, counts)
    assert {tuple(map(int, b)): int(value) for b, value in polynomial.terms()} == expected
    assert exact.from_half(exact.to_half(polynomial)) == polynomial
    lower, upper = exact.num_terms_bounds(matrix, counts)
    assert lower <= exact.num_terms(matrix, counts) == len(expected) <= upper


@quick
@given(integrands())
def test_bounds_equal_their_definition(integrand):
    def minors_gcd(columns, size):
        return math.gcd(
            *(
                round(np.linalg.det(columns[np.ix_(rows, range(size))]))
                for rows in combinations(range(len(columns)), size)
            )
        )

    # Unit columns with no counts make the lattice all of Z^d, where an index is a gcd of minors.
    matrix, counts = integrand
    lower = upper = 1
    for size in range(1, len(matrix) + 1):
        for subset in combinations(range(len(counts)), size):
            index = minors_gcd(matrix[:, subset], size)
            lower += (index > 0) * math.prod(counts[v] for v in subset)
            upper += index * math.prod(counts[v] for v in subset)
    padded = np.hstack([matrix, np.eye(len(matrix), dtype=int)])
    assert exact.num_terms_bounds(padded, counts + [0] * len(matrix)) == (lower, upper)


def test_few_terms_in_a_huge_box():
    assert exact.num_terms(10**9 * np.eye(4, dtype=int), [1, 2, 3, 4]) == 2 * 3 * 4 * 5


@pytest.mark.parametrize(
    "call",
    [
        lambda: exact.toric_matrix([5000], [1], reduced=False),
        lambda: exact.normalising_constant([1], [1], [10**15] * 2),
        lambda: exact.expand_integrand(exact.toric_matrix([1, 1], [2, 2]), [100] * 9),
        lambda: exact.num_terms(exact.toric_matrix([1, 1], [2, 2]), [1000] * 9),
        lambda: exact.num_terms_bounds(
            exact.toric_matrix([1, 1], [3, 3]), [1] * 16, limits=exact.Limits(seconds=1e-3)
        ),
    ],
)
def test_oversized_work_is_refused(call):
    with pytest.raises(exact.TooLargeError):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: exact.num_terms([[1, 2]], [1]), "counts has 1 entries, but matrix has 2 columns"),
        (lambda: exact.num_terms([[1, -2]], [1, 1]), r"matrix\[0, 1\] is -2, which is negative"),
        (lambda: exact.num_terms_bounds([1, 2], [1, 1]), "matrix must be 2-dimensional"),
        (lambda: exact.expand_integrand([[1], [2]], [1], ["x", "x"]), "2 different names"),
        (lambda: exact.to_half(exact.expand_integrand([[1]], [2]) + 1), "not symmetric"),
        (lambda: exact.from_half([[2, 0.5]]), r"half\[0, 1\] is 0.5"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
