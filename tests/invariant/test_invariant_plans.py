"""What decides a row's bits must be the same in the plans of all batches, on every GPU."""

import re

import pytest
from support.backend import bfloat16, e4m3
from support.planning import ARCHS, blank, compile_launch, local_memory_bytes, plan_of, planning

import tensorcraft as tc

ROWS = (1, 2, 7, 16, 17, 33, 64, 100, 512, 1000, 4096, 9000, 70000)
archs = pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90"])


@pytest.fixture(autouse=True)
def _in_the_mode():
    with tc.batch_invariant():
        yield


def main_launches(arch, function, values):
    """Each call must be one kernel that has a version, since a second would add up parts."""
    found = []
    for value in values:
        launches = plan_of(arch, function, value).launches
        assert not any(re.search("reduce|merge|partials", x.kernel.name) for x in launches)
        assert all(x.runs_if is None and x.kernel.explicit_fma for x in launches)
        (main,) = (x for x in launches if x.version)
        found.append(main)
    return found


def assert_one_order(launches, k, promotes=False):
    assert len({x.version for x in launches}) == 1
    for config in (vars(x.config) for x in launches):
        assert all(config.get(name) in (None, 1) for name in ("split_k", "cluster_k"))
        assert not config.get("stream_k")
    steps = {x.config.block_k for x in launches}
    assert len(steps) == 1 or not (promotes or any(k % step for step in steps))


@archs
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", e4m3], ids=str)
@pytest.mark.parametrize(("n", "k"), [(4096, 4096), (40, 4001)])
def test_products(arch, dtype, n, k):
    weight = blank((n, k), dtype)
    launches = main_launches(arch, lambda m: tc.linear(blank((m, k), dtype), weight), ROWS)
    assert_one_order(launches, k, promotes=dtype == e4m3 and arch == "sm_90")


@archs
def test_a_neighbour_in_k_s_bucket_does_not_lend_its_steps(arch):
    for k in 4096, 4032:
        weight = blank((1024, k), "float16")
        function = lambda m: tc.linear(blank((m, k), "float16"), weight)  # noqa: B023, E731
        assert_one_order(main_launches(arch, function, ROWS), k)


@archs
@pytest.mark.parametrize("k", [4096, 384])
def test_quantized_products(arch, k):
    with planning(arch):
        weight = tc.quantize_weight(blank((2048, k), "float16"), "int4")
    assert_one_order(
        main_launches(arch, lambda m: tc.linear(blank((m, k), "float16"), weight), ROWS), k
    )


@archs
@pytest.mark.parametrize("k", [2048, 2016])
def test_grouped_products(arch, k):
    b, starts = blank((8, k, 512), "float16"), blank(9, "int32")
    launches = main_launches(
        arch, lambda m: tc.grouped_gemm(blank((m, k), "float16"), b, starts), ROWS
    )
    assert_one_order(launches, k)


def test_a_weight_needs_few_kernels_and_a_few_rows_fill_the_gpu():
    weight = blank((4096, 4096), bfloat16)
    rows = [*range(1, 130), *range(130, 8193, 61)]
    launches = main_launches("sm_90", lambda m: tc.linear(blank((m, 4096), bfloat16), weight), rows)
    assert len({x.kernel for x in launches}) <= 10
    assert min(x.grid[0] for x in launches) >= 64


@archs
@pytest.mark.parametrize("length", [81, 4096, 50257, 2**21])
def test_rows(arch, length):
    launches = main_launches(arch, lambda m: tc.softmax(blank((m, length), "float32")), (1, 3, 200))
    assert len({x.config for x in launches}) == 1
    assert all(dict(x.kernel.values)["edges"] == 0 for x in launches)


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("size", [64, 128, 256, 512])
def test_attention(arch, size):
    cache = blank((64, 16, 2, size), "float16")

    def paged(sizes):
        batch, queries, keys = sizes
        places = blank((batch, keys // 16), "int32"), blank(batch, "int32")
        if queries == 3:
            q, starts = blank((batch + 500, 8, size), "float16"), blank(batch + 1, "int32")
            return tc.attention_paged(q, cache, cache, *places, cu_seqlens_q=starts, causal=True)
        return tc.attention_paged(
            blank((batch, 8, queries, size), "float16"), cache, cache, *places
        )

    def dense(sizes):
        q, k = (blank((sizes[0], *x, size), "float16") for x in ((8, sizes[1]), (2, sizes[2])))
        tc.attention(q, k, k, causal="bottom_right")

    def varlen(sizes):
        q, starts = blank((sizes[0] * sizes[1], 8, size), "float16"), blank(sizes[0] + 1, "int32")
        tc.attention_varlen(q, q, q, starts, starts, max_seqlen_q=sizes[1], max_seqlen_k=sizes[1])

    batches = [(b, q, keys) for b in (1, 64) for q in (1, 3, 40, 2000) for keys in (64, 8192)]
    configs = [x.config for f in (paged, dense) for x in main_launches(arch, f, batches)]
    assert len({(x.block_n, x.column_warps or 1, x.lazy_rescale) for x in configs}) == 1
    packed = main_launches(arch, varlen, batches)
    assert len({(x.version, x.config.block_m, x.config.block_n) for x in packed}) == 1


X, Q = blank((4, 512), "float16"), blank((1, 2, 8, 64), "float16")
WIDE = blank((4, 512), "float32")


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: tc.linear(X, X, config=tc.GemmConfig(split_k=2)), "split_k=2"),
        (lambda: tc.linear(X, X, config=tc.GemmConfig(cluster_k=2)), "cluster_k=2"),
        (lambda: tc.linear(X, X, config=tc.GemmConfig(stream_k=True)), "stream_k=True"),
        (lambda: tc.linear(X, X, config=tc.GemmConfig(thread_k=4)), "thread_k=4"),
        (lambda: tc.linear(X, X, version="sliced_k"), "sliced_k"),
        (lambda: tc.linear(WIDE, WIDE, version="wgmma"), "splits float32"),
        (lambda: tc.linear(*[WIDE.astype("f8")] * 2, precision="emulated"), "emulated"),
        (lambda: tc.linear(*[WIDE.view("c8")] * 2), "complex64"),
        (lambda: tc.attention(Q, Q, Q, config=tc.AttentionConfig(split_kv=2)), "split_kv=2"),
        (lambda: tc.attention(Q, Q, Q, config=tc.AttentionConfig(shares=4)), "shares=4"),
        (lambda: tc.attention(Q, Q, Q, dropout=0.1, seed=1), "dropout"),
    ],
)
def test_what_would_vary_is_refused(call, named):
    with pytest.raises(tc.ConfigError, match=r"inside tc\.batch_invariant") as caught:
        plan_of("sm_90", call)
    assert named in str(caught.value)


@pytest.mark.parametrize(
    ("options", "version"),
    [
        ({"version": "mma"}, "mma"),
        ({"version": "tiled"}, "tiled"),
        ({"config": tc.GemmConfig(block_m=64, block_n=32)}, "wgmma"),
        ({"config": tc.GemmConfig(warp_m=16)}, "mma"),
    ],
)
def test_a_version_or_a_config_is_kept_and_still_sums_in_order(options, version):
    weight = blank((64, 8192), "float16")
    launches = main_launches(
        "sm_90", lambda m: tc.linear(blank((m, 8192), "float16"), weight, **options), ROWS
    )
    assert_one_order(launches, 8192)
    assert launches[0].version == version


@pytest.mark.long
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_kernels_fuse_only_what_they_ask_to(arch):
    weight, cache = blank((4096, 4096), bfloat16), blank((64, 16, 8, 128), bfloat16)
    x, places = blank((1, 4096), bfloat16), (blank((1, 256), "int32"), blank(1, "int32"))
    calls = [
        lambda: tc.linear(x, weight, weight[0], activation="gelu"),
        lambda: tc.attention_paged(blank((1, 32, 1, 128), bfloat16), cache, cache, *places),
    ]
    cubins = [compile_launch(arch, plan_of(arch, call).launches[-1]) for call in calls]
    for cubin in cubins:  # without a rounding mode, ptxas would be free to fuse them
        assert "mul.rn" in cubin.ptx and not re.search(r"\b(mul|add)(\.ftz)?\.f32", cubin.ptx)
        assert local_memory_bytes(cubin) == 0
    assert "fma.rn" not in cubins[0].ptx
    wide = blank((4096, 4096), "float32")
    ptx = compile_launch(arch, plan_of(arch, tc.linear, wide, wide).launches[-1]).ptx
    assert ptx.count("fma.rn") >= 512
