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


@pytest.fixture(scope="module")
def client():
    if not find_spec("distributed"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Install the cluster extra.")
    from distributed import Client, LocalCluster

    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **settings) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture
def address(client):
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


def test_predictions_are_the_local_ones(address, logs, run, tmp_path, monkeypatch):
    adgrove.train(logs, model="logistic").save(model := tmp_path / "model")
    monkeypatch.chdir(logs.parent)
    spread = run("predict", model, logs.name, "--cluster", address)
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


@pytest.mark.parametrize("victim", ["helper", "leader"])
def test_training_survives_a_killed_worker(client, address, logs, fresh, victim):
    client.wait_for_workers(2)
    settings, pids = {"model": "forest", "trees": 1500, "seed": 0}, client.run(os.getpid)
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(adgrove.train, logs, cluster=address, **settings)
        while True:
            busy = {own: " ".join(map(str, tasks)) for own, tasks in client.processing().items()}
            working = [own for own, tasks in busy.items() if "grow_batch" in tasks]
            chosen = [own for own in working if ("lead" in busy[own]) == (victim == "leader")]
            if chosen:
                break
            assert not training.done(), "It ended before a worker could be killed."
            time.sleep(0.005)
        os.kill(pids[chosen[0]], signal.SIGKILL)
        spread = training.result(timeout=120)
    assert np.array_equal(spread.predict(fresh), adgrove.train(logs, **settings).predict(fresh))


@pytest.mark.parametrize("bad", ["tcp://me:hunter2@127.0.0.1:1", "hunter2", "http://127.0.0.1:1"])
def test_a_bad_address_is_not_repeated(run, logs, bad):
    result = run("evaluate", logs, "--cluster", bad)
    assert result.status == 2 and "tcp://HOST:8786" in result.err and "hunter2" not in result.err


@pytest.mark.usefixtures("client")
def test_an_unreachable_cluster_is_one_error(run, logs, monkeypatch):
    monkeypatch.setattr("adgrove.cluster.connection.CONNECT_SECONDS", 0.5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = run("evaluate", logs, "--cluster", f"127.0.0.1:{closed.getsockname()[1]}")
    assert result.status == 2 and result.err.count("\n") == 1
    assert "Cannot reach a Dask scheduler" in result.err


def test_a_missing_extra_is_named(run, logs, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    result = run("evaluate", logs, "--cluster", "127.0.0.1:1")
    assert result.status == 2 and '".[cluster]"' in result.err
