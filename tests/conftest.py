"""One suite for both executors: a GPU if there is one, else the simulator."""

import os
from pathlib import Path

import hypothesis
import pytest
from support.backend import HAS_GPU, Backend

import tensorcraft as tc

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

# No test sees what has been tuned on this machine.
os.environ["TENSORCRAFT_TUNING"] = os.devnull

# Hopper's plans, and an older GPU's.
SIMULATED = ("sm_90", "sm_80")

# These compile many kernels or start processes. `make test` leaves them to `make test-all`.
LONG = """
attention/test_attention attention/test_attention_bench attention/test_attention_gradient_options
attention/test_attention_older attention/test_attention_serving attention/test_attention_wide
attention/test_attention_planning conv/test_conv_direct_mma conv/test_conv_gradient_kernels
conv/test_conv_plans conv/test_conv_versions examples/test_example_gpt2 gemm/test_gemm_compiles
gemm/test_gemm_configs gemm/test_gemm_fitted gemm/test_gemm_float32 gemm/test_gemm_stream_k
gemm/test_gemm_thin gemm/test_gemm_thin_compiles gemm/test_gemm_types pytorch/test_torch_attention
pytorch/test_torch_autocast pytorch/test_torch_inference pytorch/test_torch_older
pytorch/test_torch_operators pytorch/test_torch_processes pytorch/test_torch_sharded
pytorch/test_torch_tracers pytorch/test_torch_transformers pytorch/test_torch_user_kernels
records/test_check records/test_every_record records/test_vjp rows/test_norms rows/test_row_plans
runtime/test_kernel_cache runtime/test_new_sizes runtime/test_soak sparse/test_csr_compile
structured/test_pruned_compiles structured/test_pruned_products test_bench test_bench_builders
test_cli test_guide test_install toolkit/test_from_cpp toolkit/test_kernel_headers
toolkit/test_kernel_programs examples/test_example_generate experts/test_moe
experts/test_quantized_experts quantized/test_quantized_torch simulator/test_races
simulator/test_profile attention/test_attention_sinks attention/test_attention_fp8
invariant/test_invariant_plans toolkit/test_kernel_complex toolkit/test_kernel_async_copies
"""


def pytest_itemcollected(item):
    if item.path.relative_to(Path(__file__).parent).with_suffix("").as_posix() in LONG.split():
        item.add_marker("long")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="make every skip a failure")
    parser.addoption(
        "--exact-allocations",
        action="store_true",
        help="give GPU arrays no pool and no margins, so that compute-sanitizer sees every overrun",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a real GPU")
    config.addinivalue_line("markers", "versions(*names): the GEMM rungs to run on")
    config.addinivalue_line("markers", "archs(*names): the architectures to plan for")
    config.addinivalue_line("markers", "sanitize: small and ragged, to run under compute-sanitizer")
    if config.getoption("--exact-allocations"):
        import cupy

        cupy.cuda.set_allocator(None)
        Backend.margin = 0
    if config.getoption("--require-gpu") and not HAS_GPU:
        raise pytest.UsageError(
            "--require-gpu is given, but no GPU is usable: see tensorcraft info"
        )


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("archs")
        archs = marker.args if marker else (("gpu",) if HAS_GPU else SIMULATED)
        metafunc.parametrize("backend", archs, indirect=True)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--require-gpu"):
        report.outcome = "failed"
        report.longrepr = f"skipped under --require-gpu: {report.longrepr}"
    return report


@pytest.fixture
def backend(request, monkeypatch):
    """Runs the test's calls for one architecture: on the GPU if it can stand in, else simulated."""
    arch = request.param
    if arch == "gpu":
        yield Backend(simulated=False)
    elif HAS_GPU and Backend.gpu_can_run(arch):
        monkeypatch.setitem(os.environ, "TENSORCRAFT_ARCH", arch)
        yield Backend(simulated=False)
    else:
        with tc.simulate(arch):
            yield Backend(simulated=True)
