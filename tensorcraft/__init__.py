"""Fast, readable CUDA kernels for CuPy, NumPy and PyTorch.

The names in `__all__` are the whole public interface. Subpackages are private, except for
`tensorcraft.torch`, which has to be imported by name.
"""

import functools as _functools
import types as _types
import typing as _typing

from . import _moved, memory as memory
from .core import _bridge
from .core._rehearsal import warmup as warmup
from .core._vjp import vjp as vjp
from .jit._errors import CompileError as CompileError
from .jit._render import get_include as get_include
from .kernel._api import Kernel as Kernel
from .ops._attention._api import (
    attention as attention,
    attention_paged as attention_paged,
    attention_varlen as attention_varlen,
    kv_append as kv_append,
)
from .ops._attention._config import (
    AttentionConfig as AttentionConfig,
    AttentionVersion as AttentionVersion,
)
from .ops._attention._expressions import Mask as Mask, Score as Score
from .ops._conv._api import conv2d as conv2d
from .ops._conv._config import (
    ConvVersion as ConvVersion,
    DirectConvConfig as DirectConvConfig,
    DirectMmaConvConfig as DirectMmaConvConfig,
)
from .ops._einsum._op import einsum as einsum
from .ops._elementwise._api import (
    add as add,
    divide as divide,
    elementwise as elementwise,
    gelu as gelu,
    leaky_relu as leaky_relu,
    multiply as multiply,
    relu as relu,
    sigmoid as sigmoid,
    silu as silu,
    subtract as subtract,
    swiglu as swiglu,
    tanh as tanh,
)
from .ops._elementwise._rope import rope as rope
from .ops._epilogue import Epilogue as Epilogue
from .ops._gated._op import gated_linear as gated_linear
from .ops._gemm._api import (
    fused_gemm_bias_act as fused_gemm_bias_act,
    gemm as gemm,
    linear as linear,
    matmul as matmul,
)
from .ops._gemm._config import GemmConfig as GemmConfig, GemmVersion as GemmVersion
from .ops._gemm._packed import Packed as Packed, pack as pack, unpack as unpack
from .ops._gemm._quantize import quantize as quantize
from .ops._gemm_objects import (
    GemmBF16 as GemmBF16,
    GemmF16 as GemmF16,
    GemmF32 as GemmF32,
    GemmF64 as GemmF64,
    GemmI8 as GemmI8,
)
from .ops._grouped._config import GroupedConfig as GroupedConfig
from .ops._grouped._moe import moe as moe
from .ops._grouped._op import grouped_gemm as grouped_gemm
from .ops._loss._cross_entropy import cross_entropy as cross_entropy
from .ops._loss._linear import linear_cross_entropy as linear_cross_entropy
from .ops._nearest._config import NearestConfig as NearestConfig
from .ops._nearest._op import nearest as nearest
from .ops._pruned._matrix import PrunedMatrix as PrunedMatrix, prune as prune
from .ops._quantized._weight import (
    QuantizedWeight as QuantizedWeight,
    quantize_weight as quantize_weight,
)
from .ops._reduce._op import reduce as reduce
from .ops._rows._norms import (
    add_layer_norm as add_layer_norm,
    add_rms_norm as add_rms_norm,
    layer_norm as layer_norm,
    rms_norm as rms_norm,
)
from .ops._rows._softmax import log_softmax as log_softmax, softmax as softmax
from .ops._sample._config import SampleConfig as SampleConfig
from .ops._sample._op import sample as sample
from .ops._sparse._api import (
    SparseMatrix as SparseMatrix,
    check_sparse as check_sparse,
    spmm as spmm,
    spmv as spmv,
)
from .runtime._arch import CudaArch as CudaArch
from .runtime._errors import (
    ConfigError as ConfigError,
    CudaError as CudaError,
    SetupError as SetupError,
)
from .runtime._info import (
    DeviceInfo as DeviceInfo,
    detect_arch as detect_arch,
    device_info as device_info,
)
from .runtime._overriding import override_kernels as override_kernels
from .runtime._settings import batch_invariant as batch_invariant, simulate as simulate
from .runtime._tensor import (
    Tensor as Tensor,
    TensorBF16 as TensorBF16,
    TensorF16 as TensorF16,
    TensorF32 as TensorF32,
    TensorF64 as TensorF64,
    TensorI8 as TensorI8,
    TensorI32 as TensorI32,
)
from .runtime._trace import LaunchRecord as LaunchRecord, trace as trace
from .tuning._compare import Comparison as Comparison, compare as compare
from .tuning._occupancy import ProfileLaunch as ProfileLaunch
from .tuning._profile import Profile as Profile, ProfileLine as ProfileLine, profile as profile
from .tuning._result import Trial as Trial, TuningResult as TuningResult
from .tuning._roofline import ProfileCall as ProfileCall
from .tuning._tune import tune as tune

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

# Type checkers cannot read a computed __all__. They go by the `name as name` imports above.
if not _typing.TYPE_CHECKING:
    __all__ = sorted(
        name
        for name, value in globals().items()
        if name == "memory" or not (name.startswith("_") or isinstance(value, _types.ModuleType))
    )
