"""Small dense matrices, in place. A LAPACK call costs more at these sizes, and raises on NaN."""

import math

from mixzoo.arrays import Array
from mixzoo.kernels.jit import inline
from mixzoo.kernels.lanes import WIDTH, across, add_product, load, repeat, store


@inline
def transpose(target: Array, source: Array) -> None:
    """`target` becomes `source.T`."""
    for a in range(target.shape[0]):
        for b in range(target.shape[1]):
            target[a, b] = source[b, a]


@inline
def dot(left: Array, a: int, right: Array, b: int, length: int) -> float:
    """The product of the first `length` values of two rows."""
    total, rest = 0.0, length & (WIDTH - 1)
    if length > rest:
        totals = repeat(0.0)
        for m in range(0, length - rest, WIDTH):
            totals = add_product(totals, load(left, a, m), load(right, b, m))
        total = across(totals)
    for m in range(rest):
        total += left[a, length - rest + m] * right[b, length - rest + m]
    return total


@inline
def combine(left: Array, a: int, right: Array, count: int, scale: float, result: Array) -> None:
    """Row `a` of `result` becomes `scale * left[a, :count] @ right[:count]`."""
    width = right.shape[1]
    if width < WIDTH:
        for b in range(width):
            total, m = 0.0, 0
            while m < min(count, WIDTH):  # so short that the compiler leaves it scalar
                total, m = total + left[a, m] * right[m, b], m + 1
            result[a, b] = scale * total
        return
    for start in range(0, width, 2 * WIDTH):  # the last strips overlap those before
        b, c = min(start, width - WIDTH), min(start + WIDTH, width - WIDTH)
        one = two = repeat(0.0)
        for m in range(count):
            factor = repeat(scale * left[a, m])
            one = add_product(one, factor, load(right, m, b))
            two = add_product(two, factor, load(right, m, c))
        store(result, a, b, one)
        store(result, a, c, two)


@inline
def multiply(left: Array, right: Array, result: Array) -> None:
    """`result` becomes `left @ right`, for square matrices."""
    for a in range(len(left)):
        combine(left, a, right, len(left), 1.0, result)


@inline
def cholesky(matrix: Array) -> float:
    """Become the lower factor, and return the log determinant: not finite unless it is definite."""
    log_determinant = 0.0
    for b in range(len(matrix)):
        pivot = matrix[b, b] - dot(matrix, b, matrix, b, b)
        log_determinant += math.log(pivot)
        matrix[b, b] = math.sqrt(pivot)
        scale = 1.0 / matrix[b, b]
        for a in range(b + 1, len(matrix)):
            matrix[a, b] = (matrix[a, b] - dot(matrix, a, matrix, b, b)) * scale
            matrix[b, a] = 0.0
    return log_determinant


@inline
def solve_factored(lower: Array, vector: Array) -> None:
    """`vector`, (1, d), becomes the solution for the matrix whose Cholesky factor is `lower`."""
    for a in range(len(lower)):
        vector[0, a] = (vector[0, a] - dot(lower, a, vector, 0, a)) / lower[a, a]
    for a in range(len(lower) - 1, -1, -1):
        vector[0, a] = value = vector[0, a] / lower[a, a]
        for b in range(a):
            vector[0, b] -= value * lower[a, b]


@inline
def invert_lower(lower: Array, inverse: Array) -> None:
    """`inverse` becomes that of a lower triangular matrix."""
    for a in range(len(lower)):
        scale = 1.0 / lower[a, a]
        combine(lower, a, inverse, a, -scale, inverse)
        inverse[a, a] = scale


@inline
def invert_plus_identity(matrix: Array, signs: Array) -> None:
    """Become the inverse of I + matrix @ diag(signs), with signs chosen to keep that well posed.

    They are all positive for an antisymmetric matrix. Gauss-Jordan elimination needs no pivoting.
    """
    size = len(matrix)
    for m in range(size):
        signs[m] = 1.0 if matrix[m, m] > -1e-9 else -1.0
        scale, matrix[m, m] = 1.0 / (matrix[m, m] + signs[m]), 1.0
        for b in range(size):
            matrix[m, b] *= scale
        for a in range(size):
            if a != m:
                factor, matrix[a, m] = matrix[a, m], 0.0
                for b in range(size):
                    matrix[a, b] -= factor * matrix[m, b]
    for a in range(size):
        for b in range(size):
            matrix[a, b] *= signs[a]


@inline
def jacobi_sweep(matrices: Array, axes: Array, weight: Array) -> bool:
    """Turn each pair of `axes`, (d, d) by rows, to lower the weighted sum of all the diagonals.

    `matrices`, (m, d, d), are symmetric and turn with the axes; `weight` is (m, d). With one matrix
    and rising weights, repeated sweeps give its eigenvectors. Returns whether anything turned.
    """
    size, turned = len(axes), False
    for p in range(size):
        for q in range(p + 1, size):
            lean = cross = noise = 0.0
            for j in range(len(matrices)):
                gap = weight[j, q] - weight[j, p]
                lean += gap * (matrices[j, p, p] - matrices[j, q, q]) / 2
                cross += gap * matrices[j, p, q]
                noise += 1e-15 * abs(gap) * math.sqrt(abs(matrices[j, p, p] * matrices[j, q, q]))
            if not (abs(cross) > noise or lean < -noise):
                continue
            turned, radius = True, math.sqrt(lean**2 + cross**2)
            larger = math.sqrt((1 + abs(lean) / radius) / 2)
            smaller = cross / (2 * radius * larger)
            cos, sin = (larger, smaller) if lean >= 0 else (smaller, larger)
            for b in range(size):
                one, two = axes[p, b], axes[q, b]
                axes[p, b], axes[q, b] = cos * one + sin * two, cos * two - sin * one
            for j in range(len(matrices)):
                for b in range(size):
                    one, two = matrices[j, p, b], matrices[j, q, b]
                    matrices[j, p, b] = cos * one + sin * two
                    matrices[j, q, b] = cos * two - sin * one
                for b in range(size):
                    one, two = matrices[j, b, p], matrices[j, b, q]
                    matrices[j, b, p] = cos * one + sin * two
                    matrices[j, b, q] = cos * two - sin * one
    return turned
