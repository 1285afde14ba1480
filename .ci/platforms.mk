# Checks on other processors, other compilers, other versions and other ways of installing. The Makefile includes this.
INSTALLS := test-install-wheel test-install-sdist test-install-git
.PHONY: test-arm test-clang build-macos test-lowest test-newest test-installs $(INSTALLS) lint-workflows

CONDA := micromamba create --yes --quiet --override-channels --channel conda-forge

# SHORT=1 gives the part that .ci/run has time for.
FEW_ARM_TESTS := -n0 tests/native/test_arm_code.py tests/engines/cpu/test_layouts.py -k "arm_code or 203 or any_one_value"
ifdef SHORT
ARM_TESTS ?= $(FEW_ARM_TESTS)
VERSION_TESTS ?= tests/test_docs.py tests/test_parameters.py
else
ARM_TESTS ?= tests/native/test_arm_code.py $(NATIVE_TESTS)
VERSION_TESTS ?= $(TESTS)
endif

# Arm64, cross-compiled and emulated. Neoverse N1 (Graviton 2) has the dot-product instructions; Cortex-A72 lacks them.
ARM := $(CURDIR)/build/arm
ARM_CXX := aarch64-linux-gnu-g++
WITHOUT_WHEELS := -e -official -e odfpy
ARM_VERSION = $(patsubst python%,%,$(shell readlink build/arm/root/usr/bin/python3))
ARM_PACKAGES = build/arm/lib/python$(ARM_VERSION)/site-packages

# OpenBLAS's idle threads spin, which is costly under emulation.
test-arm: export OPENBLAS_NUM_THREADS := 1
# The stand-in for CuPy compiles the device code for the Python that loads it.
test-arm: export CXX = $(ARM_CXX)
test-arm: build/arm/package.stamp
	QEMU_CPU=neoverse-n1 build/arm/bin/python $(PYTEST) $(ARM_TESTS)
	QEMU_CPU=cortex-a72 build/arm/bin/python $(PYTEST) $(FEW_ARM_TESTS)

build/arm/python.stamp: .ci/arm-python
	rm -rf build/arm
	bash .ci/arm-python build/arm
	@touch $@

# Emulation is slow, so this machine's Python installs the aarch64 wheels and compiles their bytecode. LIBSVM,
# LIBLINEAR and odfpy have no wheels. The first two are plain libraries for ctypes, so another compiler is all they need.
# Their dependencies would be this machine's builds, so odfpy's defusedxml is named instead.
build/arm/needs.stamp: build/arm/python.stamp .venv/tools.stamp
	$(REQUIREMENTS) run test | grep -v $(WITHOUT_WHEELS) >build/arm/needs.txt
	$(INSTALL) --upgrade --target $(ARM_PACKAGES) --python-version $(ARM_VERSION) --only-binary :all: \
		$(patsubst %,--platform manylinux%_aarch64,2014 _2_24 _2_27 _2_28) -r build/arm/needs.txt
	CC=$(ARM_CXX) CXX=$(ARM_CXX) LDSHARED="$(ARM_CXX) -shared" $(INSTALL) --upgrade --target $(ARM_PACKAGES) \
		--no-deps --no-cache-dir --no-binary libsvm-official,liblinear-official \
		$$($(REQUIREMENTS) test | grep $(WITHOUT_WHEELS)) defusedxml
	$(BIN)/python -m compileall -q -j0 -x '/tests?/' build/arm/root/usr/lib/python$(ARM_VERSION) \
		$(addprefix $(ARM_PACKAGES)/,numpy scipy sklearn pandas _pytest hypothesis)
	@touch $@

build/arm/package.stamp: export PATH := $(CURDIR)/$(BIN):$(PATH)
build/arm/package.stamp: build/arm/needs.stamp $(SOURCES)
	cmake -S . -B build/arm/objects --log-level=WARNING -DCMAKE_BUILD_TYPE=Release -DWIDEMARGIN_WERROR=ON -G Ninja \
		-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=$(ARM_CXX) \
		-DCMAKE_CXX_FLAGS="-idirafter $(ARM)/root/usr/include" -DPython_EXECUTABLE="$(ARM)/bin/python" \
		-DPython_INCLUDE_DIR="$(ARM)/root/usr/include/python$(ARM_VERSION)" -Dnanobind_DIR="$$(python -m nanobind --cmake_dir)"
	ninja --quiet -C build/arm/objects
	rm -rf $(ARM_PACKAGES)/widemargin
	cp -r src/widemargin $(ARM_PACKAGES)
	cp build/arm/objects/*.so $(ARM_PACKAGES)/widemargin/native
	@touch $@

# clang with its own C++ library, as on macOS.
CLANG ?= clang++-19

test-clang: build/clang.stamp
	PYTHONPATH="$(CURDIR)/build/clang/package" $(BIN)/python $(PYTEST) $(VERSION_TESTS)

build/clang.stamp: install .venv/needs-test.stamp $(SOURCES)
	rm -rf build/clang/package
	CXX=$(CLANG) CXXFLAGS=-stdlib=libc++ CMAKE_ARGS="-DWIDEMARGIN_WERROR=ON -DWIDEMARGIN_LEVELS=$(LEVELS)" \
		SKBUILD_BUILD_DIR=build/clang/objects $(BUILD) install $(BUILD_FLAGS) --target build/clang/package .
	@touch $@

# Zig brings clang, a linker and the headers for macOS, and conda-forge those of its Python. Nothing here can run the result.
zig-target-arm64 = aarch64
zig-target-x86_64 = x86_64
conda-platform-arm64 = osx-arm64
conda-platform-x86_64 = osx-64

build-macos: build-macos-arm64 build-macos-x86_64

build-macos-%: export PATH := $(CURDIR)/$(BIN):$(PATH)
build-macos-%: export CXX = $(CURDIR)/$(BIN)/python-zig c++ -target $(zig-target-$*)-macos.11.0
build-macos-%: .venv/tools.stamp | build/macos/python-%
	$(INSTALL) ziglang
	cmake -S . -B build/macos/$* --log-level=WARNING -DCMAKE_BUILD_TYPE=Release -DWIDEMARGIN_WERROR=ON -G Ninja \
		-DCMAKE_SYSTEM_NAME=Darwin -DCMAKE_SYSTEM_PROCESSOR=$* -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python" \
		-DPython_INCLUDE_DIR="$$(echo "$(CURDIR)"/build/macos/python-$*/include/python3*)" \
		-Dnanobind_DIR="$$(python -m nanobind --cmake_dir)" -DCMAKE_PROJECT_INCLUDE="$(CURDIR)/.ci/macos.cmake"
	ninja --quiet -C build/macos/$*

.PRECIOUS: build/macos/python-%
build/macos/python-%: | .venv/tools.stamp
	$(CONDA) --prefix "$(CURDIR)/$@" --platform $(conda-platform-$*) --no-deps --no-pyc \
		python=$$($(BIN)/python -c "import sysconfig; print(sysconfig.get_python_version())")

# The wheel beside the lowest version of every dependency. Those have wheels only for Python 3.11 and 3.12.
test-lowest: build/lowest/package.stamp
	build/lowest/bin/python $(PYTEST) $(VERSION_TESTS)

build/lowest/needs.stamp: .venv/tools.stamp
	$(BIN)/python -m venv --clear --without-pip build/lowest
	$(REQUIREMENTS) --lowest run test >build/lowest/needs.txt
	$(PIP) --python build/lowest install --no-compile -r build/lowest/needs.txt
	@touch $@

build/lowest/package.stamp: build/lowest/needs.stamp $(WHEEL)
	$(PIP) --python build/lowest install --no-compile --force-reinstall --no-deps build/wheel/*.whl
	@touch $@

# The stable-ABI wheel on the newest Python. Python 3.12 builds it, from the sdist, with the lowest build requirements.
NEWEST ?= 3.15

test-newest: build/python$(NEWEST)/package.stamp
	cd build && python$(NEWEST)/bin/widemargin demo
	build/python$(NEWEST)/bin/python $(PYTEST) $(VERSION_TESTS)

.PRECIOUS: build/python%/bin/python
build/python%/bin/python:
	$(CONDA) --prefix "$(CURDIR)/build/python$*" python=$* pip --no-pyc

build/sdist.stamp: .venv/tools.stamp $(SOURCES)
	rm -rf build/sdist
	$(BIN)/python -c "from scikit_build_core.build import build_sdist; build_sdist('build/sdist')"
	@touch $@

build/abi3.stamp: build/sdist.stamp | build/python3.12/bin/python
	rm -rf build/abi3
	build/python3.12/bin/python $(QUIET_PIP) install --no-compile $$($(REQUIREMENTS) --lowest build)
	PATH="$(CURDIR)/$(BIN):$$PATH" CMAKE_ARGS=-DWIDEMARGIN_LEVELS=native \
		build/python3.12/bin/python $(QUIET_PIP) wheel $(BUILD_FLAGS) --wheel-dir build/abi3 build/sdist/*.tar.gz
	@touch $@

build/python$(NEWEST)/needs.stamp: .venv/tools.stamp | build/python$(NEWEST)/bin/python
	$(REQUIREMENTS) run test >$(@D)/needs.txt
	$(@D)/bin/python $(QUIET_PIP) install --no-compile -r $(@D)/needs.txt
	@touch $@

build/python$(NEWEST)/package.stamp: build/python$(NEWEST)/needs.stamp build/abi3.stamp
	$(@D)/bin/python $(QUIET_PIP) install --no-compile --force-reinstall --no-deps build/abi3/*-cp312-abi3-*.whl
	@touch $@

# Each goes into a new environment outside the checkout, without extras, and runs the demo. The git URL gives the last commit.
source-wheel = "$(CURDIR)"/build/wheel/*.whl
source-sdist = "$(CURDIR)"/build/sdist/*.tar.gz
source-git = "git+file://$(CURDIR)"

test-installs: $(INSTALLS)
test-install-wheel: $(WHEEL)
test-install-sdist: build/sdist.stamp

$(INSTALLS): test-install-%: .venv/tools.stamp
	folder=$$(mktemp -d) && trap 'rm -rf "$$folder"' EXIT && $(BIN)/python -m venv "$$folder" && cd "$$folder" && \
	CMAKE_ARGS=-DWIDEMARGIN_LEVELS=$(LEVELS) bin/python $(QUIET_PIP) install --no-compile $(source-$*) && \
	bin/widemargin demo

lint-workflows: build/actionlint/bin/actionlint
	$< .github/workflows/*.yml

build/actionlint/bin/actionlint:
	$(CONDA) --prefix "$(CURDIR)/build/actionlint" actionlint
