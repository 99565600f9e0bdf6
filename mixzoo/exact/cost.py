"""What a computation will cost, and the limits past which it is refused."""

from dataclasses import dataclass
from numbers import Real


class TooLargeError(ValueError):
    """The estimated time or memory of a computation is over its `Limits`."""


@dataclass(frozen=True)
class Cost:
    """Estimated time on one core, and peak memory. Adding costs runs one after the other."""

    seconds: float = 0.0
    gigabytes: float = 0.0

    def __add__(self, other: Cost) -> Cost:
        return Cost(self.seconds + other.seconds, max(self.gigabytes, other.gigabytes))


@dataclass(frozen=True)
class Limits:
    """The largest estimated cost to accept. `math.inf` lifts a limit.

    >>> Limits(gigabytes=16)
    Limits(seconds=300, gigabytes=16)
    """

    seconds: float = 300
    gigabytes: float = 4

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, Real) or not float(value) > 0:
                raise ValueError(f"the limit on {name} is {value!r}, which is not positive")

    def allow(self, cost: Cost) -> bool:
        return cost.seconds <= self.seconds and cost.gigabytes <= self.gigabytes

    def enforce(self, cost: Cost, work: str, advice: str = "") -> None:
        """Raise `TooLargeError` unless `cost` is within the limits."""
        if not self.allow(cost):
            raise TooLargeError(
                f"{work} would take about {cost.seconds:.3g} s and {cost.gigabytes:.3g} GB, and "
                f"the limits are {self.seconds:g} s and {self.gigabytes:g} GB. To go ahead, pass "
                f"limits=mz.exact.Limits(seconds=..., gigabytes=...). {advice}".rstrip()
            )


DEFAULT_LIMITS = Limits()
