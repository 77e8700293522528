"""Random quantized weights with their exact values, made by the saved form's description."""

import ml_dtypes
import numpy as np
from support.arrays import assert_close
from support.backend import bfloat16, e4m3
from support.planning import blank, planning

import tensorcraft as tc

KINDS = ("int4", "int8", "fp8", "mxfp4")


def decoded(saved):
    """The float64 values of a saved form."""
    kind, columns, codes = saved["kind"], saved["shape"][-1], saved["codes"]

    def by_column(x):
        return x.astype(np.float64).repeat(saved["group_size"], -1)[..., :columns]

    if kind in ("int4", "mxfp4"):
        codes = np.stack([codes & 15, codes >> 4], -1)
        codes = codes.reshape(*codes.shape[:-2], 2 * codes.shape[-2])[..., :columns]
    stored = {"int4": np.uint8, "int8": np.int8, "fp8": e4m3, "mxfp4": ml_dtypes.float4_e2m1fn}
    values = codes.view(stored[kind]).astype(np.float64)
    if kind == "int4":
        values -= by_column(saved["zeros"])
    scales = saved["scales"]
    values *= by_column(scales.view(ml_dtypes.float8_e8m0fnu) if kind == "mxfp4" else scales)
    return values[..., np.argsort(saved["order"])] if "order" in saved else values


def random_saved(kind, shape, group_size=128, dtype=bfloat16, shuffled=False, seed=0):
    rng, columns = np.random.default_rng(seed), shape[-1]
    group_size = 32 if kind == "mxfp4" else group_size
    by_group = (*shape[:-1], -(-columns // group_size))
    is_narrow = kind in ("int4", "mxfp4")
    codes = rng.integers(0, 256, (*shape[:-1], -(-columns // 2) if is_narrow else columns), "u1")
    if kind == "fp8":
        codes[codes & 0x7F == 0x7F] = 0x80
    if is_narrow and columns % 2:
        codes[..., -1] &= 15
    typical = 0.1 if is_narrow else 0.005
    scales = (rng.uniform(0.5, 2, by_group) * rng.choice([-typical, typical], by_group)).astype(
        dtype
    )
    return {
        "version": 1,
        "kind": kind,
        "shape": shape,
        "group_size": group_size,
        "dtype": np.dtype(dtype).name,
        "codes": codes,
        "scales": rng.integers(121, 127, by_group, "u1") if kind == "mxfp4" else scales,
        **({"zeros": rng.integers(0, 16, by_group, "u1")} if kind == "int4" else {}),
        **({"order": rng.permutation(columns).astype(np.int32)} if shuffled else {}),
    }


def mapped(saved, change):
    return {name: change(x) if hasattr(x, "shape") else x for name, x in saved.items()}


def random_weight(backend, kind, shape, *args, **options):
    saved = random_saved(kind, shape, *args, **options)
    return tc.QuantizedWeight.from_dict(mapped(saved, backend.put)), decoded(saved)


def exact_product(x, matrix):
    """`x @ matrix` with the matrix rounded to x's dtype, and what summing may cost."""
    left, right = x.astype(np.float64), matrix.astype(x.dtype).astype(np.float64)
    return left @ right, (2.0**-50 if x.itemsize == 8 else 2.0**-21) * (abs(left) @ abs(right))


def check_product(backend, x, weight, values, function=tc.linear, **options):
    """Returns the launches."""
    want, slack = exact_product(x, values.T if function is tc.linear else values)
    out = backend.poisoned(want.shape, x.dtype)
    with tc.trace() as launches:
        function(backend.put(x), weight, out=out, **options)
    assert_close(backend.get(out), want, slack)
    return launches


def planned_layer(tokens, kind="int4", dtype=bfloat16, function=tc.linear, side=8192):
    """A call that may only be planned: (function, arguments, options)."""
    with planning("sm_90"):
        weight = tc.quantize_weight(blank((side, side), dtype), kind)
    return function, (blank((tokens, side), dtype), weight), {}
