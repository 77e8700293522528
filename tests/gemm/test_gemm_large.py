"""Sizes that only a GPU can run. References are float64 products from CuPy."""

import numpy as np
import pytest
from support.products import VERSIONS, main_launch

import tensorcraft as tc

pytestmark = pytest.mark.gpu


@pytest.fixture
def cp():
    import cupy

    yield cupy
    cupy.get_default_memory_pool().free_all_blocks()


def normal(cp, shape, dtype, seed):
    return cp.random.default_rng(seed).standard_normal(shape, np.float32).astype(dtype)


def assert_product(cp, got, a, b):
    a, b = a.astype("f8"), b.astype("f8")
    want = a @ b
    # Tensor cores truncate once for every 16 of K, always towards zero.
    slack = 2.0**-21 * (abs(a) @ abs(b)) + 2.0**-23 * a.shape[-1] / 16 * abs(want)
    allowed = slack + np.finfo(got.dtype).eps / 2 * (abs(want) + slack) + 2.0**-24
    assert bool((abs(got.astype("f8") - want) <= allowed).all())


@pytest.mark.parametrize(
    ("m", "n", "k"),
    [
        (4096, 4096, 4096),
        (4095, 4097, 4093),
        (8192, 3072, 512),
        (2048, 50257, 72),
        (1, 4096, 4096),
        (64, 4096, 14336),
        (256, 256, 65536),
        (3000, 3000, 3000),
    ],
)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_auto(cp, m, n, k, dtype):
    a, b = normal(cp, (m, k), dtype, 1), normal(cp, (n, k), dtype, 2).T
    assert_product(cp, tc.gemm(a, b, out=cp.full((m, n), np.nan, dtype)), a, b)


def test_each_rung_with_every_sm_busy(cp, rung):
    a, b = normal(cp, (2000, 1000), "f2", 1), normal(cp, (1000, 5000), "f2", 2)
    results = [
        tc.gemm(a, b, version=rung[1], out=cp.full((2000, 5000), np.nan, "f2")) for _ in range(5)
    ]
    assert_product(cp, results[0], a, b)
    assert all(bool((result == results[0]).all()) for result in results)


@pytest.mark.archs("sm_90")
@pytest.mark.parametrize("shape", [(4224, 4096, 2048), (1000, 1500, 8192), (128, 512, 30000)])
@pytest.mark.parametrize("tile", [{"block_n": 256}, {"block_n": 128, "ping_pong": True}], ids=str)
def test_blocks_that_race_for_a_shared_tile_give_the_same_bits(cp, backend, shape, tile):
    if backend.simulated:
        pytest.skip("needs sm_90")
    m, n, k = shape
    a, b = normal(cp, (m, k), "f2", 1), normal(cp, (n, k), "f2", 2).T
    config = tc.GemmConfig(block_m=128, cluster_m=2, stream_k=True, **tile)
    first, opposite = tc.gemm(a, b, config=config, out_dtype="f4"), -a
    assert_product(cp, first.astype("f2"), a, b)
    for _ in range(50):  # each call finds the other's shares in its workspace
        tc.gemm(opposite, b, config=config, out_dtype="f4")
        assert bool((tc.gemm(a, b, config=config, out_dtype="f4") == first).all())


def test_more_than_2_to_the_31_elements(cp, rung):
    m, n = 2**16 + 8, 2**15
    column = (cp.arange(m) % 13).astype("f2")
    a, b = cp.zeros((m, 8), "f2"), cp.ones((8, n), "f2")
    a[:, 0] = column
    product = tc.gemm(a, b, version=rung[1], out=cp.full((m, n), np.nan, "f2"))
    assert bool((product.min(axis=1) == column).all() and (product.max(axis=1) == column).all())
    sums = tc.gemm(product, cp.ones((n, 8), "f2"), version=rung[1], out_dtype="f4")
    assert bool((sums == column.astype("f4")[:, None] * n).all())


def test_one_axis_longer_than_2_to_the_31(cp):
    length = 2**31 + 5
    x = cp.zeros(length, np.int8)
    x[-5:] = 3
    assert int(tc.matmul(x, x)) == 45
    doubled = tc.gemm(x[:, None], cp.full((1, 1), 2, np.int8), out_dtype="f2")
    assert doubled[-6:, 0].get().tolist() == [0, 6, 6, 6, 6, 6]


def test_strides_that_span_more_than_2_to_the_31_bytes(cp, rung):
    a = cp.empty((3, 2**30 + 64), "f2")[:, :64]
    a[...] = normal(cp, (3, 64), "f2", 1)
    assert_product(cp, tc.gemm(a, a.T, version=rung[1]), a, a.T)


def test_large_aligned_products_allocate_only_their_result(cp):
    a = normal(cp, (4096, 4096), "f2", 1)
    pool = cp.cuda.MemoryPool()
    with cp.cuda.using_allocator(pool.malloc):
        result = tc.gemm(a, a.T)
    assert pool.total_bytes() == result.nbytes


@pytest.mark.archs("sm_80", "sm_90")
@pytest.mark.parametrize("data", ["normal", "positive", "wide"])
def test_split_float32_is_as_accurate_as_cublas(cp, backend, data):
    a, b = normal(cp, (2, 2048, 4096), "f4", 1)
    if data == "positive":
        a, b = abs(a), abs(b)
    elif data == "wide":
        a, b = (
            x * cp.exp2(cp.random.default_rng(i).integers(-20, 20, x.shape)).astype("f4")
            for i, x in enumerate((a, b))
        )
    want = a.astype("f8") @ b.T.astype("f8")
    with tc.trace() as launches:
        ours = tc.gemm(a, b.T)
    assert main_launch(launches).version in VERSIONS[-2:]
    errors = [float(cp.linalg.norm(got - want) / cp.linalg.norm(want)) for got in (ours, a @ b.T)]
    print(f"relative error on {data} data: ours {errors[0]:.2e}, cuBLAS {errors[1]:.2e}")
    assert errors[0] <= 1.5 * errors[1]
    assert not bool((ours == tc.gemm(a, b.T, version="double_buffer")).all())  # it was split
