import itertools
import math
import os
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest

import adgrove
from adgrove.tables import LogColumns, ReadOptions


@pytest.fixture(scope="module")
def client():
    if not find_spec("distributed"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Install the cluster extra.")
    import dask
    from distributed import Client, LocalCluster

    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    with (
        # Otherwise a worker is given up for good if it is away 15 s after any of its deaths.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **settings) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture
def address(client):
    client.wait_for_workers(2, timeout=120)  # An earlier test may have killed one.
    return client.scheduler.address


def workers_that_ran(stream, name):
    return {task["worker"] for task in stream.data if name in str(task["key"])}


def watching(client):
    from distributed import get_task_stream

    return get_task_stream(client)


def test_the_forest_is_the_local_one_and_the_client_reads_no_row(
    client, address, logs, fresh, monkeypatch
):
    local = adgrove.train(logs, model="forest", seed=0)
    with monkeypatch.context() as patch, watching(client) as stream:
        patch.setattr("adgrove.tables.reader._files", None)
        spread = adgrove.train(logs, model="forest", seed=0, cluster=address)
    assert np.array_equal(spread.predict(fresh), local.predict(fresh))
    assert len(workers_that_ran(stream, "grow_batch")) == 2


def test_evaluation_and_replay_are_the_local_ones(client, address, logs, log, run, tmp_path):
    with watching(client) as stream:
        spread = run("evaluate", logs, "--cluster", address, "--json")
    assert spread.json() == run("evaluate", logs, "--json").json()
    assert len(workers_that_ran(stream, "run_fold")) == 2 and "Left out as ids" in spread.err
    log[:1500].write_csv(short := tmp_path / "short.csv")
    with watching(client) as stream:
        spread = run("replay", short, "--runs", 1, "--cluster", address, "--json")
    assert spread.json() == run("replay", short, "--runs", 1, "--json").json()
    assert len(workers_that_ran(stream, "play")) == 2


def test_workers_find_a_file_of_outcomes(address, log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log.drop("reward").write_parquet("views.parquet")
    log.filter(reward=1).select("session").write_csv("clicks.csv")
    options = {"id": "session", "outcomes": "clicks.csv", "model": "rates", "cluster": address}
    rates = adgrove.train("views.parquet", **options).model.rates
    assert rates.mean @ rates.rows == pytest.approx(log["reward"].sum(), rel=0.01)


def test_predictions_are_the_local_ones(address, logs, run, tmp_path, monkeypatch):
    adgrove.train(logs, model="logistic").save(model := tmp_path / "model")
    monkeypatch.chdir(logs.parent)
    (empty := tmp_path / "empty.csv").write_text("other\n")
    spread = run("predict", model, logs.name, empty, "--cluster", address)
    assert spread.status == 0 and spread.out == run("predict", model, logs).out


@pytest.mark.parametrize("reward", ["reward", "amount"])
def test_xgboost_boosts_as_well_as_the_local_trees(client, address, log, auc, tmp_path, reward):
    rows = log.with_columns(amount=log["reward"] * 2.5).drop({"reward", "amount"} - {reward})
    rows.write_parquet(tmp_path / "log.parquet")
    with watching(client) as stream:
        spread = adgrove.train(tmp_path, reward=reward, model="boosted", cluster=address)
    assert len(workers_that_ran(stream, "as_matrix")) == 2
    assert auc(spread) == pytest.approx(
        auc(adgrove.train(rows, "offer", reward, model="boosted")), abs=0.005
    )
    assert spread.model.boosted.output_starts[1] > 0, "The shared stage kept no trees."


def test_bad_input_is_one_error_from_the_cluster_too(address, logs, run, tmp_path):
    result = run(
        "train", logs, "--reward", "rewad", "--cluster", address, "--output", tmp_path / "m"
    )
    assert result.status == 2 and "Did you mean 'reward'?" in result.err


def kill_at_work(client, training, task, victim):
    """Kill the leader or its helper once it has such a task."""
    pids = client.run(os.getpid)
    while True:
        busy = {own: " ".join(map(str, tasks)) for own, tasks in client.processing().items()}
        for own, tasks in busy.items():
            if task in tasks and ("lead" in tasks) == (victim == "leader"):
                return os.kill(pids[own], signal.SIGKILL)
        assert not training.done(), "It ended before a worker could be killed."
        time.sleep(0.005)


@pytest.mark.parametrize("victim", ["helper", "leader"])
def test_training_survives_a_killed_worker(client, address, logs, fresh, victim):
    settings = {"model": "forest", "trees": 1500, "seed": 0}
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(adgrove.train, logs, cluster=address, **settings)
        kill_at_work(client, training, "grow_batch", victim)
        spread = training.result(timeout=120)
    assert np.array_equal(spread.predict(fresh), adgrove.train(logs, **settings).predict(fresh))


def test_boosting_outlasts_a_dead_leaders_lock_and_a_killed_helper(client, address, logs, auc):
    from distributed import MultiLock

    MultiLock([*client.nthreads(), "tcp://127.0.0.1:1"], client).acquire()
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(adgrove.train, logs, model="boosted", cluster=address)
        kill_at_work(client, training, "as_matrix", "helper")
        assert auc(training.result(timeout=120)) > 0.7


def test_a_job_stops_when_its_caller_leaves(client, address, logs, eventually):
    from distributed import Future

    from adgrove.cluster.jobs import on_log
    from adgrove.runtime.progress import tracked

    def endless(_):
        for _ in tracked(itertools.count(), "Waiting", math.inf):
            time.sleep(0.01)

    def running():
        return any(client.run(lambda dask_worker: len(dask_worker.active_threads)).values())

    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(on_log, endless, logs, LogColumns(), ReadOptions(), address)
        eventually(lambda: running() and "lead" in str(client.processing()))
        keys = [key for own in client.processing().values() for key in own if "lead" in str(key)]
        client.cancel([Future(key, client) for key in keys], force=True)
        with pytest.raises(adgrove.AdgroveError, match="dropped the job"):
            job.result(timeout=60)
    eventually(lambda: not running())


def test_a_stream_is_refused_since_workers_would_read_their_own(run):
    result = run("evaluate", "/dev/stdin", "--cluster", "127.0.0.1:1")
    assert result.status == 2 and "is a stream" in result.err


@pytest.mark.parametrize("bad", ["tcp://me:hunter2@127.0.0.1:1", "hunter2", "http://127.0.0.1:1"])
def test_a_bad_address_is_not_repeated(run, logs, bad):
    result = run("evaluate", logs, "--cluster", bad)
    assert result.status == 2 and "tcp://HOST:8786" in result.err and "hunter2" not in result.err


@pytest.mark.usefixtures("client")
def test_an_unreachable_cluster_is_one_error(run, logs, monkeypatch):
    monkeypatch.setattr("adgrove.cluster.connecting.CONNECT_SECONDS", 0.5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = run("evaluate", logs, "--cluster", f"127.0.0.1:{closed.getsockname()[1]}")
    assert result.status == 2 and result.err.count("\n") == 1
    assert "Cannot reach a Dask scheduler" in result.err


def test_a_missing_extra_is_named(run, logs, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    result = run("evaluate", logs, "--cluster", "127.0.0.1:1")
    assert result.status == 2 and '".[cluster]"' in result.err
