"""Quantizing, the checkpoint formats and the saved form."""

import copy
import pickle
from pathlib import Path

import hypothesis
import hypothesis.strategies as st
import ml_dtypes
import numpy as np
import pytest
import torch
from support.arrays import LAYOUTS, Foreign, random
from support.backend import bfloat16, e4m3

import tensorcraft as tc

from .weights import KINDS, check_product, decoded, mapped, random_saved, random_weight

HOPPER = pytest.mark.archs("sm_90")
Weight = tc.QuantizedWeight
STORED = Path(__file__).parents[1] / "stored/quantized-1.pickle"


def as_tensor(x):
    return torch.from_numpy(x.view(f"i{x.itemsize}").copy()).view(getattr(torch, x.dtype.name))


def as_numpy(x):
    if not isinstance(x, torch.Tensor):
        return x
    words = x.view(getattr(torch, f"int{8 * x.itemsize}")).numpy()
    return words.view(str(x.dtype).removeprefix("torch."))


def assert_same(got, want):
    assert got.keys() == want.keys()
    for name, x in want.items():
        if isinstance(x, np.ndarray):
            assert (got[name].shape, got[name].dtype) == (x.shape, x.dtype), name
            assert got[name].tobytes() == x.tobytes(), name
        else:
            assert got[name] == x


# Quantizing


@HOPPER
@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("kind", "dtype", "group_size"),
    [
        ("int4", bfloat16, 128),
        pytest.param("int4", np.float16, 48, marks=pytest.mark.long),
        pytest.param("int8", np.float32, -1, marks=pytest.mark.long),
        pytest.param("fp8", np.float16, 256, marks=pytest.mark.long),
        pytest.param("mxfp4", bfloat16, None, marks=pytest.mark.long),
    ],
)
def test_each_value_gets_the_nearest_code(backend, kind, dtype, group_size):
    dense = random((2, 67, 301), dtype)
    dense[0, 0], dense[0, 1], dense[0, 2] = 0, abs(dense[0, 1]) + 3, dense[0, 2] / 512
    weight = tc.quantize_weight(backend.put(LAYOUTS["stepped"](dense)), kind, group_size=group_size)
    saved, size = mapped(weight.to_dict(), backend.get), weight.group_size
    assert (weight.shape, size) == (dense.shape, {-1: 301, None: 32}.get(group_size, group_size))
    values, wide = decoded(saved), dense.astype(np.float64)
    assert np.array_equal(backend.get(weight.dequantize()), values.astype(weight.dtype))

    groups = np.pad(wide, ((0, 0), (0, 0), (0, -301 % size))).reshape(2, 67, -1, size)
    largest, scales = abs(groups).max(-1), saved["scales"]
    if kind == "mxfp4":
        exponents = np.floor(np.log2(largest[largest > 0])) - 2
        assert np.array_equal(scales[largest > 0], exponents + 127)
        scales = scales.view(ml_dtypes.float8_e8m0fnu)
    else:
        span = groups.max(-1).clip(0) - groups.min(-1).clip(None, 0)
        least = {"int4": span / 15, "int8": largest / 127, "fp8": largest / 448}[kind]
        below = np.nextafter(scales, scales.dtype.type(-1)).astype("d")
        assert np.all((below < least) & (least <= scales.astype("d") * (1 + 2**-22)))

    step = scales.astype("d").repeat(size, -1)[..., :301]
    if kind in ("int4", "int8"):
        allowed = step / 2
    else:
        small, limit = (e4m3, 448) if kind == "fp8" else (ml_dtypes.float4_e2m1fn, 6)
        scaled = np.divide(wide, step, out=np.zeros_like(wide), where=step > 0)
        allowed = abs(scaled.clip(-limit, limit).astype(small).astype("d") * step - wide)
    assert np.all(abs(values - wide) <= allowed + step * 2**-15)


@HOPPER
def test_values_at_the_ends_of_the_range(backend):
    top = float(ml_dtypes.finfo(bfloat16).max)
    dense = random((2, 4, 301), bfloat16)
    dense[0, 0, :2], dense[0, 1, 130], dense[0, 2, 300] = (top, -top), np.nan, -np.inf
    got = backend.get(tc.quantize_weight(backend.put(dense), "int4").dequantize()).astype("d")
    poisoned = np.zeros(dense.shape, bool)
    poisoned[0, 1, 128:256] = poisoned[0, 2, 256:] = True
    assert np.array_equal(np.isnan(got), poisoned) and not np.isinf(got).any()
    assert got[0, 0, 0] > 0.85 * top and got[0, 0, 1] < -0.85 * top


@HOPPER
def test_a_value_beyond_the_dtype_is_not_clamped(backend):
    dense = np.ones((2, 32), np.float32)
    dense[0, 3], dense[1, 3], dense[1, 20] = 65504, 1e5, -1e5
    weight = tc.quantize_weight(backend.put(dense), "int8", group_size=16, dtype="float16")
    got = backend.get(weight.dequantize())
    assert np.isfinite(got[0]).all() and np.isnan(got[1]).all()


@HOPPER
@pytest.mark.parametrize(
    ("shape", "kind", "options", "error", "message"),
    [
        ((8, 64), "int3", {}, ValueError, "kind is 'int3'; use one of int4, int8, fp8, mxfp4"),
        ((64,), "int4", {}, ValueError, r"shape \(64,\); pass \(out, in\)"),
        ((8, 64), "int4", {"group_size": 24}, ValueError, "group_size is 24; use a multiple of 16"),
        ((8, 64), "int4", {"group_size": 0}, ValueError, "group_size is 0"),
        ((8, 64), "int4", {"group_size": -1.0}, TypeError, "group_size is a float"),
        ((8, 64), "mxfp4", {"group_size": 64}, ValueError, "mxfp4's is 32"),
        ((8, 64), "int4", {"dtype": np.float32}, TypeError, "dtype is float32"),
    ],
)
def test_quantizing_refuses(backend, shape, kind, options, error, message):
    with pytest.raises(error, match=message):
        tc.quantize_weight(backend.put(np.zeros(shape, np.float16)), kind, **options)


# Checkpoints. These pack as AutoAWQ and GPTQModel do.


def words(fields, order=range(8)):
    """Along the last axis, bits 4 i of each word hold item order[i] of its eight."""
    eights = fields.reshape(*fields.shape[:-1], -1, 8).astype(np.uint32)
    return sum(eights[..., item] << 4 * i for i, item in enumerate(order)).view(np.int32)


def checkpoint(inputs, outputs, g_idx):
    """Codes, scales and zeros with the outputs last, and the (out, in) values."""
    rng, groups = np.random.default_rng(0), g_idx.max() + 1
    codes, zeros = (rng.integers(0, 16, (n, outputs)) for n in (inputs, groups))
    scales = rng.uniform(0.01, 0.1, (groups, outputs)).astype(np.float16)
    return codes, scales, zeros, ((codes - zeros[g_idx]) * scales[g_idx].astype("d")).T


def awq(inputs=256, outputs=24, size=64):
    codes, scales, zeros, values = checkpoint(inputs, outputs, np.arange(inputs) // size)
    order = 0, 2, 4, 6, 1, 3, 5, 7
    return [words(codes, order), scales, words(zeros, order)], values


def gptq(g_idx, outputs=24, offset=0x11111111):
    codes, scales, zeros, values = checkpoint(len(g_idx), outputs, g_idx)
    return [words(codes.T).T.copy(), scales, words(zeros) - offset], values


def values_of(weight):
    return decoded(mapped(weight.to_dict(), as_numpy))


@pytest.mark.parametrize("put", [np.copy, as_tensor], ids=["NumPy", "PyTorch"])
def test_checkpoints_are_read_with_no_gpu(put):
    for size in 32, 96, 384:
        arrays, values = awq(384, size=size)
        assert np.array_equal(values_of(Weight.from_awq(*map(put, arrays))), values)
    stacked = [put(np.stack([np.zeros_like(x), x])) for x in arrays]
    assert np.array_equal(values_of(Weight.from_awq(*stacked)), [0 * values, values])

    natural = np.arange(328, dtype=np.int32) // 128
    for g_idx in natural, np.random.default_rng(0).permutation(natural), natural * 0:
        arrays, values = gptq(g_idx)
        weight = Weight.from_gptq(*map(put, arrays), put(g_idx), zeros_borrow=True)
        assert np.array_equal(values_of(weight), values)
        assert ("order" in weight.to_dict()) == (np.diff(g_idx) < 0).any()
    arrays, values = gptq(natural, offset=0)
    weight = Weight.from_gptq(*map(put, arrays), checkpoint_format="gptq_v2")
    assert np.array_equal(values_of(weight), values) and weight.group_size == 128


def test_an_expert_is_one_integer():
    weight = tc.QuantizedWeight.from_dict(random_saved("int8", (2, 8, 32), 32))
    with pytest.raises(TypeError, match="expert is a slice"):
        weight[:1]


def test_words_spelled_out():
    scales, word = np.ones((1, 8), np.float16), np.array([[0x76543210]], np.int32)
    weight = Weight.from_awq(word.repeat(16, 0), scales, 0 * word)
    assert values_of(weight)[:, 0].tolist() == [0, 4, 1, 5, 2, 6, 3, 7]
    weight = Weight.from_gptq(word.repeat(8, 1), scales, 0 * word + 0x77777777)
    assert values_of(weight)[0].tolist() == list(range(-8, 0))


@pytest.mark.parametrize("put", [np.copy, as_tensor], ids=["NumPy", "PyTorch"])
def test_writers_differ_on_a_gptq_zero_of_0(put):
    def zeros_of(word, **options):
        qweight, scales = np.zeros((2, 8), np.int32), np.ones((1, 8), np.float16)
        qzeros = np.array([[word]], np.uint32).view(np.int32)
        weight = Weight.from_gptq(*map(put, (qweight, scales, qzeros)), **options)
        return weight.to_dict()["zeros"][:, 0].tolist()

    for word, borrows in (0x0F890880 - 0x11111111 + 2**32, True), (0xFE78F77F, False):
        assert zeros_of(word, zeros_borrow=borrows) == [0, 8, 8, 0, 9, 8, 15, 0]
        with pytest.raises(ValueError, match="pass zeros_borrow"):
            zeros_of(word)
    assert zeros_of(0xF7777777) == [*[8] * 7, 0]  # the last has none to borrow from


@HOPPER
def test_a_reordered_gptq_layer(backend):
    g_idx = np.random.default_rng(0).permutation(np.arange(264, dtype=np.int32) // 128)
    arrays, values = gptq(g_idx)
    weight = Weight.from_gptq(*map(backend.put, (*arrays, g_idx)), zeros_borrow=True)
    assert np.array_equal(backend.get(weight.dequantize()), values.astype(np.float16))
    check_product(backend, random((3, 264), np.float16), weight, values)


@HOPPER
def test_arrays_of_another_library(backend):
    arrays, values = awq()
    weight = Weight.from_awq(*(Foreign(backend.put(x)) for x in arrays))
    assert np.array_equal(decoded(mapped(weight.to_dict(), backend.get)), values)
    dense = backend.put(random((2, 4, 301), np.float16))
    ours, theirs = (tc.quantize_weight(x, "int4").to_dict() for x in (dense, Foreign(dense)))
    assert_same(mapped(theirs, backend.get), mapped(ours, backend.get))


@HOPPER
@pytest.mark.long
def test_mxfp4_against_transformers(backend):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    blocks = random((2, 70, 5, 16), np.uint8)
    scales = np.random.default_rng(0).integers(2, 253, (2, 70, 5), np.uint8)
    want = convert_moe_packed_tensors(as_tensor(blocks), as_tensor(scales)).transpose(1, 2)
    scales[1, 3, 4], want[1, 3, 128:] = 255, np.nan  # by the MX specification
    weight = Weight.from_mxfp4(backend.put(blocks), backend.put(scales))
    got = backend.get(weight.dequantize()).astype("d")
    assert np.array_equal(got, want.double(), equal_nan=True)


AWQ, GPTQ = awq()[0], gptq(np.arange(192) // 96)[0]
BLOCKS = np.zeros((8, 2, 16), np.uint8)


@pytest.mark.parametrize(
    ("read", "arrays", "error", "message"),
    [
        ("awq", [AWQ[0][:, :2], *AWQ[1:]], ValueError, r"\(256, 2\).*\(4, 24\).*\(256, 3\)"),
        ("awq", [AWQ[0][:254], *AWQ[1:]], ValueError, "254 rows, which the 4 rows"),
        ("awq", [*AWQ[:2], AWQ[2][:3]], ValueError, r"qzeros has shape \(3, 3\).*\(4, 3\)"),
        ("awq", [AWQ[0].astype("i8"), *AWQ[1:]], TypeError, "qweight is int64.*int32"),
        ("awq", [AWQ[0], AWQ[1].astype("f"), AWQ[2]], TypeError, "scales is float32"),
        ("awq", [AWQ[0], AWQ[1].astype(">f2"), AWQ[2]], TypeError, "scales has the other byte"),
        ("awq", [AWQ[0], np.ma.array(AWQ[1]), AWQ[2]], TypeError, "scales is a masked array"),
        ("awq", [AWQ[0], as_tensor(AWQ[1]), AWQ[2]], TypeError, "scales is a PyTorch array"),
        ("awq", [*AWQ[:2], None], TypeError, "qzeros is a NoneType"),
        ("gptq", AWQ, ValueError, r"qweight has shape \(256, 3\).*\(256, 24\)"),
        ("gptq", [*GPTQ[:2], np.zeros((2, 6), "i4")], ValueError, "with 4 bits"),
        ("gptq", GPTQ, ValueError, "192 inputs and 2 rows of scales do not tell"),
        ("gptq", [*GPTQ, np.arange(191) // 96], ValueError, r"\(191,\).*192 inputs"),
        ("gptq", [*GPTQ, np.arange(192) // 64], ValueError, "2 rows, but 192.*take 3"),
        ("gptq", [*GPTQ, np.arange(192) // 96 * 2], ValueError, "96 inputs in group 2"),
        ("gptq", [*GPTQ, np.arange(192) // 96 - 1], ValueError, "in group -1"),
        ("mxfp4", [BLOCKS, BLOCKS[:, :1, 0]], ValueError, r"\(8, 2, 16\).*\(8, 1, 16\)"),
        ("mxfp4", [BLOCKS, np.ones((8, 2), "e")], TypeError, "scales is float16.*uint8"),
    ],
)
def test_inconsistent_checkpoints(read, arrays, error, message):
    with pytest.raises(error, match=message):
        getattr(Weight, f"from_{read}")(*arrays)


# The saved form


@hypothesis.given(
    st.sampled_from(KINDS),
    st.tuples(st.integers(0, 130), st.integers(0, 300)),
    st.sampled_from([(), (2,)]),
    st.sampled_from([16, 32, 48, 64, 128, 256, 301]),
    st.sampled_from([np.copy, as_tensor]),
    st.booleans(),
)
@hypothesis.settings(max_examples=60)
def test_saving_loses_nothing(kind, shape, experts, group_size, put, shuffled):
    saved = random_saved(kind, (*experts, *shape), group_size, shuffled=shuffled)
    if kind == "mxfp4":
        saved["scales"] = random(saved["scales"].shape, np.uint8)
    weight = pickle.loads(pickle.dumps(Weight.from_dict(mapped(saved, put))))
    again = copy.deepcopy(weight).to_dict()
    assert type(again["codes"]) is type(put(saved["codes"]))
    assert_same(mapped(again, as_numpy), saved)


@HOPPER
def test_a_pickle_from_the_backends_library(backend):
    weight, values = random_weight(backend, "int4", (2, 9, 40))
    got = pickle.loads(pickle.dumps(weight)).dequantize()
    assert np.array_equal(backend.get(got), values.astype(bfloat16))


@HOPPER
@pytest.mark.parametrize(
    "name", ["int4", *(pytest.param(x, marks=pytest.mark.long) for x in KINDS[1:])]
)
def test_what_version_1_stored(backend, name):
    weight, values = pickle.loads(STORED.read_bytes())[name]
    assert weight.kind == name and np.array_equal(values_of(weight), values)
    got = weight.moved(backend.put).dequantize()
    assert np.array_equal(backend.get(got), values.astype(weight.dtype))


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("int4", {"version": 2}, "version 2, and this release reads 1"),
        ("int4", {"zeros": None}, "lacks zeros"),
        ("int8", {"zeros": np.zeros((4, 1), "u1")}, "has no use for zeros"),
        ("int4", {"zeros": np.full((4, 1), 16, "u1")}, "goes up to 16"),
        ("int4", {"shape": (4, 34)}, r"codes has shape \(4, 16\).*\(4, 17\)"),
        ("int4", {"order": np.ones(32, "i4")}, "each of the 32 columns once"),
        ("fp8", {"codes": np.full((4, 32), 255, "u1")}, "codes has a NaN"),
    ],
)
def test_a_damaged_form_is_refused(kind, changes, message):
    with pytest.raises(ValueError, match=message):
        Weight.from_dict(random_saved(kind, (4, 32)) | changes)


@pytest.mark.parametrize(("kind", "bits"), [*zip(KINDS, (4.25, 8.125, 8.125, 4.5))])
def test_memory(kind, bits):
    assert Weight.from_dict(random_saved(kind, (64, 256))).nbytes * 8 == bits * 64 * 256
