"""Float64 references for grouped products and layers of experts."""

import itertools

import numpy as np
import torch
from support.arrays import assert_close, random, unit_roundoff
from torch.nn import functional


def starts_of(sizes, dtype=np.int32):
    return np.cumsum([0, *sizes]).astype(dtype)


def groups_of(starts, rows):
    bounds = np.maximum.accumulate(np.clip(starts, 0, rows))
    return [slice(*pair) for pair in itertools.pairwise(bounds)]


def operands(sizes, k, n, dtype):
    return random((sum(sizes), k), dtype), random((len(sizes), k, n), dtype, 1), starts_of(sizes)


def _assert_sums(got, terms, *arrays):
    wide = [x.astype(np.float64) for x in arrays]
    error = 16 * unit_roundoff(np.promote_types(got.dtype, np.float32))
    with np.errstate(invalid="ignore"):
        assert_close(got, terms(*wide), error * terms(*map(abs, wide)))


def assert_product(got, a, b, starts):
    def terms(a, b):
        result = np.zeros((len(a), b.shape[2]))
        for rows, matrix in zip(groups_of(starts, len(a)), b):
            result[rows] = a[rows] @ matrix
        return result

    _assert_sums(got, terms, a, b)


def assert_weight_gradient(got, a, grad, starts):
    def terms(a, grad):
        sums = [a[rows].T @ grad[rows] for rows in groups_of(starts, len(a))]
        return np.reshape(sums, (len(sums), a.shape[1], grad.shape[1]))

    _assert_sums(got, terms, a, grad)


def layer(tokens, count, hidden, inner, chosen, dtype, seed=0):
    generator = np.random.default_rng(seed)
    shapes = (count, 2 * inner, hidden), (count, hidden, inner)
    matrices = (generator.standard_normal(x) / max(x[2], 1) ** 0.5 for x in shapes)
    return [
        random((tokens, hidden), dtype, seed + 1),
        *(x.astype(dtype) for x in matrices),
        generator.integers(0, max(count, 1), (tokens, chosen)),
        generator.random((tokens, chosen)).astype(dtype),
    ]


ACTIVATIONS = {
    "silu": functional.silu,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}


def torch_moe(x, gate_up, down, experts, weights, activation="silu"):
    result = 0 * (x + sum(each.nan_to_num().sum() for each in (gate_up, down, weights)))
    for number, (first, second) in enumerate(zip(gate_up.unbind(), down.unbind())):
        tokens, choices = torch.where(experts == number)
        if len(tokens):
            gate, up = (x[tokens] @ first.T).split([second.shape[1]] * 2, 1)
            rows = (ACTIVATIONS[activation](gate) * up) @ second.T
            result = result.index_add(0, tokens, rows * weights[tokens, choices, None])
    return result


def exact_moe(arrays, grad=None, activation="silu"):
    """The result, and with `grad` the four gradients."""
    tensors = [torch.from_numpy(x.astype("i8" if x.dtype.kind == "i" else "f8")) for x in arrays]
    floats = [x.requires_grad_() for x in tensors if x.is_floating_point()]
    found = [torch_moe(*tensors, activation)]
    if grad is not None:
        found += torch.autograd.grad(found[0], floats, torch.from_numpy(grad.astype("f8")))
    return [x.detach().numpy() for x in found]


def assert_near(got, want, dtype, least_scale=0):
    """Several products are rounded to `dtype` on the way, so errors follow the largest element."""
    error = 3 * unit_roundoff(dtype) + 16 * unit_roundoff(np.promote_types(dtype, np.float32))
    assert_close(got, want, error * np.abs(want).max(initial=least_scale))
