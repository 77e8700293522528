"""What needs a real GPU: full sizes, graphs, and our error beside PyTorch's."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

import tensorcraft as tc

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def seeded():
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch")
    torch.manual_seed(0)


def randn(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device="cuda").to(dtype)


def exact(q, k, v, **options):
    group = q.shape[1] // k.shape[1]
    k, v = (x.double().repeat_interleave(group, 1) for x in (k, v))
    return sdpa(q.double(), k, v, **options)


def assert_as_accurate(ours, theirs, want):
    errors = [(x.double() - want).abs() for x in (ours, theirs)]
    assert errors[0].max() <= 2 * errors[1].max()
    assert errors[0].mean() <= 2 * errors[1].mean()


@pytest.mark.parametrize("sharpness", [1, 8])
@pytest.mark.parametrize(
    ("version", "dtype", "queries", "size", "causal"),
    [
        ("auto", torch.bfloat16, 2000, 128, False),
        ("auto", torch.bfloat16, 2000, 128, True),
        ("auto", torch.float16, 2000, 64, True),
        ("auto", torch.bfloat16, 2000, 256, True),
        ("mma", torch.float16, 2000, 128, True),
        ("decode", torch.bfloat16, 4, 128, False),
        ("simple", torch.float32, 2000, 64, True),
    ],
    ids=str,
)
def test_error_is_at_most_twice_pytorchs(version, dtype, queries, size, causal, sharpness):
    q = randn(3, 8, queries, size, dtype=dtype) * sharpness
    k, v = randn(2, 3, 8, 2000, size, dtype=dtype)
    ours = tc.attention(q, k, v, causal=causal, version=version)
    assert_as_accurate(ours, sdpa(q, k, v, is_causal=causal), exact(q, k, v, is_causal=causal))
    assert torch.equal(ours, tc.attention(q, k, v, causal=causal, version=version))


def test_error_under_a_mask_is_at_most_twice_pytorchs():
    q, k, v = randn(3, 2, 8, 1500, 128)
    for mask in randn(2, 1, 1500, 1500) > 0, randn(8, 1500, 1500):
        wide = mask if mask.dtype == torch.bool else mask.double()
        want = exact(q, k, v, attn_mask=wide)
        assert_as_accurate(tc.attention(q, k, v, mask=mask), sdpa(q, k, v, mask), want)


def test_a_long_sequence_takes_little_memory():
    length = 131072
    q, k, v = randn(3, 1, 2, length, 128)
    out = torch.full_like(q, torch.nan)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    tc.attention(q, k, v, causal=True, out=out)
    assert torch.cuda.max_memory_allocated() - before < 0.05 * 3 * q.nbytes
    assert out.isfinite().all()
    for row in 0, 70_001, length - 1:
        want = exact(q[:, :, row, None], k[:, :, : row + 1], v[:, :, : row + 1])
        assert (out[:, :, row, None] - want).abs().max() <= 2**-7 * want.abs().max()


def test_a_captured_decode_step_follows_the_lengths():
    batch, page_size, steps = 3, 16, 40
    k, v = randn(2, batch, 2, 1024, 128)
    q = randn(batch, 8, 1, 128)
    caches = torch.full((2, batch * 64, page_size, 2, 128), torch.nan, dtype=k.dtype, device="cuda")
    table = torch.randperm(batch * 64, device="cuda").int().view(batch, 64)
    prompts = [1, 250, 900]
    lengths = torch.tensor(prompts, dtype=torch.int32, device="cuda")
    for b, n in enumerate(prompts):
        tc.kv_append(
            *caches, k[b, None, :, :n], v[b, None, :, :n], table[b, None], lengths[b, None]
        )

    def step():
        index = (torch.arange(batch, device="cuda"), slice(None), lengths.long())
        lengths.add_(1)
        tc.kv_append(*caches, k[index].unsqueeze(2), v[index].unsqueeze(2), table, lengths)
        return tc.attention_paged(q, *caches, table, lengths)

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = step()
    for done in range(2, steps):
        graph.replay()
        for b, n in enumerate(prompts):
            want = exact(q[b, None], k[b, None, :, : n + done], v[b, None, :, : n + done])
            assert (out[b] - want[0]).abs().max() <= 2**-7 * want.abs().max()


@pytest.mark.parametrize("cache_dtype", [torch.bfloat16, torch.float8_e4m3fn], ids=str)
def test_a_captured_mixed_step_follows_its_starts(cache_dtype):
    batch, width, tokens = 40, 520, 900
    q = randn(tokens, 32, 128)
    k, v = randn(2, batch * width, 16, 8, 128, dtype=cache_dtype)
    table = torch.randperm(batch * width, device="cuda").int().view(batch, width)
    lengths, starts = (torch.zeros(n, dtype=torch.int32, device="cuda") for n in (batch, batch + 1))

    def step():
        options = {"cu_seqlens_q": starts, "max_seqlen_q": 800, "causal": True}
        return tc.attention_paged(q, k, v, table, lengths, **options)

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = step()
    for new in [1] * 37 + [3, 60, 800], [430, 432] + [1] * 38:
        counts = torch.randint(800, 1200, (batch,))
        counts[5] = 16 * width - 3
        lengths.copy_(counts)
        starts[1:] = torch.tensor(new).cumsum(0)
        out.fill_(torch.nan)
        graph.replay()
        for rows, got, pages, n in zip(q.split(new), out.split(new), table, counts.tolist()):
            pair = (x.view(torch.uint8)[pages].view(cache_dtype).flatten(0, 1)[:n] for x in (k, v))
            mask = torch.ones(len(rows), n, dtype=torch.bool, device="cuda").tril(n - len(rows))
            own = (x.float().transpose(0, 1)[None] for x in (rows, *pair))
            want = exact(*own, attn_mask=mask)[0].transpose(0, 1)
            assert (got - want).abs().max() <= 2**-7 * want.abs().max()


def test_a_captured_prefill_deals_its_tiles_afresh():
    q, k, v = randn(3, 4, 16, 1000, 128)
    want = tc.attention(q, k, v, causal=True)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = tc.attention(q, k, v, causal=True)
    for _ in range(3):
        out.fill_(torch.nan)
        graph.replay()
        assert torch.equal(out, want)
