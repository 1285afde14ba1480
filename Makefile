# Every target sets up what it needs in .venv. Python 3.11 or later and a C++17 compiler must be there.
PYTHON ?= python3
TESTS ?= tests
MUTANTS ?= 50000
CUDA ?= cuda12

BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet
# With the build tools in .venv and a folder that stays, only what changed is compiled again.
BUILD := PATH="$(CURDIR)/$(BIN):$$PATH" $(PIP)
BUILD_FLAGS := --no-build-isolation --no-deps
# Folders count too, so that a deleted file is noticed.
SOURCES := pyproject.toml CMakeLists.txt $(shell find src -name __pycache__ -prune -o -print)
CXX_FILES := $(shell find src tests -name '*.[ch]pp' -o -name '*.cu' -o -name '*.cuh')

.PHONY: demo install test lint format sanitize fuzz gpu-check clean

demo: install
	$(BIN)/widemargin demo

install: .venv/package.stamp

test: install .venv/extra-test.stamp
	$(BIN)/python -m pytest -n auto --dist worksteal $(TESTS)

lint: .venv/extra-test.stamp .venv/extra-lint.stamp
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run -Werror $(CXX_FILES)
	$(BIN)/mypy --strict

format: .venv/extra-lint.stamp
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(CXX_FILES)

gpu-check: install .venv/extra-$(CUDA).stamp
	$(BIN)/python -m benchmarks.scaling gpu $(if $(DATA),--data "$(DATA)")

# Python itself is not instrumented, so the sanitiser's runtime is preloaded, and the C++ library with it for
# exceptions. The interpreter never frees everything, which rules out the leak check. This needs Linux and g++.
NATIVE_TESTS ?= $(patsubst %,tests/engines/cpu/test_%.py,cpu_engine layouts) \
	tests/engines/test_design.py tests/test_random_fits.py tests/images \
	tests/io/libsvm/test_libsvm_text.py $(patsubst %,tests/native/test_%.py,boundary calls fuzzed_files) \
	tests/estimators/kernel/test_probabilities.py \
	$(patsubst %,tests/estimators/linear/test_%.py,linear_svc linear_svr perceptron sgd latent)
SANITIZED := PYTHONPATH="$(CURDIR)/build/sanitized" \
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1

sanitize: build/sanitized.stamp
	$(SANITIZED) $(BIN)/python -m pytest -n auto --dist worksteal --capture=sys --sanitized $(NATIVE_TESTS)

fuzz: build/sanitized.stamp
	$(SANITIZED) $(BIN)/python tests/fuzz_files.py $(MUTANTS)

build/sanitized.stamp: .venv/package.stamp .venv/extra-test.stamp
	rm -rf build/sanitized
	level=$$($(BIN)/python -c "from widemargin import native; print(native.level())") && \
	CMAKE_ARGS="-DWIDEMARGIN_SANITIZE=ON -DWIDEMARGIN_LEVELS=$$level" SKBUILD_BUILD_DIR=build/sanitize \
		$(BUILD) install $(BUILD_FLAGS) --target build/sanitized .
	touch $@

clean:
	rm -rf .venv build

.venv/tools.stamp: pyproject.toml
	$(PYTHON) -c "import sys; sys.version_info >= (3, 11) or sys.exit('Python is older than 3.11. Name another: make PYTHON=python3.12')"
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) install cmake ninja $$($(BIN)/python -c \
		"import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['build-system']['requires'])")
	touch $@

.venv/package.stamp: .venv/tools.stamp $(SOURCES)
	@echo "Building widemargin. The first time, this takes a few minutes."
	rm -rf build/wheel
	SKBUILD_BUILD_DIR=build/release $(BUILD) wheel $(BUILD_FLAGS) --wheel-dir build/wheel .
	$(PIP) install --force-reinstall --no-deps build/wheel/*.whl
	$(PIP) install build/wheel/*.whl
	touch $@

.venv/extra-%.stamp: pyproject.toml | .venv/package.stamp
	$(PIP) install "$$(echo build/wheel/*.whl)[$*]"
	touch $@
