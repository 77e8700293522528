"""Products with a quantized weight, element by element against float64."""

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
from support.arrays import LAYOUTS, assert_close, random
from support.backend import bfloat16
from support.planning import plan_of

import tensorcraft as tc

from .weights import KINDS, check_product, exact_product, planned_layer, random_saved, random_weight

float16 = np.dtype("float16")
HOPPER = pytest.mark.archs("sm_90")
long = pytest.mark.long


def tile(m, n, k, **others):
    return tc.GemmConfig(block_m=m, block_n=n, block_k=k, **others)


@pytest.mark.sanitize
@pytest.mark.parametrize("tokens", [3, 45])
def test_a_ragged_layer(backend, tokens):
    weight, values = random_weight(backend, "int4", (75, 1160))
    launches = check_product(backend, random((tokens, 1160), bfloat16), weight, values)
    usual = "wgmma" if backend.arch == tc.CudaArch.SM_90 else "mma"
    assert launches[0].kernel == f"quantized_linear_{'sliced_k' if tokens == 3 else usual}"


@long
@HOPPER
@pytest.mark.parametrize("dtype", [float16, bfloat16], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_every_code_has_its_exact_value(backend, kind, dtype):
    weight, values = random_weight(backend, kind, (48, 64), 32, dtype)
    x, config = backend.put(np.eye(64, dtype=dtype)), tile(16, 16, 512)
    got = backend.get(tc.linear(x, weight, version="sliced_k", config=config))
    assert np.array_equal(got, values.T.astype(dtype))


CONFIGS = [
    ("sliced_k", "int4", 64, tile(64, 16, 512, cluster_k=2, stages=3)),
    ("sliced_k", "int8", 256, tile(64, 8, 512, split_k=2)),
    ("sliced_k", "int4", 16, tile(32, 32, 1024)),
    ("wgmma", "int4", 128, tile(256, 128, 128)),
    ("wgmma", "fp8", 64, tile(64, 32, 256, cluster_k=2, split_k=2)),
    ("wgmma", "mxfp4", 32, tile(128, 16, 128, ping_pong=True, cluster_m=2)),
    ("wgmma", "int4", 16, tile(128, 32, 128, stream_k=True)),
    ("mma", "int8", 32, tile(128, 32, 256, warp_m=64, split_k=2)),
]


@long
@HOPPER
@pytest.mark.sanitize
@pytest.mark.parametrize(("version", "kind", "group", "config"), CONFIGS, ids=lambda x: str(x)[:8])
def test_configs(backend, version, kind, group, config):
    for tokens, shape in (37, (270, 1288)), (1, (8, 8)):
        weight, values = random_weight(backend, kind, shape, group, float16)
        x = random((tokens, shape[1]), float16)
        check_product(backend, x, weight, values, version=version, config=config)


@long
@HOPPER
@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("version", "kind", "config"),
    [
        ("wgmma", "int4", tile(128, 32, 64)),
        ("wgmma", "int8", tile(256, 16, 128, split_k=2)),
        ("mma", "mxfp4", tile(128, 16, 128, split_k=2)),
    ],
)
def test_summing_down_the_rows(backend, version, kind, config):
    weight, values = random_weight(backend, kind, (328, 300), 32)
    x = random((21, 328), bfloat16)
    check_product(backend, x, weight, values, tc.matmul, version=version, config=config)


@long
@pytest.mark.sanitize
@pytest.mark.archs("sm_70")
@pytest.mark.parametrize(
    ("kind", "dtype", "function"), [("int4", float16, tc.linear), ("fp8", bfloat16, tc.matmul)]
)
def test_before_mma(backend, kind, dtype, function):
    weight, values = random_weight(backend, kind, (152, 152), 48, dtype)
    check_product(backend, random((9, 152), dtype), weight, values, function)


@long
@HOPPER
def test_x_may_have_another_dtype(backend):
    weight, values = random_weight(backend, "int4", (40, 136), 128, float16)
    check_product(backend, random((3, 136), np.float32), weight, values)
    rounded = backend.get(weight.dequantize(bfloat16)).astype(np.float64)
    assert np.all(abs(rounded - values) <= 2**-7 * abs(values))
    check_product(backend, random((3, 136), bfloat16), weight, rounded)


@HOPPER
@hypothesis.given(st.integers(1, 70), st.integers(1, 200), st.integers(17, 170))
@hypothesis.settings(max_examples=12)
def test_any_sizes(backend, tokens, rows, eighths):
    weight, values = random_weight(backend, "int4", (rows, 8 * eighths))
    x = random((tokens, 8 * eighths), bfloat16)
    check_product(backend, x, weight, values, version="sliced_k", config=tile(16, 8, 2048))


@long
@HOPPER
def test_layouts_of_x(backend):
    weight, values = random_weight(backend, "int4", (75, 133))
    x, config = random((2, 3, 133), bfloat16), tile(16, 8, 2048)
    for view in *(layout(x) for layout in LAYOUTS.values()), x[0, 0], x.swapaxes(0, 1):
        check_product(backend, view, weight, values, version="sliced_k", config=config)


@long
@HOPPER
@pytest.mark.parametrize("tokens", [5, 40])
def test_epilogues(backend, tokens):
    weight, values = random_weight(backend, "int4", (72, 256))
    x, bias = random((tokens, 256), bfloat16), random(72, bfloat16, 1)
    c = random((tokens, 72), np.float32, 2)
    sums, slack = exact_product(x, values.T)
    out = backend.put(c.copy())
    options = {"c": out, "out": out, "alpha": 0.5, "beta": 2, "activation": "relu"}
    tc.linear(backend.put(x), weight, backend.put(bias), **options)
    want = np.maximum(0.5 * sums + 2 * c.astype("d") + bias.astype("d"), 0)
    assert_close(backend.get(out), want, slack + 1e-6)


@HOPPER
@pytest.mark.sanitize
def test_reordered_columns_and_the_gradient(backend):
    weight, values = random_weight(backend, "int4", (72, 200), shuffled=True)
    x, grad = random((2, 3, 200), bfloat16), random((2, 3, 72), bfloat16, 1)
    y, pullback = tc.vjp(tc.linear, backend.put(x), weight)
    assert_close(backend.get(y), *exact_product(x, values.T))
    dx, none = pullback(backend.put(grad))
    assert none is None
    assert_close(backend.get(dx), *exact_product(grad, values))


@HOPPER
def test_nan_stays_in_its_row_or_column(backend):
    saved = random_saved("int4", (75, 1160))
    saved["scales"][7, 9] = np.nan
    weight = tc.QuantizedWeight.from_dict(saved).moved(backend.put)
    for tokens in 3, 45:
        x = random((tokens, 1160), bfloat16)
        x[1, -1] = np.nan
        want = np.zeros((tokens, 75), bool)
        want[1], want[:, 7] = True, True
        assert np.array_equal(np.isnan(backend.get(tc.linear(backend.put(x), weight))), want)


@long
@HOPPER
def test_empty_products(backend):
    for tokens, rows, columns in (0, 8, 32), (4, 0, 32), (4, 8, 0):
        weight, values = random_weight(backend, "int4", (rows, columns))
        check_product(backend, random((tokens, columns), bfloat16), weight, values)


@pytest.mark.parametrize("arch", ["sm_70", "sm_86", "sm_90", "sm_120"])
@pytest.mark.parametrize("tokens", [1, 16, 17, 33, 4096])
def test_no_dequantized_copy_is_made(arch, tokens):
    _, (x, weight), _ = planned_layer(tokens, dtype=float16, side=4096)
    for function in tc.linear, tc.matmul:
        plan = plan_of(arch, function, x, weight)
        assert plan.launches[0].kernel.name.startswith("quantized_linear_")
        assert sum(plan.scratch_bytes) < weight.nbytes


X = np.zeros((4, 256), bfloat16)


@HOPPER
@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda x, w: tc.linear(x[:, :200], w), ValueError, r"\(4, 200\).*\(8, 256\)"),
        (lambda x, w: tc.linear(x.view("i1")[:, :256], w), TypeError, "x is int8"),
        (lambda x, w: tc.linear(w, x), TypeError, "can only be the second"),
        (lambda x, w: tc.linear(x, w, precision="tf32"), TypeError, "the weight is quantized"),
        (lambda x, w: tc.linear(x, w, version="naive"), tc.ConfigError, "use one of auto"),
        (lambda x, w: tc.matmul(x[:, :8], w, version="sliced_k"), tc.ConfigError, "as tc.linear"),
        (lambda x, w: tc.linear(x, w.moved(lambda x: x[1:])), ValueError, "data has shape"),
        (
            lambda x, w: tc.linear(x, w, version="wgmma", config=tile(64, 8, 64)),
            tc.ConfigError,
            "block_k is 64, but must be divisible by 128",
        ),
        (
            lambda x, w: tc.linear(x, w, config=tc.GemmConfig(swap_operands=False)),
            tc.ConfigError,
            "block_m must run along the quantized weight",
        ),
    ],
)
def test_misuse(backend, misuse, error, message):
    weight, _ = random_weight(backend, "int4", (8, 256))
    with pytest.raises(error, match=message):
        misuse(backend.put(X), weight)


@HOPPER
def test_experts_are_multiplied_one_at_a_time(backend):
    weight, values = random_weight(backend, "int4", (3, 75, 1160))
    x = random((3, 1160), bfloat16)
    check_product(backend, x, weight[-2], values[1])
    with pytest.raises(ValueError, match=r"shape \(3, 75, 1160\).*weight\[i\]"):
        tc.linear(backend.put(x), weight)
