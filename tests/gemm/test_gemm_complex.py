"""complex64 and complex128 products."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import LAYOUTS, assert_close, random
from support.backend import HAS_GPU, poison
from support.planning import blank, compilable_archs, compile_launch, main_loop_spills, plan_of
from support.products import VERSIONS, main_launch

import tensorcraft as tc

both_dtypes = pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
pytestmark = [] if HAS_GPU else pytest.mark.archs("sm_90")


def operands(dtype, m=35, n=21, k=19):
    return random((m, k), dtype, 1), random((k, n), dtype, 2)


def precise(x):
    return np.asarray(x, np.clongdouble)


def slack(a, b, unit=None):
    unit = unit or (2.0**-20 if a.dtype == np.complex64 else 2.0**-49)
    return unit * (np.abs(a).astype(float) @ np.abs(b).astype(float))


def check(backend, a, b, out=None, function=tc.gemm, unit=None, **options):
    """Multiplies into a poisoned `out` (a NumPy array, for its layout), and returns the trace."""
    want = precise(a) @ precise(b)
    out = backend.put(poison(want.shape, a.dtype) if out is None else out)
    with tc.trace() as launches:
        function(backend.put(a), backend.put(b), out=out, **options)
    assert_close(backend.get(out), want, slack(a, b, unit))
    return launches


def tensor(backend, x):
    return torch.from_numpy(x).to("cpu" if backend.simulated else "cuda")


def host(x):
    return x.detach().resolve_conj().cpu().numpy()


@pytest.mark.long
@pytest.mark.sanitize
@pytest.mark.versions(*VERSIONS, "sliced_k")
def test_every_version(rung):
    backend, version = rung
    dtype = np.complex128 if version == "tensor_core" else np.complex64
    if version != "tensor_core" or "fp64_mma" in backend.features:
        launches = check(backend, *operands(dtype, 70, 37, 45), version=version)
        assert main_launch(launches).version == version


@pytest.mark.long
@pytest.mark.versions("mma", "wgmma")
def test_complex64_as_float16_parts(rung):
    config = tc.GemmConfig(float16_parts=True, block_m=64, block_n=64, split_k=1)
    check(rung[0], *operands(np.complex64, 70, 37, 140), version=rung[1], config=config)


@pytest.mark.long
@pytest.mark.sanitize
@pytest.mark.versions("mma")
@pytest.mark.parametrize(
    ("shape", "fields"),
    [
        ((129, 65, 41), {"block_m": 128, "block_n": 64}),
        ((63, 130, 7), {"block_m": 64, "block_n": 64, "block_k": 16, "stages": 2}),
        ((17, 15, 300), {"block_m": 16, "block_n": 16, "split_k": 3}),
    ],
)
def test_complex128_is_read_in_place(rung, shape, fields):
    (a, b), config = operands(np.complex128, *shape), tc.GemmConfig(**fields)
    for order in np.ascontiguousarray, np.asfortranarray:
        launches = check(rung[0], order(a), order(b), version="mma", config=config)
        assert launches[0].kernel == "complex_gemm_mma"


@pytest.mark.long
@both_dtypes
@pytest.mark.sanitize
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(backend, dtype, layout):
    (a, b), arranged = operands(dtype), LAYOUTS[layout]
    check(backend, arranged(a), arranged(b), arranged(poison((35, 21), dtype)))


@pytest.mark.long
@both_dtypes
def test_broadcast_operands(backend, dtype):
    a, b = random((2, 1, 9, 7), dtype, 1), random((3, 7, 6), dtype, 2)
    check(backend, a, b)
    check(backend, a, b[0])
    check(backend, np.broadcast_to(a[0, 0, :, :1], (9, 7)), np.broadcast_to(b[0, :1], (7, 6)))


@pytest.mark.long
@both_dtypes
@pytest.mark.parametrize("shape", [(4, 5, 0), (0, 5, 3), (6, 7, 0), (6, 7, 1), (2, 70, 33)])
def test_empty_and_thin_products(backend, dtype, shape):
    check(backend, *operands(dtype, *shape))


@pytest.mark.long
def test_vectors(backend):
    a, b = operands(np.complex64)
    for left, right in (a, b[:, 0]), (a[0], b), (a[0], b[:, 0]):
        check(backend, left, right, function=tc.matmul)


@pytest.mark.long
@settings(max_examples=15)
@given(
    shape=st.tuples(*[st.integers(1, 40)] * 3),
    layouts=st.tuples(*[st.sampled_from(list(LAYOUTS.values()))] * 3),
    dtype=st.sampled_from([np.complex64, np.complex128]),
)
def test_any_sizes_and_mix_of_layouts(backend, shape, layouts, dtype):
    arrays = *operands(dtype, *shape), poison(shape[:2], dtype)
    check(backend, *(arranged(x) for arranged, x in zip(layouts, arrays)))


@both_dtypes
@pytest.mark.parametrize(
    ("alpha", "beta", "bias_dtype"),
    [(2, -0.5, None), (0.5 - 2j, 1j, None), (1.0, np.complex64(1 + 2j), np.float32)],
)
def test_alpha_beta_and_bias_in_place(backend, dtype, alpha, beta, bias_dtype):
    (a, b), c, bias = operands(dtype), random((35, 21), dtype, 3), random(21, bias_dtype or dtype)
    want = alpha * precise(a) @ precise(b) + beta * precise(c) + bias
    out = backend.put(c)
    with tc.trace() as launches:
        options = {"alpha": alpha, "beta": beta, "bias": backend.put(bias), "out": out}
        tc.gemm(backend.put(a), backend.put(b), out, **options)
    assert_close(backend.get(out), want, 3 * slack(a, b))
    assert (launches[-1].kernel == "gemm_finish") == np.iscomplexobj(beta)


def test_a_beta_of_zero_never_reads_c(backend):
    (a, b), c = operands(np.complex64), backend.poisoned((35, 21), np.complex64)
    got = tc.gemm(backend.put(a), backend.put(b), c, alpha=1j, beta=0j)
    assert_close(backend.get(got), 1j * precise(a) @ precise(b), slack(a, b))


@pytest.mark.long
def test_linear_and_another_result_dtype(backend):
    x, weight, bias = (random(shape, np.complex64) for shape in [(2, 5, 19), (21, 19), 21])
    got = tc.linear(*map(backend.put, (x, weight, bias)), out_dtype=np.complex128)
    assert got.dtype == np.complex128
    assert_close(backend.get(got), precise(x) @ precise(weight.T) + bias, slack(x, weight.T))


@both_dtypes
def test_nan_and_infinity_stay_in_their_rows(backend, dtype):
    a, b = operands(dtype)
    a[2, 3], a[5, 1] = np.nan, complex(0, np.inf)
    got, others = backend.get(tc.gemm(backend.put(a), backend.put(b))), np.isfinite(a).all(1)
    assert np.isnan(got[2].view(got.real.dtype)).all()
    assert np.isinf(got[5].view(got.real.dtype)).all()
    assert_close(got[others], precise(a[others]) @ precise(b), slack(a[others], b))


@pytest.mark.long
def test_other_precisions(backend):
    if "tf32" in backend.features:
        check(backend, *operands(np.complex64), unit=2.0**-9, precision="tf32", version="mma")
    launches = check(backend, *operands(np.complex128, k=100), unit=2.0**-52, precision="emulated")
    assert "gemm_join_residues" in [launch.kernel for launch in launches]


@pytest.mark.long
@both_dtypes
@pytest.mark.parametrize("order", [np.ascontiguousarray, np.asfortranarray])
def test_conjugate_views(backend, dtype, order):
    a, b = operands(dtype)
    plain = [tensor(backend, order(x)) for x in (a, b)]
    for x, y in itertools.product(*((x, x.conj()) for x in plain)):
        assert_close(host(tc.gemm(x, y)), precise(host(x)) @ precise(host(y)), slack(a, b))


@pytest.mark.long
def test_a_conjugate_view_as_c(backend):
    a, b, c = (tensor(backend, x) for x in (*operands(np.complex128), random((35, 21), "c16")))
    got = tc.gemm(a, b, c.conj(), beta=2.0, bias=c[0].conj())
    torch.testing.assert_close(got, a @ b + 2 * c.conj() + c[0].conj())
    want = a @ b + c.conj()
    torch.testing.assert_close(tc.gemm(a, b, c.conj(), beta=1.0, out=c), want)
    with pytest.raises(ValueError, match="conjugated"):
        tc.gemm(a, b, out=c.conj())


GRADIENT_CASES = {
    "gemm": (
        lambda a, b, c: tc.gemm(a, b, c, alpha=0.5 - 2j, beta=1 + 1j),
        lambda a, b, c: (0.5 - 2j) * a @ b + (1 + 1j) * c,
        [(9, 7), (7, 6), (9, 6)],
    ),
    "linear": (tc.linear, torch.nn.functional.linear, [(2, 9, 7), (6, 7), (6,)]),
    "batches": (tc.matmul, torch.matmul, [(2, 1, 9, 7), (3, 7, 6)]),
    "vector": (tc.matmul, torch.matmul, [(7,), (7, 6)]),
    "views": (
        lambda a, b: tc.gemm(a.mH, b).conj(),
        lambda a, b: (a.mH @ b).conj(),
        [(7, 9), (7, 6)],
    ),
    "real c": (
        lambda a, b, c: tc.gemm(a, b, c.real, beta=2 - 1j, bias=c[0].imag),
        lambda a, b, c: a @ b + (2 - 1j) * c.real + c[0].imag,
        [(9, 7), (7, 6), (1, 6)],
    ),
}


@pytest.mark.long
@pytest.mark.parametrize("name", GRADIENT_CASES)
def test_gradients_are_pytorch_s(backend, name):
    ours, theirs, shapes = GRADIENT_CASES[name]
    inputs = [tensor(backend, random(x, "c16", i)).requires_grad_() for i, x in enumerate(shapes)]
    grad = tensor(backend, random(theirs(*inputs).shape, "c16", 9))
    want = torch.autograd.grad(theirs(*inputs), inputs, grad)
    for _ in range(4):  # repeated gradients take shorter ways
        torch.testing.assert_close(torch.autograd.grad(ours(*inputs), inputs, grad), want)


def test_vjp_needs_no_conjugate_views(backend):
    x, weight, bias, g = (random(shape, np.complex64) for shape in [(9, 7), (6, 7), 6, (9, 6)])
    _, pullback = tc.vjp(tc.linear, *map(backend.put, (x, weight, bias)))
    for got, want in zip(pullback(backend.put(g)), (g @ weight.conj(), g.T @ x.conj(), g.sum(0))):
        assert got.dtype == np.complex64
        assert_close(backend.get(got), want, 2e-5)


@pytest.mark.long
def test_a_second_derivative_is_refused(backend):
    a, b = (tensor(backend, x).requires_grad_() for x in operands(np.complex128))
    (da,) = torch.autograd.grad(tc.gemm(a, b).abs().sum(), a, create_graph=True)
    with pytest.raises(RuntimeError, match="gradients of gradients"):
        da.abs().sum().backward()


@pytest.mark.long
def test_compiled_and_mapped(backend):
    a, b = (tensor(backend, x).requires_grad_() for x in operands(np.complex128))
    compiled = torch.compile(
        lambda a, b: tc.gemm(a.conj(), b, alpha=2j), backend="aot_eager", fullgraph=True
    )
    got, want = compiled(a, b), 2j * a.conj() @ b
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(*(torch.autograd.grad(x, (a, b), want) for x in (got, want)))
    torch.testing.assert_close(torch.vmap(lambda x: tc.matmul(x, b))(a.conj()), a.conj() @ b)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda z, x: tc.gemm(z, x), "a is complex64 and b is float32"),
        (lambda z, x: tc.gemm(x, x, alpha=1j), "alpha is complex, but a and b are float32"),
        (lambda z, x: tc.gemm(x, x, z, beta=1.0), "c is complex"),
        (lambda z, x: tc.linear(x, x, z[0]), "bias is complex"),
        (lambda z, x: tc.gemm(x, x, epilogue=tc.Epilogue("acc * z", z=z)), "z is complex"),
        (lambda z, x: tc.gemm(x, x, out=z), "float32 cannot be complex64"),
        (lambda z, x: tc.gemm(z, z, out=x), "complex64 cannot be float32"),
        (lambda z, x: tc.gemm(z, z, activation="relu"), "activation is for real operands"),
        (lambda z, x: tc.gemm(z, z, epilogue=tc.Epilogue("acc")), "epilogue is for real"),
        (lambda z, x: tc.gemm(z, z, scale_a=2.0), "scale_a is for real"),
        (lambda z, x: tc.gemm(z, z, saturate=True), "saturate is for real"),
        (lambda z, x: tc.gemm(z, z, precision="emulated"), "these are complex64"),
    ],
)
def test_misuse(backend, misuse, message):
    with pytest.raises(TypeError, match=message):
        misuse(*(backend.put(np.ones((8, 8), dtype)) for dtype in (np.complex64, np.float32)))


@pytest.mark.gpu
@both_dtypes
def test_large_products(dtype):
    import cupy

    a, b = map(cupy.asarray, operands(dtype, 2100, 1531, 1030))
    got = tc.gemm(a, b, out=cupy.full((2100, 1531), np.nan, dtype))
    a, b = a.astype(np.complex128), b.astype(np.complex128)
    assert (abs(got - a @ b) <= 8 * np.finfo(dtype).eps * (abs(a) @ abs(b))).all()


def test_large_products_use_tensor_cores():
    z = blank((4096, 4096), np.complex64)
    main = main_launch(plan_of("sm_90", tc.gemm, z, z).launches)
    assert (main.version, main.config.float16_parts) == ("wgmma", True)
    z = blank((2048, 2048), np.complex128)
    plan = plan_of("sm_90", tc.gemm, z.T, z)
    assert ([launch.version for launch in plan.launches], plan.scratch_bytes) == (["mma"], ())


@pytest.mark.parametrize("warp", [(32, 16), (16, 32), (64, 32)])
def test_complex128_tiles_that_would_spill_sums_are_refused(warp):
    """NVRTC 13.0 builds the first into a kernel that gives wrong sums on a GPU."""
    z = blank((256, 256), np.complex128)
    config = tc.GemmConfig(block_m=128, block_n=64, block_k=16, warp_m=warp[0], warp_n=warp[1])
    with pytest.raises(tc.ConfigError, match="registers"):
        plan_of("sm_90", tc.gemm, z, z, version="mma", config=config)


def test_only_the_smaller_operand_is_expanded():
    weight, x = blank((8192, 8192), np.complex64), blank((2, 8192), np.complex64)
    assert sum(plan_of("sm_90", tc.linear, x, weight).scratch_bytes) < weight.nbytes / 50


@pytest.mark.long
@pytest.mark.parametrize(
    "arch", [x for x in ("sm_75", "sm_80", "sm_90") if x in compilable_archs()]
)
def test_it_compiles_cleanly(arch):
    z = blank((2048, 2048), np.complex128)
    for launch in plan_of(arch, tc.gemm, z, z, alpha=1j).launches:
        assert main_loop_spills(compile_launch(arch, launch)) == [], launch.kernel.name
