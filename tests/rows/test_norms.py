import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.arrays import LAYOUTS, assert_close, random
from support.backend import FLOATS, bfloat16, poison

import tensorcraft as tc

from .reference import check_norm, rounded_sum, run_norm

hopper = pytest.mark.archs("sm_90")


def terms(length, dtype, count=2):
    return [random(length, dtype, seed) for seed in range(10, 10 + count)]


@hopper
@pytest.mark.parametrize(
    ("dtype", "term_dtype"),
    [*zip(FLOATS, FLOATS), (bfloat16, np.float32), (np.float64, np.float32)],
    ids=str,
)
def test_dtypes_on_rows_of_every_alignment(backend, dtype, term_dtype):
    run_norm(backend, random((9, 1501), dtype), *terms(1501, term_dtype), centered=True)


@hopper
@pytest.mark.parametrize("length", [1, 7, 33, 64, 65, 73, 79, 197, 768, 1101, 4096, 40000, 50257])
def test_layer_norm_lengths(backend, length):
    x = random((35 if length < 1000 else 3, length), bfloat16)
    run_norm(backend, x, *terms(length, bfloat16), centered=True)


# Eight lanes hold 64 elements for each vector, and edges hold the rest.
@hopper
@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("length", "term_dtype", "vectors"),
    [(81, bfloat16, 1), (87, bfloat16, 1), (89, bfloat16, 2), (151, bfloat16, 2), (95, "f4", 1)],
    ids=str,
)
def test_a_few_vectors_go_to_the_edges(backend, length, term_dtype, vectors):
    x = random((35, length), bfloat16)
    (launch,) = run_norm(backend, x, *terms(length, np.dtype(term_dtype)), centered=True)
    assert (launch.config.lanes, launch.config.vectors) == (8, vectors)


@hopper
@pytest.mark.parametrize(("length", "term_dtype"), [(128, np.float32), (50257, np.float16)])
def test_rms_norm(backend, length, term_dtype):
    run_norm(
        backend, random((5, length), np.float16), *terms(length, term_dtype, 1), centered=False
    )


@hopper
@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("length", "dtype", "term_dtype", "chunks"),
    [
        (33001, bfloat16, bfloat16, 1),
        (16401, bfloat16, np.float32, 1),
        (140001, np.float32, np.float32, 1),
        (270000, np.float32, np.float32, 2),
        (270001, np.float32, np.float32, 2),
    ],
    ids=str,
)
def test_terms_that_are_staged_in_shared_memory(backend, length, dtype, term_dtype, chunks):
    x = random((3, length), dtype)
    (launch,) = run_norm(backend, x, *terms(length, term_dtype), centered=True)
    assert launch.config.slots > 1 and launch.config.chunks == chunks


@hopper
def test_a_bias_without_a_weight(backend):
    run_norm(backend, random((5, 64), np.float32), None, random(64, np.float32, 1), centered=True)


@pytest.mark.sanitize
@pytest.mark.parametrize("shape", [(35, 65), (3, 1501), (2, 70001), (1, 270001)], ids=str)
def test_add_layer_norm_in_place(backend, shape):
    x, residual = random(shape, np.float32), random(shape, np.float32, 1)
    weight, bias = terms(shape[1], np.float32)
    arrays = [backend.put(array.copy()) for array in (x, residual, weight, bias)]
    with tc.trace() as launches:
        results = tc.add_layer_norm(*arrays, out=tuple(arrays[:2]))
    assert len(launches) == (2 if launches[0].version == "split" else 1)
    assert results[0] is arrays[0] and results[1] is arrays[1]
    assert_close(backend.get(results[1]), rounded_sum(x, residual))
    check_norm(backend.get(results[0]), rounded_sum(x, residual), weight, bias, centered=True)


@hopper
def test_add_rms_norm_normalizes_the_rounded_sum(backend):
    x, residual, weight = (random(shape, bfloat16, 3) for shape in ((7, 4096), 4096, 4096))
    normalized, total = map(backend.get, tc.add_rms_norm(*map(backend.put, (x, residual, weight))))
    assert_close(total, rounded_sum(x, residual))
    check_norm(normalized, total, weight, centered=False)


# Turing has so little shared memory, and so few SMs, that these sizes are quick to simulate.
@pytest.mark.archs("sm_75")
@pytest.mark.parametrize("adds", [False, True])
def test_rows_that_fit_nowhere_are_read_again(backend, adds):
    rows = tc.device_info().sm_count // 2 + 1
    x = random((rows, 25001 if adds else 41001), np.float32)
    residual = random(x.shape, np.float32, 1) if adds else None
    (launch,) = run_norm(backend, x, centered=False, residual=residual)
    assert 0 < launch.config.parked_chunks < launch.config.chunks - 1


@hopper
@pytest.mark.sanitize
@pytest.mark.parametrize("layout", ["sliced", "misaligned", "reversed"])
def test_input_layouts(backend, layout):
    x, residual = (LAYOUTS[layout](random((9, 1501), bfloat16, seed)) for seed in (0, 1))
    weight, bias = map(LAYOUTS[layout], terms(1501, np.float32))
    run_norm(backend, x, weight, bias, centered=True, residual=residual)


@hopper
@pytest.mark.parametrize("layouts", [("sliced", "sliced"), ("misaligned", "transposed")], ids=str)
def test_result_layouts(backend, layouts):
    x, residual = random((9, 1501), bfloat16), random((9, 1501), bfloat16, 1)
    outs = [LAYOUTS[layout](poison(x.shape, x.dtype)) for layout in layouts]
    run_norm(backend, x, *terms(1501, np.float32), centered=True, residual=residual, outs=outs)


@pytest.mark.archs("sm_80")
@pytest.mark.parametrize("narrowed_by", ["sum", "x"])
def test_both_launches_of_a_split_row_have_narrow_accesses(backend, narrowed_by):
    x, residual = random((1, 70001), bfloat16), random((1, 70001), bfloat16, 1)
    outs = [poison(x.shape, x.dtype) for _ in range(2)]
    if narrowed_by == "sum":
        outs[1] = LAYOUTS["misaligned"](outs[1])
    else:
        x = LAYOUTS["reversed"](x)
    weight = LAYOUTS["misaligned"](random(70001, bfloat16, 2))
    launches = run_norm(backend, x, weight, centered=False, residual=residual, outs=outs)
    assert [launch.version for launch in launches] == ["split"] * 2


@hopper
@pytest.mark.parametrize("shortest", [600, 40000])  # the longer rows' terms are staged
@given(extra=st.integers(0, 2400), skips=st.tuples(*[st.integers(0, 71)] * 3))
def test_terms_of_any_alignment(backend, shortest, extra, skips):
    length = shortest + extra

    def offset(array, skip):
        view = poison(array.size + skip, array.dtype)[skip:].reshape(array.shape)
        view[...] = array
        return view

    x = offset(random((3, length), bfloat16), skips[0])
    weight, bias = map(offset, terms(length, bfloat16), skips[1:])
    run_norm(backend, x, weight, bias, centered=True, outs=[offset(x, skips[0])])


@hopper
def test_variance_does_not_cancel(backend):
    x = backend.put(np.array([40000, 40001, 40002, 40003], np.float32))
    assert_close(backend.get(tc.layer_norm(x)), [-1.3416, -0.4472, 0.4472, 1.3416], 1e-4)
    run_norm(backend, random((3, 1501), np.float32) + np.float32(40000), centered=True)


@hopper
def test_a_constant_row_gives_zeros(backend):
    x = np.repeat(np.array([[1000.1], [-0.3], [1e25], [0]], np.float32), 1501, axis=1)
    assert not backend.get(tc.layer_norm(backend.put(x))).any()


@hopper
@pytest.mark.parametrize("centered", [False, True])
def test_nan_and_infinity_stay_in_their_rows(backend, centered):
    x = random((4, 1501), np.float32)
    x[1, 1500], x[2, 77] = np.nan, np.inf
    run_norm(backend, x, centered=centered)


@hopper
def test_eps_is_no_part_of_the_kernel(backend):
    x = random((4, 1501), np.float32)
    tc.rms_norm(backend.put(x))
    for eps in (0, 0.5, np.float32(2)):
        with tc.trace() as launches:
            got = backend.get(tc.rms_norm(backend.put(x), eps=eps))
        assert not launches[0].compiled
        check_norm(got, x, centered=False, eps=eps)


@pytest.mark.parametrize("shape", [(3, 0, 8), (3, 0)], ids=str)
def test_no_elements(backend, shape):
    x = backend.put(np.zeros(shape, np.float32))
    assert tc.layer_norm(x).shape == shape
    assert [result.shape for result in tc.add_rms_norm(x, x)] == [shape, shape]


def test_misuse(backend):
    def zeros(shape, dtype=np.float32):
        return backend.put(np.zeros(shape, dtype))

    x, out = zeros((2, 8)), zeros((2, 8))
    for error, message, call in [
        (TypeError, "x is int64", lambda: tc.layer_norm(zeros(8, np.int64))),
        (ValueError, "no axes", lambda: tc.rms_norm(zeros(()))),
        (ValueError, r"weight has shape \(7,\).*\(8,\)", lambda: tc.rms_norm(x, zeros(7))),
        (TypeError, "bias is float16", lambda: tc.layer_norm(x, None, zeros(8, np.float16))),
        (ValueError, "eps is -1", lambda: tc.rms_norm(x, eps=-1)),
        (ValueError, "eps is nan", lambda: tc.rms_norm(x, eps=float("nan"))),
        (TypeError, "eps is a str", lambda: tc.rms_norm(x, eps="1e-5")),
        (TypeError, "residual is float16", lambda: tc.add_rms_norm(x, zeros(8, np.float16))),
        (ValueError, "residual has shape", lambda: tc.add_rms_norm(x, zeros((3, 8)))),
        (TypeError, "pass a pair", lambda: tc.add_rms_norm(x, x, out=out)),
        (ValueError, "out has 1 items", lambda: tc.add_rms_norm(x, x, out=(out,))),
        (ValueError, "overlap", lambda: tc.add_rms_norm(x, x, out=(out, out))),
    ]:
        with pytest.raises(error, match=message):
            call()
