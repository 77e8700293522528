import re

import numpy as np
import pytest
import torch
from experts_support import ACTIVATIONS, assert_near, exact_moe, layer, torch_moe
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import random
from support.backend import FLOATS, bfloat16
from support.planning import blank, compile_launch, main_loop_spills, plan_of, planning
from support.processes import ROOT

import tensorcraft as tc
from bench import measure
from bench.groups import experts as benchmarks
from bench.results import CaseResult

Config = tc.GroupedConfig
hopper, long = pytest.mark.archs("sm_90"), pytest.mark.long


def check(backend, arrays, activation="silu", **options):
    x = arrays[0]
    out = backend.poisoned(x.shape, x.dtype)
    tc.moe(*map(backend.put, arrays), activation=activation, out=out, **options)
    assert_near(backend.get(out), *exact_moe(arrays, None, activation), x.dtype)


def trained(backend, arrays, activation="silu"):
    grad = random(arrays[0].shape, arrays[0].dtype, 9)
    result, pullback = tc.vjp(tc.moe, *map(backend.put, arrays), activation=activation)
    dx, d_gate_up, d_down, nothing, d_weights = pullback(backend.put(grad))
    assert nothing is None
    return grad, [*map(backend.get, (result, dx, d_gate_up, d_down, d_weights))]


def check_training(backend, arrays, activation="silu"):
    grad, found = trained(backend, arrays, activation)
    assert [x.dtype for x in found[1:]] == [x.dtype for x in (*arrays[:3], arrays[4])]
    # A weight's gradient is a sum over `hidden` terms, and all of a few may happen to cancel.
    scales = 0, 0, 0, 0, arrays[0].shape[1] ** 0.5
    for got, want, scale in zip(found, exact_moe(arrays, grad, activation), scales, strict=True):
        assert_near(got, want, arrays[0].dtype, scale)


def small(tokens=21, dtype=bfloat16):
    return layer(tokens, 5, 72, 136, 3, dtype)


@pytest.mark.sanitize
@pytest.mark.parametrize("tokens", [1, 21])
def test_a_layer_and_its_gradients(backend, tokens):
    check(backend, small(tokens))
    check_training(backend, small(tokens))


@pytest.mark.sanitize
def test_a_number_that_names_no_expert_adds_nothing(backend):
    numbers = st.integers(-1, 5) | st.sampled_from([-(2**63), 2**31, 2**32 + 1, 2**63 - 1])

    @settings(max_examples=8)
    @given(st.lists(numbers, min_size=12, max_size=12))
    def run(values):
        arrays = small(4)
        arrays[3] = experts = np.array(values).reshape(4, 3)
        arrays[4][(experts < 0) | (experts >= 5)] = np.nan
        for matrices in arrays[1:3]:  # nor does an expert that nobody chose
            matrices[np.setdiff1d(range(5), experts)] = np.nan
        check(backend, arrays)
        check_training(backend, arrays)

    run()


@long
@hopper
@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("config", "is_fused"),
    [
        (Config(block_m=192, block_n=128, ping_pong=True, cluster=2), True),
        (Config(block_m=64, block_n=256, ping_pong=False, cluster=1), True),
        (Config(block_m=32, block_n=64, ping_pong=True, cluster=1), False),
    ],
    ids=str,
)
def test_hoppers_tiles(backend, config, is_fused):
    with tc.trace() as launches:
        check(backend, layer(300, 3, 72, 200, 2, bfloat16), config=config)
    assert any(x.kernel == "grouped_gate" for x in launches) != is_fused


@long
@hopper
@pytest.mark.parametrize("inner", [40, 37])
def test_weights_that_are_stored_transposed(backend, inner):
    arrays = layer(21, 5, 72, inner, 3, bfloat16)
    arrays[1:3] = (x.swapaxes(1, 2).copy().swapaxes(1, 2) for x in arrays[1:3])
    check(backend, arrays)
    check_training(backend, arrays)


@long
@pytest.mark.archs("sm_75")
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_dtype_with_odd_sizes_and_other_weights(backend, dtype):
    arrays = layer(9, 3, 13, 7, 2, dtype)
    arrays[3:] = arrays[3].astype(np.int32), arrays[4].astype(np.promote_types(dtype, np.float32))
    check_training(backend, arrays)


@long
@hopper
@pytest.mark.parametrize("activation", [name for name in ACTIVATIONS if name != "silu"])
def test_activations(backend, activation):
    check(backend, small(), activation)
    check_training(backend, small(dtype=np.float64), activation)


@long
@hopper
@pytest.mark.sanitize
@pytest.mark.parametrize(("tokens", "count", "chosen"), [(9, 300, 11), (4200, 3, 2)])
def test_many_experts_choices_and_tokens(backend, tokens, count, chosen):
    """The second gives each of the sort's warps more than one batch."""
    check(backend, layer(tokens, count, 8, 8, chosen, bfloat16))


@long
@pytest.mark.parametrize("axis", range(5))
def test_an_empty_axis(backend, axis):
    sizes = [0 if i == axis else size for i, size in enumerate((4, 3, 8, 8, 2))]
    check_training(backend, layer(*sizes, bfloat16))


@long
def test_a_replayed_plan_serves_new_sizes(backend):
    for tokens in 17, 19, 23, 60:
        check(backend, small(tokens))
        check_training(backend, small(tokens))


@long
def test_a_layer_has_no_races():
    arrays = layer(150, 5, 72, 40, 3, bfloat16)
    with tc.simulate("sm_90", races=True):
        assert_near(tc.moe(*arrays), *exact_moe(arrays), bfloat16)


@pytest.mark.gpu
@pytest.mark.parametrize("sizes", [(3000, 64, 520, 392, 6), (2500, 4, 1024, 1544, 2)])
def test_many_waves_repeat_their_bits(backend, sizes):
    arrays = layer(*sizes, bfloat16)
    check(backend, arrays)
    check_training(backend, arrays)

    def everything():
        fused = backend.get(tc.moe(*map(backend.put, arrays)))
        return [x.tobytes() for x in (fused, *trained(backend, arrays)[1])]

    first = everything()
    assert all(everything() == first for _ in range(3))


@pytest.mark.gpu
def test_a_graph_follows_new_choices(backend):
    import cupy

    arrays = small()
    placed, stream = [*map(backend.put, arrays)], cupy.cuda.Stream(non_blocking=True)
    out = tc.moe(*placed)
    cupy.cuda.Device().synchronize()
    with stream:
        stream.begin_capture()
        tc.moe(*placed, out=out)
        graph = stream.end_capture()
    for choice in 4, 0:
        arrays[3][:, :2] = choice
        placed[3].set(arrays[3])
        cupy.cuda.Device().synchronize()
        graph.launch(stream)
        stream.synchronize()
        assert_near(backend.get(out), *exact_moe(arrays), bfloat16)


def tensors(backend, dtype):
    device = "cpu" if backend.simulated else "cuda"
    found = [torch.from_numpy(x).to(device) for x in small(dtype=np.float64)]
    return [x.to(dtype) if x.is_floating_point() else x for x in found]


@long
@hopper
@pytest.mark.parametrize("place", [0, 1, 2, 4])
def test_one_gradient_alone(backend, place):
    inputs = tensors(backend, torch.float64)
    leaf = inputs[place].requires_grad_()
    for _ in range(3):  # the third replays a recording
        got, want = (torch.autograd.grad(f(*inputs).sum(), leaf) for f in (tc.moe, torch_moe))
        torch.testing.assert_close(got, want)


@long
@hopper
def test_compiled_with_changing_tokens(backend):
    x, gate_up, down, experts, weights = tensors(backend, torch.bfloat16)
    torch.compiler.reset()
    compiled = torch.compile(
        lambda *inputs: tc.moe(*inputs), fullgraph=True, backend="aot_eager", dynamic=True
    )
    for tokens in 21, 9:
        leaves = [each.clone().requires_grad_() for each in (x[:tokens], gate_up, down)]
        inputs = *leaves, experts[:tokens], weights[:tokens]
        got, want = (torch.autograd.grad(f(*inputs).sum(), leaves) for f in (compiled, tc.moe))
        torch.testing.assert_close(got, want, rtol=0, atol=0)


@long
@hopper
def test_autocast(backend):
    inputs = tensors(backend, torch.float32)
    with torch.autocast(inputs[0].device.type, torch.bfloat16):
        got = tc.moe(*inputs)
    assert torch.equal(got, tc.moe(*(x.bfloat16() for x in inputs[:3]), *inputs[3:]))


def blank_layer(tokens, count=128, hidden=2048, inner=768, chosen=8):
    shapes = (tokens, hidden), (count, 2 * inner, hidden), (count, hidden, inner)
    choices = blank((tokens, chosen), "i8"), blank((tokens, chosen), "f4")
    return [*(blank(shape, bfloat16) for shape in shapes), *choices]


def test_any_number_of_tokens_takes_five_launches_from_a_few_kernels():
    plans = [plan_of("sm_90", tc.moe, *blank_layer(3**power)) for power in range(10)]
    assert {len(plan.launches) for plan in plans} == {5}
    assert len({x.kernel for plan in plans for x in plan.launches}) <= 9


@long
@pytest.mark.parametrize("tokens", [1, 4096])
def test_the_main_loops_have_no_spills(tokens):
    for launch in plan_of("sm_90", tc.moe, *blank_layer(tokens)).launches[2:4]:
        assert main_loop_spills(compile_launch("sm_90", launch)) == []


@pytest.mark.parametrize(
    ("error", "message", "place", "array"),
    [
        (ValueError, "x has shape .* needs 2 axes", 0, blank((1, 4, 16), bfloat16)),
        (ValueError, "must agree on hidden", 0, blank((4, 8), bfloat16)),
        (ValueError, "must agree on experts", 1, blank((2, 16, 16), bfloat16)),
        (ValueError, r"pass \(experts, 2 x inner", 1, blank((3, 8, 16), bfloat16)),
        (ValueError, "must agree on tokens", 3, blank((5, 2), "i8")),
        (ValueError, "must agree on chosen", 4, blank((4, 1), "f4")),
        (TypeError, "down is float16", 2, blank((3, 16, 8), "f2")),
        (TypeError, "experts is float32", 3, blank((4, 2), "f4")),
        (TypeError, "weights is int64", 4, blank((4, 2), "i8")),
    ],
)
def test_misuse(error, message, place, array):
    arrays = blank_layer(4, 3, 16, 8, 2)
    arrays[place] = array
    with planning("sm_90"), pytest.raises(error, match=message):
        tc.moe(*arrays)


def test_an_unknown_activation():
    with planning("sm_90"), pytest.raises(ValueError, match="activation is 'swish'"):
        tc.moe(*blank_layer(4), activation="swish")


@pytest.mark.parametrize("tokens", [0, 4])
def test_an_unknown_version(tokens):
    with planning("sm_90"), pytest.raises(tc.ConfigError, match="version is 'naive'"):
        tc.moe(*blank_layer(tokens), version="naive")


@long
@hopper
def test_the_page_prints_what_it_says(backend, capsys):
    page = (ROOT / "docs" / "experts.md").read_text(encoding="utf-8")
    code = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code)


CASES = [
    benchmarks.grouped_case(4, 56, 136, 72),
    benchmarks.grouped_case(5, 56, 136, 72, "nn"),
    benchmarks.moe_case(21, (5, 72, 136, 3)),
    benchmarks.trained_grouped_case(3, 56, 136, 72),
    benchmarks.trained_moe_case(20, (5, 72, 136, 3)),
]


@long
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_benchmark_and_its_peer_agree_with_its_reference(case):
    torch.manual_seed(0)
    result = CaseResult(case.name)
    with tc.simulate("sm_90"):
        measure.checked_calls(case, case.make_inputs("cpu"), result)
    assert result.failures == [] and result.launches
