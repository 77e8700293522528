"""grouped_gemm and moe with quantized weights, against the saved form's exact values."""

import numpy as np
import pytest
import torch
from experts_support import assert_near, assert_product, exact_moe, layer, starts_of
from hypothesis import given, settings
from hypothesis import strategies as st
from quantized.weights import KINDS, decoded, mapped, random_saved, random_weight
from support.arrays import random
from support.backend import bfloat16
from support.planning import (
    blank,
    compilable_archs,
    compile_launch,
    main_loop_spills,
    plan_of,
    planning,
)

import tensorcraft as tc
from bench import measure
from bench.groups.experts import quantized_moe_case
from bench.results import CaseResult

on_hopper = pytest.mark.archs("sm_90")
# Both sides of an instruction's width and of a tile's height. The first two rows are in no group.
STARTS = 2 + starts_of([1, 0, 16, 17, 33, 129])
SMALL = tc.GroupedConfig(block_m=32, block_n=128)


def check_product(backend, weight, values, is_swapped, starts=STARTS, dtype=bfloat16, **options):
    """Returns the launch of the product."""
    if is_swapped:
        weight, values = weight.swapaxes(1, 2), values.swapaxes(1, 2)
    assert weight.shape == values.shape
    a = random((starts[-1] + 3, values.shape[1]), dtype)
    out = backend.poisoned((len(a), values.shape[2]), dtype)
    with tc.trace() as launches:
        tc.grouped_gemm(backend.put(a), weight, backend.put(starts), out=out, **options)
    assert_product(backend.get(out), a, values.astype(dtype), starts)
    return next((x for x in launches if x.kernel.startswith("grouped_quantized")), None)


@pytest.mark.sanitize
@pytest.mark.parametrize("is_swapped", [False, True])
def test_products(backend, is_swapped):
    weights = random_weight(backend, "int4", (6, 136, 264))
    launch = check_product(backend, *weights, is_swapped, config=SMALL)
    assert launch.version == ("wgmma" if backend.arch == tc.CudaArch.SM_90 else "mma")


@on_hopper
@pytest.mark.long
@pytest.mark.parametrize(
    ("kind", "is_swapped", "dtype", "version", "fields"),
    [
        ("int4", True, bfloat16, "wgmma", {"block_m": 128, "block_n": 256}),
        ("mxfp4", False, bfloat16, "wgmma", {"block_m": 32, "block_n": 256, "cluster": 2}),
        ("fp8", True, np.float16, "wgmma", {"block_m": 16, "block_n": 64, "ping_pong": True}),
        ("int8", True, np.float16, "mma", {"block_m": 128}),
        ("int4", True, np.float16, "tensor_core", {}),
        ("int4", False, np.float16, "tensor_core", {}),
        ("mxfp4", True, np.float32, "double_buffer", {}),
        ("int8", False, np.float64, "double_buffer", {}),
    ],
)
def test_kinds_versions_and_tiles(backend, kind, is_swapped, dtype, version, fields):
    if version == "wgmma" and backend.arch != tc.CudaArch.SM_90:
        pytest.skip("needs sm_90")
    weights = random_weight(backend, kind, (6, 136, 264), 64)
    options = {"version": version, "config": tc.GroupedConfig(**fields)}
    launch = check_product(backend, *weights, is_swapped, dtype=dtype, **options)
    assert launch.version == version
    assert {name: getattr(launch.config, name) for name in fields} == fields


@pytest.mark.long
def test_any_sizes(backend):
    @settings(max_examples=12, deadline=None, derandomize=True, database=None)
    @given(
        st.lists(st.integers(0, 40), min_size=1, max_size=4),
        st.sampled_from([0, 1, 63, 64, 65, 136]),
        st.sampled_from([0, 7, 127, 128, 129]),
        st.booleans(),
    )
    def check(sizes, rows, columns, is_swapped):
        weights = random_weight(backend, "int4", (len(sizes), rows, columns))
        check_product(backend, *weights, is_swapped, starts_of(sizes), config=SMALL)

    check()


@pytest.mark.parametrize("is_swapped", [False, True])
def test_a_nan_stays_in_its_group(backend, is_swapped):
    """Tiles overhang a matrix of three bands, towards the next one."""
    saved = random_saved("int4", (6, 136, 264))
    saved["scales"][1::2] = np.nan
    weight = tc.QuantizedWeight.from_dict(mapped(saved, backend.put))
    check_product(backend, weight, decoded(saved), is_swapped, config=SMALL)


@on_hopper
@pytest.mark.parametrize("is_swapped", [False, True])
def test_reordered_columns(backend, is_swapped):
    weights = random_weight(backend, "int4", (6, 136, 264), shuffled=True)
    check_product(backend, *weights, is_swapped, config=SMALL)


@pytest.mark.long
def test_operands_stored_by_columns(backend):
    weight, values = random_weight(backend, "int4", (6, 136, 264))
    a = random((264, 200), bfloat16).T
    out = backend.poisoned((136, 200), bfloat16).T
    b, starts = weight.swapaxes(-1, -2), backend.put(STARTS)
    tc.grouped_gemm(backend.put(a), b, starts, out=out, config=SMALL)
    assert_product(backend.get(out), a, values.swapaxes(1, 2).astype(bfloat16), STARTS)


@pytest.mark.long
@pytest.mark.archs("sm_80")
def test_one_column_in_steps_that_threads_share_unevenly(backend):
    config = tc.GroupedConfig(block_m=16, block_n=128, block_k=192)
    weights = random_weight(backend, "int8", (6, 1, 264))
    check_product(backend, *weights, False, version="mma", config=config)


@pytest.mark.long
@pytest.mark.parametrize("version", ["wgmma", "mma"])
@pytest.mark.parametrize("is_swapped", [False, True])
def test_products_have_no_races(version, is_swapped):
    saved = random_saved("int4", (6, 264, 392))
    values = decoded(saved).astype(bfloat16)
    a = random((STARTS[-1], values.shape[1 + is_swapped]), bfloat16)
    config = tc.GroupedConfig(block_m=32, block_n=128, stages=2)
    with tc.simulate("sm_90", races=True):
        weight = tc.QuantizedWeight.from_dict(saved)
        if is_swapped:
            weight, values = weight.swapaxes(1, 2), values.swapaxes(1, 2)
        got = tc.grouped_gemm(a, weight, STARTS, version=version, config=config)
    assert_product(got, a, values, STARTS)


def quantized_layer(backend, inner, kinds=("int4", "int4"), shuffled=False):
    """moe's arguments, and arrays of their values."""
    arrays = layer(21, 5, 136, inner, 3, bfloat16)
    arrays[3][0] = -1, 5, 2
    arguments = list(map(backend.put, arrays))
    for i, kind in enumerate(kinds, 1):
        saved = random_saved(kind, arrays[i].shape, shuffled=shuffled, seed=i)
        if kind != "mxfp4":
            saved["scales"] /= 8
        arguments[i] = tc.QuantizedWeight.from_dict(mapped(saved, backend.put))
        arrays[i] = decoded(saved).astype(bfloat16)
    return arguments, arrays


@pytest.mark.long
@pytest.mark.sanitize
@pytest.mark.parametrize("inner", [192, 72])
def test_moe(backend, inner):
    arguments, arrays = quantized_layer(backend, inner, ("int4", "int8"))
    out = backend.poisoned(arrays[0].shape, bfloat16)
    with tc.trace() as launches:
        tc.moe(*arguments, out=out, config=tc.GroupedConfig(block_m=16, block_n=256))
    assert_near(backend.get(out), exact_moe(arrays)[0], bfloat16)
    is_fused = backend.arch == tc.CudaArch.SM_90 and inner % 64 == 0
    assert any(x.kernel == "grouped_gate" for x in launches) != is_fused


@pytest.mark.long
def test_moes_gradients(backend):
    arguments, arrays = quantized_layer(backend, 72, shuffled=True)
    grad = random(arrays[0].shape, bfloat16, 9)
    result, pullback = tc.vjp(tc.moe, *arguments)
    dx, *others, d_weights = pullback(backend.put(grad))
    assert others == [None] * 3
    wanted = exact_moe(arrays, grad)
    for got, place in (result, 0), (dx, 1), (d_weights, 4):
        assert_near(backend.get(got), wanted[place], bfloat16)


@on_hopper
@pytest.mark.long
@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])
def test_pytorch(backend, is_compiled):
    torch.manual_seed(0)
    with torch.device("cpu" if backend.simulated else "cuda"):
        x, grad = torch.randn(21, 136, requires_grad=True), torch.randn(21, 144).bfloat16()
        shapes = (5, 144, 136), (5, 136, 72)
        first, second = (tc.quantize_weight(torch.randn(s).bfloat16() / 8, "int4") for s in shapes)
        choices = torch.randint(5, (21, 3)), torch.rand(21, 3).bfloat16()
        starts = torch.tensor([0, 4, 4, 9, 20, 21])

    def function(x, first, second):
        with torch.autocast(x.device.type, torch.bfloat16):
            mixed = tc.moe(x, first, second, *choices)
        return tc.grouped_gemm(mixed, first.swapaxes(1, 2), starts)

    want = function(x, first.dequantize(), second.dequantize())
    wanted = want, *torch.autograd.grad(want, x, grad)
    if is_compiled:
        torch.compiler.reset()
        function = torch.compile(function, fullgraph=True, backend="aot_eager")
    for _ in range(3):  # the third replays what the second recorded
        got = function(x, first, second)
        for ours, dense in zip((got, *torch.autograd.grad(got, x, grad)), wanted):
            torch.testing.assert_close(ours, dense, rtol=0, atol=dense.abs().max().item() / 128)


@pytest.mark.long
def test_the_benchmarks_case_agrees_with_its_reference():
    case = quantized_moe_case(21, (5, 136, 72, 3))
    torch.manual_seed(0)
    result = CaseResult(case.name)
    with tc.simulate("sm_90"):
        measure.checked_calls(case, case.make_inputs("cpu"), result)
    assert result.failures == []
    assert any("grouped_quantized" in launch for launch in result.launches)


@on_hopper
def test_misuse(backend):
    (x, gate_up, down, *choices), arrays = quantized_layer(backend, 72)
    starts = backend.put(starts_of([1] * 5))
    swapped, narrow = gate_up.swapaxes(1, 2), tc.GroupedConfig(block_k=64)
    for error, message, call in [
        (ValueError, "agree on K", lambda: tc.grouped_gemm(x, gate_up, starts)),
        (ValueError, "groups, K, N", lambda: tc.grouped_gemm(x, down[0], starts)),
        (ValueError, "has 5 groups", lambda: tc.grouped_gemm(x, down, starts[1:])),
        (TypeError, "a is int16", lambda: tc.grouped_gemm(x.view("i2"), down, starts)),
        (ValueError, "only 1 and 2", lambda: down.swapaxes(0, 1)),
        (ValueError, "only one with experts", lambda: down[0].swapaxes(0, 1)),
        (TypeError, "SwappedWeight", lambda: tc.linear(x, swapped)),
        (TypeError, "down is not", lambda: tc.moe(x, gate_up, backend.put(arrays[2]), *choices)),
        (TypeError, "swapped axes", lambda: tc.moe(x, swapped, down, *choices)),
        (ValueError, "agree on", lambda: tc.moe(x, gate_up, gate_up, *choices)),
        (
            tc.ConfigError,
            "block_k is 64",
            lambda: tc.grouped_gemm(x, swapped, starts, version="mma", config=narrow),
        ),
    ]:
        with tc.trace() as launches, pytest.raises(error, match=message):
            call()
        assert not launches


@pytest.mark.parametrize("version", ["wgmma", "mma", "tensor_core", "double_buffer"])
@pytest.mark.parametrize(("field", "value"), [("block_m", 9), ("block_n", 12), ("block_k", 12)])
def test_a_refusal_names_the_field_that_is_wrong(version, field, value):
    config = tc.GroupedConfig(**{"block_m": 16, field: value})
    with planning("sm_90"):
        weight = tc.quantize_weight(blank((2, 128, 128), np.float16), "int4")
        arrays = blank((6, 128), np.float16), weight, blank(3, "i4")
        with pytest.raises(tc.ConfigError, match=f"{field} is {value},"):
            tc.grouped_gemm(*arrays, version=version, config=config)


@pytest.mark.long
@pytest.mark.parametrize(
    ("arch", "kind", "tokens"),
    [("sm_90", "int4", 4096), *(("sm_90", kind, 8) for kind in KINDS[::3])]
    + [(arch, "int4", 8) for arch in compilable_archs() if arch in ("sm_75", "sm_86")],
)
def test_real_layers_compile_cleanly_and_store_no_dense_weights(arch, kind, tokens):
    with planning("sm_90"):
        shapes = (128, 1536, 2048), (128, 2048, 768)
        weights = [tc.quantize_weight(blank(shape, np.float16), kind) for shape in shapes]
    choices = blank((tokens, 8), "i4"), blank((tokens, 8), np.float16)
    plan = plan_of(arch, tc.moe, blank((tokens, 2048), np.float16), *weights, *choices)
    assert sum(plan.scratch_bytes) < 8 * tokens * 2 * 4400 + 2**16
    products = [x for x in plan.launches if x.kernel.name.startswith("grouped_quantized")]
    assert len(products) == 2
    assert main_loop_spills(compile_launch(arch, products[0])) == []
