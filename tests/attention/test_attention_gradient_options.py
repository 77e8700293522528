"""The gradient of attention with each option, size and layout, and what it plans."""

import numpy as np
import pytest
from attention_support import operands
from gradient_support import check, check_packed, reference, vjp
from support.arrays import LAYOUTS, assert_close, random
from support.backend import FLOATS, HAS_GPU, bfloat16
from support.planning import ARCHS, blank, compile_launch, main_loop_spills, planning

import tensorcraft as tc
from tensorcraft.runtime._arch import DEVICES, parse_arch

pytestmark = [] if HAS_GPU else pytest.mark.archs("sm_90")
DTYPES = {"wgmma": np.float16, "mma": np.float16, "simple": np.float32}
each_kernel = pytest.mark.parametrize("version", DTYPES)


@pytest.mark.sanitize
@pytest.mark.parametrize("version", ["mma", "simple"])
def test_shared_keys_and_a_gradient_of_the_lse(backend, version):
    arrays = operands(131, 200, 16, heads=(4, 2), batch=2, dtype=DTYPES[version])
    lse_grad = random((2, 4, 131), "f4", 5)
    check(backend, *arrays, causal="bottom_right", scale=-0.2, lse_grad=lse_grad, version=version)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("version", "size", "value_size"),
    [
        ("wgmma", 100, 72),
        ("wgmma", 256, 256),
        ("mma", 90, 40),
    ],
)
def test_head_sizes(backend, version, size, value_size):
    arrays = operands(150, 150, size, (1, 1), value_size=value_size)
    check(backend, *arrays, causal=True, version=version)


def test_a_block_takes_several_tiles_and_some_have_no_steps(backend):
    arrays = operands(9, 260, heads=(1, 1), batch=50, dtype=np.float16)
    check(backend, *arrays, causal="bottom_right", window=(20, 0), version="wgmma")


@pytest.mark.archs("sm_86")
def test_a_small_older_gpu(backend):
    check(backend, *operands(70, 150, 128, (1, 1)), window=(50, 20), version="mma")


@pytest.mark.sanitize
@each_kernel
def test_softcap_dropout_and_an_additive_mask(backend, version):
    arrays = operands(140, 150, heads=(2, 2), batch=2, dtype=DTYPES[version])
    mask = random((2, 140, 150), "f4", 6)
    mask[:, 3], mask[:, :, 70:75] = -np.inf, -np.inf
    check(backend, *arrays, mask=mask, softcap=2.0, dropout=0.25, window=(99, 60), version=version)


@pytest.mark.parametrize("shape", [(2, 1, 1, 150), (70, 1), (), (2, 2, 70, 150)], ids=str)
def test_a_mask_sums_its_gradient_where_it_is_broadcast(backend, shape):
    arrays = operands(70, 150, 16, (2, 1), 2, np.float32)
    lse_grad = random((2, 2, 70), "f4", 5)  # without it, each row's sum is zero
    check(backend, *arrays, mask=random(shape, "f4", 6), lse_grad=lse_grad)


@pytest.mark.sanitize
@pytest.mark.parametrize("shape", [(2, 1, 140, 150), (2, 1, 1, 150), (140, 1)], ids=str)
def test_boolean_masks(backend, shape):
    arrays = operands(140, 150, heads=(2, 2), batch=2, dtype=np.float16)
    mask = random(shape, "f4", 6) > -0.3
    check(backend, *arrays, mask=mask, version="wgmma", deterministic=True)


def test_garbage_behind_a_mask_has_no_effect(backend):
    q, k, v = operands(140, 150, heads=(2, 2), dtype=np.float16)
    mask, grad = np.arange(150) % 70 != 5, random(q.shape, np.float16, 4)
    wanted = reference(q, k, v, grad, mask=mask)
    k[:, :, 5], k[:, :, 145], v[:, :, 75] = np.nan, np.inf, np.nan
    for got, want in zip(vjp(backend, q, k, v, grad, mask=mask, version="wgmma")[0], wanted):
        assert_close(got, *want)


@pytest.mark.parametrize("term", [-1e9, np.finfo("f4").min])
def test_a_row_under_a_huge_mask_weighs_its_keys_equally(backend, term):
    q, k, v = operands(2, 150, 16, (1, 1), dtype=np.float32)
    grad = random(q.shape, "f4", 4)
    dv = vjp(backend, q, k, v, grad, mask=np.full((2, 150), term, "f4"))[0][3]
    assert_close(dv, np.broadcast_to(grad.astype("f8").sum(2, keepdims=True) / 150, v.shape), 1e-7)


@pytest.mark.sanitize
@pytest.mark.parametrize("version", ["wgmma", "mma"])
def test_packed_sequences(backend, version):
    q_starts, k_starts = [2, 9, 140, 140, 150, 215, 220], [3, 13, 163, 170, 170, 190, 195]
    q, k, v = (x[0].swapaxes(0, 1) for x in operands(223, 199, heads=(4, 2), dtype=DTYPES[version]))
    q[:9] = k[:13] = v[:13] = q[215:] = k[190:] = v[190:] = np.nan
    check_packed(backend, q, k, v, q_starts, k_starts, causal=True, version=version)


@pytest.mark.sanitize
def test_packed_dropout_is_the_same_in_both_directions(backend):
    """With the identity for the values and the gradient, the result and dv are both the weights."""
    identity = np.eye(64, dtype="f2")[np.r_[:50, :64]][:, None]
    arrays = *random((2, 114, 1, 64), "f2"), identity, *np.array([[0, 50, 114]] * 2, "i4")
    options = {"max_seqlen_q": 64, "max_seqlen_k": 64, "dropout": 0.5, "deterministic": True}
    result, pullback = tc.vjp(tc.attention_varlen, *map(backend.put, arrays), **options)
    kept, back = (backend.get(x)[:, 0] != 0 for x in (result, pullback(backend.put(identity))[2]))
    np.testing.assert_array_equal(kept[:50, :50], back[:50, :50].T)
    np.testing.assert_array_equal(kept[50:], back[50:].T)
    assert 0.4 < (kept[:50, :50] == kept[50:100, :50]).mean() < 0.6


@pytest.mark.parametrize("layout", ["stepped", "reversed", "misaligned"])
def test_layouts(backend, layout):
    q, k, v = map(LAYOUTS[layout], operands(70, 80, heads=(2, 2), dtype=np.float16))
    check(backend, q, k, v, grad=np.broadcast_to(np.float16(0.5), q.shape))


@pytest.mark.parametrize(("queries", "keys", "batch"), [(0, 5, 1), (5, 0, 1), (5, 5, 0)])
def test_empty_arrays(backend, queries, keys, batch):
    check(backend, *operands(queries, keys, 16, batch=batch, dtype=np.float32))


def test_everything_dropped(backend):
    q, k, v = operands(9, 9, 16, dtype=np.float32)
    for x in vjp(backend, q, k, v, q, dropout=1)[0]:
        assert not x.any()


def plan_of_gradient(arch, size, dtype=bfloat16, length=4096, **options):
    q, k = blank((2, 8, length, size), dtype), blank((2, 2, length, size), dtype)
    with planning(arch) as plans:
        result, pullback = tc.vjp(tc.attention, q, k, k, **options)
        pullback(result)
    return plans[-1]


@pytest.mark.parametrize("arch", ARCHS)
def test_every_head_size_fits_every_gpu(arch):
    for dtype in FLOATS[1:]:
        for size in range(8, 257, 31):
            for launch in plan_of_gradient(arch, size, dtype, mask=blank(4096, "f4")).launches:
                assert launch.shared_bytes <= DEVICES[parse_arch(arch, "arch")].shared_bytes


def test_workspace_is_linear_in_length_but_for_a_masks_lists():
    short, long = (
        sum(plan_of_gradient("sm_90", 64, length=n, mask=blank(n, bool)).scratch_bytes)
        for n in (2**14, 2**16)
    )
    lists = 4 * (2**16 // 128) ** 2  # a word for each tile, to skip those that are hidden
    assert long - lists <= 4 * short


@pytest.mark.parametrize(("arch", "size"), [("sm_90", 64), ("sm_90", 128)])
def test_the_main_loop_keeps_its_registers(arch, size):
    (launch,) = (x for x in plan_of_gradient(arch, size).launches if x.version)
    assert main_loop_spills(compile_launch(arch, launch)) == []


@pytest.mark.gpu
@pytest.mark.parametrize("version", ["auto", "mma"])
@pytest.mark.parametrize("size", [64, 128])
def test_many_tiles_to_a_block_and_the_same_bits(backend, version, size):
    """More tiles than SMs. All batches are equal, so one reference serves them."""
    arrays = (*operands(700, 700, size, (2, 1)), random((1, 2, 700, size), bfloat16, 4))
    wanted = reference(*arrays, causal=True)
    arrays = [x.repeat(70, 0) for x in arrays]
    runs = [
        vjp(backend, *arrays, causal=True, version=version, deterministic=is_ordered)[0]
        for is_ordered in (False, True, True)
    ]
    for loose, first, second, want in zip(*runs, wanted):
        assert first.tobytes() == second.tobytes() == first[:1].repeat(70, 0).tobytes()
        for got in first[:1], loose[:1], loose[33:34], loose[-1:]:
            assert_close(got, *want)
