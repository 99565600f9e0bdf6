"""A register of floats as one value, for sums that must stay in registers across an outer loop.

The compiler vectorises only innermost loops.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, extending, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

from mixzoo.arrays import Array
from mixzoo.kernels.jit import inline

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES

WIDTH = 8 if "+avx512f" in _FEATURES else 4
"""Any wider, and the compiler would split each value, and run out of registers for a tile."""

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_INDEX = ir.IntType(32)


class Lanes(types.Type):
    """Numba's name for the vector."""


_LANES = Lanes("Lanes")


@extending.register_model(Lanes)
class _Model(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    assert signature.args[0].layout == "C"
    matrix = context.make_array(signature.args[0])(context, builder, args[0])
    pointer = cgutils.get_item_pointer(context, builder, signature.args[0], matrix, args[1:3])
    return builder.bitcast(pointer, _VECTOR.as_pointer())


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, WIDTH)(order))


@extending.intrinsic
def load(context: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column : column + WIDTH]`, unchecked."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=8)

    return _LANES(matrix, types.intp, types.intp), emit


@extending.intrinsic
def store(context: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """The reverse of `load`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[3], _address(context, builder, signature, args), align=8)
        return context.get_dummy_value()

    return types.none(matrix, types.intp, types.intp, _LANES), emit


@extending.intrinsic
def repeat(context: Any, value: Any) -> Any:
    """One number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), args[0], _INDEX(0))
        return _shuffle(builder, first, [0] * WIDTH)

    return _LANES(types.float64), emit


@extending.intrinsic
def add_product(context: Any, total: Any, left: Any, right: Any) -> Any:
    """`total + left * right`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.fmul(args[1], args[2], flags=("contract",))
        return builder.fadd(args[0], product, flags=("contract",))

    return _LANES(_LANES, _LANES, _LANES), emit


@extending.intrinsic
def across(context: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[0]
        for half in (WIDTH >> step for step in range(1, WIDTH.bit_length())):
            upper = _shuffle(builder, vector, [half + i % half for i in range(WIDTH)])
            vector = builder.fadd(vector, upper)
        return builder.extract_element(vector, _INDEX(0))

    return types.float64(_LANES), emit


@inline
def aligned(rows: int, columns: int) -> Array:
    """Zeros whose rows are aligned for `load`, and padded so as not to compete in the cache."""
    size = rows * (columns + WIDTH)
    flat = np.zeros(size + WIDTH)
    skip = -np.int64(flat.ctypes.data // 8) % WIDTH
    return flat[skip : skip + size].reshape(rows, columns + WIDTH)
