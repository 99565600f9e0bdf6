"""What the EM engine needs to know about a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from mixzoo.arrays import Array, Params, batch_size, stacked
from mixzoo.inference import blocks
from mixzoo.inference.climb import information_at
from mixzoo.inference.relabel import permute
from mixzoo.inference.space import Space

if TYPE_CHECKING:
    from mixzoo.inference.em import Solution

_THREAD_WORK = 4e6  # rows times parameters: a millisecond or so


class Problem(ABC):
    """A likelihood on fixed data, in units where parameters are of order one.

    Every method works on a batch, so that many starts cost one trip through Python.
    """

    space: Space
    observations: float
    """The sample size, for information criteria."""
    rows: int
    """The rows that one pass reads, which says how much searching is affordable."""
    log_jacobian: float = 0.0
    """What turns this problem's log-likelihood into that of the data as given."""
    labelled: tuple[str, ...] = ()
    """The parameters whose first axis runs over exchangeable components."""
    fraction: float = 1.0
    """Below one for a subsample: the share of the data that it holds."""
    pilot: Problem | None = None
    """For rows that are not in memory: a subsample that is solved first, weighted to stand for all.
    One of its rows stands for up to `stride` rows."""
    stride: int = 1
    matrix_free: bool = False
    """Whether to search with no Hessian, as many parameters require. `maximise` must be exact
    enough that EM's steps resemble Newton's."""
    starts_travel: bool = True
    """Whether `starts` and `moves` also suit the data sets of `draw_sets`."""

    @abstractmethod
    def expect(self, params: Params) -> tuple[Array, Any]:
        """The log-likelihood, (batch,), and the statistics that the next two methods read."""

    @abstractmethod
    def maximise(self, params: Params, stats: Any) -> Params:
        """Parameters that raise the expected complete-data log-likelihood."""

    @abstractmethod
    def score(self, params: Params, stats: Any) -> Params:
        """The gradient of the log-likelihood."""

    @abstractmethod
    def starts(self, count: int, rng: np.random.Generator) -> Params:
        """Varied starting points."""

    def moves(self, params: Params, rng: np.random.Generator) -> Params:
        """A new start from each of these maxima, which keeps most of it and redraws a part."""
        return self.starts(batch_size(params), rng)

    def draw_statistics(
        self, params: Params, about: Params, draws: int, rng: np.random.Generator
    ) -> Array:
        """For SAEM, MCEM and Gibbs: complete-data statistics, averaged over `draws` draws.

        The hidden variables are drawn at `params`. Any residuals are measured from `about`.
        """
        raise NotImplementedError

    def maximise_drawn(self, about: Params, stats: Array) -> Params:
        """The M-step on drawn statistics, for a problem whose `expect` arranges them otherwise."""
        return self.maximise(about, stats)

    def sort_key(self, params: Params) -> Array:
        """What components are ordered by, (batch, k). Needed if anything is `labelled`."""
        raise NotImplementedError

    def user_sort_key(self, params: Params) -> Array:
        """The same order, for parameters in the user's units."""
        return self.sort_key(params)

    def handicap(self, params: Params, stats: Any) -> Array:
        """Log-likelihood units by which a suspect maximum must win. Infinite if it collapsed."""
        return np.zeros(batch_size(params))

    def restrained(self, params: Params) -> Problem | None:
        """This problem with bounds that stop the collapse in `params`, a batch of one."""
        return None

    def coarse(self) -> Problem:
        """A cheaper problem on the same space to search in: a close summary, or a subsample."""
        return self

    def finer(self, found: "Solution") -> Problem | None:
        """A larger subsample than that of `found`, if its maximum has too little information."""
        return None

    def scaled_up(self, pilot: Problem) -> Problem:
        """These rows, with the settings of a variant of `pilot`."""
        raise NotImplementedError

    def survey_scores(self, x: Array) -> Array | None:
        """A matrix S, (any, size), whose S.T @ S is the score's variance under a survey design."""
        return None

    def smaller(self) -> Problem | None:
        """The same problem with one component fewer."""
        return None

    def draw_sets(self, params: Params, count: int, rng: np.random.Generator) -> Array | None:
        """Data sets like this one, from a batch of one, if `expect_sets` can fit many at once."""
        return None

    def expect_sets(self, sets: Array, which: Array, params: Params) -> tuple[Array, Any]:
        """As `expect`, with member i of the batch on the data `sets[which[i]]`."""
        raise NotImplementedError

    def in_parts[T](self, function: Callable[[Array], T], x: Array) -> list[T]:
        """`function` of parts of the batch `x`, on threads if they are dear enough."""
        if self.pilot or self.rows > blocks.BLOCK:  # each pass has the cores already
            return [function(x)]
        cuts = blocks.parts(len(x), self.rows * x.shape[1] / _THREAD_WORK)
        return blocks.threaded(function, [x[cut] for cut in cuts])

    def objective(self, x: Array) -> tuple[Array, Array]:
        """The log-likelihood and its gradient at the coordinates `x`, (batch, size)."""
        return stacked(self.in_parts(self._objective, x))

    def _objective(self, x: Array) -> tuple[Array, Array]:
        params = self.space.unpack(x)
        value, stats = self.expect(params)
        return value, self.gradient(x, params, stats)

    def gradient(self, x: Array, params: Params, stats: Any) -> Array:
        """The score in the coordinates `x`, which `params` came from."""
        return self.space.pull(params, self.score(params, stats))

    def successor(self, params: Params, stats: Any) -> Array:
        """The coordinates that one EM step leads to."""
        return self.space.pack(self.maximise(params, stats))

    def information(self, x: Array) -> Array:
        """Minus the Hessian, (size, size), at one point, (size,)."""
        return information_at(self.objective, x)

    def bic(self, log_likelihood: float) -> float:
        """Schwarz's criterion. Lower is better."""
        return self.space.size * np.log(self.observations) - 2 * log_likelihood

    def in_order(self, params: Params) -> Params:
        """The same points, with their components sorted."""
        if not self.labelled:
            return params
        return permute(params, self.labelled, np.argsort(self.sort_key(params), kind="stable"))


class Conditionals(Protocol):
    """What Gibbs sampling needs of a conjugate prior, in the problem's units."""

    def log_prior(self, params: Params) -> Array:
        """The log density of the space's coordinates, (batch,), up to a constant."""

    def draw(self, params: Params, stats: Array, rng: np.random.Generator) -> Params:
        """New parameters, given the statistics of one draw of the hidden variables."""
