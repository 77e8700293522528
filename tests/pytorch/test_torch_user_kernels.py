"""tc.Kernel inside PyTorch's graphs."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx
from torch_support import assert_all_near, operators_in, random

import tensorcraft as tc

pytestmark = pytest.mark.archs("sm_90")

AXPY = tc.Kernel(
    """
    __global__ void axpy(const float* x, const float* shift, float* y, float a, bool adds, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) y[i] = a * (x ? x[i] : 1.0f) + (adds ? y[i] : 0.0f) + (shift ? *shift : 0.0f);
    }
    """,
    "axpy",
)


@pytest.fixture(autouse=True)
def no_earlier_graphs():
    torch.compiler.reset()


def ours(x, y):
    n, doubled = x.numel(), torch.empty_like(x)
    AXPY((n + 31) // 32, 32, (x + 1, None, doubled, 2, False, n))
    AXPY([(n + 31) // 32, 1], (32,), [doubled, x, y, 0.5, True, n])
    return doubled * y


def check(function, x, y):
    before = x.clone()
    want = y + (x + 1) + x[0]
    assert_all_near((function(x, y), y), (2 * (x + 1) * want, want))
    assert torch.equal(x, before)


@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
def test_one_graph_for_every_size(backend, compiler):
    counter = CompileCounterWithBackend(compiler)
    compiled = torch.compile(ours, fullgraph=True, dynamic=True, backend=counter)
    for n in (40, 100, 7):
        check(compiled, *random(backend, n, n))
    assert counter.frame_count == 1


def test_a_const_input_is_not_written(backend):
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    for run in ours, compiled:
        x, y = random(backend, 40, 40)
        run(x, y)
        assert x._version == 0 < y._version


def test_a_kernel_that_only_writes(backend):
    def fill(y, a):
        AXPY(1, 32, (None, None, y[2:], a, False, 5))
        return y + 1

    compiled, (y,) = torch.compile(fill, fullgraph=True, backend="aot_eager"), random(backend, 7)
    for a in (2.0, 3.0, 4.5):
        want = torch.cat([y[:2], torch.full_like(y[2:], a)])
        assert_all_near((compiled(y, a), y), (want + 1, want))


def test_each_kernel_has_its_own_graph(backend):
    source = "__global__ void put(float* y) { y[threadIdx.x] = {{ VALUE }}; }"
    compiled = torch.compile(lambda k, y: k(1, 7, (y,)), fullgraph=True, backend="aot_eager")
    (y,) = random(backend, 7)
    for value in (1, 2):
        compiled(tc.Kernel(source, "put", VALUE=value), y)
        assert y.tolist() == [value] * 7


@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
def test_make_fx(backend, mode):
    graph = make_fx(ours, tracing_mode=mode)(*random(backend, 40, 40))
    assert operators_in(graph.graph) == ["kernel_into"] * 2
    n = 100 if mode == "symbolic" else 40
    check(graph, *(-x for x in random(backend, n, n)))


@pytest.mark.parametrize("strict", [False, True])
def test_export(backend, strict):
    class Model(torch.nn.Module):
        def forward(self, x, y):
            return ours(x, y)

    sizes = ({0: torch.export.Dim.AUTO},) * 2
    examples = tuple(random(backend, 40, 40))
    program = torch.export.export(Model(), examples, dynamic_shapes=sizes, strict=strict)
    check(program.module(), *random(backend, 100, 100))


def test_in_an_autograd_function(backend):
    class Triple(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y = torch.empty_like(x)
            AXPY(1, 32, (x, None, y, 3.0, False, x.numel()))
            return y

        @staticmethod
        def backward(ctx, g):
            dx = torch.empty_like(g)
            AXPY(1, 32, (g.contiguous(), None, dx, 3.0, False, g.numel()))
            return dx

    def cube(x):
        return Triple.apply(x).pow(3).sum()

    x = random(backend, 7)[0].requires_grad_()
    for run in cube, torch.compile(cube, fullgraph=True, backend="aot_eager"):
        assert_all_near(torch.autograd.grad(run(x), x), 81 * x**2)


def test_misuse_raises_when_compiled(backend):
    x, y = random(backend, 40, 40)
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    with pytest.raises(TypeError, match=r"float\* y"):
        compiled(x, y.double())
    with pytest.raises(ValueError, match="requires a gradient"):
        compiled(x.requires_grad_(), y)


def test_repeated_launches_in_a_gradient_read_a_negated_view_rightly(backend):
    def doubled(g):
        result = torch.empty(8, device=g.device)
        AXPY(1, 32, (g, None, result, 2.0, False, 8))
        return result

    x, seed = random(backend, 8, 8)
    x.requires_grad_().register_hook(doubled)
    for _ in range(4):
        assert torch.equal(torch.autograd.grad(x.clone(), x, seed._neg_view())[0], -2 * seed)


def test_repeated_launches_on_meta_tensors_write_nothing(backend):
    kernel, y = AXPY.with_values(), torch.empty(8, device="meta")
    with tc.trace() as launches:
        for _ in range(3):
            kernel(1, 32, (None, None, y, 2.0, False, 8))
    assert not launches
