# Windows on x86-64: the wheel is cross-built with clang and mingw-w64, and tested under Wine. The Makefile includes this.
.PHONY: test-windows

ifdef SHORT
WINDOWS_TESTS ?= --quick tests/io/test_streams.py tests/cli/test_outputs.py tests/native/test_calls.py
else
WINDOWS_TESTS ?= $(TESTS)
endif

WINDOWS_PYTHON := 3.14
WINDOWS := $(CURDIR)/build/windows
WINDOWS_PACKAGES := build/windows/root/Lib/site-packages
# A Python of the same version for this machine builds the wheel, and fetches those for Windows.
BUILDER := build/windows/builder/bin/python

test-windows: build/windows/package-$(LEVELS).stamp
	build/windows/bin/python $(PYTEST) $(WINDOWS_TESTS)

build/windows/python.stamp: .ci/windows/python .ci/windows/bcryptprimitives.c
	rm -rf build/windows
	bash .ci/windows/python build/windows $(WINDOWS_PYTHON)
	$(CONDA) --prefix "$(WINDOWS)/builder" python=$(WINDOWS_PYTHON) pip --no-pyc
	@touch $@

# pip reads a requirement's conditions for this machine, so those that only Windows needs are named. LIBSVM, LIBLINEAR
# and odfpy have no wheels.
build/windows/needs.stamp: build/windows/python.stamp pyproject.toml
	$(BUILDER) $(QUIET_PIP) install --no-compile cmake ninja $$($(BUILDER) .ci/requirements.py build)
	$(BUILDER) .ci/requirements.py run test | grep -v $(WITHOUT_WHEELS) >build/windows/needs.txt
	$(BUILDER) $(QUIET_PIP) install --no-compile --upgrade --target $(WINDOWS_PACKAGES) --platform win_amd64 \
		--only-binary :all: -r build/windows/needs.txt colorama tzdata
	@touch $@

build/windows/package-$(LEVELS).stamp: build/windows/needs.stamp .ci/windows/toolchain.cmake $(SOURCES)
	rm -rf build/windows/wheel build/windows/package-*.stamp
	MAKEFLAGS= PATH="$(WINDOWS)/builder/bin:$$PATH" $(BUILDER) $(QUIET_PIP) wheel $(BUILD_FLAGS) --wheel-dir build/windows/wheel . \
		-C build-dir=build/windows/objects -C wheel.tags=cp312-abi3-win_amd64 -C install.strip=false \
		-C cmake.args="--toolchain=$(CURDIR)/.ci/windows/toolchain.cmake" -C cmake.define.WIDEMARGIN_WERROR=ON \
		-C cmake.define.WIDEMARGIN_LEVELS=$(LEVELS)
	build/windows/bin/python $(QUIET_PIP) install --no-compile --no-index --force-reinstall --no-deps build/windows/wheel/*.whl
	@touch $@
