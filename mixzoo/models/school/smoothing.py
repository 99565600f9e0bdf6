"""The E-step: Gaussian walks, and spells judged one step at a time.

Exact EM is out of reach, the joint mode collapses the step covariance, and mean-field EM loses
outliers. So the walks are smoothed with each step's covariance between its two values. Dividing a
step's own prior out of its marginal leaves what everything else says of it, and forward-backward
runs on that evidence. This is expectation propagation, matching one moment for each step.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mixzoo.arrays import Array, take
from mixzoo.families import dirichlet_multinomial
from mixzoo.families.dirichlet_multinomial import probabilities
from mixzoo.families.switching_walk import FIRST_SD, spell_chances
from mixzoo.kernels import kalman
from mixzoo.models.school.space import Space


@dataclass(frozen=True)
class Guess:
    """Where a round starts."""

    hyper: Array
    ratios: Array
    """(time, series, d)."""
    slack: Array
    """The log of the factor on each step's covariance, (steps, walks)."""

    def parts(self) -> tuple[Array, Array, Array]:
        return self.hyper, self.ratios, self.slack

    def nudged(self, where: Array, step: float) -> Guess:
        """The same, with some hyperparameters moved."""
        hyper = self.hyper.copy()
        hyper[where] += step
        return Guess(hyper, self.ratios, self.slack)


class Smoothed:
    """The walks and the spells, with the counts' likelihood expanded about a guess."""

    def __init__(self, space: Space, guess: Guess) -> None:
        self.space, self.guess, panel = space, guess, space.panel
        self.given = given = take(space.natural(guess.hyper[None]), 0)
        kappa, totals, d = given["concentration"], panel.totals, panel.shape[1]
        self.pupils = totals * (kappa + 1) / (totals + kappa)
        """The multinomial sample sizes that would be as informative, (time, series)."""
        self.unit_information = slopes(probabilities(guess.ratios))[..., 1:, :]
        self.information = self.pupils[..., None, None] * self.unit_information
        self.linear = self.counts(guess.ratios)[1]
        self.linear += (self.information @ guess.ratios[..., None])[..., 0]
        self.precision = (given["root"] @ given["root"].mT)[panel.kind]
        self.stiffness = np.exp(-guess.slack)
        mean, self.cov, self.gain = kalman.smooth(*self.system())
        self.walks = mean.reshape(len(mean), d, -1)
        self.ratios = np.ascontiguousarray(panel.ratios(self.walks))
        self.steps = self._step_marginals()
        evidence, self.step_mean, self.moment = self._weigh_steps()
        totals, spell, self.chances_score = spell_chances(evidence, given["chances"])
        self.spell, self.shares = spell, np.array([1 - spell, spell])
        self.correction = totals.sum()
        """What the spells add to the log-likelihood of the Gaussian model."""

    def counts(self, ratios: Array) -> tuple[float, Array, float]:
        """The log-likelihood, and its gradient in `ratios` and in the log concentration."""
        counts, kappa = self.space.panel.counts, self.given["concentration"]
        value, score, slope = dirichlet_multinomial.value_and_score(
            counts.reshape(-1, counts.shape[-1]), ratios.reshape(-1, ratios.shape[-1]), kappa[None]
        )
        return value[0], score.reshape(ratios.shape), slope[0] * kappa

    @property
    def log_likelihood(self) -> float:
        """Of the counts, at the smoothed probabilities."""
        return float(self.counts(self.ratios)[0])

    def system(self) -> tuple[Array, Array, Array]:
        """The walks' block tridiagonal precision and linear term, as `kalman.smooth` takes them."""
        design, (length, d, count) = self.space.panel.design, self.space.panel.shape
        seen = design.T @ (self.information.transpose(0, 2, 3, 1)[..., None] * design)
        diagonal = seen.transpose(0, 1, 3, 2, 4).reshape(length, d * count, -1)
        steps = self.stiffness[..., None, None] * self.precision
        blocks, each = np.zeros((length - 1, d, count, d, count)), np.arange(count)
        blocks[:, :, each, :, each] = -steps.swapaxes(0, 1)
        below = blocks.reshape(length - 1, d * count, -1)
        diagonal[0] += np.eye(d * count) / FIRST_SD**2
        diagonal[1:] -= below
        diagonal[:-1] -= below
        linear = (self.linear.mT @ design).reshape(length, -1)
        pull = below @ self.given["drift"].ravel()
        linear[1:] -= pull
        linear[:-1] += pull
        return np.ascontiguousarray(diagonal), below, linear

    @cached_property
    def ratio_cov(self) -> Array:
        """Of each cell's log-ratios, (time, series, d, d)."""
        design, (length, d, count) = self.space.panel.design, self.space.panel.shape
        blocks = self.cov.reshape(length, d, count, d, count).transpose(0, 1, 3, 2, 4)
        return np.einsum("tabsj,sj->tsab", design @ np.ascontiguousarray(blocks), design)

    def _step_marginals(self) -> tuple[Array, Array]:
        """Each step's mean less its drift, (steps, walks, d, 1), and its covariance."""
        _, d, count = self.walks.shape
        cross = self.gain @ self.cov[1:]
        cov = (self.cov[1:] + self.cov[:-1] - cross - cross.mT).reshape(-1, d, count, d, count)
        mean = np.diff(self.walks, axis=0) - self.given["drift"]
        return mean.mT[..., None], np.einsum("tajbj->tjab", cov)

    def _weigh_steps(self) -> tuple[Array, Array, Array]:
        """Out of a spell and in one: log evidence, then the steps' means and second moments.

        The evidence is (steps, 2, walks), relative to that of the covariance used to smooth.
        """
        (_, d, count), inflation = self.walks.shape, self.given["inflation"]
        marginal = np.linalg.inv(self.steps[1])
        linear = marginal @ self.steps[0]
        stiffness = np.array(np.broadcast_arrays(np.ones(count), 1 / inflation, self.stiffness))
        precision = marginal + (stiffness - self.stiffness)[..., None, None] * self.precision
        cov = np.linalg.inv(precision[:2])
        mean = np.concatenate([cov @ linear, self.steps[0][None]])
        fit = np.einsum("stjab,tjab->stj", mean, linear)
        evidence = (fit - np.linalg.slogdet(precision)[1] + d * np.log(stiffness)) / 2
        relative = (evidence[:2] - evidence[2]).swapaxes(0, 1).copy()
        return relative, mean[:2, ..., 0], cov + (mean * mean.mT)[:2]

    def matching_slack(self) -> Array:
        """One Newton step towards the slack at which each step has its expected square."""
        mean, cov = self.steps
        pull, spread = self.precision @ mean, self.precision @ cov
        size = np.einsum("tjaa->tj", spread) + np.einsum("tjab,tjab->tj", mean, pull)
        rate = np.einsum("tjab,tjba->tj", spread, spread + 2 * pull * mean.mT)
        expected = np.einsum("stj,stjab,jab->tj", self.shares, self.moment, self.precision)
        stiffness = self.stiffness + size / rate * (size / expected - 1)
        return -np.log(stiffness.clip(1 / self.given["inflation"], 1))


def slopes(probability: Array) -> Array:
    """The derivative of each probability in each log-ratio, (..., outcomes, d)."""
    size = probability.shape[-1]
    return probability[..., None] * (np.eye(size)[:, 1:] - probability[..., None, 1:])
