"""Sharded tensors and modules, in two CPU processes on the simulator. One spawn runs every case."""

import copy
import datetime
import faulthandler
import os
import traceback

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)
from torch_support import assert_all_near, doubled

import tensorcraft as tc
from tensorcraft.torch import LayerNorm, Linear, RMSNorm

WORKERS = 2
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def whole(x):
    return x.full_tensor() if isinstance(x, DTensor) else x


def models(*layers):
    """Ours, with random parameters, and PyTorch's in float64."""
    ours = nn.Sequential(*layers)
    for parameter in ours.parameters():
        nn.init.normal_(parameter, std=0.5)
    theirs = copy.deepcopy(ours).double()
    for layer in theirs:
        if isinstance(layer, Linear | LayerNorm | RMSNorm):
            if getattr(layer, "activation", None):
                layer.register_forward_hook(lambda _, __, y: F.silu(y))
            layer.__class__ = type(layer).__base__
    return ours, theirs


def outcome(model, x):
    x = x.detach().requires_grad_()
    y = whole(model(x))
    y.sin().sum().backward()
    return [whole(each) for each in (y, x.grad, *(p.grad for p in model.parameters()))]


@case
def a_collectives_result(mesh):
    x, w = torch.randn(5, 7), torch.randn(3, 7, requires_grad=True)
    for needs_gradient in (False, False, False, True):
        with torch.set_grad_enabled(needs_gradient):
            y = tc.linear(collectives.all_reduce(x * (dist.get_rank() + 1), "sum", mesh), w)
        assert_all_near(y + 0, F.linear(3 * x.double(), w.double()))
    y.sum().backward()
    assert_all_near(w.grad + 0, 3 * x.sum(0).expand(3, 7))


@case
def fsdp(mesh):
    ours, theirs = models(Linear(7, 7, activation="silu"), LayerNorm(7), Linear(7, 1))
    for module in (*ours, ours):
        fully_shard(module, mesh=mesh)
    for _ in range(3):  # the parameters' memory is freed and allocated again at each step
        batches = torch.randn(WORKERS, 5, 7)
        ours(batches[dist.get_rank()]).sin().sum().backward()
        (theirs(batches.double()).sin().sum() / WORKERS).backward()
        got = [whole(p.grad) for p in ours.parameters()]
        assert_all_near(got, [p.grad for p in theirs.parameters()])


def columns_then_rows(mesh, hidden, activation=None):
    ours, theirs = models(
        Linear(7, hidden, activation="silu"), Linear(hidden, 7, activation=activation)
    )
    plan = {"0": ColwiseParallel(use_local_output=hidden % WORKERS == 0), "1": RowwiseParallel()}
    parallelize_module(ours, mesh, plan)
    x = torch.randn(2, 5, 7)
    assert_all_near(outcome(ours, x), outcome(theirs, x.double()))
    return ours


@case
def even_shards(mesh):
    model = columns_then_rows(mesh, 6)
    assert [layer.weight.grad.placements for layer in model] == [(Shard(0),), (Shard(1),)]


@case
def uneven_shards(mesh):
    columns_then_rows(mesh, 7)


@case
def an_activation_after_a_sharded_sum(mesh):
    columns_then_rows(mesh, 6, "silu")


@case
def sequence_parallel(mesh):
    ours, theirs = models(LayerNorm(7), RMSNorm(7, 1e-6), Linear(7, 6), Linear(6, 7))
    x = torch.randn(2, 5, 7)
    want, state = outcome(theirs, x.double()), copy.deepcopy(ours.state_dict())
    plan = {
        "0": SequenceParallel(),
        "1": SequenceParallel(),
        "2": ColwiseParallel(input_layouts=Shard(1)),
        "3": RowwiseParallel(output_layouts=Shard(1), use_local_output=False),
    }
    parallelize_module(ours, mesh, plan)
    assert_all_near([whole(p) for p in ours.parameters()], list(state.values()), 0)
    assert_all_near(outcome(ours, distribute_tensor(x, mesh, [Shard(1)])), want)


def placed(mesh, x, placement):
    if placement.is_partial():
        share = x * (3, -2)[dist.get_rank()]
        return DTensor.from_local(share, mesh, [placement])
    return distribute_tensor(x, mesh, [placement])


@case
def every_placement(mesh):
    pairs = [
        (lambda x, w: tc.gemm(x, w, x, beta=2), lambda x, w: x @ w + 2 * x, (7, 7)),
        (tc.multiply, torch.multiply, (1, 7)),
        (lambda x, w: tc.softmax(x, 0) * w, lambda x, w: x.softmax(0) * w, (5, 7)),
        (
            lambda x, r: tc.add_rms_norm(x, r)[0],
            lambda x, r: F.rms_norm(x + r, (7,), eps=1e-6),
            (5, 7),
        ),
    ]
    for ours, theirs, shape in pairs:
        inputs = torch.randn(5, 7, requires_grad=True), torch.randn(shape, requires_grad=True)
        want = theirs(*doubled(inputs))
        want = want, torch.autograd.grad(want.sin().sum(), inputs)
        for first in Shard(0), Shard(1), Replicate(), Partial():
            for second in Shard(0), Shard(1), Replicate():
                x, w = (placed(mesh, t.detach(), p) for t, p in zip(inputs, (first, second)))
                y = ours(x.requires_grad_(), w.requires_grad_()).full_tensor()
                got = y, [whole(g) for g in torch.autograd.grad(y.sin().sum(), (x, w))]
                assert_all_near(got, want)


@case
def a_partial_result_meets_pytorchs_product(mesh):
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((5, 6), (6, 6), (6, 6))]
    x, w, v = (
        placed(mesh, t.detach(), Shard(axis)).requires_grad_() for t, axis in zip(inputs, (1, 0, 1))
    )
    got = torch.autograd.grad((tc.gemm(x, w) @ v).sin().full_tensor().sum(), (x, w))
    a, b, c = doubled(inputs)
    assert_all_near([*map(whole, got)], torch.autograd.grad((a @ b @ c).sin().sum(), (a, b)))


@case
def an_integer_bias_counts_once(mesh):
    x, w = torch.randint(-9, 9, (2, 5, 32), dtype=torch.int8)
    bias = torch.arange(5, dtype=torch.int32)
    shards = [placed(mesh, t, p) for t, p in ((x, Shard(1)), (w, Shard(1)), (bias, Replicate()))]
    assert torch.equal(tc.linear(*shards).full_tensor(), x.int() @ w.int().T + bias)


@case
def attention_over_sharded_heads(mesh):
    q = torch.randn(3, 2, 5, 16)
    for axis in range(3):
        x = placed(mesh, q, Shard(axis))
        got = tc.attention(x, x, x, causal=True).full_tensor()
        assert_all_near(got, F.scaled_dot_product_attention(*[q.double()] * 3, is_causal=True))


@case
def compiled(mesh):
    ours, theirs = models(Linear(7, 6), Linear(6, 7))
    parallelize_module(ours, mesh, {"0": ColwiseParallel(), "1": RowwiseParallel()})
    x = torch.randn(2, 5, 7)
    run = torch.compile(ours, backend="aot_eager")
    assert_all_near(outcome(run, x), outcome(theirs, x.double()))


@case
def misuse(mesh):
    x = placed(mesh, torch.randn(5, 7), Shard(0))
    with pytest.raises(TypeError, match="b is not a DTensor"):
        tc.add(x, torch.randn(7))
    with pytest.raises(TypeError, match="to_local"):
        tc.relu(x, out=x)
    with pytest.raises(ValueError, match="inner sizes"):
        tc.gemm(x, x)


def work(rank, folder):
    faulthandler.enable()
    store, timeout = (folder / "store").as_uri(), datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", store, timeout, WORKERS, rank)
    mesh, failures = init_device_mesh("cpu", (WORKERS,)), {}
    for name, function in CASES.items():
        torch.manual_seed(0)
        try:
            with tc.simulate("sm_90"):
                function(mesh)
            failures[name] = ""
        except (Exception, pytest.fail.Exception):
            failures[name] = traceback.format_exc()
            traceback.print_exc()  # the processes may now be out of step, and abort
    torch.save(failures, folder / f"{rank}.pt")
    dist.barrier()
    os._exit(0)  # gloo's destructor can deadlock with its own thread


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharded")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        torch.multiprocessing.spawn(work, (folder,), WORKERS)
    return [torch.load(folder / f"{rank}.pt") for rank in range(WORKERS)]


@pytest.mark.parametrize("name", CASES)
def test_two_processes(failures, name):
    if name == "fsdp" and not hasattr(torch.cpu.Stream, "record_event"):
        pytest.xfail("this PyTorch cannot run FSDP2 on the CPU")
    for found in failures:
        assert not found[name], found[name]
