"""Each twin against NumPy, and against the hardware.

A probe is a function that returns a call and the results that NumPy expects. Inputs are chosen
so that those are exact, whatever the order of summation.
"""

import itertools
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tensorcraft.jit._nvrtc import compile_cubin
from tensorcraft.jit._render import KERNELS, render
from tensorcraft.runtime._arch import DEVICES, CudaArch
from tensorcraft.runtime._dtypes import FLOAT32, TF32, as_dtype
from tensorcraft.runtime._plan import Address, PixelWalk, TensorMap

from .harness import ARRANGEMENTS, Call, kernel

PROBES = {}
# Only the special-function unit is inexact.
RELATIVE_TOLERANCES = {"approx": 2.0**-21}


def probe(cases=((),)):
    def register(function):
        for case in cases:
            name = "-".join([function.__name__, *map(str, case)]).replace(" ", "")
            PROBES[name] = lambda case=case: function(np.random.default_rng(0), *case)
        return function

    return register


def random_bytes(rng, shape):
    return rng.integers(0, 256, shape, np.uint8)


# Threads working together.


@probe()
def quantized(rng):
    words = rng.integers(0, 2**31, (3, 32), np.int32)
    halves = words[0].view(np.int16).reshape(32, 2)
    pairs = [halves[:, [0, 0]], halves[:, [1, 1]], halves.reshape(8, 8).T]
    want = [words[0] & words[1] ^ words[2], *(x.flatten().view(np.int32) for x in pairs)]
    call = Call(kernel("probes/quantized"), [words], [np.zeros((4, 32), np.int32)])
    return call, [np.stack(want)]


@probe()
def messages(rng):
    x = rng.integers(0, 2**31, (2, 4, 4), np.int32)  # clusters, ranks, words
    want = x[:, None] + np.arange(4, dtype=np.int32)[:, None, None] & 0x7FFFFFFF
    call = Call(kernel("probes/messages"), [x], [np.zeros_like(want)], (), 32, 8, 128, cluster=4)
    return call, [want]


@probe()
def lanes(rng):
    x = rng.integers(0, 2**50, 64)
    t = np.arange(64)
    low = x.astype(np.uint32).tolist()
    rows = []
    for width in (32, 8):
        first = t - t % width
        rows += [
            x[first + (3 * t + 1) % width],
            x[np.where(t - 3 < first, t, t - 3)],
            x[np.where(t + 5 >= first + width, t, t + 5)].astype(np.int32),
            x[np.where(t ^ 9 >= first + width, t, t ^ 9)],
        ]
    ballots = ((x & 1) << t % 32).reshape(2, 32).sum(axis=1)
    rows += [x[t ^ 1] % 1000, ballots[t // 32], t >= 32, t < 32, (x & 1).sum(), 1, 2]
    shifted = [(value << i // 2) % 2**32 for i, value in enumerate(low)]
    rows += [
        [value.bit_count() for value in low],
        [32 - (value >> i // 2).bit_length() for i, value in enumerate(low)],
        [(value & -value).bit_length() for value in shifted],
        [value * 0x9E3779B9 >> 32 for value in low],
    ]
    want = np.array([np.broadcast_to(row, 64) for row in rows], np.int64)
    return Call(kernel("probes/lanes"), [x], [np.zeros_like(want)], threads=(16, 4, 1)), [want]


@probe()
def atomics(rng):
    x = rng.integers(-9999, 9999, 5 * 96, np.int32)
    out = np.array([0, 0, 0, -1, 0, 0, 0, 0, 0], np.int32)
    want = [x.min(), x.max(), np.bitwise_or.reduce(x & 0x0F0F), np.bitwise_and.reduce(x | 0x0F0F)]
    want += [np.bitwise_xor.reduce(x), -x.sum(), 7, 9, 0]
    call = Call(kernel("probes/atomics"), [x], [out, np.zeros(2, np.float32)], (), 96, 5)
    return call, [np.array(want, np.int32), np.full(2, x.sum(), np.float32)]


@probe()
def roles(rng):
    x = rng.integers(-99, 99, (4, 7), np.int32)
    lane = np.arange(32)
    sums = (x @ np.arange(1, 8) + 100 * (np.arange(4) % 2))[:, None] + lane
    want = (sums + sums[:, ::-1] * (lane + 1)).astype(np.int32)
    return Call(kernel("probes/roles"), [x], [np.zeros_like(want)], (), 384, 4, 256, 2), [want]


# Arithmetic.


def awkward_floats(rng, count):
    """Normal numbers of all sizes, many of them at or beside a tie of a narrower format."""
    exponents = np.where(rng.random(count) < 0.7, rng.integers(100, 145, count), 0)
    exponents = np.where(exponents, exponents, rng.integers(1, 255, count))
    fractions = rng.integers(0, 2**23, count)
    near_tie = fractions >> 12 << 12 | rng.choice([0, 0, 1, 0xFFF], count)
    fractions = np.where(rng.random(count) < 0.7, near_tie, fractions)
    bits = rng.integers(0, 2, count) << 31 | exponents << 23 | fractions
    x = bits.astype(np.uint32).view(np.float32)
    x[:8] = 0, np.inf, -np.inf, np.nan, 65519.996, 65520, 2.0**-25, 3.4028e38
    return x


@probe()
def cvt(rng):
    x = awkward_floats(rng, 2**16)
    every_half = np.arange(2**16).astype(np.uint16).view(np.float16)
    with np.errstate(over="ignore", invalid="ignore"):
        fraction, exponent = np.frexp(x.astype(np.float64))
        ties_away = np.ldexp(np.trunc(fraction * 2**11 + np.copysign(0.5, x)), exponent - 11)
        want = [
            np.array([x, -x, x]).astype(np.float16),
            np.array([x, -x]).astype(ml_dtypes.bfloat16),
            ties_away.astype(np.float32),
            every_half.astype(np.float32),
        ]
    results = [np.zeros_like(array) for array in want]
    return Call(kernel("probes/cvt"), [x, every_half], results, (), 256, 256), want


@probe()
def cvt_8bit(rng):
    x = np.arange(2**16).astype(np.uint16).view(np.float16).astype(np.float32)
    x[np.isnan(x)] = np.nan  # none signals
    x[::3] *= np.float32(1 + 2**-23)
    limits = {ml_dtypes.float8_e4m3fn: 448, ml_dtypes.float8_e5m2: 57344}
    want = [np.array([x, -x]).clip(-top, top).astype(dtype) for dtype, top in limits.items()]
    want.append(np.nan_to_num(x.astype(float)).round().clip(-(2**31), 2**31 - 1).astype(np.int32))
    results = [np.zeros_like(array) for array in want]
    return Call(kernel("probes/cvt_8bit"), [x], results, (), 256, 256), want


@probe()
def approx(rng):
    x = rng.uniform(-20, 20, 64).astype(np.float32)
    x[:9] = 0, -0.0, np.inf, -np.inf, np.nan, -130, 130, 1e-40, 2e38

    def flushed(values):
        values = values.astype(np.float32)
        return np.where(np.abs(values) < 2.0**-126, values * 0, values)

    with np.errstate(all="ignore"):
        want = [flushed(np.exp2(x.astype(float))), flushed(1 / flushed(x).astype(float))]
    return Call(kernel("probes/approx"), [x], [np.zeros_like(x), np.zeros_like(x)], (), 64), want


@probe()
def extremes(rng):
    values = np.float32([0, np.inf, -np.inf, np.nan, *rng.standard_normal(4)])
    a, b = np.repeat(values, 8), np.tile(values, 8)
    call = Call(kernel("probes/extremes"), [a, b], [np.zeros_like(a), np.zeros_like(a)], (), 64)
    return call, [np.maximum(a, b), np.minimum(a, b)]


# Moving data.


@probe()
def ldmatrix(rng):
    data, rows = random_bytes(rng, (32, 16)), rng.permutation(32).astype(np.int32)
    matrices = data.view(np.uint16)[rows].reshape(4, 8, 8)

    def fragments(matrices):
        return matrices.reshape(4, 32, 2).transpose(1, 0, 2).copy().view(np.uint8).reshape(32, 16)

    stored = np.empty_like(data)
    stored[rows] = data.reshape(32, 4, 4).transpose(1, 0, 2).reshape(32, 16)
    flipped, written = np.empty_like(data), stored.view(np.uint16)[rows].reshape(4, 8, 8)
    flipped.view(np.uint16)[rows] = written.transpose(0, 2, 1).reshape(32, 8)
    want = [fragments(matrices), fragments(matrices.transpose(0, 2, 1)), stored, flipped]
    return Call(kernel("probes/ldmatrix"), [data, rows], [np.zeros_like(x) for x in want]), want


@probe()
def cp_async(rng):
    data = random_bytes(rng, (64, 16))
    want = data.copy()
    want[32:][np.arange(16) >= np.arange(32)[:, None] % 17] = 0
    call = Call(kernel("probes/cp_async"), [data], [np.zeros_like(data)], shared_bytes=1024)
    return call, [want]


@probe([(0, 16, 0), (48, 528, 112)])
def tma_load_bytes(rng, start, size, offset):
    data, want = random_bytes(rng, start + size), np.zeros(1024, np.uint8)
    want[offset : offset + size] = data[start:]
    results, parameters = [np.ones_like(want)], (start, size, offset)
    return Call(kernel("probes/tma_load_bytes"), [data], results, parameters, 32, 1, 1032), [want]


@probe()
def add_floats(rng):
    x = rng.integers(-99, 99, (3, 128)).astype(np.float32)
    sums = np.ones((2, 128), np.float32)
    return Call(kernel("probes/add_floats"), [x], [sums], (), 32, 3, 512), [sums + x.sum(0)]


def swizzle(image, width):
    """Exchanges the 16-byte chunks of an image of shared memory. It is its own inverse."""
    chunks = np.arange(image.size // 16)
    return image.reshape(-1, 16)[chunks ^ (chunks // 8 % max(width // 16, 1))].ravel()


def tensor_map(buffer, tensor, box, width, dtype=None):
    dtype = dtype or as_dtype(tensor.dtype, "tensor")
    return TensorMap(Address(buffer), dtype, tensor.shape[::-1], tensor.strides[-2::-1], box, width)


def load_boxes(storage, tensor, seen, width, corner, offset, blocks, dtype=None):
    """Loads from `tensor`, a view of `storage`, and expects to get the values in `seen`."""
    rows, columns = 8, (width or 48) // tensor.itemsize
    x, y, z = corner
    padded = np.pad(seen, ((0, 1), (128, 128), (128, 128)))
    box = padded[z, 128 + y :, 128 + x :][: rows * blocks, :columns]
    image = np.zeros(8192, np.uint8)
    image[offset : offset + box.nbytes] = box.copy().view(np.uint8).ravel()
    want = np.tile(swizzle(image, width), (blocks, 1)).view(tensor.dtype)
    described = tensor_map(0, tensor, (columns, rows, 1), width, dtype)
    parameters = (described, *corner, rows, box.nbytes // blocks, offset)
    results = [np.zeros_like(want)]
    call = Call(kernel("probes/tma_load"), [storage], results, parameters, 32, blocks, 8200, blocks)
    return call, [want]


WIDTHS = (0, 32, 64, 128)


@probe(
    [
        *itertools.product(["int32"], WIDTHS, [(4, 3, 1)], [0, 384], [1]),
        *itertools.product(["int32"], WIDTHS, [(4, 3, 1)], [0], [2]),  # multicast
        ("int32", 64, (0, 0, 0), 0, 8),
        ("uint8", 128, (-16, -3, 0), 0, 1),
        ("int64", 128, (34, 17, 2), 0, 1),  # over the ragged end of the rows
        ("int32", 128, (0, 0, 3), 0, 1),  # wholly outside
    ]
)
def tma_load(rng, dtype, width, corner, offset, blocks):
    storage = rng.integers(1, 250, (3, 21, 48)).astype(dtype)
    tensor = storage[:, :, :41]
    return load_boxes(storage, tensor, tensor, width, corner, offset, blocks)


@probe(
    [
        # The walk's corners and steps; the first channel and pixel; the offsets; the pixels' pitch.
        ((-1, -2), (-1, 0), (1, 1), 0, 0, (0, 0), 48, 1),
        ((-1, -2), (-1, 0), (1, 1), 32, 40, (2, 1), 48, 1),  # over the ragged end of the channels
        ((-3, -1), (-2, -3), (2, 3), 4, 5, (5, 4), 48, 1),
        ((0, 0), (0, 0), (2, 2), 0, 7, (0, 0), 48, 2),  # multicast
        ((0, 0), (1, 2), (1, 1), 0, 300, (1, 0), 48, 1),  # past the last image
        ((0, 0), (0, 0), (1, 1), 0, 270, (0, 0), 48, 1),  # wholly outside
        ((0, -3), (0, -3), (1, 2), 32, 3, (0, 6), 4, 1),  # pixels that overlap
    ]
)
def tma_load_pixels(rng, lower, upper, steps, channel, first, offsets, pitch, blocks):
    storage = rng.integers(1, 2**31, (5, 6, 9 * 48), np.int32)
    strides = (*storage.strides[:2], 4 * pitch, 4)
    tensor = np.lib.stride_tricks.as_strided(storage, (5, 6, 9, 41), strides)
    xs, ys = (range(lower[i], tensor.shape[2 - i] + upper[i], steps[i]) for i in (0, 1))
    pixels = np.array(list(itertools.product(range(9), ys, xs))[first:][: 32 * blocks])
    padded = np.pad(tensor, ((0, 4), (16, 16), (16, 16), (0, 32)))
    image, y, x = pixels.T
    box = padded[image, 16 + y + offsets[1], 16 + x + offsets[0], channel : channel + 32]
    want = np.tile(swizzle(box.copy().view(np.uint8), 128).view(np.int32), (blocks, 1))
    described = tensor_map(0, tensor, (32, 32), 128)._replace(walk=PixelWalk(lower, upper, steps))
    inputs, results = [storage, pixels[::32].astype(np.int32)], [np.zeros_like(want)]
    parameters = (described, channel, *offsets)
    spec = kernel("probes/tma_load_pixels")
    return Call(spec, inputs, results, parameters, 32, blocks, 8200, blocks), [want]


@probe([("tf32",), ("float32",)])
def tma_load_rounding(rng, name):
    x = awkward_floats(rng, 8 * 32).reshape(1, 8, 32)
    with np.errstate(over="ignore", invalid="ignore"):
        fraction, exponent = np.frexp(x.astype(np.float64))
        ties_even = np.ldexp(np.rint(fraction * 2**11), exponent - 11).astype(np.float32)
    seen, dtype = (ties_even, TF32) if name == "tf32" else (x, FLOAT32)
    return load_boxes(x, x, seen, 128, (0, 0, 0), 0, 1, dtype)


@probe(
    [
        *itertools.product(WIDTHS, [(4, 3, 1)], [40], [0, 512]),
        (128, (24, 12, 1), 40, 0),  # over the last rows and columns
        (128, (24, 12, 1), 41, 0),  # rows that end inside a chunk
        (128, (0, 32, 1), 40, 0),  # wholly outside
        (64, (48, 0, 0), 40, 0),
    ]
)
def tma_store(rng, width, corner, length, offset):
    image, storage = random_bytes(rng, 8192), np.zeros((2, 21, 48), np.int32)
    rows, columns = 16, (width or 48) // 4
    box = swizzle(image, width)[offset:].view(np.int32)[: rows * columns].reshape(rows, columns)
    want = storage.copy()
    x, y, z = corner
    target = want[z, y : y + rows, : length + -length % 4][:, x : x + columns]
    target[...] = box[: target.shape[0], : target.shape[1]]
    parameters = (tensor_map(1, storage[:, :, :length], (columns, rows, 1), width), *corner, offset)
    return Call(kernel("probes/tma_store"), [image], [storage], parameters, 32, 1, 8192), [want]


# Tensor cores.

FLOAT_TYPES = {
    "Half": np.float16,
    "BFloat16": ml_dtypes.bfloat16,
    "Tf32": np.float32,
    "double": np.float64,
    "E4M3": ml_dtypes.float8_e4m3fn,
    "E5M2": ml_dtypes.float8_e5m2,
}
INTEGER_BITS = {"i8": 8, "u8": 8, "Int4x2": 4, "UInt4x2": 4, "BitsAnd": 1, "BitsXor": 1}
FP8_PAIRS = list(itertools.product(["E4M3", "E5M2"], repeat=2))
MAJORS = list(itertools.product([True, False], repeat=2))


def random_operand(rng, kind, rows, k_bytes):
    """A K-major operand as it is stored, and the numbers that a tensor core reads in it."""
    if kind in FLOAT_TYPES:
        dtype = np.dtype(FLOAT_TYPES[kind])
        values = rng.integers(-7, 8, (rows, k_bytes // dtype.itemsize)) / 2
        stored = values.astype(dtype)
        if kind == "Tf32":  # bits that are ignored, and that rounding would carry upwards
            stored.view(np.uint32)[values != 0] |= 0x1FFF
        return stored, values
    stored, bits = random_bytes(rng, (rows, k_bytes)), INTEGER_BITS[kind]
    values = (stored[..., None] >> np.arange(0, 8, bits) & 2**bits - 1).reshape(rows, -1)
    if kind in ("i8", "Int4x2"):
        values = np.where(values >> bits - 1, values - 2**bits, values)
    return stored, values


def product(kind, a, b):
    sums = (a[:, None] ^ b).sum(axis=2) if kind == "BitsXor" else a @ b.T
    return sums.astype("i4" if kind in INTEGER_BITS else "f8" if kind == "double" else "f4")


def sum_fragments(sums):
    """[thread, register] of sums that have 16 rows for each warp."""
    warps, columns = sums.shape[0] // 16, sums.shape[1]
    tiles = sums.reshape(warps, 2, 8, columns // 8, 4, 2)  # warp, half, g, group, q, pair
    return tiles.transpose(0, 2, 4, 3, 1, 5).reshape(32 * warps, -1).copy()


MMA_FORMS = (*((k, k) for k in ("Half", "BFloat16", "Tf32", "double", *INTEGER_BITS)), *FP8_PAIRS)


@probe(MMA_FORMS)
def mma(rng, kind_a, kind_b):
    word = np.dtype("i8" if kind_a == "double" else "i4")
    a, a_values = random_operand(rng, kind_a, 16, 32)
    b, b_values = random_operand(rng, kind_b, 8, 32)
    a = a.view(word).reshape(2, 8, -1, 4).transpose(1, 3, 2, 0).copy()
    b = b.view(word).reshape(8, -1, 4).transpose(0, 2, 1).copy()
    sums = sum_fragments(product(kind_a, a_values, b_values))
    start = rng.integers(-99, 99, sums.shape).astype(sums.dtype)
    form = MMA_FORMS.index((kind_a, kind_b))
    return Call(kernel("probes/mma", forms=MMA_FORMS), [a, b], [start], (form,)), [start + sums]


@probe([("k8",), ("k4", "k_major"), ("k4", "n_major")])
def early_mma(rng, shape, order=None):
    if shape == "k8":
        a, b = (rng.integers(-9, 9, (n, 8)).astype("f2") for n in (16, 8))
        sums = sum_fragments(a.astype("f4") @ b.astype("f4").T)
        a, form = a.view("i4").reshape(2, 32).T, 0
    else:
        a, b = rng.integers(-9, 9, (2, 4, 8, 4)).astype("f2")  # product, row or column, k
        lane, i = np.ogrid[:32, :8]
        own, q, h = lane // 4 % 4, lane % 4, lane // 16
        products = a.astype("f4") @ b.astype("f4").mT
        sums = products[own, (q & 1) + (i & 2) + 4 * h, (i & 1) + (q & 2) + (i & 4)]
        k, form = i[:, :4], 1 + (order == "n_major")
        a, b = a[own, q + 4 * h, k], b[own, q + 4 * h, k] if form == 1 else b[own, k + 4 * h, q]
    start = rng.integers(-99, 99, sums.shape).astype("f4")
    return Call(kernel("probes/early_mma"), [a.copy(), b], [start], (form,)), [start + sums]


@probe()
def cvt_from_fp8(rng):
    x = rng.permutation(np.arange(512).astype("u1")).view(ml_dtypes.float8_e4m3fn)
    want = x.astype(np.float16)
    return Call(kernel("probes/cvt_from_fp8"), [x], [np.zeros_like(want)], (), 256), [want]


# The tile's size, and K in bytes.
WMMA_SHAPES = {"Half": (16, 32), "BFloat16": (16, 32), "Tf32": (16, 32), "double": (8, 32)}
WMMA_SHAPES |= {"i8": (16, 16), "u8": (16, 16)}
WMMA_FORMS = (
    *((kind, *majors) for kind in WMMA_SHAPES for majors in MAJORS),
    *((kind, True, True) for kind, bits in INTEGER_BITS.items() if bits < 8),
)


@probe(WMMA_FORMS)
def wmma(rng, kind, *k_majors):
    size, k_bytes = WMMA_SHAPES.get(kind, (8, 16))
    tiles, values = random_bytes(rng, (2, 16, 96)), []
    for tile, k_major in zip(tiles, k_majors):
        stored, numbers = random_operand(rng, kind, size, k_bytes)
        stored = (stored if k_major else stored.T).copy().view(np.uint8)
        tile[: stored.shape[0], : stored.shape[1]] = stored
        values.append(numbers)
    sums = product(kind, *values)
    want = np.zeros((16, 96 // sums.itemsize), sums.dtype)
    want[:size, :size] = 2 * sums
    spec, form = kernel("probes/wmma", forms=WMMA_FORMS), WMMA_FORMS.index((kind, *k_majors))
    return Call(spec, [tiles], [np.zeros_like(want)], (form,), shared_bytes=3 * 16 * 96), [want]


WGMMA_FORMS = (
    *(("Half", "Half", 128, *majors) for majors in MAJORS),
    ("BFloat16", "BFloat16", 256, True, False),
    ("BFloat16", "BFloat16", 8, False, True),
    *((a, b, 24, True, True) for a, b in FP8_PAIRS),
    *((kind, kind, 48, True, True) for kind in ("Tf32", "i8", "u8", "BitsAnd")),
)


def wgmma_tile(stored, k_major, width, start):
    """An operand as TMA would lay it out before swizzling, and the descriptors of two steps."""
    lines = (stored if k_major else stored.T).copy().view(np.uint8)
    lines = np.pad(lines, ((0, 0), (0, -lines.shape[1] % width)))
    boxes = lines.reshape(len(lines), -1, width).transpose(1, 0, 2)
    box_bytes = len(lines) * width
    step = (32 if width > 32 else box_bytes) if k_major else 16 * width
    mode = {128: 1, 64: 2, 32: 3}[width]
    fields = (1 if k_major else box_bytes >> 4) << 16 | 8 * width >> 4 << 32 | mode << 62
    descriptors = np.array([fields | start + i * step >> 4 for i in range(2)], np.uint64)
    return np.pad(boxes.ravel(), (0, -boxes.size % 1024)), descriptors.view(np.int64).tolist()


@probe([(*form, width) for form in WGMMA_FORMS for width in WIDTHS[1:]])
def wgmma(rng, kind_a, kind_b, n, a_k_major, b_k_major, width):
    a, a_values = random_operand(rng, kind_a, 64, 64)
    b, b_values = random_operand(rng, kind_b, n, 64)
    a_tile, a_steps = wgmma_tile(a, a_k_major, width, 0)
    b_tile, b_steps = wgmma_tile(b, b_k_major, width, a_tile.size)
    image = swizzle(np.concatenate([a_tile, b_tile]), width)
    want = sum_fragments(product(kind_a, a_values, b_values))
    instructions = tuple(dict.fromkeys(form[:3] for form in WGMMA_FORMS))
    spec = kernel("probes/wgmma", forms=WGMMA_FORMS, instructions=instructions)
    form = WGMMA_FORMS.index((kind_a, kind_b, n, a_k_major, b_k_major))
    parameters = (image.size // 4, (*a_steps, *b_steps), form)
    return Call(spec, [image], [np.zeros_like(want)], parameters, 128, 1, image.size), [want]


REGISTER_FORMS = (("Half", 176, True), ("BFloat16", 256, False), ("Half", 96, False))


@probe([(*form, width) for form in REGISTER_FORMS for width in (64, 128)])
def wgmma_from_registers(rng, kind, n, b_k_major, width):
    a, a_values = random_operand(rng, kind, 64, 64)
    b, b_values = random_operand(rng, kind, n, 64)
    words = a.view(np.uint32).reshape(4, 2, 8, 2, 2, 4)  # warp, half, g, step, half of K, q
    fragments = words.transpose(0, 2, 5, 3, 4, 1).copy().view(np.int32)
    b_tile, b_steps = wgmma_tile(b, b_k_major, width, 0)
    image = swizzle(b_tile, width)
    want = sum_fragments(product(kind, a_values, b_values))
    spec = kernel("probes/wgmma_from_registers", forms=REGISTER_FORMS)
    parameters = (image.size // 4, *b_steps, REGISTER_FORMS.index((kind, n, b_k_major)))
    results = [np.zeros_like(want)]
    return Call(spec, [fragments, image], results, parameters, 128, 1, image.size), [want]


def random_sparse(rng, kind, rows):
    """Two of each four in rows x 64: as stored, expanded, and each thread's word of positions."""
    stored, kept = random_operand(rng, kind, rows, 64)
    indices = np.sort(rng.random((rows, 16, 4)).argsort()[..., :2])
    dense = np.zeros((rows, 16, 4))
    np.put_along_axis(dense, indices, kept.reshape(rows, 16, 2), -1)
    halves = (indices.reshape(rows, 4, 8) << 2 * np.arange(8)).sum(axis=2).astype(np.uint16)
    words = halves.reshape(-1, 2, 8, 4).transpose(0, 2, 3, 1).copy().view(np.int32)
    return stored, dense.reshape(rows, 64), words.ravel()


SPARSE_MMA_FORMS = tuple(itertools.product(["Half", "BFloat16"], [0, 1]))


def sparse_mma_call(kind, selector, a, b, words, start):
    a = a.view(np.int32).reshape(2, 8, 2, 4).transpose(1, 3, 2, 0).copy()
    b = b.view(np.int32).reshape(8, 4, 4).transpose(0, 2, 1).copy()
    spec = kernel("probes/sparse_mma", forms=SPARSE_MMA_FORMS)
    form = SPARSE_MMA_FORMS.index((kind, selector))
    return Call(spec, [a, b, words], [start], (form,), 32, words.size // 32)


@probe(SPARSE_MMA_FORMS)
def sparse_mma(rng, kind, selector):
    a, a_values, words = random_sparse(rng, kind, 16)
    b, b_values = random_operand(rng, kind, 8, 64)
    sums = sum_fragments(product(kind, np.hsplit(a_values, 2)[selector], b_values))
    start = rng.integers(-99, 99, sums.shape).astype(sums.dtype)
    a = np.hsplit(a, 2)[selector].copy()
    return sparse_mma_call(kind, selector, a, b, words, start), [start + sums]


SPARSE_WGMMA_FORMS = (("Half", 8, True), ("BFloat16", 192, True), ("Half", 256, False))


def sparse_wgmma_call(form, a, b, words, width):
    a_tile, a_steps = wgmma_tile(a, True, 64, 0)
    b_tile, (first, second) = wgmma_tile(b, form[2], width, a_tile.size)
    image = np.concatenate([swizzle(a_tile, 64), swizzle(b_tile, width)])
    steps = (*a_steps, first, 2 * second - first)  # B's steps are twice as long as dense ones
    spec = kernel("probes/sparse_wgmma", forms=SPARSE_WGMMA_FORMS)
    parameters = (image.size // 4, steps, SPARSE_WGMMA_FORMS.index(form))
    results = [np.zeros((words.size, form[1] // 2), np.float32)]
    return Call(spec, [image, words], results, parameters, 128, words.size // 128, image.size)


@probe([*((*form, 128) for form in SPARSE_WGMMA_FORMS), ("Half", 256, False, 32)])
def sparse_wgmma(rng, kind, n, b_k_major, width):
    a, a_values, words = random_sparse(rng, kind, 64)
    b, b_values = random_operand(rng, kind, n, 128)
    want = sum_fragments(product(kind, a_values, b_values))
    return sparse_wgmma_call((kind, n, b_k_major), a, b, words, width), [want]


# The tests.


def assert_same(name, got, want, sources):
    tolerance = RELATIVE_TOLERANCES.get(name, 0)
    for number, (x, y) in enumerate(zip(got, want, strict=True)):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        same = x == y
        if x.dtype.kind not in "iu":
            with np.errstate(invalid="ignore"):
                same = np.isclose(x.astype(float), y.astype(float), tolerance, 0, equal_nan=True)
        places = [tuple(index) for index in np.argwhere(~same)[:12].tolist()]
        bits = f"u{x.itemsize}"
        lines = [
            f"{at}: {x[at]} ({x.view(bits)[at]:#x}) against {y[at]} ({y.view(bits)[at]:#x})"
            for at in places
        ]
        heading = f"{sources} differ in {np.sum(~same)} of {x.size} elements of result {number}"
        if places:
            pytest.fail("\n".join([f"{name}: {heading}", *lines]), pytrace=False)


@pytest.mark.parametrize("name", PROBES)
def test_twin_matches_numpy(name):
    for arrangement in ARRANGEMENTS[::3]:
        call, want = PROBES[name]()
        assert_same(name, call.simulate(arrangement), want, "the simulator and NumPy")


@pytest.mark.gpu
@pytest.mark.parametrize("name", PROBES)
def test_twin_matches_hardware(name):
    import cupy

    if cupy.cuda.Device(0).compute_capability != "90":
        pytest.skip("only sm_90 has every instruction")
    call, _ = PROBES[name]()
    assert_same(name, call.run_on_gpu(), call.simulate(), "the GPU and the simulator")


@pytest.mark.parametrize("place", ["simulator", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("instruction", ["mma", "wgmma"])
def test_what_each_sparse_position_moves(instruction, place):
    """Block i changes only the i-th 4 bits of a warp's words, so a failure lists the layout."""
    if place == "gpu" and pytest.importorskip("cupy").cuda.Device(0).compute_capability != "90":
        pytest.skip("only sm_90 has every instruction")
    warps, k = (1, 32) if instruction == "mma" else (4, 64)
    words, block = np.full((256, 32 * warps), 0x44444444, np.uint32), np.arange(256)
    words[block, block // 8] += 4 << block.astype(np.uint32) % 8 * 4  # from (0, 1) to (0, 2)
    a, b = np.ones((16 * warps, k // 2), np.float16), np.zeros((8, k), np.float16)
    b[:, 2::4] = 1 + np.arange(k // 4)  # a row's sum now names the group that has moved
    if instruction == "mma":
        call = sparse_mma_call("Half", 0, a, b, words.view("i4"), np.zeros((256, 32, 4), "f4"))
    else:
        call = sparse_wgmma_call(SPARSE_WGMMA_FORMS[0], a, b, words.view("i4"), 128)
    (sums,) = call.run_on_gpu() if place == "gpu" else call.simulate()
    by_row = sums.reshape(256, -1, 4)[:, :32:4, ::2].transpose(0, 2, 1).reshape(32, 8, 16)
    got = [
        " ".join(
            "".join(f"r{r}k{4 * x[r] - 4:.0f}" for r in np.flatnonzero(x)) or "-" for x in lane
        )
        for lane in by_row
    ]
    want = [
        " ".join(f"r{g + i // 4 * 8}k{16 * q + i % 4 * 4}" if 16 * q < k else "-" for i in range(8))
        for g, q in itertools.product(range(8), range(4))
    ]
    assert got == want, "\n".join(f"lane {lane}: {line}" for lane, line in enumerate(got))


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("probes/*")), ids=lambda p: p.name
)
def test_probe_compiles_for_hopper(path):
    pytest.importorskip("cupy")
    family = path.name.removesuffix(".cu.j2")
    call, _ = next(make for name, make in PROBES.items() if name.split("-")[0] == family)()
    source = render(call.kernel, DEVICES[CudaArch.SM_90].features.flags())
    assert not re.search(r"C75\d\d", compile_cubin(source, family, "sm_90a").log)


def test_every_wrapper_has_a_twin_and_a_probe():
    probes = "".join(path.read_text() for path in Path(__file__).parent.glob("probes/*"))
    for header in (KERNELS / "core/ptx").glob("*.cuh"):
        twin = (KERNELS / "simulator/core/ptx" / header.name).read_text()
        for wrapper in re.findall(r"TC_DEVICE [^(]*?(\w+)\(", header.read_text()):
            assert re.search(rf"\b{wrapper}\(", twin), f"{wrapper} has no twin"
            assert re.search(rf"\b{wrapper}[<(]", probes), f"{wrapper} has no probe"
