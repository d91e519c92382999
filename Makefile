# Each target sets up what it needs in .venv, so any of them works on a fresh clone.

PYTHON ?= python3
VENV := .venv
PY := $(VENV)/bin/python
# Builds in one checkout share build/, so they take turns where flock exists.
LOCK := $(if $(shell command -v flock),flock $(VENV)/build.lock)
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check
INSTALL := $(LOCK) $(PY) $(PIP_INSTALL)
# The same as build-system.requires in pyproject.toml. They stay installed, for incremental builds.
BUILD_TOOLS := "setuptools>=77" "Cython>=3.3" "numpy>=2" "PyYAML>=6"

.PHONY: build test lint sanitize sanitize-native sanitized-build sanitize-pool test-with
.PHONY: check-packages check-aarch64 demo bench clean

build: $(VENV)/installed-base
	@$(LOCK) $(PY) setup.py --quiet build_ext --inplace
	@$(PY) -m compileall -q megaops

test: build $(VENV)/installed-extras
	$(PY) -m pytest -n 2

lint: build $(VENV)/installed-extras
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	$(LOCK) $(PY) setup.py --quiet check_c

# Other builds are made in a copy of the tree, which keeps its own objects between runs.
TREE := ext megaops tools tests examples docs setup.py pyproject.toml README.md LICENSE
copy_tree = mkdir -p $(1) && (cd $(1) && rm -rf $(TREE)) && \
	tar -cf - --exclude='*.so' --exclude=__pycache__ $(TREE) | tar -xf - -C $(1)

SANITIZED := build/sanitized
ASAN_FLAGS := -O1 -g1 -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all
# Instrumenting each inlined copy of the vector code would take twenty times as long to compile.
ASAN_FLAGS += -Dalways_inline= -fno-sanitize-address-use-after-scope
# Without that inlining, GCC warns about item sizes that no caller passes.
ASAN_FLAGS += -Wno-stringop-overread
# Python is not built with AddressSanitizer, which must load first and find the C++ library's exceptions then.
# Python frees little at exit, and tests ask for more memory than there is.
UNDER_ASAN = LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so.6)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=2:quarantine_size_mb=16 \
	UBSAN_OPTIONS=print_stacktrace=1 PYTHONPATH="$(abspath $(SANITIZED))"
# Older sanitizers fail at random where the kernel randomises addresses widely. Some containers forbid this cure.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)
# A sanitizer's report goes to the file descriptor, and would be lost with the process if pytest captured that.
SANITIZED_PYTEST = $(FIXED_ADDRESSES) "$(abspath $(PY))" -m pytest --capture=sys
# Left out: the examples, the real ONNX models and the MiniLM test of saving download models; test_imports tests
# other processes; test_pool builds a program of its own, for sanitize-pool.
NOT_SANITIZED := examples onnx/test_real_models.py test_imports.py native/test_pool.py
# These are slow, and spend their time in Python.
NOT_SANITIZED += tools distributed files/test_bad_files.py stress/test_graphs.py
# A child forked while another thread allocates may find AddressSanitizer's allocator locked for good.
NO_FORK := (not fork or test_forks)
SELECTION := -n 2 -k "not minilm and $(NO_FORK)"
# Watching each small Python object is slow, so it is kept for the tests that lean on the C API.
WATCHING_OBJECTS := native/test_hostile_calls.py custom/test_python_ops.py static/test_to_static.py
WATCHING_OBJECTS += $(patsubst %,ops/test_%.py,opdef enums builder bad_input)

# These spend most on native code, of the tests that are left.
NATIVE_TESTS := lowering static conformance/test_conformance.py capture/test_draws.py capture/test_library_calls.py
NATIVE_TESTS += $(patsubst %,native/test_%.py,control_code executor inner_loops maths)
NATIVE_TESTS += $(patsubst %,compiler/test_%.py,level3 pitfalls products stencils tiering)
NATIVE_TESTS += $(patsubst %,numpy_api/test_%.py,indexing linalg ordering routines scientific)
NATIVE_TESTS += $(patsubst %,stress/test_%.py,inputs interrupts threads)
NATIVE_TESTS += $(patsubst %,control/test_%.py,effects errors forks layers lists machine_code meaning ops)
NATIVE_TESTS += $(patsubst %,control/test_%.py,random_nests recomputation small_linalg)

# sanitize-native takes a third as long, and is the one that CI has time for.
sanitize-native: SANITIZED_TESTS = $(NATIVE_TESTS:%=tests/%)
sanitize sanitize-native: sanitize-pool sanitized-build
	cd $(SANITIZED) && $(UNDER_ASAN) PYTHONMALLOC=malloc $(SANITIZED_PYTEST) $(SELECTION) \
		$(WATCHING_OBJECTS:%=tests/%)
	cd $(SANITIZED) && $(UNDER_ASAN) $(SANITIZED_PYTEST) $(SELECTION) $(SANITIZED_TESTS) \
		$(patsubst %,--ignore=tests/%,$(NOT_SANITIZED) $(WATCHING_OBJECTS))

sanitized-build: $(VENV)/installed-extras
	$(call copy_tree,$(SANITIZED))
	cd $(SANITIZED) && CFLAGS="$(ASAN_FLAGS)" "$(abspath $(PY))" setup.py --quiet build_ext --inplace
	@$(PY) -m compileall -q $(SANITIZED)/megaops

# ThreadSanitizer cannot follow a forked child that starts threads.
sanitize-pool: $(VENV)/installed-extras
	CFLAGS="$(ASAN_FLAGS)" ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
		$(SANITIZED_PYTEST) tests/native/test_pool.py -k "not fork"
	CFLAGS="-g1 -fsanitize=thread" TSAN_OPTIONS=halt_on_error=1:allocator_may_return_null=1 \
		$(SANITIZED_PYTEST) tests/native/test_pool.py -k "test_scenario and not fork"

# `make test-with PYTHON=python3.10 NUMPY=numpy==2.0.0` runs what depends on the interpreter and on NumPy.
NUMPY ?= numpy
TESTS ?= capture static stress/test_threads.py reports/test_debugging.py numpy_api/test_scalars.py \
	$(patsubst %,control/test_%.py,meaning errors effects lists wrappers)
OTHER = $(abspath build/with-$(shell $(PYTHON) -c "import sysconfig; print(sysconfig.get_config_var('SOABI'))"))
# These tests spend their time in Python, so the build may as well be quick.
QUICK_FLAGS := -O0 -Dalways_inline=
OTHER_PACKAGES := llvmlite scipy pandas xarray "dask[array]" pytest pytest-xdist hypothesis mpmath threadpoolctl joblib

test-with:
	$(call copy_tree,$(OTHER))
	$(PYTHON) -m venv $(OTHER)/venv
	$(OTHER)/venv/bin/python $(PIP_INSTALL) $(BUILD_TOOLS) "$(NUMPY)" $(OTHER_PACKAGES)
	cd $(OTHER) && CFLAGS="$(QUICK_FLAGS)" venv/bin/python setup.py --quiet build_ext --inplace
	$(OTHER)/venv/bin/python -m compileall -q $(OTHER)/megaops
	cd $(OTHER) && PYTHONPATH="$(OTHER)" venv/bin/python -m pytest -n 2 $(TESTS:%=tests/%)

# These two are not part of CI.
OLDEST_PYTHON ?= python3.10
NEWEST_PYTHON ?= python3.15

check-packages:
	$(PYTHON) -m tools.check_packages $(OLDEST_PYTHON) $(NEWEST_PYTHON)

# Runs tests on conda-forge's Python for Arm, under an emulator that is about ten times as slow.
# It needs micromamba, and Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross.
# The emulator itself fails when a forked child starts a thread.
ARM := $(abspath build/aarch64)
ARM_TESTS ?= $(NATIVE_TESTS)
ARM_CC := aarch64-linux-gnu-gcc
PY_VERSION = $(shell $(PY) -c "import sysconfig; print(sysconfig.get_python_version())")
ARM_PACKAGES = $(ARM)/env/lib/python$(PY_VERSION)/site-packages

check-aarch64: $(ARM)/env/bin/emulated
	$(call copy_tree,$(ARM))
	cd $(ARM) && CC=$(ARM_CC) LDSHARED="$(ARM_CC) -shared" SETUPTOOLS_EXT_SUFFIX=.so \
		CFLAGS="-I$(ARM)/env/include/python$(PY_VERSION) -I$(ARM_PACKAGES)/numpy/_core/include" \
		"$(abspath $(PY))" setup.py --quiet build_ext --inplace
	$(PY) -m compileall -q $(ARM)/megaops
	cd $(ARM) && PYTHONPATH="$(ARM)" env/bin/emulated -m pytest -n 2 -k "$(NO_FORK)" $(ARM_TESTS:%=tests/%)

# The script passes for the interpreter, so that those which tests start are emulated too.
$(ARM)/env/bin/emulated: | $(VENV)/installed-base
	micromamba create --quiet --yes --no-pyc --platform linux-aarch64 -p $(ARM)/env -c conda-forge \
		python=$(PY_VERSION) libstdcxx
	$(PY) $(PIP_INSTALL) --only-binary :all: --target $(ARM_PACKAGES) \
		$(patsubst %,--platform manylinux%_aarch64,2014 _2_27 _2_28) numpy PyYAML $(OTHER_PACKAGES)
	$(PY) -m compileall -q -j 0 -x 'site-packages|/tests?/' $(ARM)/env/lib/python$(PY_VERSION)
	printf '#!/bin/sh\nexec qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu -0 "%s" "%s" "$$@"\n' \
		$@ $(ARM)/env/bin/python >$@
	chmod +x $@

demo: build
	$(INSTALL) scipy
	$(PY) examples/demo.py

bench: build $(VENV)/installed-bench
	$(PY) -m tools.bench
	$(PY) -m tools.bench.sweep

clean:
	rm -rf build megaops/*.so megaops/_opdef.pyi megaops/autodiff/_generated_rules.py

$(PY):
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-base: pyproject.toml | $(PY)
	$(INSTALL) $(BUILD_TOOLS)
	$(INSTALL) --no-build-isolation --editable .
	@touch $@

$(VENV)/installed-extras: $(VENV)/installed-base
	$(INSTALL) --no-build-isolation --editable ".[dev,examples,jit]"
	@touch $@

$(VENV)/installed-bench: $(VENV)/installed-extras
	$(INSTALL) --no-build-isolation --editable ".[bench]"
	@touch $@
