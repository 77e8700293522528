"""What release 0.1.0 pickled still loads, and works."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from support.arrays import assert_close

import tensorcraft as tc

pytestmark = pytest.mark.archs("sm_90")
STORED = pickle.loads(Path(__file__).with_name("0.1.0.pickle").read_bytes())
X = np.arange(-16, 16, dtype=np.float16).reshape(4, 8)
WIDE = X.astype(np.float64)


def load(name):
    return pickle.loads(STORED[name])


def test_values():
    assert load("configs") == [
        tc.GemmConfig(block_m=64, ping_pong=False),
        tc.AttentionConfig(split_kv=2),
        tc.DirectConvConfig(rows=2),
    ]
    assert load("enums") == [tc.GemmVersion.MMA, tc.AttentionVersion.DECODE, tc.ConvVersion.DIRECT]
    assert load("arch") is tc.CudaArch.SM_89 is not load("device").arch
    functions = [tc.gemm, tc.linear, tc.rope, tc.quantize, tc.pack, tc.conv2d, tc.softmax]
    assert load("functions") == functions
    config_error, cuda_error = load("errors")
    assert type(config_error) is tc.ConfigError and "called at program.py" in str(cuda_error)


def test_reports():
    launches = load("launches")
    assert [x.kernel for x in launches[:2]] == ["elementwise", "softmax"]
    assert launches[0].config.threads == 256 and "lanes" in repr(launches)
    assert "naive" in str(load("tuning")) and str(load("comparison"))


def test_a_kernel(backend):
    out = np.zeros(8, np.float32)
    kernel = load("kernel")
    kernel(1, 8, (np.arange(8, dtype=np.float32), out))
    assert out.tolist() == list(range(0, 24, 3)) and kernel.values["K"] == 3


def test_products(backend):
    square = WIDE @ WIDE.T
    assert_close(tc.gemm(X, X.T, epilogue=load("epilogue")), square * 2 + 1)
    assert_close(load("typed gemm")(X, X.T), np.maximum(square, 0))


def test_arrays(backend):
    assert np.array_equal(tc.unpack(load("packed")), X.astype(np.int8) // 2)
    pruned = load("pruned")
    assert np.array_equal(pruned.to_dense(), tc.prune(X).to_dense())
    assert_close(tc.linear(X, pruned), WIDE @ pruned.to_dense().astype(np.float64).T)
    ones = torch.ones(8, device="cpu" if backend.simulated else "cuda")
    assert (load("sparse") @ ones).tolist() == WIDE.sum(1).tolist()


def test_a_tensor():
    with tc.simulate("sm_90"):  # it was made in host memory
        assert np.array_equal(np.from_dlpack(tc.relu(load("tensor"))), np.maximum(X, 0))


def test_modules(backend):
    model = load("modules").to("cpu" if backend.simulated else "cuda")
    x = torch.tensor(X / 16, dtype=torch.float32).to(model[0].weight.device)
    y = torch.relu(x.double() @ model[0].weight.double().T + model[0].bias.double())
    want = torch.rms_norm(torch.layer_norm(y, (8,)), (8,), eps=torch.finfo().eps)
    torch.testing.assert_close(model(x), want.float())
