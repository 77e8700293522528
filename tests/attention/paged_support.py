"""Paged caches with known contents."""

import numpy as np
from attention_support import reference, run
from support.arrays import assert_close, random
from support.backend import bfloat16, poison

import tensorcraft as tc


class Paged:
    """Sequences on shuffled pages. Every other place in the caches holds NaN.

    If `new` has a number for each sequence, the queries are packed.
    """

    scales = None
    is_latent = False

    def __init__(
        self, lengths, page_size=16, new=1, dtype=bfloat16, size=64, index="int32", heads=(6, 2)
    ):
        batch, width = len(lengths), max(lengths) // page_size + 1
        self.starts = None if isinstance(new, int) else np.cumsum([0, *new]).astype(index)
        if self.starts is None:
            self.q = random((batch, heads[0], new, size), dtype)
        else:
            self.q = random((sum(new), heads[0], size), dtype)
        self.k, self.v = random((2, batch, heads[1], width * page_size, size), dtype, 1)
        order = np.random.default_rng(0).permutation(batch * width)
        self.table = order.reshape(batch, width).astype(index)
        self.lengths = np.array(lengths, index)
        self.caches = poison((2, batch * width, page_size, heads[1], size), dtype)
        for b, length in enumerate(lengths):
            pages, rows = np.divmod(np.arange(length), page_size)
            for cache, x in zip(self.caches, (self.k, self.v)):
                cache[self.table[b, pages], rows] = x[b, :, :length].swapaxes(0, 1)

    def quantize(self, dtype, k_scale=None, v_scale=None):
        """Makes the caches fp8. The keys and values become what those stand for."""
        self.scales = {"k_scale": k_scale, "v_scale": v_scale}
        factors = [np.reshape(1 if x is None else x, (-1, 1)) for x in (k_scale, v_scale)]
        self.caches = [(x.astype("f4") / f).astype(dtype) for x, f in zip(self.caches, factors)]
        self.k, self.v = (
            (x.astype("f4") / f[..., None]).astype(dtype).astype("f8") * f[..., None]
            for x, f in zip((self.k, self.v), factors)
        )
        return self

    def narrow_values(self, size, of_keys=False):
        """Cuts the values to this size. With `of_keys` they become a view of the keys."""
        self.v = (self.k if of_keys else self.v)[..., :size]
        self.caches = self.caches[0], self.caches[0 if of_keys else 1][..., :size]
        self.is_latent = of_keys
        return self

    def attend(self, backend, **options):
        if self.starts is not None:
            options["cu_seqlens_q"] = backend.put(self.starts)
        options |= placed(backend, self.scales or {})
        arrays, size = (self.q, *self.caches, self.table, self.lengths), self.v.shape[3]

        def function(q, k, v, *rest, **options):
            # On its way to a GPU, each array has been copied on its own.
            v = k[..., :size] if self.is_latent else v
            return tc.attention_paged(q, k, v, *rest, **options)

        return run(backend, function, arrays, (*self.q.shape[:-1], size), **options)

    def check(
        self, backend, lengths=None, version="auto", config=None, max_seqlen_q=None, **options
    ):
        choices = {"version": version, "config": config, "max_seqlen_q": max_seqlen_q}
        result, lse, launches = self.attend(backend, **choices, **options)
        for b, length in enumerate(lengths or self.lengths):
            if self.starts is None:
                q, got, got_lse = (x[b, None] for x in (self.q, result, lse))
            else:
                rows = slice(*self.starts[b : b + 2])
                q, got = (x[rows].swapaxes(0, 1)[None] for x in (self.q, result))
                got_lse = lse[None, :, rows]
            k, v = (x[b, None, :, :length] for x in (self.k, self.v))
            want, want_lse = reference(q, k, v, **options)
            assert_close(got, *want)
            assert_close(got_lse, *want_lse)
        return launches


def placed(backend, options):
    return {name: backend.put(x) if isinstance(x, np.ndarray) else x for name, x in options.items()}


def append(backend, caches, k, v, table, lengths, **options):
    """Returns the bits of the caches."""
    caches = backend.put(caches)
    arrays = map(backend.put, (k, v, table, lengths))
    assert tc.kv_append(caches[0], caches[1], *arrays, **placed(backend, options)) is None
    return backend.get(caches).view(f"u{caches.itemsize}")
