# Each target first installs what it needs, on Debian or Ubuntu, and skips what is already there.
#
#   make setup   builds Rabbet and installs it, with PyTorch, in .venv
#   make demo    compiles a small model, checks it against eager, and prints the plan and the speed-up
#   make wheel   builds a wheel in dist/ that also works on other machines
#   make sycl    installs the SYCL toolchain (4 GB), after which `make test-slow` covers that target too
#   make test    runs the quick checks
#   make test-slow  runs all the others
#   make lint    runs only the formatters and the static checks
#   make fuzz    runs the parser of IR text under libFuzzer for a minute
#   make bench   races Rabbet against PyTorch and draws build/race.svg; BENCH holds race.py's arguments

.PHONY: setup demo wheel bench test test-cpp test-python test-wheel memcheck lint fuzz
.PHONY: test-slow lint-quick tidy sycl test-sycl test-sycl-ocloc environment checkers configure
.NOTPARALLEL:

PYTHON := $(CURDIR)/.venv/bin/python
PYTEST := $(PYTHON) -m pytest --numprocesses auto --maxprocesses 8
DEVICE = $(shell $(PYTHON) -c 'import torch; print("cuda" if torch.cuda.is_available() else "cpu")')
BENCH ?= --device $(DEVICE) --racers eager,inductor,max-autotune,rabbet

RELEASE := build/release

# The C++ tests run under ASan and UBSan, in a build where warnings are errors.
CHECKED := build/checked
# UBSan's checks of every pointer would double the time to compile; ASan sees most of those faults.
CHECKED_FLAGS := -Og -g1 -D_GLIBCXX_ASSERTIONS -fsanitize=address,undefined -fno-sanitize-recover=all \
  -fno-sanitize=alignment,null,object-size,pointer-overflow,vptr
# The CUDA driver maps memory into the range that ASan would guard.
test-cpp test-sycl: export ASAN_OPTIONS ?= protect_shadow_gap=0

# Clones in different folders share their compiled objects.
export CMAKE_CXX_COMPILER_LAUNCHER ?= ccache
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := true
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(shell nproc)
export PIP_ROOT_USER_ACTION := ignore

setup: environment
	@echo "Building Rabbet. The first time, this takes several minutes."
	$(PYTHON) -m pip install --quiet --no-build-isolation \
	  --config-settings=build-dir=$(RELEASE) '.[test]'

demo: setup
	$(PYTHON) examples/demo.py

# The wheel takes fmt and SQLite along. It leaves out OpenMP, since it must share PyTorch's threads.
wheel: environment
	$(PYTHON) -m pip install --quiet auditwheel patchelf
	rm -rf build/wheel dist/rabbet-*.whl
	$(PYTHON) -m pip wheel --quiet --no-build-isolation --no-deps --wheel-dir build/wheel \
	  --config-settings=build-dir=$(RELEASE) .
	PATH="$(dir $(PYTHON)):$$PATH" \
	  auditwheel repair --exclude libgomp.so.1 --wheel-dir dist build/wheel/*.whl

sycl:
	scripts/install_sycl.sh

bench: setup
	$(PYTHON) -m pip install --quiet matplotlib
	rm -f build/race.jsonl
	$(PYTHON) bench/race.py --json build/race.jsonl $(BENCH)
	$(PYTHON) bench/chart.py build/race.jsonl build/race.svg

test: lint-quick
	$(PYTEST) -m 'not slow'

test-slow: tidy test-cpp test-wheel
	$(PYTEST) -m slow

test-cpp: configure
	cmake --build $(CHECKED)
	LD_LIBRARY_PATH="$$(scripts/nvrtc_folder.sh)$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}" \
	  ctest --test-dir $(CHECKED) --parallel $$(nproc) --output-on-failure --no-tests=error

test-python: setup checkers
	$(PYTEST)

test-wheel: setup wheel
	$(PYTHON) scripts/try_wheel.py dist/rabbet-*.whl

# The whole shared suite, of which test-cpp runs a slice.
test-sycl: sycl configure
	cmake --build $(CHECKED) --target rabbet_targets_test
	$(CHECKED)/tests/rabbet_targets_test --gtest_filter='*/sycl*'

# Builds the matrix kernels for PVC and BMG, and looks for dpas and spills. Needs a recent ocloc.
test-sycl-ocloc: sycl configure
	cmake --build $(CHECKED) --target rabbet_targets_sycl_test
	$(CHECKED)/tests/rabbet_targets_sycl_test --gtest_also_run_disabled_tests \
	  --gtest_filter='*WithoutSpills'

# With its own allocation for each tensor, the sanitizer sees any access past a ragged edge.
memcheck: setup
	PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 \
	  $(PYTHON) -m pytest tests/python/test_cases.py tests/python/test_own_attention.py \
	  tests/python/test_flex_attention.py tests/python/test_attention_gradients.py \
	  -k 'ragged_attention or ragged_gradients or cuda and (tile_case and template or answers_are_eagers)'

lint: lint-quick tidy

lint-quick: setup checkers
	git ls-files -z '*.h' '*.cuh' '*.cpp' '*.cu' | \
	  xargs -0 "$$(command -v clang-format-14 || echo .venv/bin/clang-format)" --dry-run --Werror
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy
	$(PYTHON) -m mypy scripts

tidy: setup configure
	$(PYTHON) scripts/tidy.py $(CHECKED)

fuzz: environment
	scripts/install_packages.sh clang libclang-rt-dev libomp-dev
	cmake -S . -B build/fuzz -G Ninja -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_CXX_FLAGS='-O1 -g1' \
	  -DRABBET_FUZZ=ON
	cmake --build build/fuzz --target fuzz

environment:
	scripts/install_environment.sh

checkers: environment
	scripts/install_checkers.sh

configure: checkers
	cmake -S . -B $(CHECKED) -G Ninja -DCMAKE_CXX_FLAGS='$(CHECKED_FLAGS)' -DRABBET_TESTS=ON \
	  -DRABBET_WERROR=ON -DRABBET_PYTHON=ON -DPython_EXECUTABLE=$(PYTHON)
