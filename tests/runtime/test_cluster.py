"""Fits on a real cluster of processes on loopback."""

import gzip
import importlib
import os
import socket
import threading

import numpy as np
import pytest
from typer.testing import CliRunner

import regresso
from regresso import progress
from regresso.cli.commands import app
from regresso.runtime import cluster as clusters
from tests.long_tables import SMALL_LIMITS, assert_same_model, sales

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.usefixtures("small_limits")
TABLE = sales()
NEW = TABLE.gather_every(53)
# Each part costs several tasks in every pass. Three are enough to leave one unpaired in the tree of merges.
PART_BYTES = 100_000


@pytest.fixture(scope="module")
def cluster():
    class SmallLimits(distributed.WorkerPlugin):
        def setup(self, worker):
            for module, name, value in SMALL_LIMITS:
                setattr(module, name, value)
            importlib.import_module("regresso.tables.sources.chunks").PART_BYTES = PART_BYTES
            importlib.import_module("regresso.runtime.dask_runner").HEAVY_BYTES = 30_000

    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as running,
        distributed.Client(running, set_as_default=False) as client,
    ):
        client.register_plugin(SmallLimits())
        yield client


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    TABLE.write_csv(path := tmp_path_factory.mktemp("cluster") / "sales.csv")
    return path


@pytest.mark.parametrize(
    "options", [{"interactions": 0}, {"model": "linear", "group": "shop"}, {"model": "lasso"}], ids=str
)
def test_a_cluster_gives_the_model_of_one_machine(cluster, path, options):
    model = regresso.fit(path, "y", folds=2, scheduler=cluster, **options)
    assert_same_model(model, regresso.fit(TABLE, "y", folds=2, **options), NEW)


@pytest.mark.parametrize(
    "options",
    [
        {"model": "linear", "loss": "huber"},
        {"model": "linear", "loss": "quantile:0.8"},
        {"interactions": 0, "loss": "huber"},
    ],
    ids=str,
)
def test_a_cluster_gives_the_robust_fit_of_one_machine(cluster, tmp_path, options):
    table = TABLE.select("y", TABLE.columns[0])
    table.write_parquet(tmp_path / "sales.parquet")
    model = regresso.fit(tmp_path / "sales.parquet", "y", scheduler=cluster, folds="none", **options)
    expected = regresso.fit(table, "y", folds="none", **options)
    np.testing.assert_allclose(model.predict(NEW), expected.predict(NEW), rtol=1e-6)
    assert len(model.outliers) == len(expected.outliers)


def test_a_cluster_gives_the_curve_of_one_machine(cluster, path):
    options = {"formula": "y ~ a + b * sin(c * size)", "start": "a=0,b=1,c=1.8", "folds": "none"}
    model, expected = regresso.fit(path, scheduler=cluster, **options), regresso.fit(TABLE, **options)
    np.testing.assert_allclose(model.predict(TABLE), expected.predict(TABLE), rtol=1e-6)


def test_the_command_takes_an_address_and_reads_nothing_itself(cluster, path, tmp_path, monkeypatch):
    expected = regresso.fit(path, "y", model="ridge")
    with monkeypatch.context() as patch:
        patch.chdir(path.parent)
        patch.setattr("regresso.tables.sources.paths.File.open", None)
        options = [
            "--model",
            "ridge",
            "--out",
            str(tmp_path / "m.json"),
            "--report",
            str(tmp_path / "r.html"),
        ]
        done = CliRunner().invoke(
            app, ["fit", path.name, "--target", "y", "--scheduler", cluster.scheduler.address, *options]
        )
    assert done.exit_code == 0, done.exception
    assert_same_model(regresso.load(tmp_path / "m.json"), expected, NEW)


def test_dask_collections_use_the_current_client(cluster, path):
    import dask.dataframe as dd

    frame = dd.read_csv(path, blocksize=60_000).dropna(subset="y")
    expected = TABLE.drop_nulls("y")
    with cluster.as_current(), distributed.get_task_stream(cluster) as tasks:
        model = regresso.fit(frame, "y", model="linear")
        estimator = regresso.RidgeCV().fit(frame[["day", "size"]], frame.y)
    assert len({task["worker"] for task in tasks.data}) == 2
    assert_same_model(model, regresso.fit(expected, "y", model="linear"), NEW)
    np.testing.assert_allclose(
        estimator.coef_, regresso.RidgeCV().fit(expected["day", "size"], expected["y"]).coef_, rtol=1e-9
    )


def test_a_workers_error_reaches_the_user(cluster, path):
    with pytest.raises(regresso.DataError, match=r"undefined .* line \d+"):
        regresso.fit(path, formula="y ~ log(size)", scheduler=cluster)
    with pytest.raises(regresso.RegressoError, match="A cluster fits"):
        regresso.fit(path, "y", model="forest", scheduler=cluster)


@pytest.mark.parametrize(("leading", "zipped"), [(False, False), (True, False), (False, True)])
def test_a_worker_may_be_killed_during_the_fit(cluster, path, tmp_path, leading, zipped):
    if zipped:  # Its parts are sent to the workers, and die with them.
        (tmp_path / "t.gz").write_bytes(gzip.compress(path.read_bytes()))
        path = tmp_path / "t.gz"
    cluster.wait_for_workers(2)
    processes, passing, killed = cluster.run(os.getpid), threading.Event(), []

    def kill():
        passing.wait(60)
        for worker, keys in cluster.processing().items():
            if any(str(key).startswith("regresso-") for key in keys) == leading:
                os.kill(processes[worker], 9)
                killed.append(worker)

    killer = threading.Thread(target=kill)
    killer.start()
    with progress.listening(lambda step, share: step == "Fitting" and passing.set()):
        model = regresso.fit(path, "y", model="ridge", folds=4, scheduler=cluster)
    killer.join()
    assert len(killed) == 1
    assert_same_model(model, regresso.fit(TABLE, "y", model="ridge", folds=4), NEW)


def test_an_unreachable_scheduler_is_a_clear_error(path, monkeypatch):
    monkeypatch.setattr(clusters, "CONNECT_SECONDS", 0.3)
    with socket.socket() as held:  # Bound but not listening, so nothing else can have the port.
        held.bind(("127.0.0.1", 0))
        with pytest.raises(
            regresso.RegressoError, match=r"Cannot reach a Dask scheduler at tcp://127\.0\.0\.1"
        ):
            regresso.fit(path, "y", scheduler=f"tcp://127.0.0.1:{held.getsockname()[1]}")


@pytest.mark.parametrize("name", ["python", "regresso"])
def test_a_worker_with_another_version_is_refused_at_once(cluster, path, monkeypatch, name):
    found = cluster.get_versions(packages=["regresso"])
    assert found["client"]["packages"]["regresso"] == regresso.__version__
    next(iter(found["workers"].values()))["packages"][name] = "3.0.1"
    monkeypatch.setattr(cluster, "get_versions", lambda packages: found)
    with pytest.raises(regresso.RegressoError, match=rf"(?i)Worker .* has {name} 3\.0"):
        regresso.fit(path, "y", scheduler=cluster)


@pytest.mark.filterwarnings("ignore:Port 8787 is already in use")
def test_losing_every_worker_is_an_error(monkeypatch):
    monkeypatch.setattr(clusters, "LOST_SECONDS", 0.2)
    monkeypatch.setattr(clusters, "WATCH_SECONDS", 0.1)
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as own:
        own.workers[0].process.on_exit = lambda code: None  # Its nanny would start another.
        with pytest.raises(regresso.RegressoError, match="Every worker was lost"):
            clusters.run_on(own, lambda runner: __import__("os")._exit(1))
