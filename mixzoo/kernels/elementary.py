"""exp and log in plain arithmetic. The library's are scalar calls, which stop vectorisation."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types

from mixzoo.kernels.jit import inline

HALF_LOG_TAU = 0.5 * math.log(math.tau)

_LN2 = math.log(2)
_EXP_SERIES = tuple((1 / math.factorial(n), 1 / math.factorial(n + 1)) for n in range(10, -1, -2))
_EXP_LAST = 1 / math.factorial(12)
_ATANH_SERIES = tuple(2 / n for n in range(21, 0, -2))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


@extending.intrinsic
def _reinterpret(context: Any, value: Any) -> Any:
    """The bits of an int64 as a float64, or the reverse."""
    result = types.int64 if value == types.float64 else types.float64

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(value), emit


@extending.intrinsic
def larger(context: Any, a: Any, b: Any) -> Any:
    """The larger of two floats, ignoring NaN. In place, `max` becomes a slow masked store."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type] * 2)
        return builder.call(
            builder.module.declare_intrinsic("llvm.maxnum", kind.args[:1], kind), args
        )

    return types.float64(types.float64, types.float64), emit


@inline
def exp_nonpositive(x: float) -> Any:
    """exp(x) for x <= 0. It is exactly 0 below -700: a tiny floor times a huge z**2 is not tiny."""
    power = np.int32((x if x > -700.0 else -700.0) * (1 / _LN2) - 0.5)
    rest = x - power * _LN2
    square, series = rest * rest, _EXP_LAST
    for even, odd in _EXP_SERIES:  # in pairs, so that each step waits for half as many before it
        series = series * square + (even + odd * rest)
    return 0.0 if x < -700.0 else series * _reinterpret((np.int64(power) + 1023) << 52)


@inline
def log_positive(x: float) -> Any:
    """log(x) for a positive, finite, normal x."""
    bits = _reinterpret(x)
    power = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = _reinterpret(bits - (power << 52))
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square, series = ratio * ratio, 0.0
    for coefficient in _ATANH_SERIES:
        series = series * square + coefficient
    return np.int32(power) * _LN2 + ratio * series


@inline
def log_normal_cdf(z: float) -> float:
    """The log of the standard normal distribution function, also far into the left tail."""
    if z > -35.0:
        return math.log(0.5 * math.erfc(-z / math.sqrt(2.0)))
    t = 1.0 / (z * z)
    series = 1 - t * (1 - 3 * t * (1 - 5 * t * (1 - 7 * t)))
    return -0.5 * z * z - HALF_LOG_TAU + math.log(-series / z)
