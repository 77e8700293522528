"""The words from which problems are named in tuning files. A change orphans stored winners."""

from ..runtime._operand import Operand
from ..runtime._tuning_file import shape_key
from ._fusion import Output


def layout_key(x: Operand) -> str:
    """Such as "float16/-1/16": the dtype, the contiguous axis, and the alignment of its lines."""
    axes = (axis for axis in range(-1, -x.ndim - 1, -1) if x.strides[axis] == 1 < x.shape[axis])
    axis = next(axes, None)
    lines = "strided" if axis is None else f"{axis}/{x.alignment(axis)}"
    return f"{x.dtype}/{lines}" + "/broadcast" * (x.compact().size < x.size)


def array_key(x: Operand) -> str:
    return f"{shape_key(x.shape)}:{layout_key(x)}"


def output_key(output: Output) -> str:
    stages = "; ".join(" ".join(stage.expression.text.split()) for stage in output.stages)
    words = [f"out={layout_key(output.out)}"]
    words += (f"{name}={layout_key(array)}" for name, array in output.arrays)
    return " ".join([*words, f"[{stages}]"] if stages else words)
