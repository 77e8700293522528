"""What happens if a version of PyTorch lacks a private name that we use."""

import re
from pathlib import Path

import pytest
import torch
import torch.autograd.forward_ad as forward_ad
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx
from torch_support import assert_all_near, check, device_of, doubled, leaves, random

import tensorcraft as tc
from tensorcraft.runtime import _torch_private
from tensorcraft.runtime._settings import current_settings, using
from tensorcraft.runtime._torch_private import PrivateTorch
from tensorcraft.torch import _autograd, _eager

pytestmark = pytest.mark.archs("sm_90")

IN_MODE = "utils._python_dispatch.is_in_torch_dispatch_mode"
HIDDEN = [
    "_C._cuda_getCurrentRawStream",
    "_C._dynamo.guards._empty_strided_cuda",
    "_C._dynamo.guards.TensorGuards",
    "_C._is_any_autocast_enabled",
    "_C._are_functorch_transforms_active",
    IN_MODE,
    f"{IN_MODE} _C._len_torch_dispatch_stack",
    f"{IN_MODE} _ops._len_torch_dispatch_stack_pre_dispatch",
    "autograd.forward_ad._current_level",
    "Tensor._is_zerotensor",
    "_C._current_graph_task_id",
    "_guards.CompileContext.try_get",
]


class Without:
    """A module as it would be without some names. PyTorch itself goes on using them."""

    def __init__(self, module, paths):
        self.module, self.paths = module, paths

    def __getattr__(self, name):
        if name in self.paths:
            raise AttributeError(name)
        found = getattr(self.module, name)
        inner = [path.partition(".")[2] for path in self.paths if path.startswith(f"{name}.")]
        return Without(found, inner) if inner else found


def test_every_name_is_tried():
    source = Path(_torch_private.__file__).read_text()
    assert set(re.findall(r'"((?:\w+\.)+\w+)"', source)) <= set(" ".join(HIDDEN).split())


@pytest.mark.parametrize("paths", HIDDEN)
def test_results_are_right_without(backend, paths, monkeypatch):
    x, w = random(backend, (5, 7), (3, 7))
    want = F.linear(*doubled((x, w)))
    tc.linear(x, w)
    lacking = PrivateTorch(Without(torch, paths.split()))
    for library in current_settings().adapters[torch.Tensor], _eager._library, _autograd._library:
        monkeypatch.setattr(library, "private", lacking)

    with using(current_settings().renewed()):
        for _ in range(3):
            assert_all_near(tc.linear(x, w), want)
            assert_all_near(tc.linear(x, w, out=x.new_empty(5, 3)), want)
        check(tc.linear, F.linear, leaves(backend, (5, 7), (3, 7)))
        assert_all_near(torch.vmap(tc.linear, (0, None))(x, w), want)
        for pre_dispatch in (False, True):
            graph = make_fx(lambda x, w: tc.linear(x, w), pre_dispatch=pre_dispatch)(x, w)
            assert_all_near(graph(-x, w), -want)
        with torch.autocast(device_of(backend), torch.bfloat16):
            assert tc.linear(x, w).dtype == torch.bfloat16
        with forward_ad.dual_level(), pytest.raises(ValueError, match="tangent"):
            tc.linear(forward_ad.make_dual(x, x), w)


@pytest.mark.parametrize(
    ("path", "loss", "message"),
    [
        ("Tensor._is_zerotensor", torch.sgn, "no memory"),
        ("_C._current_graph_task_id", lambda y: y, "negated"),
    ],
)
def test_a_lazy_tensor_is_refused_without(backend, path, loss, message, monkeypatch):
    x, w = leaves(backend, (5, 7), (3, 7))
    y = loss(tc.linear(x, w))
    library = current_settings().adapters[torch.Tensor]
    monkeypatch.setattr(library, "private", PrivateTorch(Without(torch, [path])))
    with pytest.raises((TypeError, ValueError), match=message):
        y.backward(torch.complex(y, y).detach().conj().imag)
