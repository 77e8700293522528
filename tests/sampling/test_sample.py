"""tc.sample: its distribution, its single draws, its seeds and its special values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sampling_support import assert_drawn_from, distribution, draw, repeated, scattered
from scipy import stats
from support.arrays import LAYOUTS, random
from support.backend import FLOATS, HAS_GPU, bfloat16

import tensorcraft as tc
from tensorcraft.ops._sample._samples import reference

pytestmark = [] if HAS_GPU else pytest.mark.archs("sm_90")

DRAWS = 200_000 if HAS_GPU else 3000
ONE_WARP = tc.SampleConfig(warps=1)  # the quickest to simulate
SLOPE = np.linspace(2, 0, 12)
INF, NAN = np.inf, np.nan


def assert_as_reference(backend, logits, config=None, **options):
    want = reference(logits, **{k: x for k, x in options.items() if x is not None}).values
    assert draw(backend, logits, config=config, **options).tolist() == want.tolist()


@pytest.mark.parametrize(
    ("rest", "options"),
    [
        (-INF, {}),
        (-INF, {"temperature": 2.5}),
        (-1, {"top_k": 2}),
        (-1, {"top_k": 9, "temperature": 0.7}),
        (-1, {"top_p": 0.1}),
        (-4, {"top_p": 0.6}),
        (-1, {"top_k": 8, "top_p": 0.7}),
    ],
    ids=str,
)
def test_support_and_frequencies(backend, rest, options):
    row = scattered(SLOPE, 600, rest)
    tokens = draw(backend, repeated(row, DRAWS), **options, seed=1, config=ONE_WARP)
    assert_drawn_from(tokens, distribution(row, **options))


def test_the_test_of_frequencies_notices_a_wrong_temperature():
    tokens = np.random.default_rng(0).choice(12, 600, p=distribution(SLOPE, 1.6))
    with pytest.raises(AssertionError):
        assert_drawn_from(tokens, distribution(SLOPE))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [bfloat16, np.float32], ids=str)
@pytest.mark.parametrize("options", [{"top_k": 1000}, {"top_k": 50, "top_p": 0.9}, {"top_p": 0.2}])
def test_support_and_frequencies_in_a_whole_vocabulary(backend, dtype, options):
    row = random(128_256, dtype)
    tokens = draw(backend, repeated(row, DRAWS), **options, seed=1)
    assert_drawn_from(tokens, distribution(row, **options))


@pytest.mark.parametrize(
    ("values", "options", "kept"),
    [
        (np.log([0.4, 0.3, 0.2, 0.1]), {"top_p": 0.69}, [0, 1]),
        (np.log([0.4, 0.3, 0.2, 0.1]), {"top_p": 0.71}, [0, 1, 2]),
        (np.log([0.4, 0.3, 0.2, 0.1]), {"top_p": 0}, [0]),
        (np.log([0.4, 0.3, 0.2, 0.1]), {"top_k": 2, "top_p": 0.55}, [0]),  # 4/7 of what is left
        (np.log([0.4, 0.3, 0.2, 0.1]), {"top_k": 10**30, "top_p": 1}, [0, 1, 2, 3]),
        ([1, 2, 1, 0, 1], {"top_k": 2}, [0, 1, 2, 4]),
        ([1, 2, 1, 0, 1], {"top_p": 0.5}, [0, 1, 2, 4]),
        ([2, 1, 2], {"top_k": 1}, [0, 2]),
        ([1, 2, 2], {"temperature": 0}, [1]),
        ([-0.0, -1, 0.0], {"top_k": 1}, [0, 2]),
        ([-0.0, -1, 0.0], {"temperature": 0}, [0]),
        ([1e-45, 0, 3e-45, -1e-45], {"top_k": 2}, [0, 2]),
        ([-INF, 0, -INF, 0], {"top_k": 3}, [1, 3]),
        ([-INF, 0, -90], {"temperature": INF}, [1, 2]),
        ([INF, 3e38, INF, -INF], {}, [0, 2]),
        ([INF, 3e38, INF, -INF], {"top_k": 3, "top_p": 0.9}, [0, 2]),
        ([3e38, -3e38, 3e38], {"temperature": 1e-30}, [0, 2]),
        ([1, 1.0000001, 0], {"temperature": 1e-300}, [1]),
        ([-3.4e38, -3.4e38, -INF], {}, [0, 1]),
    ],
    ids=str,
)
def test_what_is_kept_at_the_edges(backend, values, options, kept):
    tokens = draw(backend, repeated(np.array(values, np.float32), 80), **options, seed=2)
    assert np.unique(tokens).tolist() == kept


@pytest.mark.parametrize("options", [{}, {"temperature": 0}, {"top_k": 2, "top_p": 0.5}], ids=str)
def test_a_row_with_nan_or_nothing_allowed_gives_minus_one(backend, options):
    logits = np.full((6, 600), -INF, np.float32)
    logits[1:, 599] = 0
    logits[2, 3], logits[3, 300], logits[4] = NAN, -NAN, NAN
    assert draw(backend, logits, **options, seed=0).tolist() == [-1, 599, -1, -1, -1, 599]


def test_a_bad_value_in_an_array_spoils_only_its_row(backend):
    temperature = np.array([1, -1, NAN, 1, 1, 1, -0.0], np.float32)
    top_p = np.array([0, 1, 1, -0.1, 1.1, NAN, 1], np.float32)
    logits = repeated(np.arange(4, dtype=np.float32), 7)
    tokens = draw(backend, logits, temperature=temperature, top_p=top_p, seed=0)
    assert tokens.tolist() == [3, -1, -1, -1, -1, -1, 3]


def mixed_options(rows):
    """Rows that take each path. At a high temperature, one token more or less moves the draw."""
    cycles = {
        "temperature": np.array([1, 100, 0.6, 0, 100], np.float32),
        "top_k": np.array([0, 1, 2, 5, 40, 300, -1], np.int32),
        "top_p": np.array([1, 0.9, 0.2], np.float32),
    }
    return {name: np.resize(x, rows) for name, x in cycles.items()} | {"seed": np.arange(rows)}


@pytest.mark.sanitize
@pytest.mark.parametrize("length", [1, 255, 256, 257, 512, 516, 4096, 4100])
def test_each_draw_on_both_sides_of_a_chunk_and_a_block(backend, length):
    assert_as_reference(backend, random((21, length), np.float32), **mixed_options(21))


@pytest.mark.long
@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("length", [3000, 3001])
def test_each_draw_in_every_dtype(backend, dtype, length):
    assert_as_reference(backend, random((35, length), dtype), **mixed_options(35))


@pytest.mark.long
def test_float64_logits_are_compared_in_full(backend):
    row = 1 + np.arange(600) * 2.0**-52
    tokens = draw(backend, repeated(row, 60), top_k=2, seed=0)
    assert np.unique(tokens).tolist() == [598, 599]


@pytest.mark.long
@pytest.mark.parametrize(("length", "dtype"), [(128_256, bfloat16), (300_000, np.float32)])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_each_draw_in_a_whole_vocabulary(backend, length, dtype, is_sorted):
    logits = random((7, length), np.float32)
    logits = np.sort(logits) if is_sorted else logits
    assert_as_reference(backend, logits.astype(dtype), **mixed_options(7))


def test_each_draw_of_random_calls(backend):
    @given(
        length=st.integers(1, 700).map(lambda n: 4 * n),
        levels=st.sampled_from([1, 4, 2**20]),
        masked=st.sampled_from([0, 0.5, 0.99]),
        temperature=st.sampled_from([0, 0.3, 1, 50]),
        top_k=st.none() | st.integers(1, 12) | st.integers(1, 3000),
        top_p=st.none() | st.floats(0.01, 0.99),
        seed=st.integers(-(2**63), 2**63 - 1),
        warps=st.integers(1, 5),
    )
    def check(length, levels, masked, warps, **options):
        generator = np.random.default_rng(length)
        logits = np.round(generator.standard_normal((4, length)) * levels) / levels
        logits[:, 1:][generator.random((4, length - 1)) < masked] = -INF
        config = tc.SampleConfig(warps=warps)
        assert_as_reference(backend, logits.astype(np.float32), config, **options)

    check()


@pytest.mark.sanitize
@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_layout_changes_a_token(backend, layout):
    logits, options = random((9, 1000), np.float32), mixed_options(9)
    strided = {name: LAYOUTS["reversed"](x) for name, x in options.items()}
    tokens = draw(backend, LAYOUTS[layout](logits), **strided)
    assert tokens.tolist() == reference(logits, **options).values.tolist()


def test_a_rows_own_seed_gives_its_token_in_any_batch(backend):
    logits, seeds = random((6, 600), np.float32), np.arange(6) * 1000
    tokens = draw(backend, logits, top_p=0.8, seed=seeds)
    assert (draw(backend, logits[::-1], top_p=0.8, seed=seeds[::-1]) == tokens[::-1]).all()
    for seed in seeds[4:5], 4000:
        alone = draw(backend, logits[4], top_p=0.8, seed=seed)
        assert alone.shape == () and alone == tokens[4]


def test_rows_and_steps_draw_independently(backend):
    logits = np.zeros((400, 4), np.float32)
    first, second = (draw(backend, logits, seed=seed) for seed in (5, 6))
    assert (draw(backend, logits, seed=np.array([5])) == first).all()
    for a, b in (first, second), (first[1:], second[:-1]), (first[::2], first[1::2]):
        assert stats.chisquare(np.bincount(4 * a + b, minlength=16)).pvalue > 1e-3


@pytest.mark.long
def test_options_of_other_dtypes_broadcast_over_several_axes(backend):
    logits = random((4, 3, 600), np.float32).swapaxes(0, 1)
    temperature, seeds = np.array([0, 0.5, 1, 2], bfloat16), np.array([[7], [8], [9]], np.int32)
    options = {"temperature": temperature, "top_k": np.array([30]), "top_p": np.array(0.9)}
    tokens = draw(backend, logits, **options, seed=seeds)
    want = [reference(x, **options, seed=seed).values for x, seed in zip(logits, seeds)]
    assert tokens.tolist() == np.array(want).tolist()


def test_numpys_generator_makes_a_missing_seed(backend):
    logits = np.zeros((8, 600), np.float32)
    np.random.seed(3)
    first, second = draw(backend, logits), draw(backend, logits)
    np.random.seed(3)
    draw(backend, logits, temperature=0)
    assert draw(backend, logits).tolist() == first.tolist() != second.tolist()


def test_tokens_may_replace_their_seeds(backend):
    logits, seeds = random((9, 600), np.float32), np.arange(9)
    want, both = reference(logits, seed=seeds).values, backend.put(seeds)
    tc.sample(backend.put(logits), seed=both, out=both)
    assert backend.get(both).tolist() == want.tolist()


def test_no_rows(backend):
    tokens = tc.sample(backend.put(np.zeros((3, 0, 5), np.float32)), top_k=2)
    assert (tokens.shape, tokens.dtype) == ((3, 0), np.int64)


@pytest.mark.long
@pytest.mark.parametrize("arch", ["sm_70", "sm_90"])
def test_no_race(arch):
    logits, options = random((7, 3000), np.float32), mixed_options(7)
    with tc.simulate(arch, races=True):
        tokens = tc.sample(logits, **options, config=tc.SampleConfig(warps=3))
    assert tokens.tolist() == reference(logits, **options).values.tolist()


@pytest.mark.gpu
def test_more_than_2_to_the_31_logits(backend):
    import cupy

    rows, length = 70_000, 32_000
    logits, want = cupy.zeros((rows, length), np.float16), cupy.arange(rows) * 7 % length
    logits[cupy.arange(rows), want] = 20
    assert (tc.sample(logits, top_k=5, top_p=0.9) == want).all()


@pytest.mark.gpu
def test_a_captured_step_draws_anew(backend):
    import cupy

    host = random((8, 3000), np.float32)
    logits, seed, tokens = cupy.asarray(host), cupy.zeros(1, np.int64), cupy.empty(8, np.int64)

    def step():
        tc.sample(logits, top_k=40, top_p=0.9, seed=seed, out=tokens)
        tc.add(seed, 1, out=seed)

    step()
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        step()
        graph = stream.end_capture()
        for count in 1, 2, 3:
            graph.launch(stream)
            stream.synchronize()
            want = reference(host, top_k=40, top_p=0.9, seed=count).values
            assert tokens.tolist() == want.tolist()


ROWS = np.zeros((3, 8), np.float32)


@pytest.mark.parametrize(
    ("logits", "options", "error", "message"),
    [
        (ROWS.astype(np.int32), {}, TypeError, "logits is int32"),
        (np.zeros((), np.float32), {}, ValueError, "logits has no axes"),
        (ROWS[:, :0], {}, ValueError, r"shape \(3, 0\)"),
        (ROWS, {"temperature": -1}, ValueError, "temperature is -1"),
        (ROWS, {"temperature": NAN}, ValueError, "temperature is nan"),
        (ROWS, {"temperature": [1, 1, 1]}, TypeError, "temperature is a list"),
        (ROWS, {"temperature": np.ones(3, np.int32)}, TypeError, "temperature is int32"),
        (ROWS, {"top_k": 0}, ValueError, "top_k is 0"),
        (ROWS, {"top_k": 0.9}, TypeError, "top_k is 0.9"),
        (ROWS, {"top_k": True}, TypeError, "top_k is True"),
        (ROWS, {"top_k": np.ones(3)}, TypeError, "top_k is float64"),
        (ROWS, {"top_p": 50}, ValueError, "top_p is 50"),
        (ROWS, {"top_p": NAN}, ValueError, "top_p is nan"),
        (ROWS, {"top_p": np.ones((3, 1))}, ValueError, r"top_p has shape \(3, 1\)"),
        (ROWS, {"seed": 2**63}, ValueError, "fits in int64"),
        (ROWS, {"seed": 1.5}, TypeError, "seed is 1.5"),
        (ROWS, {"seed": np.arange(8)}, ValueError, r"seed has shape \(8,\)"),
        (ROWS, {"out": np.zeros(3, np.int32)}, TypeError, "int32"),
        (ROWS, {"config": tc.SampleConfig(warps=33)}, tc.ConfigError, "warps is 33"),
        (ROWS, {"config": tc.GemmConfig()}, TypeError, "tc.SampleConfig"),
    ],
)
def test_misuse(logits, options, error, message):
    with tc.simulate("sm_90"), tc.trace() as launches, pytest.raises(error, match=message):
        tc.sample(logits, **options)
    assert not launches
