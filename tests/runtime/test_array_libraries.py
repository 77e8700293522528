"""Each library's arrays go in, and the same library's come out."""

import numpy as np
import pytest
import torch
from support.arrays import LAYOUTS, Foreign, assert_close, random
from support.backend import FLOATS, e4m3, poison
from support.products import sum_slack, wide
from torch.autograd import forward_ad

import tensorcraft as tc

A, B = random((24, 32), np.float32, 1), random((32, 40), np.float32, 2)
SQUARE = random((48, 48), np.float32, 3)


def assert_product(got, a=A, b=B):
    assert_close(np.asarray(got), wide(a) @ wide(b), sum_slack(a, b))


def tensor(backend, array):
    return torch.from_numpy(array.copy()).to("cpu" if backend.simulated else "cuda")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_numpy(backend, layout):
    got = tc.gemm(LAYOUTS[layout](A), LAYOUTS[layout](B))
    assert type(got) is np.ndarray and got.flags.c_contiguous
    assert_product(got)
    out = LAYOUTS[layout](poison((24, 40), np.float32))
    assert tc.gemm(A, B, out=out) is out
    assert_product(out)


@pytest.mark.parametrize("dtype", [*FLOATS, e4m3], ids=str)
def test_numpy_dtypes_vectors_and_empty_arrays(backend, dtype):
    a, b = A.astype(dtype), np.broadcast_to(B[:1].astype(dtype), B.shape)
    assert_product(tc.gemm(a, b), a, b)
    assert_product(tc.matmul(a[0], a[1]), a[0], a[1])
    assert tc.gemm(a[:, :0], b[:0]).tolist() == np.zeros((24, 40)).tolist()
    assert tc.gemm(a[:0], b).shape == (0, 40)


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64", "float8_e4m3fn"])
def test_pytorch(backend, name):
    a, b = (tensor(backend, x).to(getattr(torch, name)) for x in (A, B.T))
    got = tc.gemm(a, b.T, out_dtype=torch.float64)
    assert (type(got), got.device, got.dtype) == (torch.Tensor, a.device, torch.float64)
    a, b = (x.double().cpu().numpy().astype(name) for x in (a, b))
    assert_product(got.cpu(), a, b.T)


def test_pytorch_gets_8_bit_floats_back(backend):
    values, scale = tc.quantize(tensor(backend, np.float32([[1, -896]])))
    assert (values.dtype, values.float().tolist(), scale.item()) == (
        torch.float8_e4m3fn,
        [[0.5, -448]],
        2,
    )


def test_a_needed_gradient_is_never_dropped(backend):
    weight = torch.nn.Parameter(tensor(backend, B))
    with pytest.raises(ValueError, match="b requires a gradient"):
        tc.gemm(tensor(backend, A), weight, saturate=True)
    with forward_ad.dual_level(), pytest.raises(ValueError, match="a has a forward-mode tangent"):
        tc.gemm(forward_ad.make_dual(*[tensor(backend, A)] * 2), weight.detach())
    with torch.no_grad():
        assert_product(tc.gemm(tensor(backend, A), weight).cpu())
    with torch.inference_mode():
        out = tensor(backend, poison((24, 40), np.float32))
        assert_product(tc.gemm(tensor(backend, A), weight, out=out).cpu())


def test_autograd_notices_that_out_was_overwritten(backend):
    x, saved = tensor(backend, SQUARE).requires_grad_(), tensor(backend, SQUARE)
    loss = (x * saved).sum()
    tc.gemm(x.detach(), x.detach(), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_other_dlpack_producers(backend):
    a, b = Foreign(backend.put(A)), Foreign(backend.put(B))
    got = tc.gemm(a, b)
    assert type(got) is type(a.array)
    assert_product(backend.get(got))
    assert_product(backend.get(tc.gemm(Foreign(A), Foreign(B))))
    out = Foreign(backend.poisoned((24, 40), np.float32))
    assert tc.gemm(a, b, out=out) is out
    assert_product(backend.get(out.array))


def test_arrays_that_would_be_misread_are_refused(backend):
    x = tensor(backend, SQUARE)
    unaligned = np.zeros(4 * 16 + 1, np.uint8)[1:].view(np.float32).reshape(4, 4)
    for bad, error, message in [
        (np.ma.masked_invalid(SQUARE), TypeError, "masked"),
        (SQUARE.astype(">f4"), TypeError, "byte order"),
        (unaligned, ValueError, "not aligned"),
        (torch.complex(x, x).conj().imag, ValueError, "resolve_neg"),
        (x.to_sparse(), TypeError, "not a dense"),
    ]:
        with pytest.raises(error, match=message):
            tc.gemm(bad, bad)
    with pytest.raises(ValueError, match="is on meta"):
        tc.gemm(x, x.to("meta"))


def test_libraries_do_not_mix(backend):
    with pytest.raises(TypeError, match="b is a PyTorch array, but the first operand is a NumPy"):
        tc.gemm(A, tensor(backend, B))
    with pytest.raises(TypeError, match="out is a NumPy array"):
        tc.gemm(tensor(backend, A), tensor(backend, B), out=np.empty((24, 40), np.float32))


def test_out_must_be_writable_and_not_broadcast(backend):
    frozen = np.zeros((48, 48), np.float32)
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        tc.gemm(SQUARE, SQUARE, out=frozen)
    x = tensor(backend, SQUARE)
    with pytest.raises(ValueError, match="may share memory"):
        tc.gemm(x, x, out=x.clone()[:1].expand(48, 48))


def test_out_may_overlap_any_input(backend):
    config = tc.GemmConfig(block_m=4, block_n=4)  # many blocks, so that early ones would do harm
    x = backend.put(SQUARE.copy())
    tc.gemm(x, x.T, out=x, version="naive", config=config)
    assert_product(backend.get(x), SQUARE, SQUARE.T)

    x, zero = backend.put(SQUARE.copy()), backend.put(np.zeros_like(SQUARE))
    tc.gemm(zero, zero, x.T, beta=1, bias=x[0], out=x, version="naive", config=config)
    np.testing.assert_array_equal(backend.get(x), SQUARE.T + SQUARE[0])

    x = backend.put(SQUARE.copy())
    tc.gemm(x[:, :24], backend.put(SQUARE[:24, :24]), out=x[:, 24:])
    assert_product(backend.get(x)[:, 24:], SQUARE[:, :24], SQUARE[:24, :24])


def test_two_outs_may_not_overlap(backend):
    memory = backend.put(np.zeros(16, np.int8))
    out = memory.reshape(4, 4), memory[:4].view(np.float32).reshape(())
    with pytest.raises(ValueError, match="overlap"):
        tc.quantize(backend.put(SQUARE[:4, :4]), np.int8, out=out)


@pytest.mark.gpu
def test_devices_do_not_mix():
    x = torch.ones(4, 4)
    with pytest.raises(ValueError, match="a is on GPU 0, but b is on the CPU"):
        tc.gemm(x.cuda(), x)
    with pytest.raises(ValueError, match=r"a\.cuda\(\)"):
        tc.gemm(x, x)
    with tc.simulate(), pytest.raises(ValueError, match="simulator takes"):
        tc.gemm(x.cuda(), x.cuda())
