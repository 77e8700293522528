"""What comes through DLPack: dtypes, layouts, and arrays that must not be written."""

import ctypes
import gc
import weakref

import numpy as np
import pytest
import torch
from producers import import_jax, on_jax
from support.arrays import LAYOUTS, Foreign, random
from support.backend import bfloat16, e4m3, e5m2

import tensorcraft as tc

pytestmark = pytest.mark.archs("sm_90")

# Exact in every dtype, and read differently in each.
A, B = np.float32([[1, -2, 0.5], [3, 0, -1.5]]), np.float32([[2, 1], [-1, 4], [6, 0.25]])
NARROW = pytest.mark.parametrize("dtype", [bfloat16, e4m3, e5m2], ids=str)


class OldProducer(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


def on_torch(array, host):
    return torch.tensor(array, device="cpu" if host else "cuda")


@pytest.mark.parametrize("dtype", [np.dtype("float16"), bfloat16, e4m3, e5m2], ids=str)
@pytest.mark.parametrize("place", ["device", "host"])
@pytest.mark.parametrize("library", ["jax", "torch"])
def test_narrow_floats_come_in(backend, library, place, dtype):
    def put(array):
        host = backend.simulated or place == "host"
        if library == "jax":
            return on_jax(array.astype(dtype), host)
        return Foreign(on_torch(array, host).to(getattr(torch, dtype.name)))

    got = tc.gemm(put(A), put(B), out_dtype="float32")
    assert backend.get(got).tolist() == (A @ B).tolist()
    tensor = tc.Tensor.from_dlpack(put(A))
    assert (tensor.dtype, tensor.data().astype("f").tolist()) == (dtype, A.tolist())


@NARROW
def test_narrow_floats_go_out_and_are_written(backend, dtype):
    tensor = tc.Tensor.from_numpy(A.astype(dtype))
    shared = torch.from_dlpack(tensor)
    assert (shared.dtype, shared.cpu().float().tolist()) == (getattr(torch, dtype.name), A.tolist())
    tc.elementwise("-x", x=Foreign(backend.put(A)), out=Foreign(shared))
    assert tensor.data().astype("f").tolist() == (-A).tolist()


@pytest.mark.parametrize("dtype", ["float32", bfloat16, e4m3], ids=str)
def test_jax_takes_a_tensor(backend, dtype):
    jnp = import_jax(backend.simulated).numpy
    got = np.asarray(jnp.from_dlpack(tc.Tensor.from_numpy(A.astype(dtype))))
    assert (got.dtype, got.astype("f").tolist()) == (dtype, A.tolist())


def test_an_fp8_result_goes_back_to_jax_in_a_tensor(backend):
    jnp = import_jax(backend.simulated).numpy
    result = tc.elementwise("-x", x=on_jax(A, backend.simulated), out_dtype=e4m3)
    got = np.asarray(jnp.from_dlpack(tc.Tensor.from_dlpack(result)))
    assert (got.dtype, got.astype("f").tolist()) == (e4m3, (-A).tolist())


@pytest.mark.parametrize("producer", [Foreign, OldProducer])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(backend, layout, producer):
    x = random((5, 7), np.float32, 1)
    out = backend.put(LAYOUTS[layout](np.zeros_like(x)))
    tc.relu(producer(backend.put(LAYOUTS[layout](x))), out=producer(out))
    np.testing.assert_array_equal(backend.get(out), np.maximum(x, 0))


def test_a_negative_stride_that_was_divided_as_unsigned(backend):
    class LikeCuPy(Foreign):
        def __dlpack__(self, stream=None):
            capsule = self.array.__dlpack__(stream=stream)
            kind = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            tensor = kind(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
            strides = ctypes.POINTER(ctypes.c_int64).from_address(tensor + 32)
            strides[0] = (2**64 - 4) // 4
            return capsule

    x = backend.put(np.float32([1, -2, 3]))[::-1]
    assert backend.get(tc.relu(LikeCuPy(x))).tolist() == [3, 0, 1]


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2)])
def test_scalars_and_empty_arrays(backend, shape):
    got = backend.get(tc.relu(on_jax(np.full(shape, 2, "f"), backend.simulated)))
    assert (got.shape, got.tolist()) == (shape, np.full(shape, 2).tolist())


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "complex64"])
def test_other_dtypes_keep_their_meaning(backend, dtype):
    x = np.array([-1, 0, 100]).astype(dtype)
    got = tc.Tensor.from_dlpack(on_jax(x, backend.simulated)).data()
    assert (got.dtype, got.tolist()) == (x.dtype, x.tolist())


def test_an_unknown_dtype_or_device_is_named(backend):
    class OnMetal(Foreign):
        def __dlpack_device__(self):
            return 8, 0

    x = Foreign(torch.zeros(4, dtype=torch.float8_e4m3fnuz))
    with pytest.raises(TypeError, match=r"dtype of x, .*DLPack code 11"):
        tc.relu(x)
    with pytest.raises(TypeError, match="x is on a device of DLPack type 8"):
        tc.relu(OnMetal(A))


@pytest.mark.parametrize("transformation", ["jit", "grad", "vmap"])
def test_a_jax_tracer_is_named(backend, transformation):
    traced = getattr(import_jax(host=True), transformation)(lambda x: tc.relu(x).sum())
    with pytest.raises(TypeError, match=r"x is a \w+Tracer, .* outside jax.jit"):
        traced(on_jax(A, host=True))


def test_a_tensor_refuses_what_dlpack_would_drop(backend):
    negated = on_torch([1 + 2j], backend.simulated).conj().imag
    with pytest.raises(ValueError, match="array is a lazily negated view"):
        tc.Tensor.from_dlpack(negated)
    with pytest.raises(TypeError, match="array is a masked array"):
        tc.Tensor.from_dlpack(np.ma.masked_less(A, 0))


def test_jax_arrays_are_not_written(backend):
    x, out = on_jax(A, backend.simulated), on_jax(np.zeros_like(A), backend.simulated)
    tensor = tc.Tensor.from_dlpack(out)
    for write in (
        lambda: tc.relu(x, out=out),
        lambda: tc.relu(tc.Tensor.from_numpy(A), out=tensor),
        lambda: tc.Tensor.from_dlpack(tensor).fill(1),
        lambda: tensor.copy_from(A),
    ):
        with pytest.raises(ValueError, match="is read-only, as JAX's arrays are immutable"):
            write()
    assert not tensor.data().any()


def test_the_read_only_flag_is_obeyed(backend):
    # CuPy and PyTorch never set it, but a Tensor of a JAX array does.
    tensor = tc.Tensor.from_dlpack(on_jax(A, backend.simulated))
    frozen = Foreign(tensor)
    assert backend.get(tc.relu(frozen)).tolist() == np.maximum(A, 0).tolist()
    with pytest.raises(ValueError, match="out is read-only; pass a writable array"):
        tc.relu(frozen, out=frozen)
    with pytest.raises(ValueError, match="the tensor is read-only"):
        tc.Tensor.from_dlpack(frozen).fill(0)
    assert tensor.data().tolist() == A.tolist()


def test_numpy_agrees_about_the_flags():
    class Copying(Foreign):
        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options, copy=True)

    frozen = A.copy()
    frozen.flags.writeable = False
    with tc.simulate():
        for out in (Foreign(frozen), Copying(A.copy())):
            with pytest.raises(ValueError, match="out is read-only"):
                tc.relu(Foreign(A), out=out)
        assert not np.from_dlpack(tc.Tensor.from_dlpack(on_jax(A, host=True))).flags.writeable
        assert np.from_dlpack(tc.Tensor.from_dlpack(A.copy())).flags.writeable


@pytest.mark.parametrize("producer", [Foreign, OldProducer])
def test_a_tensor_keeps_its_source_for_as_long_as_it_lives(backend, producer):
    source = backend.put(A.copy())
    tensor, source = tc.Tensor.from_dlpack(producer(source)), weakref.ref(source)
    gc.collect()
    assert source() is not None
    assert tensor.data().tolist() == A.tolist()
    del tensor
    assert source() is None


def test_a_sparse_matrix_times_a_jax_vector(backend):
    import scipy.sparse

    got = tc.spmv(scipy.sparse.csr_array(A), on_jax(B[:, 0].copy(), backend.simulated))
    assert backend.get(got).tolist() == (A @ B[:, 0]).tolist()
