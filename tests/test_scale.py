"""Threads, workers, data that are not in memory, many data sets, and JAX."""

import logging
import os
import subprocess
import sys
import threading
import tracemalloc
from contextlib import contextmanager
from functools import cache

import dask
import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client, LocalCluster, get_task_stream
from scipy import special, stats

import mixzoo as mz
from mixzoo.catalogue import CATALOGUE
from mixzoo.families import covariance
from mixzoo.families.box import nodes
from mixzoo.inference import blocks
from mixzoo.kernels import rectangle
from mixzoo.models.mv_normal.structure import COVARIANCES, Structure
from mixzoo.models.states import PointModel
from mixzoo.scale import subsample

pytestmark = pytest.mark.xdist_group("scale")  # so that one cluster serves them all
slow = pytest.mark.slow

N = 30_000


@cache
def table(n=N):
    """Sorted by group, so that the first chunks say nothing of the last."""
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(2, n))
    group = rng.random(n) < special.expit(0.5 + w)
    site = rng.choice(["north", "south"], n)
    columns = {
        "x": x,
        "w": w,
        "site": site,
        "a": rng.normal(10 + 4 * group, 1 + group),
        "b": rng.normal(50 + 20 * group, 5) + x,
        "y": rng.normal(np.where(group, 2, -2) * x + (site == "south"), 1 - group / 2),
        "count": rng.poisson(np.exp(2 * group + x / 3 + w / 5)),
        "hits": rng.binomial(8, special.expit(3 * group - 1 + x)),
        "trials": 8,
        "times": rng.integers(0, 4, n),
        "known": pd.Series(np.where(group, "old", "young")).where(rng.random(n) < 0.01),
    }
    data = pd.DataFrame(columns).iloc[np.argsort(group, kind="stable")].reset_index(drop=True)
    data["gappy"] = data["b"].where(rng.random(n) < 0.8)
    data.loc[n - 40 : n - 35, "site"] = "rare"  # too rare for a random subsample
    return data


def regression(formula, family="normal", **settings):
    return lambda data: mz.RegressionMixture(formula, data, 2, family=family, **settings)


MODELS = {
    "normal": lambda data: mz.NormalMixture(data["a"], 2),
    "mv": lambda data: mz.MvNormalMixture(data[["a", "b"]], 2),
    "crossing lines": regression("y ~ x", shared="site"),
    "normal, frequency and box": lambda data: mz.NormalMixture(
        data[data["a"] > 9]["a"], 2, frequency=data[data["a"] > 9]["times"], box=(9, None)
    ),
    "mv, gaps, labels and frequency": lambda data: mz.MvNormalMixture(
        data, 2, features=["a", "gappy"], label="known", frequency="times", covariance="VEV"
    ),
    "gated poisson": regression(
        "count ~ x", "poisson", gating="w", offset="w / 5", frequency="times"
    ),
    "binomial": regression("hits ~ x", "binomial", trials="trials"),
}


@pytest.fixture(autouse=True)
def _small_subsample(monkeypatch):
    """Or the subsample would be all the rows, and could pass for them."""
    monkeypatch.setattr(subsample, "ROWS", 2000)


@contextmanager
def two_workers():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # or it would take 8787
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def shared_cluster():
    with two_workers() as client:
        yield client


@pytest.fixture
def client(shared_cluster):
    with shared_cluster.as_current(), dask.config.set(scheduler=shared_cluster):
        yield shared_cluster


def mapped(values, folder):
    np.save(folder / "data.npy", values)
    return np.load(folder / "data.npy", mmap_mode="r")


def assert_same_fit(fit, expected):
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-6)
    ours, theirs = fit.summary(), expected.summary()
    assert list(ours.index) == list(theirs.index)
    assert (abs(ours["estimate"] - theirs["estimate"]) <= 0.002 * theirs["std_error"]).all()
    np.testing.assert_allclose(ours["std_error"], theirs["std_error"], rtol=2e-3)
    assert fit.health == expected.health


# Threads


@pytest.mark.parametrize("name", ["normal", "mv, gaps, labels and frequency", "gated poisson"])
def test_a_pass_is_the_same_on_any_number_of_threads(name, monkeypatch):
    whole = MODELS[name](table()).problem
    x = whole.space.pack(whole.starts(3, np.random.default_rng(0)))
    expected = np.column_stack(whole.objective(x))
    monkeypatch.setattr(blocks, "BLOCK", 1000)
    results = []
    for count in (1, 2, 5):
        monkeypatch.setattr(blocks, "threads", lambda count=count: count)
        results.append(np.column_stack(MODELS[name](table()).problem.objective(x)))
    assert not np.array_equal(results[0], expected)  # so it really was cut
    np.testing.assert_allclose(results[0], expected, rtol=1e-9)
    assert all(np.array_equal(result, results[0]) for result in results)


def test_a_batch_in_parts_is_the_same_on_any_number_of_threads(monkeypatch):
    y = np.random.default_rng(0).normal(np.arange(1500)[:, None] % 2, size=(1500, 30))
    model, optima = mz.MvNormalMixture(y, 2), []
    assert len(model.problem.in_parts(len, np.zeros((8, model.problem.space.size)))) > 1
    for count in (1, 3):
        monkeypatch.setattr(blocks, "threads", lambda count=count: count)
        optima.append(model.fit_em(seed=1).optima)
    pd.testing.assert_frame_equal(*optima, check_exact=True)


def test_blocks_run_at_once_and_their_errors_get_through(monkeypatch):
    monkeypatch.setattr(blocks, "threads", lambda: 2)
    both, caller = threading.Barrier(2, timeout=60), threading.current_thread()
    assert sorted(blocks.threaded(lambda _: both.wait(), "ab")) == [0, 1]

    def fail_in_the_other_thread(_):
        both.wait()
        return 1 / (threading.current_thread() is caller)

    with pytest.raises(ZeroDivisionError):
        blocks.threaded(fail_in_the_other_thread, "ab")


# Data that are not in memory


@pytest.mark.parametrize("name", MODELS)
def test_a_dask_frame_gives_the_fit_in_memory(name):
    fit = MODELS[name](dd.from_pandas(table(), npartitions=3)).fit_em(seed=1)
    expected, rows = MODELS[name](table()).fit_em(seed=1), table().iloc[-5:]
    assert_same_fit(fit, expected)
    np.testing.assert_allclose(fit.memberships(rows), expected.memberships(rows), atol=1e-4)
    np.testing.assert_allclose(fit.predict(rows), expected.predict(rows), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("kind", ["dask", "map"])
def test_arrays_give_the_fit_in_memory(kind, tmp_path):
    values, times = table()[["a", "b"]].to_numpy("float32"), table()["times"].to_numpy()
    lazy = da.from_array(values, (7000, 1)) if kind == "dask" else mapped(values, tmp_path)
    counts = da.from_array(times, 11_000) if kind == "dask" else times
    for make in (
        lambda y, _: mz.NormalMixture(y[:, 0], 2, equal_variance=True),
        lambda y, _: mz.NormalMixture(y[y[:, 0] < 13][:, 1], 1),  # Dask cannot know these lengths
        lambda y, f: mz.MvNormalMixture(y, 2, frequency=f),
        lambda y, _: regression("b ~ a")({"a": y[:, 0], "b": y[:, 1]}),
    ):
        assert_same_fit(make(lazy, counts).fit_em(seed=1), make(values, times).fit_em(seed=1))


def test_a_file_is_never_loaded_whole_and_has_scipys_likelihood(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK", 2**15)
    monkeypatch.setattr(blocks, "threads", lambda: 2)
    rng = np.random.default_rng(0)
    y = mapped(rng.normal(5 * (rng.random(1_500_000) < 0.3)), tmp_path)
    mz.NormalMixture(y[:1000], 2).fit_em(seed=1)  # imports would count too
    tracemalloc.start()
    fit = mz.NormalMixture(y, 2).fit_em(seed=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < y.nbytes / 2
    weight, mean, sd = (fit.params[name].to_numpy() for name in ("weight", "mean", "sd"))
    density = stats.norm.pdf(y[:, None], mean, sd) @ weight
    assert fit.log_likelihood == pytest.approx(np.log(density).sum(), abs=1e-5)


def test_a_structured_memory_map_is_a_table(tmp_path):
    records = mapped(table()[["x", "y"]].to_records(index=False), tmp_path)
    make = regression("y ~ x")
    assert_same_fit(make(records).fit_em(seed=1), make(table()).fit_em(seed=1))


def test_a_group_too_small_for_a_random_subsample_is_found():
    y = np.insert(table()["a"].to_numpy(), 12_345, np.random.default_rng(0).normal(40, 1, 8))
    fit = mz.NormalMixture(da.from_array(y, 8000), 3).fit_em(seed=1)
    assert fit.params["weight"][-1] == pytest.approx(8 / len(y))
    assert_same_fit(fit, mz.NormalMixture(y, 3).fit_em(seed=1))


def test_chunked_fits_have_findings():
    y = table()["a"].to_numpy()
    spare = mz.NormalMixture(da.from_array(y, 15_000), 3).fit_em(seed=1)
    assert "only 2 components" in " ".join(spare.health)
    spiked = mz.NormalMixture(da.from_array(np.r_[y, 1e4], 15_001), 3).fit_em(seed=1)
    assert "would collapse" in " ".join(spiked.health)


@pytest.mark.parametrize(
    ("name", "column", "value", "cause"),
    [
        ("normal", "a", np.nan, "the value is missing"),
        ("normal", "a", np.inf, "inf is infinite"),
        ("mv", ["a", "b"], np.nan, "the value is missing, as is every cell"),
        ("crossing lines", "x", np.nan, "the value is missing"),
        ("crossing lines", "site", None, "the value is missing"),
        ("gated poisson", "times", -1, "-1.0 is negative"),
        ("binomial", "hits", 9, "9.0 is above its trials"),
    ],
)
def test_a_bad_value_is_named_by_column_and_row(name, column, value, cause):
    data = table().copy()
    data.loc[[23_456, 23_457], column] = value
    lazy = dd.from_pandas(data, npartitions=3).reset_index(drop=True)  # each counts from zero
    place = f"Column '{np.ravel(column)[0]}', row 23456: {cause}"
    with pytest.raises(ValueError, match=place) as caught:
        MODELS[name](lazy)
    assert "more row" not in str(caught.value)


def test_what_needs_all_the_rows_says_so(tmp_path):
    lazy = dd.from_pandas(table(), npartitions=2)
    model = MODELS["normal"](lazy)
    fit = model.fit_em(seed=1)
    assert repr(fit).startswith("NormalMixture(30,000 rows in chunks")
    for attempt in (
        model.build,
        model.fit_nuts,
        model.fit_gibbs,
        fit.memberships,
        fit.plot,
        lambda: model.data,
        lambda: model.fit_em(method="saem"),
        lambda: model.simulate(fit.params),
        lambda: fit.predict(lazy),
        lambda: fit.save(tmp_path / "fit.nc"),
        lambda: mz.report(fit, tmp_path / "report.html"),
        lambda: mz.bootstrap(fit),
        lambda: mz.select(model),
        lambda: mz.evidence(model),
        lambda: regression("y ~ x", cluster="site")(lazy),
        lambda: regression("y ~ scale(x)")(lazy),
    ):
        with pytest.raises(ValueError, match="in memory"):
            attempt()
    assert not list(tmp_path.iterdir())
    with pytest.raises(AttributeError, match="read in chunks"):
        model.unseen(fit)
    with pytest.raises(TypeError, match="take Dask data"):
        mz.LatentClass(lazy, 2)


def test_fits_without_dask_data_do_not_import_it(tmp_path):
    path = mapped(table()["a"].to_numpy(), tmp_path).filename
    code = f"import sys, numpy as np, mixzoo as mz; y = np.load({str(path)!r}, mmap_mode='r'); "
    code += "[mz.NormalMixture(v, 2).fit_em() for v in (y, y.copy())]; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert not {b"dask", b"distributed"} & set(modules.split())


# A cluster of two processes


@pytest.mark.parametrize(
    "name", ["crossing lines", *(pytest.param(name, marks=slow) for name in ("normal", "mv"))]
)
def test_a_cluster_gives_the_fit_in_memory(name, client):
    model = MODELS[name](dd.from_pandas(table(), npartitions=4))
    with get_task_stream(client) as stream:
        fit = model.fit_em(seed=1)
    assert len({task["worker"] for task in stream.data}) == 2
    assert_same_fit(fit, MODELS[name](table()).fit_em(seed=1))


def test_a_worker_that_dies_in_mid_fit_changes_nothing(tmp_path):
    def read(values, block_id):
        """The third pass after the fuse is lit ends the process that reads the second chunk."""
        if block_id == (1,) and (fuse := tmp_path / "fuse").exists():
            fuse.write_text(fuse.read_text() + ".")
            if fuse.read_text() == "...":
                (tmp_path / "victim").write_text(str(os.getpid()))
                os._exit(1)
        return values

    y = table()["a"].to_numpy()
    model = mz.NormalMixture(da.from_array(y, 5000).map_blocks(read, meta=y[:0]), 2)
    calm = model.fit_em(seed=1)
    with two_workers() as client, dask.config.set(scheduler=client):
        workers = client.run(os.getpid).values()
        (tmp_path / "fuse").touch()
        fit = model.fit_em(seed=1)
    assert int((tmp_path / "victim").read_text()) in workers
    xr.testing.assert_identical(fit.params, calm.params)
    assert_same_fit(fit, mz.NormalMixture(y, 2).fit_em(seed=1))


def galaxies(k):
    return mz.NormalMixture(mz.datasets.galaxies()["velocity"], k)


def example(name):
    return CATALOGUE[name].load().example()


def npmle_interval():
    fit = example("npmle").fit_em(seed=1)
    return np.array(fit.estimate(lambda p: p["mean"][:, 0], replicates=20))


WORK = {
    "restarts": lambda: MODELS["normal"](table()).fit_em(seed=1, starts=1000).optima,
    "bootstrap": lambda: mz.bootstrap(galaxies(2).fit_em(seed=1), 4, seed=1).summary(),
    "select": lambda: mz.select(galaxies(1), [1, 2], covariance="all", bootstrap=199, seed=1).table,
    "permutations": lambda: mz.qtl.scan(*mz.datasets.simulated_cross(), "trait", step=0).permute(
        20, seed=1
    ),
    "many": lambda: mz.fit_many(mz.NormalMixture, table()[:300], by="site", y="a", k=2, seed=1),
}
SLOW_WORK = {
    "mv restarts": lambda: example("mv-normal").fit_em(seed=1, starts=2000).optima,
    "mv select": lambda: mz.select(example("mv-normal"), [1, 2], bootstrap=19, seed=1).table,
    "loo": lambda: mz.select(galaxies(1), [1, 2], loo=True, seed=1).table,
    "boy test": lambda: example("boy-preference").bootstrap_test(replicates=19, seed=1).simulated,
    "npmle": npmle_interval,
}


@pytest.mark.parametrize("name", [*WORK, *(pytest.param(name, marks=slow) for name in SLOW_WORK)])
def test_work_goes_to_the_cluster_and_gives_the_same_result(name, client):
    work = (WORK | SLOW_WORK)[name]
    with joblib.parallel_config("dask"), get_task_stream(client) as stream:
        spread = work()
    assert stream.data
    pd.testing.assert_frame_equal(pd.DataFrame(spread), pd.DataFrame(work()), check_exact=True)


@slow
@pytest.mark.parametrize("name", WORK | SLOW_WORK)
def test_processes_give_the_same_result(name):
    work = (WORK | SLOW_WORK)[name]
    with joblib.parallel_config(n_jobs=2):
        spread = work()
    pd.testing.assert_frame_equal(pd.DataFrame(spread), pd.DataFrame(work()), check_exact=True)


# Many data sets


def test_each_row_is_that_data_sets_own_fit_and_a_bad_one_loses_no_other():
    data = table()[::100].assign(plate=["p2", "p1", None] * 100)
    data.loc[400, "y"] = np.nan
    settings = {"formula": "y ~ x", "k": 2, "family": "normal"}
    result = mz.fit_many(mz.RegressionMixture, data, by="plate", seed=1, **settings)
    assert list(result.index[:2]) == ["p2", "p1"]
    assert list(result["converged"]) == [True, False, True]
    assert result["error"].iloc[1].startswith("Column 'y', row 400: the value is missing")
    for place in (0, 2):
        fit, row = regression("y ~ x")(data[place::3]).fit_em(seed=1), result.iloc[place]
        assert (row["log_likelihood"], row["error"]) == (fit.log_likelihood, "")
        assert row["coef[1, x]"] == fit.params["coef"][1, 1]
        assert row["se(sd[0])"] == fit.std_errors["sd"][0]


def test_data_sets_with_other_labels_share_the_table():
    wells = mz.datasets.simulated_tcell()
    plates = [wells, wells.replace({"antigen_A": "antigen_Z"}), None]
    result = mz.fit_many(lambda w: mz.TCellAssay(w, count="count", treatment="group"), plates)
    assert result.loc[0, "rate[antigen_A]"] == pytest.approx(result.loc[1, "rate[antigen_Z]"], 1e-3)
    assert np.isnan(result.loc[1, "rate[antigen_A]"])
    assert result.loc[2, "error"].startswith("TypeError")


@slow
@pytest.mark.parametrize("name", CATALOGUE)
def test_every_factory_fits_many_in_other_processes(name):
    model = example(name)
    result = mz.fit_many(type(model), [model.data] * 2, seed=1, workers=2, **model.settings)
    assert list(result["error"]) == ["", ""]
    assert result.loc[1, "log_likelihood"] == pytest.approx(model.fit_em(seed=1).log_likelihood)


# JAX


STRUCTURES = [Structure(name) for name in COVARIANCES]
STRUCTURES += [Structure("VVV", ((0, 2), (1, 3))), Structure("EEE", compound=True)]


@pytest.mark.parametrize(
    "structure",
    [s if s.zeros else pytest.param(s, marks=slow) for s in STRUCTURES],
    ids=str,
)
def test_jax_composes_the_kernels_covariances(structure):
    import jax

    from mixzoo.likelihoods import on_jax

    layout = structure.layout(3, np.array([1.0, 2.0, 0.5, 7.0]))
    size = layout.form[2:5] @ [1, layout.basis.shape[1], layout.form[5]]
    x = np.random.default_rng(0).normal(size=(1, size))
    composed = jax.jit(lambda x: on_jax.covariances(layout, x))(x[0])
    np.testing.assert_allclose(composed, covariance.compose(x, *layout)[0], atol=1e-11)


@slow
def test_jax_gives_the_kernels_chance_of_a_box_and_its_gradient():
    import jax

    from mixzoo.likelihoods import on_jax

    mean, cov = np.array([0.3, -1.0]), np.array([[2.0, 0.9], [0.9, 1.0]])
    fixed = np.array([[9.0, -np.inf], [np.inf, 4.0]]), nodes(2)
    value, gradients = jax.jit(jax.value_and_grad(on_jax.chance, (0, 1)))(mean, cov, *fixed)
    expected = rectangle.chances(mean[None], cov[None], *fixed)
    for ours, theirs in zip([value, *gradients], expected, strict=True):
        np.testing.assert_allclose(ours, theirs[0], rtol=1e-7)


def with_gaps(**settings):
    data = example("mv-normal").data
    data.iloc[:20, 0] = np.nan
    return mz.MvNormalMixture(data, 2, frequency=np.arange(1, 301) % 3, **settings)


@slow
def test_jax_has_pymcs_density_and_gradient_with_labels_and_rotations():
    """These make modes that a plain chain can stay in, so its draws would prove nothing."""
    import jax
    from pymc.sampling.jax import get_jaxified_logp
    from pytensor.compile import Mode

    built = with_gaps(covariance="VEV", label=["a"] + [None] * 299).build()
    rng, start = np.random.default_rng(0), built.initial_point()
    point = {v.name: rng.normal(start[v.name], 0.3) for v in built.value_vars}
    value, gradient = jax.jit(jax.value_and_grad(get_jaxified_logp(built)))(list(point.values()))
    mode = Mode(linker="py", optimizer="fast_compile")
    assert value == pytest.approx(built.compile_logp(mode=mode)(point), rel=1e-12)
    expected = built.compile_dlogp(mode=mode)(point)
    np.testing.assert_allclose(np.hstack([g.ravel() for g in gradient]), expected, rtol=1e-8)


SAMPLED = {
    name: lambda name=name: example(name)
    for name, entry in CATALOGUE.items()
    if not issubclass(entry.load(), PointModel)
} | {
    "normal in a box": lambda: example("normal").remade(box=[6, None]),
    "mv in a box": lambda: example("mv-normal").remade(box=["length=6:", "mass=:100"]),
    "mv with gaps": with_gaps,
}


@pytest.mark.parametrize(
    "name", [n if n == "genetic-linkage" else pytest.param(n, marks=slow) for n in SAMPLED]
)
def test_numpyro_samples_a_bare_build(name):
    import pymc as pm

    model = SAMPLED[name]()
    options = {"chains": 1, "progressbar": False, "compute_convergence_checks": False}
    trace = pm.sample(
        200, tune=300, model=model.build(), nuts_sampler="numpyro", random_seed=1, **options
    )
    assert trace["sample_stats"]["diverging"].mean() < 0.1
    em, draws = model.fit_em(seed=1).params, trace["posterior"].to_dataset()
    for key in set(em) & set(draws):
        ours = draws[key].to_numpy()[0]
        distance = np.abs(ours.mean(0) - em[key].to_numpy()) / (ours.std(0) + 1e-9)
        assert np.median(distance) < 2, key
