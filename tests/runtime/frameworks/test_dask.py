import pickle

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

from opdsl import ops
from opdsl import runtime as rt


def refuse_to_compute(*args, **kwargs):
    raise AssertionError("computed too early")


def test_results_are_lazy_and_keep_the_leading_chunks(lib, seen, random):
    x, weight = random(5, 4, 6), random(6)
    with dask.config.set(scheduler=refuse_to_compute):
        y, energy = lib.hinge_and_weigh(da.from_array(x, (2, 3, 2)), da.from_array(weight, 4))
    assert not seen
    assert (y.chunks, y.dtype) == (((2, 2, 1), (3, 1), (6,)), np.float32)
    assert energy.chunks == y.chunks[:2]
    found = dask.compute(y, energy)
    assert len(seen) == 6  # one call for each block gives both results
    for actual, expected in zip(found, lib.hinge_and_weigh(x, weight), strict=True):
        assert_allclose(actual, expected, strict=True)


def test_mismatched_chunks_and_broadcasting(lib, random):
    a, b = random(5, 1, 7), random(4, 7)
    product = lib.times(da.from_array(a, 2), da.from_array(b, 3))
    assert product.shape == (5, 4, 7)
    assert_array_equal(product.compute(), a * b)


def test_blocks_are_split_where_whole_rows_would_make_them_big(lib):
    with dask.config.set({"array.chunk-size": "8kB"}):
        value = lib.peak(da.ones((100, 100), chunks=(100, 10))).value
    assert max(value.chunks[0]) <= 10
    assert_array_equal(value.compute(), np.ones(100))


def test_shape_function_gets_the_whole_array(lib, random):
    x = random(5, 3)
    assert_array_equal(lib.backwards(da.from_array(x, 2)).compute(), x[::-1])


def test_unknown_chunk_sizes(lib):
    data = np.array([1.0, -2, 3, 4, -5, -6, 7])
    x, kept = da.from_array(data, 2), data[data > 0]
    x = x[x > 0]
    assert_array_equal(lib.times(x, lib.hinge(x)).compute(), kept * (kept - 0.5))
    assert_array_equal(lib.times(x, 2).compute(), kept * 2)
    assert_array_equal(lib.backwards(x).compute(), kept[::-1])
    assert_allclose(lib.bump(x).compute(), kept * np.tanh(kept))
    assert lib.total(x).compute() == 15
    assert ops.mean(x).compute() == 3.75


def test_chunks_of_size_zero(random):
    x = random(2, 3)
    gappy = da.from_array(x, ((1, 0, 1), (0, 3)))
    assert_array_equal(ops.reshape(ops.flip(gappy), -1).compute(), x.ravel()[::-1])
    assert_array_equal(ops.max(gappy, axis=0).compute(), x.max(0))


def test_unknown_chunks_that_do_not_line_up_are_refused(lib):
    x = da.arange(4.0, chunks=2)
    with pytest.raises(rt.ShapeError, match="^times: .*compute_chunk_sizes"):
        lib.times(x[x > 0], np.ones(3))
    with pytest.raises(rt.ShapeError, match="^times: .*compute_chunk_sizes"):
        lib.times(x[x > 0], x[x < 3]).compute()


def test_calls_that_differ_in_a_field_have_different_keys(lib):
    x = da.zeros(2)
    assert lib.tell(x, value=0.0).name == lib.tell(x, value=0.0).name
    assert_array_equal((lib.tell(x, value=0.0) - lib.tell(x, value=-0.0)).compute(), 2)


def test_assignment_reaches_neither_input_nor_result(lib):
    x = da.ones(3)
    lib.same_portable(x)[0] = 0
    lib.scribble_portable(x)
    assert x.sum().compute() == 3


def test_what_dask_cannot_do_is_refused(lib):
    x = da.ones(2)
    with pytest.raises(rt.ShapeError, match="^shapeless: declares no shape"):
        lib.shapeless(x)
    with pytest.raises(rt.ParamError, match="^cube: .*Dask"):
        lib.cube_(x)
    with pytest.raises(rt.OpError, match="^log_call: has a side effect"):
        lib.log_call(x)
    with pytest.raises(rt.DTypeError, match="^cube: .*masked"):
        lib.cube(da.ma.masked_less(x, 2)).compute()


def test_generated_functions_pickle(lib):
    for function in (lib.weigh, lib.cube_, lib.hinge_and_weigh, lib._weigh_backward, ops.add):
        assert pickle.loads(pickle.dumps(function)) is function


def test_array_larger_than_a_workers_memory(lib, library_folder, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(library_folder)
    limit, rows, width = 500_000_000, 75_000, 1000
    x = da.arange(rows, chunks=1000, dtype=np.float64)[:, None] + da.zeros(width)
    assert x.nbytes > limit
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address=None,
        worker_dashboard_address=None,
        memory_limit=limit,
        local_directory=str(tmp_path),
    )
    with cluster, Client(cluster) as client:
        value = lib.peak(lib.hinge(lib.same(x), at=1.0)).value
        assert_array_equal(value.compute(), np.maximum(np.arange(rows) - 1, 0))
        assert ops.mean(lib.gradless(x)).compute() == (rows + 1) / 2
        assert client.submit(lib.cube, 2.0).result() == 8
        rt.register_kernel(lib.replaceable, lambda x: x + 5)
        assert lib.replaceable(da.zeros(4, chunks=2)).sum().compute() == 20


def test_query_planning_is_refused_by_name(fresh_process):
    fresh_process("""
import dask, pytest
dask.config.set({"array.query-planning": True})
import dask.array as da, numpy as np
from opdsl import ops, runtime as rt
from framework_library import cube

x = da.ones(4, chunks=2)
for call in (lambda: cube(x), lambda: ops.add(x, np.ones(4)), lambda: ops.add(x, x.astype("f4"))):
    with pytest.raises(rt.OpError, match="^(cube|add): Dask's array.query-planning"):
        call()
""")


def test_nextafter_takes_a_step_of_bfloat16():
    x = np.ones(2, pytest.importorskip("ml_dtypes").bfloat16)
    assert ops.nextafter(da.from_array(x), 2).compute().tolist() == [1 + 2**-7] * 2
