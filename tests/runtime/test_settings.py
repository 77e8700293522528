"""Choosing where calls run, and what is said when they cannot."""

import pickle

import numpy as np
import pytest
from support.planning import ARCHS, blank, planning
from support.processes import run_python

import tensorcraft as tc
from tensorcraft.core import _call
from tensorcraft.runtime import _setup
from tensorcraft.runtime._settings import current_settings

X = np.ones((4, 4), np.float32)


@pytest.mark.parametrize("arch", ARCHS)
def test_the_simulator_reports_its_architecture(arch):
    with tc.simulate(arch):
        info = tc.device_info()
        assert tc.detect_arch() == info.arch == int(arch[3:])
    assert info.simulated
    assert ("wgmma" in info.features) == (arch == "sm_90")
    assert ("bf16" in info.features) == (arch not in ("sm_70", "sm_75"))


def test_a_variable_takes_effect_at_once_and_the_block_overrides_it(monkeypatch):
    monkeypatch.setenv("TENSORCRAFT_SIMULATE", "sm_75")
    with tc.simulate("sm_86"):
        assert tc.detect_arch() is tc.CudaArch.SM_86
    assert tc.detect_arch() is tc.CudaArch.SM_75
    monkeypatch.setenv("TENSORCRAFT_SIMULATE", "1")
    with pytest.raises(tc.ConfigError, match=r"TENSORCRAFT_SIMULATE is '1'.*sm_90"):
        tc.gemm(X, X)


def test_with_no_gpu_the_error_names_the_simulator():
    script = """import numpy as np, tensorcraft as tc
try:
    tc.gemm(np.ones((2, 2)), np.ones((2, 2)))
except tc.SetupError as error:
    print(error)
"""
    done = run_python(script, CUDA_VISIBLE_DEVICES="", TENSORCRAFT_SIMULATE="")
    assert "TENSORCRAFT_SIMULATE=sm_90" in done.stdout


def test_the_simulator_needs_neither_cupy_nor_pytorch():
    script = """import sys
sys.modules.update(cupy=None, torch=None, cuda=None)
import numpy as np, tensorcraft as tc
print(tc.gemm(np.ones((4, 4), "f4"), np.ones((4, 4), "f4"), version="naive")[0, 0])
"""
    assert run_python(script, TENSORCRAFT_SIMULATE="sm_90").stdout == "4.0\n"


@pytest.mark.parametrize(
    ("missing", "remedy"),
    [
        ("cupy", "CuPy is not installed. Run: pip install"),
        ("cuda.bindings.driver", "cuda-bindings is missing"),
    ],
)
def test_a_missing_package_gets_its_command(monkeypatch, missing, remedy):
    _setup.import_cupy()
    monkeypatch.setattr(_setup, "driver_version", lambda: (13, 0))
    monkeypatch.setattr(_setup, "gpu_count", lambda: 1)
    monkeypatch.setitem(_setup.sys.modules, missing, None)
    with pytest.raises(tc.SetupError, match=remedy):
        _setup.require_gpu.__wrapped__()
        _setup.import_cupy()


def test_an_old_driver_is_named(monkeypatch):
    monkeypatch.setattr(_setup, "driver_version", lambda: (11, 8))
    monkeypatch.setattr(_setup, "gpu_count", lambda: 1)
    with pytest.raises(tc.SetupError, match=r"only CUDA 11\.8"):
        _setup.require_gpu.__wrapped__()


def test_traces_nest(backend):
    x = backend.put(X)
    with tc.trace() as outer:
        tc.gemm(x, x, version="naive", config=tc.GemmConfig(block_m=2, block_n=2))
        with tc.trace() as inner:
            tc.gemm(x, x, version="naive", config=tc.GemmConfig(block_m=2, block_n=2))
    tc.gemm(x, x, version="naive")
    assert (len(outer), inner) == (2, outer[1:])
    (launch,) = inner
    assert (launch.kernel, launch.version, launch.grid) == ("gemm_naive", "naive", (1, 1, 1))
    assert (launch.config.block_m, launch.config.split_k, launch.compiled) == (2, 1, False)


def test_plans_are_cached_and_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(_call, "_MAX_PREPARED", 5)
    with planning("sm_90") as plans:
        for m in [*range(1, 21), 20, 20]:
            tc.gemm(blank((m, 4), np.float32), X)
        assert (len(plans), len(current_settings().prepared)) == (20, 5)


def test_errors_pickle():
    error = pickle.loads(pickle.dumps(tc.CudaError("CUDA_ERROR_X", "bad", "kernel_y")))
    assert str(error).startswith(f"CUDA_ERROR_X: bad (kernel kernel_y, called at {__file__}:")
    assert pickle.loads(pickle.dumps(tc.CompileError("no", "log"))).log == "log"


@pytest.mark.gpu
def test_planning_for_another_gpu(monkeypatch):
    monkeypatch.setenv("TENSORCRAFT_ARCH", "sm_70")
    info = tc.device_info()
    assert (info.arch, info.features, info.simulated) == (70, {"wmma"}, False)
    assert info.shared_memory_per_block <= 96 * 1024
    with pytest.raises(ValueError, match="device is 99"):
        tc.device_info(99)
    monkeypatch.setenv(
        "TENSORCRAFT_ARCH", "sm_90" if info.compute_capability != (9, 0) else "sm_120"
    )
    with pytest.raises(tc.ConfigError, match="cannot run"):
        tc.gemm(X, X)


def test_generations_are_other_names_for_architectures():
    named = {"VOLTA": 70, "TURING": 75, "AMPERE": 80, "ADA": 89, "HOPPER": 90}
    for name, number in named.items():
        assert tc.CudaArch[name] is tc.CudaArch(number)
        assert str(tc.CudaArch[name]) == f"sm_{number}"
    assert all(arch.name == f"SM_{arch.value}" for arch in tc.CudaArch)
    assert len(tc.CudaArch) == len(set(tc.CudaArch.__members__.values()))
