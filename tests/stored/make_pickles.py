"""Writes the pickles that test_pickles.py loads. Run it only with the release that it names.

PYTHONPATH=that/release python tests/stored/make_pickles.py tests/stored/0.1.0.pickle
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import scipy.sparse
import torch

import tensorcraft as tc
import tensorcraft.torch

SOURCE = """
__global__ void scale(const {{ T }}* x, {{ T }}* out) {
  out[threadIdx.x] = {{ K }} * x[threadIdx.x];
}
"""
X = np.arange(-16, 16, dtype=np.float16).reshape(4, 8)


def objects():
    torch.manual_seed(0)
    with tc.trace() as launches:
        tc.relu(X), tc.softmax(X), tc.gemm(X, X.T)
        tc.spmv(scipy.sparse.eye_array(8, format="csr"), np.ones(8))
    kernel = tc.Kernel(SOURCE, "scale", options="-DUNUSED", T=np.float32, K=3)
    recipe, values = kernel.__getstate__()
    kernel.__setstate__((type(recipe)(**{**vars(recipe), "folder": Path(".")}), values))
    error = tc.CudaError("NAME", "what", "kernel")
    error.filename = "program.py"
    return {
        "configs": [
            tc.GemmConfig(block_m=64, ping_pong=False),
            tc.AttentionConfig(split_kv=2),
            tc.DirectConvConfig(rows=2),
        ],
        "enums": [tc.GemmVersion.MMA, tc.AttentionVersion.DECODE, tc.ConvVersion.DIRECT],
        "arch": tc.CudaArch.SM_89,
        "functions": [tc.gemm, tc.linear, tc.rope, tc.quantize, tc.pack, tc.conv2d, tc.softmax],
        "kernel": kernel,
        "epilogue": tc.Epilogue("acc * gate + s", gate=np.full(4, 2, np.float16), s=1),
        "typed gemm": tc.GemmF16(activation="relu", config=tc.GemmConfig(block_m=64)),
        "packed": tc.pack(X.astype(np.int8) // 2, "int4"),
        "pruned": tc.prune(X),
        "sparse": tc.SparseMatrix(scipy.sparse.csr_array(X.astype("f"))),
        "tensor": tc.TensorF32.from_dlpack(X.astype("f")),
        "modules": torch.nn.Sequential(
            tensorcraft.torch.Linear(8, 8, activation="relu"),
            tensorcraft.torch.LayerNorm(8),
            tensorcraft.torch.RMSNorm(8),
        ),
        "launches": launches,
        "device": tc.device_info(),
        "errors": [tc.ConfigError("too large"), error],
        "comparison": tc.compare(lambda x: x, lambda x: x, X),
        "tuning": tc.tune(tc.gemm, X, X.T, candidates=["naive"], save=False, progress=False),
    }


if __name__ == "__main__":
    stored = {}
    with tc.simulate("sm_90"):
        for name, value in objects().items():
            try:
                stored[name] = pickle.dumps(value, protocol=4)
            except (TypeError, pickle.PicklingError, AttributeError) as error:
                print(f"{name} does not pickle: {error}")
    Path(sys.argv[1]).write_bytes(pickle.dumps(stored, protocol=4))
