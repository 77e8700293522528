"""The operators that are generated from the records."""

import contextlib

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch_support import assert_all_near, device_of, leaves, random

import tensorcraft as tc
from tensorcraft.core._call import call
from tensorcraft.core._copy import copy_into
from tensorcraft.core._op import OPS, NoOptions, Op, Result
from tensorcraft.torch._operators import OPERATORS, Operators

pytestmark = pytest.mark.archs("sm_90")


@pytest.fixture(autouse=True)
def no_earlier_graphs():
    torch.compiler.reset()


def compiled(function, **options):
    return torch.compile(function, fullgraph=True, backend="aot_eager", **options)


class Noting(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "tensorcraft":
            self.calls.setdefault(operator, args)
        return operator(*args, **kwargs or {})


def test_opcheck(backend):
    x, w, b, q = leaves(backend, (5, 7), (7, 7), (7,), (2, 2, 3, 16))
    image, cache, half = *random(backend, (2, 5, 6, 2), (4, 4, 2, 16)), x.detach().half()
    table, lengths, starts = (
        torch.tensor(values, dtype=torch.int32, device=device_of(backend))
        for values in ([[2, 0], [1, 3]], [6, 3], [0, 1, 4])
    )
    angles, fixed, image = w.detach()[:, :3], q.detach(), image.permute(0, 3, 1, 2)
    with Noting() as noted:
        tc.linear(x, w, b, activation="relu", alpha=0.5)
        tc.multiply(x, b)
        tc.softmax(x), tc.log_softmax(x, 0)
        tc.layer_norm(x, b, b), tc.rms_norm(x), tc.add_layer_norm(x, x), tc.add_rms_norm(x, x, b)
        tc.rope(q, angles, angles, interleaved=True)
        tc.attention(fixed, fixed, fixed, causal=True, return_lse=True)
        tc.attention_varlen(*cache[:3], starts, starts, max_seqlen_q=3, max_seqlen_k=3)
        tc.kv_append(cache, cache.clone(), fixed, fixed, table, lengths)
        tc.attention_paged(fixed, cache, cache, table, lengths, window=(3, None))
        tc.conv2d(image, image[:, :, :2, :2], padding=1, version="naive")
        tc.quantize(half.mT, "int8", block=(1, 128))
        tc.unpack(tc.pack(table, "int4"))
        tc.prune(half).to_dense()
        tc.relu(x.detach(), out=torch.empty_like(x))
    assert len(noted.calls) == 20
    for operator, arguments in noted.calls.items():
        torch.library.opcheck(operator, arguments)


@pytest.mark.parametrize("earlier", [1, 4])
def test_a_mode_sees_a_repeated_call_and_its_gradient(backend, earlier):
    x, w = leaves(backend, (5 + earlier, 7), (3, 7))
    seed = random(backend, (5 + earlier, 3))[0]
    for is_watched in [False] * earlier + [True, False]:
        y = tc.linear(x, w)
        with Noting() if is_watched else contextlib.nullcontext() as noted:
            got = torch.autograd.grad(y, (x, w), seed)
        assert not is_watched or noted.calls
        assert_all_near(got, (seed.double() @ w.double(), seed.double().T @ x.double()))
    with Noting() as noted:
        tc.linear(x, w)
    assert noted.calls


def test_a_compiled_result_has_the_eager_strides(backend):
    def merged(q):
        return tc.attention(q, q, q).view(8, 16, 64)

    (q,) = random(backend, (2, 4, 16, 64))
    assert torch.equal(compiled(merged)(q), merged(q))


LAYOUTS = {
    "contiguous": lambda x: x,
    "by token": lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "one token of many": lambda x: x.transpose(1, 2).contiguous().transpose(1, 2)[:, :, :1],
    "broadcast": lambda x: x[:, :1].expand_as(x),
    "empty": lambda x: x[:, :, :0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_stride_agrees(backend, layout):
    def strides(x, angles):
        results = (
            *tc.attention(x, x, x, return_lse=True),
            tc.conv2d(x, angles.view(4, 2, 2, 2), padding=1, version="naive") if x.numel() else x,
            tc.relu(x),
            tc.softmax(x),
            tc.matmul(x, x.mT),
            tc.rope(x, angles, angles),
            *tc.quantize(x, "int8"),
        )
        return [y.stride() for y in results]

    x, angles = random(backend, (2, 2, 3, 16), (4, 8))
    x = LAYOUTS[layout](x)
    want = strides(x, angles)
    for dynamic in (False, True):
        torch.compiler.reset()
        assert compiled(strides, dynamic=dynamic)(x, angles) == want


@pytest.fixture(scope="module")
def three_copies():
    def plan(builder, request, results):
        for result in results:
            copy_into(builder, result, request.arrays["x"])

    op = Op(
        name="three_copies",
        inputs=("x",),
        outputs=("first", "second", "third"),
        options=NoOptions,
        infer=lambda request: [Result(request.arrays["x"].shape, request.arrays["x"].dtype)] * 3,
        plan=plan,
        samples=list,
    )
    OPERATORS[op.name] = Operators(op)
    yield op
    del OPS[op.name], OPERATORS[op.name]


@pytest.mark.parametrize("way", ["eager", "compiled", "under a mode"])
def test_out_for_the_middle_of_three_results(backend, three_copies, way):
    def copy(x, buffer):
        return call(three_copies, (), {"x": x}, (None, buffer, None))

    run = {"eager": copy, "compiled": compiled(copy), "under a mode": lambda *a: watched(copy, *a)}
    x, buffer = random(backend, (5, 7), (5, 7))
    for factor in (1, 2, 3):
        results = run[way](x * factor, buffer)
        assert results[1] is buffer
        assert all(torch.equal(y, x * factor) for y in results)


def watched(function, *arguments):
    with Noting():
        return function(*arguments)


def test_a_longest_length_may_be_a_tensor(backend):
    def attend(q, starts, longest):
        return tc.attention_varlen(
            q, q, q, starts, starts, max_seqlen_q=longest, max_seqlen_k=longest
        )

    (q,) = random(backend, (7, 2, 16))
    starts = torch.tensor([0, 3, 7], dtype=torch.int32, device=q.device)
    parts = [x.double().transpose(0, 1) for x in (q[:3], q[3:])]
    want = torch.cat([(x @ x.mT / 4).softmax(-1) @ x for x in parts], 1).transpose(0, 1)
    for longest in starts.diff().max(), torch.tensor(4):
        traced = [make_fx(attend, tracing_mode=x)(-q, starts, longest) for x in ("real", "fake")]
        for run in attend, compiled(attend), *traced:
            assert_all_near(run(q, starts, longest), want)


def test_calls_with_no_operator_run_between_graphs(backend):
    def products(x, w, matrix):
        pruned, bits = tc.prune(w), tc.pack(x > 0, "bit")
        counts = tc.linear(bits, bits, bit_op="and")
        return tc.linear(x + 1, pruned) * 2, counts, tc.spmv(matrix, x[0].float())

    x, w = random(backend, (5, 64), (16, 64), dtype=torch.float16)
    matrix = tc.SparseMatrix(w.float().relu().to_sparse_csr())
    got = torch.compile(products, backend="aot_eager")(x, w, matrix)
    assert_all_near(got, products(x, w, matrix), 0)


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc, torch.sparse_coo], ids=str)
def test_a_sparse_tensor_runs_between_graphs(backend, layout):
    def product(matrix, x):
        return tc.spmv(matrix, x * 2) + 1

    w, x = random(backend, (30, 20), (20,))
    got = torch.compile(product, backend="aot_eager")(w.relu().to_sparse(layout=layout), x)
    assert_all_near(got, w.relu().double() @ x.double() * 2 + 1)
