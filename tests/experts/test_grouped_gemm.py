import numpy as np
import pytest
from experts_support import assert_product, assert_weight_gradient, operands, starts_of
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import LAYOUTS, random
from support.backend import FLOATS, bfloat16, poison
from support.planning import blank, planning

import tensorcraft as tc
from tensorcraft.ops._grouped._op import weight_gradient

Config = tc.GroupedConfig
hopper, long = pytest.mark.archs("sm_90"), pytest.mark.long
# On both sides of a unit of 16 rows, a box of 32, a step of 64 and the tiles.
SIZES = (0, 1, 15, 16, 17, 0, 0, 33, 64, 65, 128, 129, 192, 193, 257, 0)
SMALL = (3, 0, 37, 16)
WGMMA = [
    Config(block_m=192, block_n=128, ping_pong=True, cluster=2),
    Config(block_m=256, block_n=128, ping_pong=False, cluster=1),
    Config(block_m=96, block_n=256, ping_pong=False, cluster=2, stages=2, streams=False),
    Config(block_m=16, block_n=64, block_k=128, ping_pong=True, cluster=1, group_m=3),
]


def check(backend, a, b, starts, **options):
    room = backend.poisoned((len(a) + 1, b.shape[2] + 8), a.dtype)
    tc.grouped_gemm(*map(backend.put, (a, b, starts)), out=room[:-1, :-8], **options)
    room = backend.get(room)
    assert_product(room[:-1, :-8], a, b, starts)
    assert np.isnan(room[-1]).all() and np.isnan(room[:, -8:]).all()


def check_gradients(backend, a, b, starts, grad=None):
    grad = random((len(a), b.shape[2]), a.dtype, 2) if grad is None else grad
    result, pullback = tc.vjp(tc.grouped_gemm, *map(backend.put, (a, b, starts)))
    da, db, nothing = pullback(backend.put(grad))
    assert nothing is None
    assert_product(backend.get(result), a, b, starts)
    assert_product(backend.get(da), grad, b.swapaxes(1, 2), starts)
    assert_weight_gradient(backend.get(db), a, grad, starts)


@pytest.mark.sanitize
def test_ragged_groups_and_their_gradients(backend):
    check_gradients(backend, *operands(SMALL, 72, 136, bfloat16))


@long
@pytest.mark.archs("sm_90", "sm_75")
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_dtype(backend, dtype):
    check_gradients(backend, *operands(SIZES, 72, 40, dtype))


@long
@hopper
@pytest.mark.sanitize
@pytest.mark.parametrize("config", WGMMA, ids=str)
@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
def test_hoppers_tiles(backend, config, layout):
    a, b, starts = operands(SIZES, 136, 264, bfloat16)
    check(backend, a, LAYOUTS[layout](b), starts, version="wgmma", config=config)


@long
@hopper
def test_every_width_of_the_instruction(backend):
    check(backend, *operands(range(7, 256, 16), 72, 72, bfloat16), config=WGMMA[1])
    check(backend, *operands(range(7, 192, 16), 72, 72, bfloat16), config=WGMMA[0])


@long
@hopper
@pytest.mark.sanitize
@pytest.mark.parametrize("config", WGMMA, ids=str)
def test_more_tiles_than_blocks_and_more_groups_than_threads(backend, config):
    sizes = np.random.default_rng(0).integers(0, 6, 700)
    check(backend, *operands(sizes, 16, 24, bfloat16), config=config)


@long
@pytest.mark.parametrize("config", WGMMA[:2], ids=str)
def test_the_tickets_and_the_stores_have_no_races(config):
    a, b, starts = operands([1] * 150 + [70], 72, 24, bfloat16)
    with tc.simulate("sm_90", races=True):
        assert_product(tc.grouped_gemm(a, b, starts, config=config), a, b, starts)


@long
@pytest.mark.archs("sm_80")
@pytest.mark.sanitize
@pytest.mark.parametrize("version", ["mma", "tensor_core", "double_buffer"])
@pytest.mark.parametrize("block_m", [16, 128])
def test_the_portable_tiles(backend, version, block_m):
    config = Config(block_m=block_m, block_n=64, group_m=2)
    check(backend, *operands(SIZES, 72, 136, np.float16), version=version, config=config)


@pytest.mark.archs("sm_80")
@pytest.mark.sanitize
@pytest.mark.parametrize("version", ["mma", pytest.param("tensor_core", marks=long)])
@pytest.mark.parametrize("n", [7, 72])
def test_one_column_in_steps_that_threads_share_unevenly(backend, version, n):
    config = Config(block_m=16, block_n=16, block_k=96)
    check(backend, *operands(SMALL, 1, n, np.float16), version=version, config=config)


@long
@hopper
@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("version", "config"),
    [
        ("wgmma", Config(block_m=128, block_n=256, ping_pong=False, cluster=2)),
        ("wgmma", Config(block_m=128, block_n=192, ping_pong=True, cluster=1)),
        ("mma", None),
        ("tensor_core", None),
    ],
    ids=str,
)
def test_the_tiles_of_the_weights_gradient(backend, version, config):
    a, b, starts = operands(SIZES, 136, 264, bfloat16)
    grad, out = random((len(a), 264), bfloat16, 2), backend.poisoned(b.shape, b.dtype)
    arrays = map(backend.put, (grad, a, b, starts))
    weight_gradient(*arrays, version=version, config=config, out=out)
    assert_weight_gradient(backend.get(out), a, grad, starts)


def test_a_nan_stays_in_its_group(backend):
    a, b, starts = operands((5, 3, 0, 70, 2, 4), 72, 136, bfloat16)
    starts[0], starts[-1] = 1, len(a) - 1
    grad = random((len(a), 136), bfloat16, 2)
    for rows in a, grad:
        rows[[0, 5, 7, 78, -1]] = np.nan
    b[2] = np.nan
    check_gradients(backend, a, b, starts, grad)


@pytest.mark.sanitize
def test_any_starts_are_clamped(backend):
    a, b, _ = operands(SMALL, 72, 136, bfloat16)
    starts = st.integers(-3, len(a) + 3) | st.sampled_from([-(2**63), 2**31, 2**32 + 5, 2**63 - 1])

    @settings(max_examples=12)
    @given(st.lists(starts, min_size=len(b) + 1, max_size=len(b) + 1))
    def run(values):
        check(backend, a, b, np.array(values, np.int64))
        check_gradients(backend, a, b, np.array(values, np.int64))

    run()


@long
@hopper
def test_starts_that_fall_beyond_the_first_threads(backend):
    a, b, starts = operands([1] * 600, 16, 24, bfloat16)
    starts[200], starts[-1] = 450, 0
    check(backend, a, b, starts)


@long
@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "contiguous"])
def test_layouts_and_odd_sizes(backend, layout):
    arrange, (k, n) = LAYOUTS[layout], (40, 24) if layout == "transposed" else (13, 5)
    a, b, starts = operands(SMALL, k, n, np.float16)
    out = backend.put(arrange(poison((len(a), n), a.dtype)))
    inputs = arrange(a), arrange(b), LAYOUTS["reversed"](starts)
    tc.grouped_gemm(*map(backend.put, inputs), out=out)
    assert_product(backend.get(out), a, b, starts)
    check_gradients(backend, *inputs, arrange(random(out.shape, a.dtype, 2)))


@long
@pytest.mark.parametrize("sizes", [(1,), (0, 1), (20, 20)])
def test_one_row_and_broadcasts(backend, sizes):
    a, b, starts = operands(sizes, 72, 136, bfloat16)
    grad = np.broadcast_to(random(136, bfloat16), (len(a), 136))
    check_gradients(backend, a, np.broadcast_to(b[0], b.shape), starts, grad)


@pytest.mark.parametrize(
    ("rows", "groups", "k", "n"), [(0, 2, 8, 8), (3, 0, 8, 8), (3, 2, 0, 8), (3, 2, 8, 0)]
)
def test_empty_axes(backend, rows, groups, k, n):
    a, b = random((rows, k), bfloat16), random((groups, k, n), bfloat16)
    check_gradients(backend, a, b, starts_of([rows, 0][:groups]))


@long
@hopper
def test_out_may_be_a(backend):
    a, b, starts = operands(SMALL, 136, 136, bfloat16)
    both = backend.put(a.copy())
    tc.grouped_gemm(both, backend.put(b), backend.put(starts), out=both)
    assert_product(backend.get(both), a, b, starts)


@long
def test_a_replayed_plan_serves_new_sizes(backend):
    for count in 41, 44, 47, 90:
        check_gradients(backend, *operands((count - 9, 0, 9, 0, 0), 72, 136, bfloat16))


@pytest.mark.gpu
@pytest.mark.parametrize(("groups", "rows"), [(8, 5000), (300, 1500), (70000, 90000)])
def test_many_waves(backend, groups, rows):
    sizes = np.random.default_rng(0).multinomial(rows, [1 / groups] * groups)
    k, n = (16, 8) if groups > 1000 else (520, 1544 if groups < 10 else 264)
    check_gradients(backend, *operands(sizes, k, n, bfloat16))


@pytest.mark.gpu
def test_weights_past_32_bit_offsets(backend):
    import cupy

    b = cupy.zeros((130, 4096, 4096), np.float16)
    b[-1] = 1
    a, starts = cupy.ones((3, 4096), np.float16), cupy.asarray(starts_of([1, *[0] * 128, 2]))
    assert tc.grouped_gemm(a, b, starts).sum(1, float).tolist() == [0, 2**24, 2**24]


A, B, STARTS = blank((6, 8), "f2"), blank((2, 8, 16), "f2"), blank(3, "i4")


@pytest.mark.parametrize(
    ("error", "message", "arguments", "options"),
    [
        (ValueError, "b has shape .* needs 3 axes", (A, B[0], STARTS), {}),
        (ValueError, "must agree on K", (A.T, B, STARTS), {}),
        (ValueError, "starts has 2 elements.* pass 3", (A, B, STARTS[1:]), {}),
        (TypeError, "starts is float32", (A, B, blank(3, "f4")), {}),
        (TypeError, "b is float32", (A, blank(B.shape, "f4"), STARTS), {}),
        (TypeError, "a is int8", (blank(A.shape, "i1"), blank(B.shape, "i1"), STARTS), {}),
        (
            ValueError,
            "2147483648 rows",
            (np.broadcast_to(A[0], (2**31, 8)), B[..., :0], STARTS),
            {},
        ),
        (tc.ConfigError, "version is 'naive'", (A, B, STARTS), {"version": "naive"}),
        (tc.ConfigError, "version is 'naive'", (A[:0], B, STARTS), {"version": "naive"}),
        (TypeError, "GroupedConfig", (A, B, STARTS), {"config": tc.GemmConfig(block_m=64)}),
    ],
)
def test_misuse(error, message, arguments, options):
    with planning("sm_90"), pytest.raises(error, match=message):
        tc.grouped_gemm(*arguments, **options)


@pytest.mark.parametrize(
    ("version", "fields", "message"),
    [
        ("wgmma", {"block_m": 48}, "block_m is 48"),
        ("wgmma", {"block_n": 64, "ping_pong": False}, "block_n is 64"),
        ("wgmma", {"block_m": 256, "block_n": 256}, "registers"),
        ("wgmma", {"block_k": 32}, "block_k is 32"),
        ("wgmma", {"cluster": 4}, "cluster is 4"),
        ("wgmma", {"stages": 1}, "stages is 1"),
        ("wgmma", {"stages": 17}, "stages is 17"),
        ("mma", {"ping_pong": True}, "ping_pong does not apply"),
        ("mma", {"stages": 1}, "stages is 1"),
        ("double_buffer", {"block_m": 8}, "block_m is 8"),
    ],
)
def test_a_config_that_cannot_run(version, fields, message):
    with planning("sm_90"), pytest.raises(tc.ConfigError, match=message):
        tc.grouped_gemm(A, B, STARTS, version=version, config=Config(**fields))


@pytest.mark.parametrize(("arch", "dtype"), [("sm_80", "f2"), ("sm_90", "f4")])
def test_a_named_version_is_not_replaced(arch, dtype):
    with planning(arch), pytest.raises(tc.ConfigError, match="wgmma needs"):
        tc.grouped_gemm(blank(A.shape, dtype), blank(B.shape, dtype), STARTS, version="wgmma")
