"""What NVRTC compiles for, on GPUs that a mock of the driver describes. Nothing is launched."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.planning import blank, plan_of

import tensorcraft as tc
from tensorcraft.cli._main import main
from tensorcraft.jit import _nvrtc
from tensorcraft.runtime import _cuda, _driver, _info, _settings, _setup, _target

# The compute capabilities that each release reports.
UP_TO_HOPPER = [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90]
RELEASES = {
    (12, 4): UP_TO_HOPPER,
    (12, 8): [*UP_TO_HOPPER, 100, 101, 120],
    (13, 0): [75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121],
}
COUNTS = "cuDriverGetVersion", "cuDeviceGetCount"


@pytest.fixture
def pretend(monkeypatch):
    """Sets the GPU, and optionally the NVRTC, that TensorCraft finds."""

    def pretend(capability, release=None, torch=None):
        major, minor = divmod(capability, 10)
        facts = {"COMPUTE_CAPABILITY_MAJOR": major, "COMPUTE_CAPABILITY_MINOR": minor}
        for module in _cuda, _driver:
            monkeypatch.setattr(module, "attribute", lambda _, name: facts.get(name, 65536))
        for name in "cuInit", "cuDevicePrimaryCtxRetain", "cuCtxGetDevice", *COUNTS:
            monkeypatch.setattr(_cuda.driver, name, lambda *_: (0, 0))
        monkeypatch.setattr(_driver, "name_and_memory", lambda _: ("Mock", 2**30))
        for module in _setup, _info:
            monkeypatch.setattr(module, "gpu_count", lambda: 1)
        for module in _settings, _info:
            monkeypatch.setattr(module, "require_gpu", lambda: None)
        monkeypatch.setattr(_settings, "_known", {})
        monkeypatch.setattr(_target, "package_version", lambda _: torch)
        for name in "TENSORCRAFT_SIMULATE", "TENSORCRAFT_ARCH":
            monkeypatch.delenv(name, raising=False)
        if release:
            monkeypatch.setattr(_nvrtc, "version", lambda: release)
            monkeypatch.setattr(_nvrtc, "capabilities", lambda: RELEASES[release])

    return pretend


def info(capsys):
    assert main(["info"]) == 0
    return " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("capability", "release", "target"),
    [
        (70, (12, 4), "sm_70"),
        (87, (12, 4), "sm_87"),
        (88, (12, 8), "sm_86"),
        (90, (12, 4), "sm_90a"),
        (103, (12, 8), "sm_100"),
        (103, (13, 0), "sm_103"),
        (121, (12, 8), "sm_120"),
    ],
)
def test_a_gpu_gets_its_own_target_or_an_older_one_of_its_family(
    pretend, capsys, capability, release, target
):
    pretend(capability, release)
    assert f"compiled for {target} " in info(capsys)


@pytest.mark.parametrize(
    ("capability", "release", "torch", "remedy"),
    [
        (120, (12, 4), None, 'Run: pip install "nvidia-cuda-nvrtc-cu12>=12.8"'),
        (100, (12, 4), "2.6.0", "PyTorch pins NVRTC, so install its build for CUDA 12.8 or later"),
        (110, (12, 8), None, 'Run: pip uninstall cupy-cuda12x && pip install "cupy-cuda13x'),
        (130, (13, 0), None, 'Run: pip install "nvidia-cuda-nvrtc>=13.1"'),
        (70, (13, 0), None, 'Run: pip uninstall cupy-cuda13x && pip install "cupy-cuda12x'),
    ],
)
def test_a_gpu_of_an_unknown_family_gets_the_remedy(
    pretend, capsys, capability, release, torch, remedy
):
    pretend(capability, release, torch)
    with pytest.raises(tc.SetupError) as caught:
        tc.device_info()
    assert f"cannot compile for sm_{capability}. {remedy}" in str(caught.value)
    assert str(caught.value) in info(capsys)


def test_threads_fill_the_cache_with_no_context(pretend, monkeypatch, tmp_path):
    operands = [blank((4, 4), dtype) for dtype in ("f2", "f4", "f8")]
    specs = [plan_of("sm_80", tc.gemm, x, x, version="naive").launches[0].kernel for x in operands]
    pretend(80)
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    executor = _cuda.CudaExecutor(0)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(executor.compile, specs)) == [True] * 3
        assert list(pool.map(executor.compile, specs)) == [False] * 3
    assert [path.read_bytes()[:4] for path in tmp_path.rglob("*.cubin")] == [b"\x7fELF"] * 3
