"""The kernels for thin and shallow products keep everything in registers, on every SM."""

import numpy as np
import pytest
from support.planning import blank, compilable_archs, compile_launch, local_memory_bytes, plan_of

import tensorcraft as tc


def times_vector(matrix):
    return matrix, blank((matrix.shape[1], 1), matrix.dtype)


def gram(x):
    return x.T, x


def half(*shapes):
    return [blank(shape, np.float16) for shape in shapes]


THIN = {
    "matrix and vector": times_vector(blank((16383, 16383), np.float32).T),
    "gram": gram(blank((3_000_000, 12), np.float32)),
}
SHALLOW = {
    "2-byte rows": half((8192, 49, 33), (8192, 33, 49)),
    "4-byte rows, long K": (blank((12544, 486), np.float16).T, *half((12544, 192))),
}
CASES = [
    (arch, name)
    for arch in compilable_archs()
    for name in (THIN if arch in ("sm_70", "sm_75") else THIN | SHALLOW)
]


@pytest.mark.parametrize(("arch", "name"), CASES)
def test_no_local_memory(arch, name):
    options = {"version": "sliced_k"}
    if name in SHALLOW:
        options = {"version": "mma", "config": tc.GemmConfig(narrow_loads=True)}
    launch = plan_of(arch, tc.gemm, *(THIN | SHALLOW)[name], **options).launches[0]
    assert launch.version == options["version"]
    assert local_memory_bytes(compile_launch(arch, launch)) == 0
