"""Products in tc.batch_invariant(). Wide results show every bit of the sums."""

import numpy as np
import pytest
from invariant_support import assert_same_bits, check_rows, run
from support.arrays import LAYOUTS, assert_close, random
from support.backend import bfloat16, e4m3

import tensorcraft as tc

SMALL = [(130, 72, 512, (1, 20))]
LARGE = [
    pytest.param(4200, n, k, (1, 5, 16, 48, 200, 1100), marks=pytest.mark.gpu)
    for n, k in ((4096, 4096), (1000, 11000))
]
sizes = pytest.mark.parametrize(("m", "n", "k", "counts"), SMALL + LARGE)
few_sizes = pytest.mark.parametrize(("m", "n", "k", "counts"), SMALL + LARGE[:1])


def assert_product(got, x, weight, error=2e-5):
    x, weight = x[:40].astype("f8"), weight.astype("f8")
    assert_close(got[:40], x @ weight.T, error * (np.abs(x) @ np.abs(weight).T))


@sizes
def test_16_bit_rows(backend, m, n, k, counts):
    x, weight = random((m, k), bfloat16), random((n, k), bfloat16, 1)
    placed = backend.put(weight)
    got = check_rows(
        lambda rows: run(backend, tc.linear, x[rows], placed, out_dtype="float32"), m, counts
    )
    assert_product(got, x, weight)


@pytest.mark.long
@pytest.mark.parametrize("k", [512, 200])
def test_tiles_change_no_bit_but_a_split_would(backend, k):
    """Small batches need not get different tiles by themselves."""
    x, weight = (backend.put(random((n, k), bfloat16, n)) for n in (130, 72))
    want = run(backend, tc.linear, x, weight, out_dtype="float32")
    for block_m, block_n, swap in (128, 128, False), (64, 16, True):
        config = tc.GemmConfig(block_m=block_m, block_n=block_n, swap_operands=swap)
        got = run(backend, tc.linear, x, weight, out_dtype="float32", config=config)
        assert_same_bits(got, want)
    split = tc.linear(x, weight, out_dtype="float32", config=tc.GemmConfig(split_k=2))
    assert (backend.get(split) != want).mean() > 0.1


@pytest.mark.long
@few_sizes
@pytest.mark.parametrize("kind", ["float16", "float64", "tf32", "e4m3"])
def test_other_types(backend, kind, m, n, k, counts):
    dtype = {"tf32": "float32", "e4m3": e4m3}.get(kind, kind)
    options = {"tf32": {"precision": "tf32"}, "float64": {}}.get(kind, {"out_dtype": "float32"})
    x, weight = random((m, k), dtype), random((n, k), dtype, 1)
    placed = backend.put(weight)
    got = check_rows(lambda rows: run(backend, tc.linear, x[rows], placed, **options), m, counts)
    assert_product(got, x, weight, 2e-3 if kind in ("tf32", "e4m3") else 2e-5)


@few_sizes
def test_float32_rows_ignore_the_range_of_the_others(backend, m, n, k, counts):
    x, weight = random((m, k), "float32"), random((n, k), "float32", 1)
    x[-1, :3] = np.nan, 1e38, 1e-36
    placed = backend.put(weight)
    got = check_rows(lambda rows: run(backend, tc.linear, x[rows], placed), m, counts)
    assert_product(got, x, weight, 2e-6)


@pytest.mark.long
@few_sizes
def test_an_epilogue_with_several_products(backend, m, n, k, counts):
    """A compiler may fuse either product of a * b + c * d with the sum."""
    x, weight = random((m, k), bfloat16), backend.put(random((n, k), bfloat16, 1))
    gain, shift, row = random(n, "f4", 2), random((m, n), "f4", 3), random((m, 1), "f4", 4)

    def function(rows):
        arrays = {"gain": gain, "shift": shift[rows], "row": row[rows]}
        epilogue = tc.Epilogue(
            "gelu(acc * 0.03 + gain * gain) * gain + shift * row + row * 0.3",
            **{name: backend.put(array) for name, array in arrays.items()},
        )
        return run(backend, tc.linear, x[rows], weight, epilogue=epilogue, out_dtype="float32")

    assert np.isfinite(check_rows(function, m, counts)).all()


@pytest.mark.long
@pytest.mark.sanitize
def test_layouts_and_batch_axes(backend):
    x, weight = random((3, 9, 203), bfloat16), random((40, 203), bfloat16, 1)
    want = run(backend, tc.linear, x, weight, out_dtype="float32")
    assert_product(want[1], x[1], weight)
    for name in "transposed", "misaligned":
        got = run(backend, tc.linear, LAYOUTS[name](x[2]), weight, out_dtype="float32")
        assert_same_bits(got, want[2])
    assert_same_bits(run(backend, tc.matmul, weight, x[1, 4], out_dtype="float32"), want[1, 4])
    each = np.stack([weight.T] * 3)
    assert_same_bits(run(backend, tc.gemm, x, each, out_dtype="float32"), want)


@pytest.mark.parametrize("kind", ["int4", pytest.param("mxfp4", marks=pytest.mark.long)])
@few_sizes
def test_quantized_weights(backend, kind, m, n, k, counts):
    x = random((m, k), bfloat16)
    weight = tc.quantize_weight(backend.put(random((n, k), bfloat16, 1)), kind)
    got = check_rows(
        lambda rows: run(backend, tc.linear, x[rows], weight, out_dtype="float32"), m, counts
    )
    assert_product(got, x, backend.get(weight.dequantize()))


@pytest.mark.long
@few_sizes
def test_pruned_weights(backend, m, n, k, counts):
    x, weight = random((m, k), bfloat16), tc.prune(backend.put(random((n, k), bfloat16, 1)))
    got = check_rows(
        lambda rows: run(backend, tc.linear, x[rows], weight, out_dtype="float32"), m, counts
    )
    assert_product(got, x, backend.get(weight.to_dense()))


@pytest.mark.long
@few_sizes
def test_gated_linear_fused_or_not_and_in_training(backend, m, n, k, counts):
    x = random((m, k), bfloat16)
    gate, up = ((random((n, k), "f4", seed) * k**-0.5).astype(bfloat16) for seed in (1, 2))
    weights = backend.put(gate), backend.put(up)
    got = check_rows(lambda rows: run(backend, tc.gated_linear, x[rows], *weights), m, counts)
    first, second = (x[:40].astype("f8") @ weight.astype("f8").T for weight in (gate, up))
    assert_close(got[:40], first / (1 + np.exp(-first)) * second, 1e-3)
    if backend.arch == tc.CudaArch.SM_90:
        assert_same_bits(run(backend, tc.gated_linear, x, *weights, version="wgmma"), got)
    trained = run(backend, lambda *arrays: tc.vjp(tc.gated_linear, *arrays)[0], x[:20], *weights)
    assert_same_bits(trained, got[:20])


@pytest.mark.long
@pytest.mark.parametrize("kind", [None, "int4"])
@pytest.mark.parametrize(
    ("tokens", "hidden", "inner", "counts"),
    [(150, 128, 128, (1,)), pytest.param(3000, 2048, 768, (1, 7, 64, 600), marks=pytest.mark.gpu)],
)
def test_moe(backend, kind, tokens, hidden, inner, counts):
    x, shares = random((tokens, hidden), bfloat16), random((tokens, 2), "f4", 3)
    experts = np.random.default_rng(0).integers(0, 4, (tokens, 2), "int32")
    shapes = (4, 2 * inner, hidden), (4, hidden, inner)
    weights = [backend.put((random(x, "f4", 1) * x[2] ** -0.5).astype(bfloat16)) for x in shapes]
    if kind:
        weights = [tc.quantize_weight(weight, kind) for weight in weights]

    def function(rows, operation=tc.moe):
        return run(backend, operation, x[rows], *weights, experts[rows], shares[rows])

    got = check_rows(function, tokens, counts)
    assert_same_bits(function(slice(None), lambda *arrays: tc.vjp(tc.moe, *arrays)[0]), got)
    gate_up, down = (backend.get(w.dequantize() if kind else w).astype("f8") for w in weights)
    want = np.zeros(hidden)
    for expert, share in zip(experts[0], shares[0]):
        gate, up = np.split(gate_up[expert] @ x[0].astype("f8"), 2)
        want += share * down[expert] @ (gate / (1 + np.exp(-gate)) * up)
    assert_close(got[0], want, 0.03)


@pytest.mark.long
@pytest.mark.parametrize("dtype", [bfloat16, "float32"])
@pytest.mark.parametrize(
    ("size", "n", "k"), [(100, 40, 200), pytest.param(1500, 1024, 2040, marks=pytest.mark.gpu)]
)
def test_grouped_gemm(backend, dtype, size, n, k):
    a, b = random((3 * size, k), dtype), random((3, k, n), dtype, 1)
    whole = run(backend, tc.grouped_gemm, a, b, np.arange(4, dtype="int32") * size)
    assert_product(whole[size:], a[size:], b[1].T)
    some = [5, size + 70, size + 71]
    got = run(backend, tc.grouped_gemm, a[some], b, np.array([0, 1, 3, 3], "int32"))
    assert_same_bits(got, whole[some])
