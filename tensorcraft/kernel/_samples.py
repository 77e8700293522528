"""A sample of tc.Kernel."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core._sample import FLOAT32, Expected, HostArray, Sample, random, roundoff, wide
from ._api import Kernel

# It stands for a user's source, which is why it is not among the templates.
_SCALE = """
__global__ void scale(float* y, const float* x, float factor, int n) {
  const int i = blockIdx.x * {{ THREADS }} + threadIdx.x;
  if (i < n) y[i] = factor * x[i];
}
"""
_THREADS = 128


def samples() -> Iterator[Sample]:
    kernel = Kernel(_SCALE, "scale", THREADS=_THREADS)

    def function(x: Any, factor: float, out: Any, stream: Any = None) -> Any:
        kernel(-(-len(x) // _THREADS), _THREADS, (out, x, factor, len(x)), stream=stream)
        return out

    def reference(x: HostArray, factor: float) -> Expected:
        return Expected(factor * wide(x), x.dtype, roundoff(x) * np.abs(factor * wide(x)))

    yield Sample("Kernel", function, [random(1001, FLOAT32), 0.3], reference, needs_out=True)
