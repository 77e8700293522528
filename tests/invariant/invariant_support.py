"""Compares the bits of the same rows in different batches."""

import numpy as np

import tensorcraft as tc


def assert_same_bits(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    got, want = (np.ascontiguousarray(x).view(f"u{x.itemsize}") for x in (got, want))
    assert not np.count_nonzero(got != want), f"{np.mean(got != want):.2%} of the elements differ"


def run(backend, function, *arrays, **options):
    """In the mode, on NumPy arrays. Several results come as a tuple."""

    def placed(x):
        return backend.put(x) if isinstance(x, np.ndarray) else x

    with tc.batch_invariant():
        got = function(*map(placed, arrays), **{name: placed(x) for name, x in options.items()})
    return tuple(map(backend.get, got)) if isinstance(got, tuple) else backend.get(got)


def check_rows(function, rows, counts):
    """`function(some)` computes those of the rows. Returns its result for all of them."""
    whole = function(slice(rows))
    for count in counts:
        start = (rows - count) // 3 | 1 if count < rows - 1 else 0  # at another place in a tile
        some = slice(start, start + count)
        assert_same_bits(function(some), whole[some])
    return whole
