"""JAX, and ways to catch an array that is used too early or released too soon."""

import os
import time

import pytest
import torch

# Or JAX takes three quarters of the GPU's memory, in each process of a parallel run.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


def import_jax(host=False):
    import jax

    if not host and jax.default_backend() != "gpu":
        pytest.skip("needs JAX with CUDA")
    return jax


def on_jax(array, host=False):
    jax = import_jax(host)
    return jax.device_put(array, jax.devices("cpu" if host else "gpu")[0]).block_until_ready()


def stall(stream):
    """Keeps a PyTorch stream busy for about a second."""
    with torch.cuda.stream(stream):
        torch.cuda._sleep(2_000_000_000)


def behind_a_stall(work, stream):
    """The results of `work()` behind slow work on `stream`, and whether the host waited for that.

    A first round compiles and fills the libraries' pools, either of which might wait.
    """
    for _ in range(2):
        results = None
        torch.cuda.synchronize()
        time.sleep(0.1)  # for the first round's arrays to go back to their pools
        stall(stream)
        results = work()
        has_waited = stream.query()
    stream.synchronize()
    return results, has_waited


def soon(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)
    return condition()
