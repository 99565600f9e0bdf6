"""Where EM starts from: partitions by k-means, random seeds, and moves of one component."""

import numpy as np

from mixzoo.arrays import Array, Params, choose
from mixzoo.families import mv_normal
from mixzoo.models.mv_normal.sample import Sample

_LLOYD_STEPS = 6
_SHARPNESS = 1e-3  # a spherical variance so small that the E-step assigns rows outright
_SHRINKAGE = 3  # rows a feature, by which a part's covariance leans to the pooled one


def fresh(sample: Sample, k: int, count: int, rng: np.random.Generator) -> Params:
    """The first few are k-means partitions. Of the rest, half have means at random rows."""
    d, index = len(sample.scale), np.arange(count)
    # Standardising suits features in different units, but it shrinks those that separate groups.
    metrics = np.array([np.ones(d), sample.scale / sample.scale.max()]).clip(1e-6)
    which = index % 2
    mean = _spread_out(sample, k, metrics, which, rng)
    random = (index >= 4) & (index % 4 > 1)
    mean[random] = sample.pick(rng.random((random.sum(), k)))
    y, _, label, _ = sample.rows
    for j in range(sample.named):
        if (label == j).any():
            mean[:, j] = np.nan_to_num(y[:, label == j]).mean(1)
    mean += rng.normal(0, 1e-3, mean.shape)
    cov = np.exp(rng.uniform(-3, 0, (count, 1)) + rng.normal(0, 0.5, (count, k)))
    params = {"weight": rng.dirichlet(np.full(k, 5.0), count), "mean": mean}
    params["cov"] = cov[..., None, None] * sample.spread
    for name, value in _partitions(sample, mean[~random], metrics[which[~random]]).items():
        params[name][~random] = value
    return params


def _spread_out(
    sample: Sample, k: int, metrics: Array, which: Array, rng: np.random.Generator
) -> Array:
    """Greedy k-means++ among some rows: means, (starts, k, d), in the metric `which` of each."""
    pool = sample.pick(rng.random(min(40 + 20 * k, 400)))
    scaled = pool * metrics[:, None]
    norms = (scaled**2).sum(-1)
    apart = np.maximum(norms[..., None] + norms[:, None] - 2 * scaled @ scaled.mT, 1e-12)
    starts, trials = np.arange(len(which)), 2 + int(np.log(k))
    chosen = np.tile(rng.integers(len(pool), size=(len(which), 1)), k)
    nearest = apart[which, chosen[:, 0]]
    for j in range(1, k):
        tried = choose(np.repeat(nearest[:, None], trials, 1), rng)
        after = np.minimum(nearest[:, None], apart[which[:, None], tried])
        best = after.sum(-1).argmin(1)
        chosen[:, j], nearest = tried[starts, best], after[starts, best]
    return pool[chosen]


def _partitions(sample: Sample, mean: Array, metric: Array) -> Params:
    """The moments of the parts that some steps of k-means lead to."""
    count, k, d = mean.shape
    cov = np.repeat(_SHARPNESS * np.eye(d) / metric[:, None, None] ** 2, k, 1)
    params = {"weight": np.ones((count, k)), "mean": mean, "cov": cov}
    for _ in range(_LLOYD_STEPS if k > 1 else 1):
        moments = mv_normal.expect(sample.rows, params, diagonal=True)[1]
        shift = moments[..., 0, 1:] / (moments[..., 0, :1] + 1e-9)
        params["mean"] = params["mean"] + shift
        if np.abs(shift).max() < 1e-2:
            break
    rows, mean, scatter = mv_normal.centre(
        mv_normal.expect(sample.rows, params)[1], params["mean"], cov
    )
    variance = np.einsum("skaa->ska", scatter)  # a view
    variance += 1e-6 * variance + rows[..., None] * sample.noise
    pooled, lean = scatter.sum(1, keepdims=True) / sample.size, _SHRINKAGE * (d + 1)
    cov = (scatter + lean * pooled) / (rows + lean)[..., None, None]
    return {"weight": (rows + 1) / (rows + 1).sum(1, keepdims=True), "mean": mean, "cov": cov}


def moved(sample: Sample, params: Params, rng: np.random.Generator) -> Params:
    """Merge a component, usually a redundant one, into its neighbour, and use it elsewhere.

    It splits a broad component, or starts small at a random row.
    """
    weight, mean, cov = (params[name].copy() for name in ("weight", "mean", "cov"))
    count, k, d = mean.shape
    rows, focus = np.arange(count), np.resize([4, 2, 0, 1], count)[:, None]
    variance = np.einsum("skaa->ska", cov)
    gaps = mean[:, :, None] - mean[:, None]
    apart = (gaps**2 / (variance[:, :, None] + variance[:, None])).sum(-1).clip(1e-3, 1e6)
    apart += np.diag(np.full(k, np.inf))
    spare = rows, choose((weight * apart.min(-1) + 1e-9) ** -focus, rng)
    heir = rows, apart[spare].argmin(1)
    pooled = (weight[..., None] * variance).sum(1, keepdims=True)
    breadth = (weight * (variance / pooled).max(-1)) ** focus + 1e-300
    breadth[spare] = 0
    host = rows, choose(breadth, rng)

    share, gap = (weight[spare] / (weight[spare] + weight[heir]))[:, None], gaps[*spare, heir[1]]
    cov[heir] += share[..., None] * (cov[spare] - cov[heir] + (1 - share[..., None]) * _outer(gap))
    mean[heir] += share * gap
    weight[heir] += weight[spare]

    # A random direction, which a few power steps turn towards the host's longest.
    direction = rng.standard_normal((count, d)) / np.sqrt(pooled[:, 0])
    for step in range(6):
        longer = (cov[host] @ direction[..., None])[..., 0] / pooled[:, 0]
        direction = np.where(step < 2 * focus, longer / np.abs(longer).max(1)[:, None], direction)
    offset = (cov[host] @ direction[..., None])[..., 0]
    split = (rows < 2) | (rng.random(count) < 0.5)
    offset *= (0.8 * split / np.sqrt((offset * direction).sum(1)))[:, None]
    mean[spare] = np.where(split[:, None], mean[host] + offset, sample.pick(rng.random(len(rows))))
    mean[host] -= offset
    cov[host] -= _outer(offset)
    cov[spare] = cov[host] * np.exp(rng.uniform(-3, 0.5, count) * ~split)[:, None, None]
    weight[spare] = np.where(split, weight[host] / 2, np.exp(rng.uniform(-3, -0.5, count)) / k)
    weight[host] /= 1 + split
    return {"weight": weight / weight.sum(1, keepdims=True), "mean": mean, "cov": cov}


def loosened(params: Params, rng: np.random.Generator) -> Params:
    """The same mixtures, with each covariance drawn well towards the pooled one.

    With many features, a row bends its own component's covariance enough to stay there, rightly
    or not. That leaves many maxima a few rows apart, and this frees those rows.
    """
    weight, cov = params["weight"], params["cov"]
    pooled = (weight[..., None, None] * cov).sum(1, keepdims=True)
    return params | {"cov": cov + rng.uniform(0.4, 1, (*weight.shape, 1, 1)) * (pooled - cov)}


def _outer(vectors: Array) -> Array:
    return vectors[..., :, None] * vectors[..., None, :]
