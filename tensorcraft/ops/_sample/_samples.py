"""Samples of sample. The reference filters by sorting, and draws with the kernel's random bits."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core._sample import FLOAT32, FLOATS, Expected, HostArray, Sample, random, wide
from ._op import sample

_CHUNK_TOKENS = 256


def _split_mix(seed: int, place: int = 0) -> int:
    x = (seed + (place + 1) * 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def _pick(weights: HostArray, bits: int) -> int:
    sums = np.cumsum(weights)
    return int(np.searchsorted(sums, bits / 2**64 * sums[-1], side="right"))


def _token(logits: HostArray, temperature: float, top_k: int, top_p: float, seed: int) -> int:
    if temperature == 0:
        return int(logits.argmax())
    weights = np.exp((logits - logits.max()) / temperature)
    if 0 < top_k < len(logits):
        weights[logits < np.sort(logits)[-top_k]] = 0
    limit, chances = top_p * weights.sum(), (_split_mix(seed, n) for n in itertools.count())
    while True:
        chunks = np.add.reduceat(weights, np.arange(0, len(weights), _CHUNK_TOKENS))
        first = _CHUNK_TOKENS * _pick(chunks, next(chances))
        token = first + _pick(weights[first : first + _CHUNK_TOKENS], next(chances))
        weights[logits <= logits[token]] = 0
        if weights.sum() < limit or not weights.any():
            return token


def reference(
    logits: HostArray, *, temperature: Any = 1.0, top_k: Any = 0, top_p: Any = 1.0, seed: Any
) -> Expected:
    """For a matrix with a finite maximum in each row. Rounding moves a draw only rarely."""
    rows = len(logits)
    if np.size(seed) == 1:
        seeds = [_split_mix(_split_mix(np.asarray(seed).item()), row) for row in range(rows)]
    else:
        seeds = [_split_mix(_split_mix(own)) for own in seed.tolist()]
    options = (np.broadcast_to(x, rows) for x in (wide(temperature), top_k, wide(top_p)))
    tokens = np.array(list(map(_token, wide(logits), *options, seeds)), np.int64)
    return Expected(tokens, tokens.dtype)


def samples() -> Iterator[Sample]:
    for dtype in FLOATS:
        options: dict[str, Any] = {"temperature": 0.8, "top_k": 40, "top_p": 0.9, "seed": 1}
        yield Sample("sample", sample, [random((5, 777), dtype)], reference, options, in_table=True)
    options = {
        "temperature": np.array([0, 0.5, 1, 1, 2], FLOAT32),
        "top_k": np.array([5, 0, 2, 300, 0], np.int32),
        "top_p": np.array([1, 0.3, 1, 0.8, 1], FLOAT32),
        "seed": np.arange(5),
    }
    yield Sample("sample, row by row", sample, [random((5, 777), FLOAT32)], reference, options)
