"""float32 as float16 parts, what takes over when they cannot hold the data, and symmetry."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import LAYOUTS, assert_close, random
from support.planning import blank, plan_of
from support.products import check_product, main_launch, sum_slack, wide

import tensorcraft as tc

both_rungs = pytest.mark.versions("mma", "wgmma")
TILE = {"block_m": 64, "block_n": 64}
HALVES = tc.GemmConfig(float16_parts=True, split_k=1, **TILE)
NEEDS_24_BITS = np.float32(1 + 2**-12 + 2**-23)


def operands(m=40, n=48, k=136):
    return random((m, k), np.float32, 1), random((n, k), np.float32, 2).T


def product(backend, a, b, version, config=HALVES):
    return backend.get(tc.gemm(backend.put(a), backend.put(b), version=version, config=config))


def kernel_that_ran(backend, version, a, b):
    """Checks the product. Its first element, which is put there, tells the kernels apart."""
    a[0], b[:, 0] = np.resize([0.25, -0.25], len(b)), 1
    a[0, :2] = NEEDS_24_BITS, 0
    got = product(backend, a, b, version)
    with np.errstate(invalid="ignore", over="ignore"):
        assert_close(got, wide(a) @ wide(b), sum_slack(a, b))
    fma = product(backend, a, b, "double_buffer", tc.GemmConfig(split_k=1))
    if np.array_equal(got, fma, equal_nan=True):
        return "fma"
    return "bfloat16" if got[0, 0] == NEEDS_24_BITS else "float16"


@both_rungs
@pytest.mark.sanitize
@pytest.mark.parametrize("layout", ["contiguous", "transposed", "stepped", "misaligned"])
def test_float16_parts_of_any_layout(rung, layout):
    backend, version = rung
    a, b = random((2, 72, 204), np.float32, 1), random((204, 77), np.float32, 2)
    check_product(backend, LAYOUTS[layout](a), LAYOUTS[layout](b), version=version, config=HALVES)


@both_rungs
@pytest.mark.parametrize("shape", [(9, 20, 2056), (3800, 8, 24), (70, 3, 5)])
def test_long_many_and_short_lines(rung, shape):
    (backend, version), (a, b) = rung, operands(*shape)
    check_product(backend, np.asfortranarray(a), b, version=version, config=HALVES)


@both_rungs
@pytest.mark.parametrize("fields", [{"split_k": 2}, {"split_k": 1, "swap_operands": True}], ids=str)
def test_the_epilogue_sees_unscaled_sums(rung, fields):
    backend, version = rung
    (a, b), bias = operands(k=300), random(48, np.float32, 3)
    a *= np.exp2(np.arange(-20, 20, dtype=np.float32))[:, None]
    config = tc.GemmConfig(float16_parts=True, **TILE, **fields)
    options = {"alpha": 2.0, "bias": backend.put(bias), "version": version, "config": config}
    for tiny in 0, 1e-30:  # the second makes the sparse column too much for float16
        a[3, 3], b[1:, 5] = tiny, 0
        got = backend.get(tc.gemm(backend.put(a), backend.put(b), **options))
        assert_close(got, 2 * wide(a) @ wide(b) + bias, 2 * sum_slack(a, b))


def lines_of_any_size(a, b):
    a *= np.exp2(np.linspace(-45, 45, len(a)).round(), dtype=np.float32)[:, None]
    b *= np.exp2(np.linspace(45, -45, b.shape[1]).round(), dtype=np.float32)


def one_tiny_element(a, b):
    a[5, 7] = 1e-20


def after_relu_and_padding(a, b):
    a[a < 0], a[-3:], b[4, 4] = 0, 0, 1e-20


def a_tiny_element_that_is_picked_out(a, b):
    a[5, 7], b[:, 9] = 1.2345e-9, np.arange(len(b)) == 7


def gaussian_kernel(a, b):
    a[:] = np.exp(-(np.subtract.outer(3.0 * np.arange(len(a)), np.arange(len(b))) ** 2) / 7)
    b[:, 1::2] = np.eye(len(b))[:, 1 : b.shape[1] : 2]


def a_line_near_the_least_float(a, b):
    a[6] = np.abs(a[6]) * 2.0**-120 + 2.0**-125


def with_element(value):
    return lambda a, b: a.__setitem__((2, 3), value)


@both_rungs
@pytest.mark.parametrize(
    ("change", "kernel"),
    [
        (lines_of_any_size, "float16"),
        (one_tiny_element, "float16"),
        (after_relu_and_padding, "float16"),
        (a_tiny_element_that_is_picked_out, "bfloat16"),
        (gaussian_kernel, "bfloat16"),
        (a_line_near_the_least_float, "bfloat16"),
        (with_element(2.0**33), "bfloat16"),
        *[(with_element(value), "fma") for value in (2.0**40, 1e38, np.inf, np.nan)],
    ],
)
def test_the_quickest_kernel_that_is_accurate_runs(rung, change, kernel):
    a, b = operands()
    change(a, b)
    a[np.abs(a) < 2.0**-126] = 0  # subnormals may flush
    assert kernel_that_ran(*rung, a, b) == kernel


@both_rungs
@settings(max_examples=20)
@given(seed=st.integers(0, 999), spans=st.tuples(*[st.integers(0, 60)] * 2), share=st.floats(0, 1))
def test_every_element_is_accurate_for_any_spread_of_sizes(rung, seed, spans, share):
    rng = np.random.default_rng(seed)
    a, b = operands()
    for x, span in zip((a, b), spans):
        x *= np.exp2(-span * (rng.random(x.shape) < share) * rng.random(x.shape) ** 0.25)
    kernel_that_ran(*rung, a, b)


@both_rungs
def test_only_float16_parts_round_a_product_of_integers(rung):
    (backend, version), (a, b) = rung, operands()
    a[0], b[:, 0] = np.arange(len(b)) == 0, 2049
    a[0] *= 2049
    assert product(backend, a, b, version)[0, 0] == 2049**2 - 1
    config = tc.GemmConfig(float16_parts=False, split_k=1, **TILE)
    assert product(backend, a, b, version, config)[0, 0] == 2049**2


@both_rungs
def test_a_larger_product_keeps_tiny_elements_on_tensor_cores(rung):
    (backend, version), (a, b) = rung, operands(256, 256, 256)
    a[1], a[2, 2] = a[1] * 2.0**-100, 1e-37
    config = tc.GemmConfig(float16_parts=False, split_k=1, **TILE)
    got = product(backend, a, b, version, config)
    assert_close(got, wide(a) @ wide(b), sum_slack(a, b))
    assert (got != product(backend, a, b, "double_buffer", tc.GemmConfig(split_k=1))).any()


@both_rungs
@pytest.mark.sanitize
@pytest.mark.parametrize("fields", [{}, {"float16_parts": True}, {"split_k": 2}], ids=str)
def test_a_matrix_times_its_own_transpose_is_symmetric(rung, fields):
    backend, version = rung
    options = {"version": version, "config": tc.GemmConfig(**TILE, **fields)}
    a, other = random((2, 2, 256, 77), np.float32)
    x = backend.put(a)
    got = backend.get(tc.matmul(x.swapaxes(1, 2), x, **options))
    assert_close(got, wide(a.mT) @ wide(a), sum_slack(a.mT, a))
    np.testing.assert_array_equal(got, got.mT)
    check_product(backend, a.mT, other, **options)  # the same layouts, but two matrices


@both_rungs
def test_a_trace_says_that_the_gpu_decides(rung):
    launches = check_product(rung[0], *operands(), version=rung[1], config=HALVES)
    assert [launch.runs_if for launch in launches if launch.version] == [
        "float16 parts can hold the data",
        "float16 parts cannot hold the data, but bfloat16 parts can",
        "no parts can hold the data",
    ]
    assert launches[0].runs_if is None
    again = check_product(rung[0], *operands(), config=main_launch(launches).config)
    assert [launch.shared_bytes for launch in again] == [launch.shared_bytes for launch in launches]


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize(
    ("shape", "halves"), [((4096,) * 3, True), ((8192, 8192, 128), None), ((512,) * 3, None)]
)
def test_only_large_products_with_a_long_k_try_float16(arch, shape, halves):
    m, n, k = shape
    plan = plan_of(arch, tc.gemm, blank((m, k), "f4"), blank((k, n), "f4"), version="mma")
    assert main_launch(plan.launches).config.float16_parts is halves


def test_other_types_have_no_float16_parts(backend):
    x = backend.put(np.ones((64, 64), np.float16))
    with pytest.raises(tc.ConfigError, match="float16_parts is for float32"):
        tc.gemm(x, x, config=HALVES)
