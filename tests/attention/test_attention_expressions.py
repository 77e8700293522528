"""tc.Score and tc.Mask, forward and backward, and the steps that masks skip."""

import re
from pathlib import Path

import attention_support
import gradient_support
import numpy as np
import pytest
from attention_support import KERNELS, kernel, operands, run
from support.arrays import assert_close, random
from support.backend import HAS_GPU, bfloat16
from support.planning import blank, compile_launch, main_loop_spills, planning

import tensorcraft as tc

pytestmark = [] if HAS_GPU else pytest.mark.archs("sm_90")
ALIBI = "score + slopes[head] * (key - query)"
DOCUMENTS = "doc[batch, query] == doc[batch, key]"
# Far blocks, a near band that depends on the head, and rows that see nothing.
SCATTERED = "((key < 20) | (abs(key - query) < reach[head])) & (doc[batch, query] > 0)"
SLOPES = np.array([0.5, 0.1, -0.02, 0.01], "f4")


def positions(q, k, causal=False):
    batch, head, query, key = np.ogrid[: len(q), : q.shape[1], : q.shape[2], : k.shape[2]]
    return batch, head, query + (causal == "bottom_right") * (k.shape[2] - q.shape[2]), key


def scattered(backend, q, k, causal=False):
    """The mask, and its values."""
    batch, head, query, key = positions(q, k, causal)
    reach, doc = np.array([3, 30, 1, 400], "i4"), np.ones((len(q), q.shape[2]), "i4")
    doc[-1, 10:] = 0
    values = (key < 20) | (abs(key - query) < reach[head])
    values = values & (doc[batch, query.clip(0, q.shape[2] - 1)] > 0)
    return tc.Mask(SCATTERED, reach=backend.put(reach), doc=backend.put(doc)), values


def check(backend, arrays, ours, dense, choices=None, **options):
    """`dense` is a mask that says the same as the expressions among `ours`."""
    shape = arrays[0].shape
    result, lse, _ = run(backend, tc.attention, arrays, shape, **ours, **choices or {}, **options)
    (want, slack), (want_lse, lse_slack) = attention_support.reference(
        *arrays, mask=dense, **options
    )
    assert_close(result, want, slack + 1e-6)
    assert_close(lse, want_lse, lse_slack + 1e-5)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    "version",
    ["wgmma", "decode", *(pytest.param(x, marks=pytest.mark.long) for x in ("mma", "simple"))],
)
def test_a_score_and_a_mask_in_each_kernel(backend, version):
    for queries, keys, causal in (257, 385, False), (129, 300, "bottom_right"), (1, 128, False):
        q, k, _ = arrays = operands(queries, keys, heads=(4, 2), batch=2)
        mask, shown = scattered(backend, q, k, causal)
        _, head, query, key = positions(q, k, causal)
        ours = {"mask": mask, "score": tc.Score(ALIBI, slopes=backend.put(SLOPES / 8))}
        dense = np.where(shown, SLOPES[head] / 8 * (key - query), -np.inf)
        check(backend, arrays, ours, dense, kernel(version), causal=causal)


@pytest.mark.long
@pytest.mark.archs("sm_75")
def test_a_mask_without_cp_async(backend):
    q, k, _ = arrays = operands(129, 300, heads=(4, 2), batch=2, dtype=np.float16)
    mask, shown = scattered(backend, q, k)
    check(backend, arrays, {"mask": mask}, shown, {"version": "mma"})


@pytest.mark.parametrize("seed", [0, 3])
def test_random_documents_in_split_keys(backend, seed):
    rng = np.random.default_rng(seed)
    length, version = int(rng.integers(200, 520)), ("wgmma", "decode")[seed % 2]
    doc = np.cumsum(rng.random((2, length)) < 0.008, 1) % 2
    q, k, v = operands(length, length, batch=2)
    dense = (doc[:, :, None] == doc[:, None])[:, None]
    mask = tc.Mask(DOCUMENTS, doc=backend.put(doc)) if seed < 2 else dense
    check(backend, (q, k, v), {"mask": mask}, dense, kernel(version, split_kv=3), causal=True)


@pytest.mark.parametrize("is_dense", [False, True])
def test_hidden_steps_are_not_read(backend, is_dense):
    """A NaN that was multiplied would send rows to the careful path, which rounds otherwise."""
    q, k, v = operands(128, 512)
    shown = np.arange(512) // 128 % 2 == 1
    mask = backend.put(shown) if is_dense else tc.Mask("key // 128 % 2 == 1")
    v[:, :, ~shown] = np.nan
    choices = {"version": "wgmma", "config": tc.AttentionConfig(**KERNELS["wgmma"])}
    got = tc.attention(*map(backend.put, (q, k, v)), mask=mask, **choices)
    want = tc.attention(*map(backend.put, (q, k[:, :, shown], v[:, :, shown])), **choices)
    np.testing.assert_array_equal(*(backend.get(x).view("u2") for x in (got, want)))


@pytest.mark.parametrize("kind", ["mask", "score"])
def test_a_hidden_nan_does_no_harm(backend, kind):
    q, k, v = operands(40, 50, 16, dtype=np.float32)
    shown, grad = np.arange(50) != 7, random(q.shape, "f4", 4)
    wanted = gradient_support.reference(q, k, v, grad, mask=shown)
    k[:, :, 7] = v[:, :, 7] = np.nan
    ours = tc.Mask("key != 7") if kind == "mask" else tc.Score("where(key == 7, -inf, score)")
    found, _ = gradient_support.vjp(backend, q, k, v, grad, **{kind: ours})
    for got, want in zip(found, wanted):
        assert_close(got, *want)


def test_indices_are_clamped_and_operands_take_any_layout(backend):
    q, k, _ = arrays = operands(30, 40, 16, dtype=np.float32)
    table, start = random((9, 2), bfloat16, 8), np.array(3, "i1")
    text = "score + gain * table[head, key - query - start + more]"
    given = {"table": backend.put(table).T, "start": backend.put(start)}
    _, head, query, key = positions(q, k)
    for gain, more in (0.5, 1), (2.0, -4):
        dense = gain * table.T.astype("f8")[head, (key - query - 3 + more).clip(0, 8)]
        check(backend, arrays, {"score": tc.Score(text, gain=gain, more=more, **given)}, dense)


@pytest.mark.sanitize
@pytest.mark.long
@pytest.mark.parametrize(
    ("version", "is_dense"), [("wgmma", False), ("mma", False), ("simple", True)]
)
def test_the_gradient_under_a_score_and_a_mask(backend, monkeypatch, version, is_dense):
    # As in large calls, one block takes all the heads that share its keys, and so one list.
    monkeypatch.setattr("tensorcraft.ops._attention._gradient_tiling._head_splits", lambda *_: 1)
    q, k, v = operands(260, 390, heads=(4, 2), batch=2, dtype=np.float16)
    mask, shown = scattered(backend, q, k)
    _, head, query, key = positions(q, k)
    score, grad = tc.Score(ALIBI, slopes=backend.put(SLOPES / 8)), random(q.shape, q.dtype, 4)
    choices = {"version": version, "deterministic": is_dense, "score": score}
    found, _ = gradient_support.vjp(
        backend, q, k, v, grad, mask=shown if is_dense else mask, **choices
    )
    dense = np.where(shown, SLOPES[head] / 8 * (key - query), -np.inf)
    for got, want in zip(found, gradient_support.reference(q, k, v, grad, mask=dense)):
        assert_close(got, *want)


@pytest.mark.long
def test_an_additive_mask_follows_the_score(backend):
    q, k, v = operands(70, 40, 16, dtype=np.float32)
    grad, mask = random(q.shape, "f4", 4), random((1, 2, 70, 40), "f4", 6)
    found, _ = gradient_support.vjp(backend, q, k, v, grad, mask=mask, score=tc.Score("-2 * score"))
    *wanted, _, of_mask = gradient_support.reference(q, k, v, grad, mask=mask, scale=-0.5)
    for got, want in zip(found, (*wanted, of_mask), strict=True):
        assert_close(got, *want)


def test_lengths_change_under_one_expression(backend):
    for queries, keys in (40, 70), (41, 75), (45, 71), (47, 79), (44, 90), (42, 100):
        q, k, _ = arrays = operands(queries, keys, 16, heads=(4, 2), batch=2, dtype=np.float32)
        mask, shown = scattered(backend, q, k, "bottom_right")
        check(backend, arrays, {"mask": mask}, shown, causal="bottom_right")


@pytest.mark.long
def test_the_gradient_of_an_array_with_no_axes(backend):
    def attend(q, k, v, gain):
        return tc.attention(q, k, v, score=tc.Score("gain * score", gain=gain))

    q, k, v = operands(70, 40, 16, dtype=np.float32)
    grad = random(q.shape, "f4", 4)
    _, pullback = tc.vjp(attend, *map(backend.put, (q, k, v, np.array(-2, "f4"))))
    *found, dgain = map(backend.get, pullback(backend.put(grad)))
    _, *wanted, _, (slopes, error) = gradient_support.reference(q, k, v, grad, scale=-0.5)
    for got, want in zip(found, wanted, strict=True):
        assert_close(got, *want)
    scores = q.astype("f8") @ k.mT / 4
    assert_close(dgain, (slopes * scores).sum(), np.sqrt(((error * scores) ** 2).sum()))


@pytest.mark.long
@pytest.mark.parametrize(("queries", "keys"), [(0, 5), (5, 0)])
def test_nothing_to_attend(backend, queries, keys):
    def attend(q, k, v, slopes):
        return tc.attention(q, k, v, score=tc.Score(ALIBI, slopes=slopes), mask=tc.Mask("key > 1"))

    arrays = *operands(queries, keys, 16, heads=(4, 2), dtype=np.float32), SLOPES
    result, pullback = tc.vjp(attend, *map(backend.put, arrays))
    grads = pullback(backend.put(np.ones(result.shape, "f4")))
    assert not any(backend.get(x).any() for x in (result, *grads))


@pytest.mark.parametrize(
    ("kind", "text", "given", "error", "message"),
    [
        ("mask", "key - query", {}, TypeError, "write a condition"),
        ("mask", "score > 0", {}, ValueError, "unknown name 'score'"),
        ("score", "score + x", {"x": SLOPES}, ValueError, "1 axes and 0 indices"),
        ("score", "x[key / 2]", {"x": SLOPES}, TypeError, "an index is a float"),
        ("score", "x[1:]", {"x": SLOPES}, ValueError, "not supported"),
        ("score", "key[0]", {}, ValueError, "only an array"),
        ("score", "x[key]", {"x": SLOPES[:0]}, ValueError, "each axis needs"),
        ("score", "score", {"x": 1}, ValueError, "does not use it"),
        ("score", "score * 1j", {}, ValueError, "complex"),
        ("score", "score + key", {"key": 1}, ValueError, "rename"),
    ],
)
def test_a_bad_expression_is_refused(backend, kind, text, given, error, message):
    given = {name: backend.put(x) if np.ndim(x) else x for name, x in given.items()}
    make = {"mask": tc.Mask, "score": tc.Score}[kind]
    with pytest.raises(error, match=message):
        tc.attention(*map(backend.put, operands(4, 4)), **{kind: make(text, **given)})


def test_a_mask_is_no_score(backend):
    with pytest.raises(TypeError, match=r"pass a tc\.Score"):
        tc.attention(*map(backend.put, operands(4, 4)), score=tc.Mask("key > 0"))


@pytest.mark.parametrize("mask", ["key > 0", tc.Score("score"), lambda b, h, q, k: k > 0])
def test_what_is_no_mask_is_told_of_one(backend, mask):
    with pytest.raises(TypeError, match=r"an array or a tc\.Mask"):
        tc.attention(*map(backend.put, operands(4, 4)), mask=mask)


@pytest.mark.long
def test_the_page_runs(backend):
    page = (Path(__file__).parents[2] / "docs" / "scores-and-masks.md").read_text(encoding="utf-8")
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    q, k, v, bias, buckets = (names[x] for x in ("q", "k", "v", "bias", "buckets"))
    _, head, query, key = positions(q, k)
    read = buckets[(key - query + 128).clip(0, 256)], head
    of_scores = gradient_support.reference(q, k, v, np.ones_like(q), mask=bias[read], scale=1.0)[-1]
    want = np.zeros((2, *bias.shape))
    for total, terms in zip(want, of_scores):
        np.add.at(total, read, terms.sum(0, keepdims=True))
    assert_close(names["dbias"], *want)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["score", "mask"])
def test_hoppers_main_loops_do_not_spill(kind):
    x = blank((4, 16, 4096, 128), bfloat16)
    score = tc.Score(ALIBI, slopes=blank(16, "f4"))
    ours = score if kind == "score" else tc.Mask(DOCUMENTS, doc=blank((4, 4096), "i4"))
    with planning("sm_90") as plans:
        result, pullback = tc.vjp(tc.attention, x, x, x, causal=True, **{kind: ours})
        pullback(np.empty_like(result))
    launches = [launch for plan in plans for launch in plan.launches if launch.version]
    assert [launch.version for launch in launches] == ["wgmma"] * 2
    for launch in launches:
        assert not main_loop_spills(compile_launch("sm_90", launch))
