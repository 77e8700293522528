"""A PyTorch before 2.6. This file runs on one; on a later one, it claims an older version."""

import pytest
from support.processes import run_python

SCRIPT = """
import pytest, torch
if torch.__version__ >= "2.6":
    torch.__version__ = type(torch.__version__)("2.3.1")
    del torch.nn.RMSNorm
import tensorcraft as tc
from tensorcraft.torch import LayerNorm, Linear, RMSNorm
from torch.fx.experimental.proxy_tensor import make_fx

device = "{device}"
torch.manual_seed(0)
layer, norm = Linear(7, 3, device=device), LayerNorm(3, device=device)
x, out = torch.randn(5, 7, device=device), torch.empty(5, 7, device=device)
with torch.no_grad():
    want = torch.nn.functional.layer_norm(x @ layer.weight.T + layer.bias, (3,))
    for _ in range(3):
        torch.testing.assert_close(norm(layer(x)), want)
        assert torch.equal(tc.relu(x, out=out), x.relu())
    with torch.autocast(device, torch.bfloat16):
        assert layer(x).dtype == torch.bfloat16
    assert torch.equal(torch.compile(lambda x: tc.relu(x + 1), backend="eager")(x), (x + 1).relu())
with torch.inference_mode():
    assert torch.equal(tc.relu(-x, out=x.clone()), (-x).relu())
assert torch.equal(tc.vjp(tc.relu, x)[1](x)[0], x.relu())

refused = [
    lambda: layer(x),
    lambda: torch.compile(layer, backend="eager")(x),
    lambda: torch.vmap(tc.relu)(x),
    lambda: make_fx(lambda x: tc.relu(x, out=out))(x),
    lambda: make_fx(lambda x: tc.relu(x), pre_dispatch=True)(x),
    lambda: RMSNorm(7, device=device)(x),
]
for run in refused:
    with pytest.raises(tc.SetupError, match="need PyTorch 2.6 or later.*pip install"):
        run()
"""


@pytest.mark.archs("sm_90")
def test_plain_calls_work_and_the_rest_get_one_message(backend):
    device, simulated = ("cpu", "sm_90") if backend.simulated else ("cuda", "")
    run_python(SCRIPT.format(device=device), TENSORCRAFT_SIMULATE=simulated)
