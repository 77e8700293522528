"""Compares a call's results and gradients with PyTorch's in float64."""

import torch
from torch.utils._pytree import tree_leaves, tree_map

TOLERANCES = {torch.float64: 1e-11, torch.float32: 2e-5, torch.bfloat16: 2e-2}


def device_of(backend):
    return "cpu" if backend.simulated else "cuda"


def leaves(backend, *shapes, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    values = [torch.randn(shape, generator=generator) for shape in shapes]
    return [x.to(device_of(backend), dtype).requires_grad_() for x in values]


def assert_near(got, want, tolerance):
    scale = want.abs().max().item() if want.numel() else 0
    torch.testing.assert_close(got.double(), want.double(), rtol=0, atol=tolerance * scale)


def incoming(result, layout):
    generator = torch.Generator().manual_seed(1)
    if layout == "expanded":
        return torch.randn(result.shape[-1:], generator=generator).to(result).expand(result.shape)
    if layout == "strided":
        return torch.randn((*result.shape, 2), generator=generator).to(result)[..., 0]
    return torch.randn(result.shape, generator=generator).to(result)


def check(ours, theirs, inputs, layout="dense"):
    tolerance = max(TOLERANCES[x.dtype] for x in inputs)
    doubles = [x.detach().double().requires_grad_() for x in inputs]
    got, want = (y if isinstance(y, tuple) else (y,) for y in (ours(*inputs), theirs(*doubles)))
    seeds = [incoming(y, layout) for y in got]
    got += torch.autograd.grad(got, inputs, seeds)
    want += torch.autograd.grad(want, doubles, [g.double() for g in seeds])
    for mine, reference in zip(got, want, strict=True):
        assert_near(mine, reference, tolerance)


def random(backend, *shapes, dtype=torch.float32):
    return [x.detach() for x in leaves(backend, *shapes, dtype=dtype)]


def assert_all_near(got, want, tolerance=TOLERANCES[torch.float32]):
    for mine, theirs in zip(tree_leaves(got), tree_leaves(want), strict=True):
        assert_near(mine, theirs, tolerance)


def doubled(tensors):
    return tree_map(lambda x: x.double() if x.is_floating_point() else x, tensors)


def operators_in(graph):
    """The names of our operators, in the order of an FX graph."""
    targets = (node.target for node in graph.nodes)
    return [x.__name__.split(".")[0] for x in targets if str(x).startswith("tensorcraft.")]
