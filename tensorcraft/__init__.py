"""Fast, readable CUDA kernels for CuPy, NumPy and PyTorch.

The names in `__all__` are the whole public interface. Subpackages are private, except for
`tensorcraft.torch`, which has to be imported by name.
"""

import functools as _functools

from . import _moved, memory
from .core import _bridge
from .core._rehearsal import warmup
from .core._vjp import vjp
from .jit._errors import CompileError
from .jit._render import get_include
from .kernel._api import Kernel
from .ops._attention._api import attention, attention_paged, attention_varlen, kv_append
from .ops._attention._config import AttentionConfig, AttentionVersion
from .ops._conv._api import conv2d
from .ops._conv._config import ConvVersion, DirectConvConfig
from .ops._elementwise._api import (
    add,
    divide,
    elementwise,
    gelu,
    leaky_relu,
    multiply,
    relu,
    sigmoid,
    silu,
    subtract,
    swiglu,
    tanh,
)
from .ops._elementwise._rope import rope
from .ops._epilogue import Epilogue
from .ops._gemm._api import fused_gemm_bias_act, gemm, linear, matmul
from .ops._gemm._config import GemmConfig, GemmVersion
from .ops._gemm._packed import Packed, pack, unpack
from .ops._gemm._quantize import quantize
from .ops._gemm_objects import GemmBF16, GemmF16, GemmF32, GemmF64, GemmI8
from .ops._pruned._matrix import PrunedMatrix, prune
from .ops._rows._norms import add_layer_norm, add_rms_norm, layer_norm, rms_norm
from .ops._rows._softmax import log_softmax, softmax
from .ops._sparse._api import SparseMatrix, check_sparse, spmm, spmv
from .runtime._arch import CudaArch
from .runtime._errors import ConfigError, CudaError, SetupError
from .runtime._info import DeviceInfo, detect_arch, device_info
from .runtime._settings import simulate
from .runtime._tensor import (
    Tensor,
    TensorBF16,
    TensorF16,
    TensorF32,
    TensorF64,
    TensorI8,
    TensorI32,
)
from .runtime._trace import LaunchRecord, trace
from .tuning._compare import Comparison, compare
from .tuning._result import Trial, TuningResult
from .tuning._tune import tune

__version__ = "0.1.0"


# These have import statements, because torch.compile runs those even while it traces.
def _for_eager() -> object:
    from .torch import _eager

    return _eager


def _for_compiler() -> object:
    from .torch import _compile

    return _compile


_bridge.for_eager, _bridge.for_compiler = _functools.cache(_for_eager), _for_compiler
_moved.answer_to_old_names()

__all__ = [
    "AttentionConfig",
    "AttentionVersion",
    "Comparison",
    "CompileError",
    "ConfigError",
    "ConvVersion",
    "CudaArch",
    "CudaError",
    "DeviceInfo",
    "DirectConvConfig",
    "Epilogue",
    "GemmBF16",
    "GemmConfig",
    "GemmF16",
    "GemmF32",
    "GemmF64",
    "GemmI8",
    "GemmVersion",
    "Kernel",
    "LaunchRecord",
    "Packed",
    "PrunedMatrix",
    "SetupError",
    "SparseMatrix",
    "Tensor",
    "TensorBF16",
    "TensorF16",
    "TensorF32",
    "TensorF64",
    "TensorI8",
    "TensorI32",
    "Trial",
    "TuningResult",
    "add",
    "add_layer_norm",
    "add_rms_norm",
    "attention",
    "attention_paged",
    "attention_varlen",
    "check_sparse",
    "compare",
    "conv2d",
    "detect_arch",
    "device_info",
    "divide",
    "elementwise",
    "fused_gemm_bias_act",
    "gelu",
    "gemm",
    "get_include",
    "kv_append",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "matmul",
    "memory",
    "multiply",
    "pack",
    "prune",
    "quantize",
    "relu",
    "rms_norm",
    "rope",
    "sigmoid",
    "silu",
    "simulate",
    "softmax",
    "spmm",
    "spmv",
    "subtract",
    "swiglu",
    "tanh",
    "trace",
    "tune",
    "unpack",
    "vjp",
    "warmup",
]
