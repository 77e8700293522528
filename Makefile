# Every target first sets up what it needs in $(VENV).
#
#   make demo                        the GEMM ladder, on the GPU or else on the simulator
#   make test PYTEST_ARGS="-k gemm"  the quick tests
#   make test-all                    the rest
#   make test-nvrtc                  compiles the default kernels with the NVRTCs that PyTorch pins
#   make lint
#   make bench BENCH_ARGS="large"
#   make clean                       needed before changing EXTRA: two CuPy builds cannot coexist

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check

# Empty with no GPU. CUDA 13 needs driver 580, and has dropped the GPUs before sm_75.
GPU_EXTRA := $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader \
	2>/dev/null | awk -F, '/^[0-9]/ { print ($$1 + 0 >= 580 && $$2 + 0 >= 7.5 ? "cuda13" : "cuda12"); exit }')
# With no GPU, the tests still use CuPy's NVRTC to compile every kernel.
EXTRA ?= $(or $(GPU_EXTRA),cuda12)
# On a GPU, PyTorch must be built for the same CUDA as CuPy. With none, any build will do.
TORCH ?= $(if $(and $(GPU_EXTRA),$(filter cuda12,$(EXTRA))),torch==2.9.1,torch==2.13.0)

# The simulator needs no CuPy.
FOR_DEMO := $(VENV)/.has-$(if $(GPU_EXTRA),$(EXTRA),base)
FOR_DEV := $(VENV)/.dev-$(EXTRA)

# The ends of the range that PyTorch's CUDA 12 wheels pin.
OLDER_NVRTCS := 12.4 12.8
NVRTC_LIBRARY := nvidia/cuda_nvrtc/lib/libnvrtc.so.12

.PHONY: demo test test-all test-nvrtc lint bench clean

demo: $(FOR_DEMO)
	$(BIN)/tensorcraft demo

test: $(FOR_DEV)
	$(BIN)/python -m pytest -n auto -m "not long" $(PYTEST_ARGS)

test-all: $(FOR_DEV)
	$(BIN)/python -m pytest -n auto -m long $(PYTEST_ARGS)

# Only a preloaded library wins over the environment's own. The tests check which one they got.
test-nvrtc: $(FOR_DEV) $(OLDER_NVRTCS:%=$(VENV)-nvrtc/%/$(NVRTC_LIBRARY))
	$(if $(filter cuda12,$(EXTRA)),,$(error test-nvrtc needs EXTRA=cuda12, in a VENV of its own))
	set -e; for version in $(OLDER_NVRTCS); do \
		WANTED_NVRTC=$$version LD_PRELOAD=$(abspath $(VENV))-nvrtc/$$version/$(NVRTC_LIBRARY) \
		$(BIN)/python -m pytest -n auto tests/older_nvrtc.py $(PYTEST_ARGS); \
	done

lint: $(FOR_DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	find kernels -type f -exec $(BIN)/clang-format --dry-run -Werror {} +

bench: $(FOR_DEV)
	$(BIN)/python -m bench $(BENCH_ARGS)

clean:
	rm -rf .venv .venv-nvrtc .hypothesis .mypy_cache .pytest_cache .ruff_cache dist

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)-nvrtc/%/$(NVRTC_LIBRARY): | $(BIN)/pip
	$(INSTALL) --no-deps --target $(VENV)-nvrtc/$* "nvidia-cuda-nvrtc-cu12==$*.*"

$(FOR_DEMO): pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable ".$(if $(GPU_EXTRA),[$(EXTRA)])"
	@touch $@

# PyTorch goes in first and alone. With no GPU it may be a CUDA 13 build, whose pin on
# cuda-bindings pip could not reconcile with the cuda12 extra in one step.
$(FOR_DEV): pyproject.toml | $(BIN)/pip
	$(INSTALL) "$(TORCH)"
	$(INSTALL) --editable ".[$(EXTRA),dev]"
	@touch $@
