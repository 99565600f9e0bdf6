"""Transforms that give the sampler coordinates free of the user's units."""

from dataclasses import dataclass

import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import IntervalTransform, LogOddsTransform, LogTransform, Transform

from mixzoo.likelihoods.distribution import Tensor


@dataclass(frozen=True, eq=False)
class Span(Transform):
    """Onto the line about `centre`, a half line or an interval, with steps of about `scale`."""

    centre: Tensor = 0.0
    scale: Tensor = 1.0
    lower: Tensor = None
    upper: Tensor = None

    name = "span"
    ndim_supp = 0

    def within(self, dist: Tensor) -> Span:
        """This span, narrowed to the support of a univariate PyMC distribution."""
        lower, upper = _support(dist)
        if self.lower is not None:
            lower = self.lower if lower is None else pt.maximum(lower, self.lower)
        if self.upper is not None:
            upper = self.upper if upper is None else pt.minimum(upper, self.upper)
        return Span(self.centre, self.scale, lower, upper)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        if self.upper is None and self.lower is None:
            return self.centre + self.scale * value
        if self.upper is None:
            return self.lower + self.scale * pt.exp(value)
        if self.lower is None:
            return self.upper - self.scale * pt.exp(-value)
        return self.lower + (self.upper - self.lower) * pt.sigmoid(value)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        if self.upper is None and self.lower is None:
            return (value - self.centre) / self.scale
        above = self.scale if self.lower is None else value - self.lower
        below = self.scale if self.upper is None else self.upper - value
        return pt.log(above / below)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        if self.upper is None or self.lower is None:
            direction = (self.lower is not None) - (self.upper is not None)
            return pt.log(self.scale) + direction * value
        return pt.log(self.upper - self.lower) - pt.softplus(value) - pt.softplus(-value)


def is_bounded(dist: Tensor) -> bool:
    """Whether a univariate PyMC distribution has a lower or an upper bound."""
    return any(bound is not None for bound in _support(dist))


def _support(dist: Tensor) -> tuple[Tensor, Tensor]:
    match _default_transform(dist.owner.op, dist):
        case LogTransform():
            return 0.0, None
        case LogOddsTransform():
            return 0.0, 1.0
        case IntervalTransform() as interval:
            return interval.args_fn(*dist.owner.inputs)
    return None, None


@dataclass(frozen=True, eq=False)
class Increasing(Transform):
    """Onto increasing vectors in `span`: the first value, then the gaps.

    A gap is linear in its coordinate above `knee`, and exponential below. With PyMC's log gaps, a
    well-known value beside a vague one lies on a thin curved ridge, where NUTS diverges.
    """

    span: Span
    knee: Tensor = 0.1

    name = "increasing"
    ndim_supp = 1

    def _cumulate(self, value: Tensor) -> Tensor:
        gaps = self.knee * pt.softplus(value[..., 1:] / self.knee)
        return pt.cumsum(pt.concatenate([value[..., :1], gaps], axis=-1), axis=-1)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.span.backward(self._cumulate(value))

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        free = self.span.forward(value)
        gaps = pt.maximum(free[..., 1:] - free[..., :-1], 1e-9 * self.knee)  # ties stay finite
        rest = gaps + self.knee * pt.log(-pt.expm1(-gaps / self.knee))
        return pt.specify_shape(pt.concatenate([free[..., :1], rest], axis=-1), value.type.shape)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        outer = self.span.log_jac_det(self._cumulate(value)).sum(-1)
        return outer - pt.softplus(-value[..., 1:] / self.knee).sum(-1)


@dataclass(frozen=True, eq=False)
class Jointly(Transform):
    """Onto vectors in `span`, with one coordinate for `tied` equal values, or else one each."""

    span: Span
    tied: Tensor = None

    name = "repeated"
    ndim_supp = 1

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        values = self.span.backward(value)
        return values if self.tied is None else values[..., 0, None] * pt.ones((self.tied,))

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.span.forward(value if self.tied is None else value[..., :1])

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.span.log_jac_det(value).sum(-1)
