# Every target sets up what it needs in .venv. Python 3.11 or later and a C++17 compiler must be there.
PYTHON ?= python3
# The instruction sets to build: native (this CPU's best), all, or one by name.
LEVELS ?= native
TESTS ?= tests
MUTANTS ?= 50000
CUDA ?= cuda12

BIN := .venv/bin
PYTEST := -m pytest -n auto --dist worksteal
QUIET_PIP := -m pip --disable-pip-version-check --quiet
PIP := $(BIN)/python $(QUIET_PIP)
# Python compiles each module when it is first imported. Compiling all of them now would take longer than installing.
INSTALL := $(PIP) install --no-compile
REQUIREMENTS := $(BIN)/python .ci/requirements.py
# With the build tools in .venv and a folder that stays, only what changed is compiled again.
# Ninja cannot join the jobs of make 4.3, and says so.
BUILD := MAKEFLAGS= PATH="$(CURDIR)/$(BIN):$$PATH" $(PIP)
BUILD_FLAGS := --no-build-isolation --no-deps
# Folders count too, so that a deleted file is noticed.
SOURCES := pyproject.toml CMakeLists.txt $(shell find src -name __pycache__ -prune -o -print)
CXX_FILES := $(shell find src tests -name '*.[ch]pp' -o -name '*.cu' -o -name '*.cuh')
WHEEL := build/wheel/$(LEVELS).stamp

.PHONY: demo install test test-quick lint format docs pictures sanitize fuzz gpu-check clean
.DELETE_ON_ERROR:

demo: install
	$(BIN)/widemargin demo

# The dependencies download while the core compiles.
install: .venv/tools.stamp
	@$(MAKE) --no-print-directory -j2 .venv/package.stamp

test: install .venv/needs-test.stamp
	$(BIN)/python $(PYTEST) $(TESTS)

test-quick: install .venv/needs-test.stamp
	$(BIN)/python $(PYTEST) --quick $(TESTS)

lint: .venv/needs-test.stamp .venv/needs-lint.stamp
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run -Werror $(CXX_FILES)
	$(BIN)/mypy --strict

format: .venv/needs-lint.stamp
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(CXX_FILES)

docs: install .venv/needs-docs.stamp
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

pictures: install .venv/needs-docs.stamp
	$(BIN)/python docs/draw_pictures.py

gpu-check: install .venv/needs-$(CUDA).stamp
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
	$(SANITIZED) $(BIN)/python $(PYTEST) --capture=sys --sanitized $(NATIVE_TESTS)

fuzz: build/sanitized.stamp
	$(SANITIZED) $(BIN)/python tests/fuzz_files.py $(MUTANTS)

build/sanitized.stamp: .venv/needs-test.stamp $(SOURCES)
	rm -rf build/sanitized
	CMAKE_ARGS="-DWIDEMARGIN_SANITIZE=ON -DWIDEMARGIN_LEVELS=native" SKBUILD_BUILD_DIR=build/sanitize \
		$(BUILD) install $(BUILD_FLAGS) --target build/sanitized .
	touch $@

clean:
	rm -rf .venv build

.venv/tools.stamp: pyproject.toml
	@$(PYTHON) -c "import sys; sys.version_info >= (3, 11) or sys.exit('Python is older than 3.11. Name another: make PYTHON=python3.12')"
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) $$($(REQUIREMENTS) build)
	@# The build backend names CMake and Ninja, if the system has none that will do.
	@tools=$$($(BIN)/python -c "from scikit_build_core.build import get_requires_for_build_wheel as f; print(*f())") && \
		{ test -z "$$tools" || $(INSTALL) $$tools; }
	@touch $@

$(WHEEL): .venv/tools.stamp $(SOURCES)
	@echo "Building widemargin. The first time, this takes a minute or two."
	rm -rf build/wheel
	CMAKE_ARGS="-DWIDEMARGIN_LEVELS=$(LEVELS) $(CMAKE_ARGS)" SKBUILD_BUILD_DIR=build/release \
		$(BUILD) wheel $(BUILD_FLAGS) --wheel-dir build/wheel .
	@touch $@

.venv/package.stamp: $(WHEEL) .venv/needs-run.stamp
	$(INSTALL) --force-reinstall --no-deps build/wheel/*.whl
	@touch $@

# The package's dependencies ("run"), or those of an extra.
.venv/needs-%.stamp: .venv/tools.stamp
	$(REQUIREMENTS) run $* >.venv/needs-$*.txt
	$(INSTALL) -r .venv/needs-$*.txt
	@touch $@

include .ci/platforms.mk
include .ci/windows.mk
