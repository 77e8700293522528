"""tc.vjp, against differences of the samples' float64 references."""

import dataclasses

import numpy as np
import pytest
from record_samples import SAMPLES, as_list, each
from support.arrays import Foreign, random
from support.backend import HAS_GPU

import tensorcraft as tc
from tensorcraft.core._op import OPS
from tensorcraft.core._verdict import as_out

pytestmark = [] if HAS_GPU else pytest.mark.archs("sm_90")

DIFFERENTIABLE = {
    name: [x for x in SAMPLES[name] if x.args and x.args[0].dtype == np.float64]
    for name, op in OPS.items()
    if op.gradient
}
BY_NAME = {sample.name: sample for samples in DIFFERENTIABLE.values() for sample in samples}
STEP = 1e-5


def slope(sample, place, direction, grads):
    """How the sum of each result times its gradient changes, as one argument moves."""

    def results(step):
        args = list(sample.args)
        args[place] = args[place] + step * direction
        return [x.values for x in dataclasses.replace(sample, args=args).expected()]

    pairs = zip(grads, results(STEP), results(-STEP))
    return sum((grad * (after - before)).sum() for grad, after, before in pairs) / (2 * STEP)


def check_vjp(backend, sample, put):
    args, options = sample.arguments(put)
    results, pullback = tc.vjp(sample.function, *args, **options)
    grads = [random(x.shape, np.float64, 7 + i) for i, x in enumerate(as_list(results))]
    found = pullback(as_out([put(grad) for grad in grads]))
    constant = (1, 2) if sample.function is tc.rope else ()
    for place, (arg, gradient) in enumerate(zip(sample.args, found, strict=True)):
        if place in constant or not isinstance(arg, np.ndarray) or arg.dtype.kind == "i":
            assert gradient is None
            continue
        assert type(gradient) is type(as_list(results)[0])
        gradient = backend.get(gradient)
        assert (gradient.shape, gradient.dtype) == (arg.shape, arg.dtype)
        # Along a random direction every element counts, and one that is off by a thousandth of a
        # typical one shows.
        direction = random(arg.shape, np.float64, 20 + place)
        error = (gradient * direction).sum() - slope(sample, place, direction, grads)
        assert abs(error) < 1e-5 * np.sqrt(np.mean(gradient**2)), place


def test_every_gradient_has_a_float64_sample():
    assert [name for name, samples in DIFFERENTIABLE.items() if not samples] == []


@each(BY_NAME)
def test_gradients(backend, sample):
    check_vjp(backend, sample, backend.put)


@pytest.mark.parametrize("library", ["NumPy", "DLPack"])
@each({name: BY_NAME[name] for name in ("swiglu: float64", "linear, gelu: float64")})
def test_other_libraries(backend, sample, library):
    put = np.copy if library == "NumPy" else lambda x: Foreign(backend.put(x))
    check_vjp(backend, sample, put)


def test_one_array_in_two_places_has_two_gradients(backend):
    host = random((33, 272), np.float64)
    x = backend.put(host)
    gate, up = map(backend.get, tc.vjp(tc.swiglu, x, x)[1](backend.put(np.ones_like(host))))
    sigmoid = 1 / (1 + np.exp(-host))
    np.testing.assert_allclose(up, host * sigmoid, rtol=1e-12)
    np.testing.assert_allclose(gate, host * sigmoid * (1 + host * (1 - sigmoid)), atol=1e-12)


def test_one_array_in_two_places_keeps_the_order_of_the_arguments(backend):
    x = backend.put(np.ones((33, 272)))
    _, pullback = tc.vjp(lambda b, a: tc.elementwise("2 * a + b", a=a, b=b), x, x)
    db, da = map(backend.get, pullback(x))
    assert (db == 1).all() and (da == 2).all()


def test_a_wider_grad_gives_a_gradient_of_the_arguments_dtype(backend):
    grad, tables = random((1, 2, 5, 16), np.float64), np.ones((5, 8), np.float32)
    x, cos, sin = map(backend.put, (grad.astype(np.float32), tables, 0 * tables))
    dx = backend.get(tc.vjp(tc.rope, x, cos, sin)[1](backend.put(grad))[0])
    np.testing.assert_array_equal(dx, grad.astype(np.float32), strict=True)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x: tc.vjp(tc.quantize, x), "quantize has no gradient"),
        (lambda x: tc.vjp(tc.swiglu, x, x, out=x), "none with these options"),
        (lambda x: tc.vjp(lambda x: x, x), "one of TensorCraft's operations"),
        (lambda x: tc.vjp(lambda x, y: tc.swiglu(x, y)[:1], x, x), "such as tc.linear"),
        (lambda x: tc.vjp(lambda x: tc.swiglu(x[:], x[:]), x), "argument 0 does not reach"),
        (lambda x: tc.vjp(lambda x, y: tc.relu(tc.swiglu(x, y)), x, x), "calls several"),
        (lambda x: tc.vjp(lambda x: tc.swiglu(x, x), x), "more than once"),
        (lambda x: tc.vjp(tc.swiglu, x, x)[1](x[:1]), r"grad has shape \(1, 272\)"),
        (lambda x: tc.vjp(tc.swiglu, x, x)[1]((x, x)), r"grad has 2 array\(s\)"),
    ],
)
def test_misuse(backend, misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse(backend.put(random((33, 272), np.float64)))
