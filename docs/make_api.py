"""Writes api.md from the public names' signatures and docstrings: `python docs/make_api.py`."""

import enum
import functools
import inspect
import re
import textwrap
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tensorcraft
import tensorcraft.torch

PAGE = Path(__file__).with_name("api.md")
MODULES = {
    "tc": tensorcraft,
    "tc.memory": tensorcraft.memory,
    "tensorcraft.torch": tensorcraft.torch,
}
INTRODUCTION = """# API reference

Every public name, after `import tensorcraft as tc`, or `import tensorcraft.torch` for those of
PyTorch. `python docs/make_api.py` writes this page from the docstrings.
"""


class Topic(NamedTuple):
    title: str
    page: str  # the one with the details
    names: str  # in the order shown; a module stands for all its names


TOPICS = (
    Topic(
        "Matrix products",
        "gemm.md",
        "gemm matmul linear fused_gemm_bias_act Epilogue quantize pack unpack Packed GemmConfig "
        "GemmVersion GemmF16 GemmBF16 GemmF32 GemmF64 GemmI8",
    ),
    Topic(
        "Attention",
        "attention.md",
        "attention attention_varlen attention_paged kv_append Score Mask AttentionConfig "
        "AttentionVersion",
    ),
    Topic(
        "Softmax and norms",
        "softmax-and-norms.md",
        "softmax log_softmax layer_norm rms_norm add_layer_norm add_rms_norm",
    ),
    Topic(
        "Elementwise",
        "elementwise.md",
        "elementwise add subtract multiply divide relu leaky_relu gelu silu sigmoid tanh swiglu "
        "rope",
    ),
    Topic("Training", "losses.md", "cross_entropy linear_cross_entropy gated_linear"),
    Topic("Mixtures of experts", "experts.md", "grouped_gemm moe GroupedConfig"),
    Topic("Sampling", "sampling.md", "sample SampleConfig"),
    Topic("Einstein sums", "einsum.md", "einsum"),
    Topic("Nearest neighbours", "nearest.md", "nearest NearestConfig"),
    Topic("Reductions", "reductions.md", "reduce"),
    Topic("Convolution", "conv2d.md", "conv2d ConvVersion DirectConvConfig DirectMmaConvConfig"),
    Topic("Sparse matrices", "sparse.md", "spmv spmm SparseMatrix check_sparse"),
    Topic("2:4 sparsity", "structured-sparsity.md", "prune PrunedMatrix"),
    Topic("Quantized weights", "quantized-weights.md", "quantize_weight QuantizedWeight"),
    Topic("Gradients", "gradients.md", "vjp"),
    Topic("Changing sizes", "changing-sizes.md", "warmup"),
    Topic("Batch invariance", "batch-invariance.md", "batch_invariant"),
    Topic("PyTorch", "pytorch.md", "tensorcraft.torch"),
    Topic(
        "Your own kernels",
        "own-kernels.md",
        "Kernel compare Comparison get_include override_kernels",
    ),
    Topic("Profiling", "profiling.md", "profile Profile ProfileCall ProfileLaunch ProfileLine"),
    Topic("Tuning", "tuning.md", "tune TuningResult Trial"),
    Topic(
        "Tensors and memory",
        "tensors.md",
        "Tensor TensorF16 TensorBF16 TensorF32 TensorF64 TensorI8 TensorI32 tc.memory",
    ),
    Topic(
        "Devices and tracing",
        "arrays.md#seeing-what-runs",
        "device_info DeviceInfo detect_arch CudaArch simulate trace LaunchRecord",
    ),
    Topic("Errors", "arrays.md#errors", "ConfigError SetupError CompileError CudaError"),
)
OTHERS = Topic("Other names", "../README.md#documentation", "")  # those in no topic
_OPERATORS = {"__call__": "{0}{1}", "__matmul__": "{0} @ other"}


def _arguments(value: Any) -> str:
    if inspect.isclass(value) and not _is_ours(_owner(value, "__init__")):
        return ""  # it would change with the version of Python or PyTorch
    parameters = inspect.signature(value).parameters.values()
    if any(parameter.name.startswith("_") for parameter in parameters):
        return ""  # only the library makes these
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def _owner(cls: type, attribute: str) -> type:
    return next(base for base in cls.__mro__ if vars(base).get(attribute))


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("tensorcraft.")


def _text(documented: Any) -> str:
    text = inspect.cleandoc(documented.__doc__ or "")
    text = re.sub(r"^(\w+(?:, \w+)*): ", r"- `\1`: ", text, flags=re.MULTILINE)
    text = re.sub(r"^>>> (.*)", r"```python\n\1\n```", text, flags=re.MULTILINE)
    return text.replace("```\n```python\n", "")


def _members(cls: type) -> Iterator[str]:
    """Its methods and properties, but not those that a public base or PyTorch's class has."""
    members: dict[str, Any] = {}
    for base in cls.__mro__:
        if base is not cls and base.__name__ in MODULES["tc"].__all__:
            yield f"- Has the methods and properties of `tc.{base.__name__}`."
            break
        if _is_ours(base):
            members = dict(vars(base)) | members
    foreign = [base for base in cls.__mro__ if not _is_ours(base)]
    instance = (re.findall(r"[A-Z][a-z]+", cls.__name__) or ["x"])[-1].lower()
    for name, member in members.items():
        if name.startswith("_") and name not in _OPERATORS:
            continue
        if any(name in vars(base) for base in foreign):
            continue
        if isinstance(member, property | functools.cached_property):
            use = f"{instance}.{name}"
        elif isinstance(member, classmethod | staticmethod):
            use = f"{cls.__name__}.{name}{_arguments(getattr(cls, name))}"
        elif inspect.isfunction(member):
            arguments = _arguments(types.MethodType(member, cls))
            use = _OPERATORS.get(name, "{0}.{2}{1}").format(instance, arguments, name)
        else:
            continue
        text = textwrap.indent(_text(member), "  ").lstrip()
        yield f"- `{use}`" + (text and f": {text}")


def _entry(name: str, value: Any) -> str:
    text = _text(_owner(value, "__doc__") if inspect.isclass(value) else value)
    if isinstance(value, enum.EnumMeta):
        return f"{text}\n\n" + ", ".join(f"`{member}`" for member in value.__members__) + "\n"
    if inspect.isclass(value) and (members := "\n".join(_members(value))):
        text += f"\n\nMethods and properties:\n\n{members}"
    return f"```text\n{name}{_arguments(value)}\n```\n\n{text}\n"


def by_topic() -> dict[Topic, dict[str, Any]]:
    """Each public value under its full name."""
    left = {
        f"{prefix}.{name}": getattr(module, name)
        for prefix, module in MODULES.items()
        for name in sorted(module.__all__, key=str.lower)
        if not inspect.ismodule(getattr(module, name))
    }
    topics: dict[Topic, dict[str, Any]] = {}
    for topic in TOPICS:
        topics[topic] = {}
        for word in topic.names.split():
            inside = [name for name in left if name.startswith(f"{word}.")]
            topics[topic] |= {name: left.pop(name) for name in inside or [f"tc.{word}"]}
    return topics | ({OTHERS: left} if left else {})


def _link(heading: str, text: str) -> str:
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[{text}](#{anchor})"


def _sections() -> Iterator[str]:
    topics = by_topic()
    yield INTRODUCTION
    yield "| Topic | Names |\n|---|---|"
    for topic, values in topics.items():
        names = ", ".join(_link(name, f"`{name.removeprefix('tc.')}`") for name in values)
        yield f"| {_link(topic.title, topic.title)} | {names} |"
    yield ""
    for topic, values in topics.items():
        yield f"## {topic.title}\n\n[The guide]({topic.page}) has the details.\n"
        for name, value in values.items():
            yield f"### `{name}`\n\n{_entry(name.rpartition('.')[2], value)}"


def render() -> str:
    return "\n".join(_sections())


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
