"""Static functions on worker processes: a Dask cluster on loopback, joblib and multiprocessing."""

import os
import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest
import xarray
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import megaops
from examples import larger_than_memory
from megaops.compiler import stages
from tests.support import ROOT
from tests.support.sharded import check_random_program

X = np.random.default_rng(0).normal(size=(400, 5))
MEMORY = 500_000_000


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 2, "memory_limit": MEMORY, "host": "127.0.0.1"}
    with LocalCluster(n_workers=2, dashboard_address=None, **options) as cluster:
        with Client(cluster) as client:
            yield client


def worker_ids(client):
    return set(client.run(os.getpid).values())


def test_data_larger_than_the_workers_memory_streams(client):
    rows, before = larger_than_memory.load(1.1 * 2 * MEMORY), worker_ids(client)
    assert rows.nbytes > 2 * MEMORY
    assert_allclose(larger_than_memory.fit(rows, 3), larger_than_memory.TRUE_WEIGHTS, atol=0.03)
    assert worker_ids(client) == before


def test_random_programs(client):
    for seed in range(1000, 1016):
        check_random_program(seed, smooth=seed % 4 == 0)


def test_a_worker_compiles_a_partition_once_for_each_shape_of_chunk(client):
    def start_watching():
        compile_nodes, stages.threads_seen = stages.compile_nodes, []

        def watched(*args):
            stages.threads_seen.append(megaops.get_num_threads())
            return compile_nodes(*args)

        stages.compile_nodes = watched
        megaops.set_num_threads(4)

    client.run(start_watching)
    function, x = megaops.to_static(lambda x, rate: np.sin(x * rate).sum(0)), da.from_array(X, (9, 5))
    for rate in (0.5, 0.25, 0.125):
        assert_allclose(function(x, rate).compute(), np.sin(X * rate).sum(0))
    seen = client.run(lambda: stages.threads_seen).values()
    # 135 tasks on two shapes of chunk, and 3 on the totals. Each saw one thread, and lifted that limit.
    assert all(len(threads) <= 3 for threads in seen) and {n for threads in seen for n in threads} == {1}
    assert client.submit(megaops.get_num_threads).result() == 4


def test_a_changed_array_does_not_meet_an_earlier_result(client):
    scale, x = np.ones(5), da.from_array(X, (100, 5))
    function = megaops.to_static(lambda x: x * scale)
    kept = client.persist([function(x), x.map_blocks(function)])
    dask.compute(kept)
    scale *= 3
    for result in dask.compute(function(x), x.map_blocks(function)):
        assert_allclose(result, X * 3)
    assert_allclose(kept[0].compute(), X)


@megaops.to_static
def centred(x):
    return x - x.mean(-1, keepdims=True)


def test_map_blocks_and_apply_ufunc(client):
    x, expected = da.from_array(X, (90, 5)), X - X.mean(1, keepdims=True)
    assert_allclose(x.map_blocks(centred).compute(), expected)
    for mode in ("parallelized", "allowed"):
        labelled, dims = xarray.DataArray(x, dims=["row", "column"]), [["column"]]
        result = xarray.apply_ufunc(centred, labelled, input_core_dims=dims, output_core_dims=dims, dask=mode)
        assert isinstance(result.data, da.Array)
        assert_allclose(result.compute(), expected)


def test_a_job_outlives_a_worker(client, tmp_path):
    marker, before = tmp_path / "killed", worker_ids(client)

    def die_once(block, block_id):
        if block_id[0] == 25 and not marker.exists():
            marker.touch()
            os._exit(1)
        return block

    x = da.from_array(X, (10, 5)).map_blocks(die_once, meta=X[:0])
    result = megaops.to_static(lambda x: (x - x.mean(0)) / x.std(0))(x).compute()
    assert_allclose(result, (X - X.mean(0)) / X.std(0))
    client.wait_for_workers(2, timeout=120)
    assert marker.exists() and len(worker_ids(client) - before) == 1


SCRIPT = """
import multiprocessing, pickle, subprocess, sys
import cloudpickle, joblib, numpy as np, megaops

SCALE = np.arange(3.0)

@megaops.to_static
def scaled(x, power=2, *, shift=1):
    return x**power * SCALE + shift

class Model:
    def __init__(self):
        self.w = np.full(3, 5.0)

    @megaops.to_static
    def forward(self, x):
        return scaled(x) * self.w

def closure(by):
    return megaops.to_static(lambda x: scaled(x) * by)

if __name__ == "__main__":
    x, model = np.full(3, 2.0), Model()
    functions = [scaled, model.forward, megaops.grad(lambda x: scaled(x).sum()), closure(x)]
    expected = [[1, 5, 9], [5, 25, 45], [0, 4, 8], [2, 10, 18]]
    assert pickle.loads(pickle.dumps(scaled)) is scaled
    np.testing.assert_equal(np.array(joblib.Parallel(2)(joblib.delayed(f)(x) for f in functions)), expected)
    for method in ("spawn", "fork"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            np.testing.assert_equal(np.array([pool.apply(f, [x]) for f in functions[:2]]), expected[:2])
    # A process that cannot import this script, as a worker on another machine cannot.
    check = "import pickle, sys; fs, x = pickle.load(sys.stdin.buffer); print([f(x).tolist() for f in fs])"
    output = subprocess.check_output([sys.executable, "-c", check], input=cloudpickle.dumps((functions, x)))
    assert eval(output) == expected
"""


def test_functions_of_a_script_reach_other_processes(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, check=True
    )
