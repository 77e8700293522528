"""The distribution that tc.sample promises, by sorting in float64, and a test of frequencies."""

import numpy as np
from scipy import stats

import tensorcraft as tc


def draw(backend, logits, **options):
    """Into an output that starts as no possible result."""
    options = {k: backend.put(x) if isinstance(x, np.ndarray) else x for k, x in options.items()}
    out = backend.put(np.full(logits.shape[:-1], -7, np.int64))
    assert tc.sample(backend.put(logits), **options, out=out) is out
    return backend.get(out)


def repeated(row, count):
    return np.broadcast_to(row, (count, len(row)))


def distribution(row, temperature=1.0, top_k=None, top_p=None):
    row = row.astype(np.float64)
    ranked = np.sort(row)[::-1]
    if top_k is not None:
        ranked = ranked[ranked >= ranked[:top_k][-1]]
    if top_p is not None:
        sums = np.cumsum(np.exp((ranked - ranked[0]) / temperature))
        ranked = ranked[: np.searchsorted(sums, top_p * sums[-1]) + 1]
    weights = np.exp((row - ranked[0]) / temperature) * (row >= ranked[-1])
    return weights / weights.sum()


def assert_drawn_from(tokens, probabilities):
    """The very same support, and frequencies that pass a chi-square test."""
    counts, kept = np.bincount(tokens, minlength=len(probabilities)), probabilities > 0
    expected = len(tokens) * probabilities[kept]
    assert expected.min() > 7, "too few draws to see every token"
    assert np.flatnonzero(counts).tolist() == np.flatnonzero(kept).tolist()
    assert kept.sum() == 1 or stats.chisquare(counts[kept], expected).pvalue > 1e-3


def scattered(values, length, rest=-np.inf, dtype=np.float32):
    """A row with these values at random places, and `rest` elsewhere."""
    row = np.full(length, rest, np.float64)
    row[np.random.default_rng(length).permutation(length)[: len(values)]] = values
    return row.astype(dtype)
