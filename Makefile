# Each target sets up what it needs in .venv, so any of them works on a fresh clone.

PYTHON ?= python3
VENV := .venv
PY := $(VENV)/bin/python
# Builds in one checkout share build/, so they take turns where flock exists.
LOCK := $(if $(shell command -v flock),flock $(VENV)/build.lock)
INSTALL := $(LOCK) $(PY) -m pip install --quiet --disable-pip-version-check
# The same as build-system.requires in pyproject.toml. They stay installed, for incremental builds.
BUILD_TOOLS := "setuptools>=77" "Cython>=3.2" "numpy>=2" "PyYAML>=6"

.PHONY: build test lint sanitize sanitized-build sanitize-pool check-packages check-aarch64 demo bench clean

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

# The sanitized build is made in a copy of the tree, which keeps its own objects between runs.
SANITIZED := build/sanitized
TREE := ext megaops tools tests examples docs setup.py pyproject.toml README.md LICENSE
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
SELECTION := -n 2 -k "not minilm and not fork"
# Watching each small Python object is slow, so it is kept for the tests that lean on the C API.
WATCHING_OBJECTS := native/test_hostile_calls.py custom/test_python_ops.py static/test_to_static.py
WATCHING_OBJECTS += $(patsubst %,ops/test_%.py,opdef enums builder bad_input)

sanitize: sanitize-pool sanitized-build
	cd $(SANITIZED) && $(UNDER_ASAN) PYTHONMALLOC=malloc $(SANITIZED_PYTEST) $(SELECTION) \
		$(WATCHING_OBJECTS:%=tests/%)
	cd $(SANITIZED) && $(UNDER_ASAN) $(SANITIZED_PYTEST) $(SELECTION) \
		$(patsubst %,--ignore=tests/%,$(NOT_SANITIZED) $(WATCHING_OBJECTS))

sanitized-build: $(VENV)/installed-extras
	mkdir -p $(SANITIZED)
	cd $(SANITIZED) && rm -rf $(TREE)
	tar -cf - --exclude='*.so' --exclude=__pycache__ $(TREE) | tar -xf - -C $(SANITIZED)
	cd $(SANITIZED) && CFLAGS="$(ASAN_FLAGS)" "$(abspath $(PY))" setup.py --quiet build_ext --inplace
	@$(PY) -m compileall -q $(SANITIZED)/megaops

# ThreadSanitizer cannot follow a forked child that starts threads.
sanitize-pool: $(VENV)/installed-extras
	CFLAGS="$(ASAN_FLAGS)" ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
		$(SANITIZED_PYTEST) tests/native/test_pool.py -k "not fork"
	CFLAGS="-g1 -fsanitize=thread" TSAN_OPTIONS=halt_on_error=1:allocator_may_return_null=1 \
		$(SANITIZED_PYTEST) tests/native/test_pool.py -k "test_scenario and not fork"

# These two are not part of CI.
OLDEST_PYTHON ?= python3.10
NEWEST_PYTHON ?= python3.13

check-packages:
	$(PYTHON) -m tools.check_packages $(OLDEST_PYTHON) $(NEWEST_PYTHON)

# Needs aarch64-linux-gnu-gcc and qemu-aarch64.
check-aarch64:
	mkdir -p build
	aarch64-linux-gnu-gcc -std=gnu11 -O3 -fwrapv -ffp-contract=off -fno-math-errno -fno-trapping-math -pthread \
		-Wall -Wextra -Werror -static -Iext/runtime -DMO_ISA=baseline -o build/known_values-aarch64 \
		tests/native/known_values.c ext/runtime/*.c ext/runtime/simd/*.c -lm
	qemu-aarch64 build/known_values-aarch64

demo: build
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
