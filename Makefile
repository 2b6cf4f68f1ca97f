PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
WITH_VENV := PATH="$(abspath $(BIN)):$$PATH"
INPUTS := pyproject.toml CMakeLists.txt $(shell find native -name '*.cpp' -o -name '*.h')

.PHONY: demo test test-native test-frameworks test-remote lint freeze bench accuracy clean
.PHONY: test-portable test-install test-cluster test-threads test-floors test-gpu test-avx512 fuzz

# The demo compiles only this machine's SIMD level, unless all of them are installed already.
demo: $(or $(wildcard $(VENV)/installed),$(VENV)/installed-for-demo)
	$(BIN)/feedline demo

test: $(VENV)/extra-test
	$(BIN)/pytest -q --numprocesses 2 --ignore tests/frameworks --ignore tests/remote --ignore tests/cluster

test-frameworks: $(VENV)/extra-test-frameworks
	$(BIN)/pytest -q tests/frameworks

# Needs SeaweedFS as its S3 server: `weed` on the PATH, or named in $WEED.
test-remote: $(VENV)/extra-test-remote
	$(BIN)/pytest -q tests/remote

# Starts a Ray cluster of three nodes on loopback. Needs SeaweedFS too.
test-cluster: $(VENV)/extra-test-cluster
	$(BIN)/pytest -q tests/cluster

# Some of the tests at the lowest allowed versions of the light libraries. Needs SeaweedFS too.
test-floors: $(VENV)/extra-test-floors
	$(WITH_VENV) tests/release/check_floors.sh

# For a machine with a GPU and no network, so it installs nothing. It needs the `test-gpu` extra.
test-gpu:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) benchmarks/gpu_check.py

# The builds with sanitizers have each SIMD level of this processor, or those in LEVELS="plain avx2".
ONLY_LEVELS = -DFEEDLINE_LEVELS="$(LEVELS)"

# The C++ tests, without Python, under AddressSanitizer and UBSan.
test-native: $(VENV)/installed
	mkdir -p build/native/jpegs
	$(BIN)/python tests/native/make_jpegs.py build/native/jpegs
	$(BIN)/cmake -S . -B build/native -G Ninja -DCMAKE_MAKE_PROGRAM=$(abspath $(BIN))/ninja \
		-DFEEDLINE_NATIVE_TESTS=ON -DFEEDLINE_TEST_FILES=$(abspath build/native/jpegs) $(ONLY_LEVELS)
	$(BIN)/cmake --build build/native
	$(BIN)/ctest --test-dir build/native --output-on-failure --parallel 2

# No warning, and the same bits, from GCC and Clang on x86-64 and ARM. Needs .ci/run's packages.
BUILDS ?= gcc clang gcc-arm clang-arm macos
test-portable: $(VENV)/extra-test-portable
	$(if $(filter-out macos,$(BUILDS)),$(WITH_VENV) tests/native/compare_builds.sh $(filter-out macos,$(BUILDS)))
	$(if $(filter macos,$(BUILDS)),$(WITH_VENV) tests/native/compile_for_macos.sh)

# The avx512 level gives the plain level's bits, in an emulator. Needs emulate_avx512.sh's packages.
test-avx512: $(VENV)/installed
	$(WITH_VENV) tests/native/check_avx512.sh

# Builds an sdist and a wheel, and tries each way of installing. It sees only what is committed.
test-install: $(VENV)/extra-release
	$(WITH_VENV) tests/release/check_installs.sh

# The core alone, and then under real loaders, with ThreadSanitizer. Needs GCC.
test-threads: $(VENV)/extra-sanitize
	$(BIN)/python tests/native/make_jpegs.py build/threads/jpegs
	$(BIN)/cmake -S . -B build/threads -G Ninja -DCMAKE_MAKE_PROGRAM=$(abspath $(BIN))/ninja \
		-DCMAKE_CXX_COMPILER=g++ -DFEEDLINE_THREAD_TESTS=ON $(ONLY_LEVELS) \
		-DPython_EXECUTABLE=$(abspath $(BIN))/python -Dnanobind_DIR="$$($(BIN)/python -m nanobind --cmake_dir)"
	$(BIN)/cmake --build build/threads
	$(BIN)/ctest --test-dir build/threads --output-on-failure
	PYTHONPATH=tests $(BIN)/python -m safety.race_loaders build/threads "$$(g++ -print-file-name=libtsan.so)"

# Runs each fuzz target on each SIMD level, with a corpus that grows from run to run. Needs Clang.
FUZZ_SECONDS ?= 10
FUZZ_SEED ?= 1
FUZZ_CORPUS ?= build/fuzz/corpus
fuzz: $(VENV)/extra-sanitize
	PYTHONPATH=tests $(BIN)/python -m safety.make_seeds $(FUZZ_CORPUS)
	$(BIN)/cmake -S . -B build/fuzz -G Ninja -DCMAKE_MAKE_PROGRAM=$(abspath $(BIN))/ninja \
		-DCMAKE_CXX_COMPILER=clang++ -DFEEDLINE_FUZZ=ON -DFUZZ_CORPUS=$(abspath $(FUZZ_CORPUS)) \
		-DFUZZ_SECONDS=$(FUZZ_SECONDS) -DFUZZ_SEED=$(FUZZ_SEED) $(ONLY_LEVELS)
	$(BIN)/cmake --build build/fuzz
	$(BIN)/ctest --test-dir build/fuzz --output-on-failure --parallel 2

lint: $(VENV)/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(filter native/%,$(INPUTS))

# Pins additions to the public interface, and new cases, in tests/frozen.
freeze: $(VENV)/extra-test
	PYTHONPATH=tests $(BIN)/python -m frozen.record

bench: $(VENV)/extra-bench $(VENV)/extra-test
	$(BIN)/python benchmarks/compare.py
	$(BIN)/python benchmarks/plot.py
	$(BIN)/python benchmarks/recipes.py

accuracy: $(VENV)/extra-accuracy
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/detr_accuracy.py

clean:
	rm -rf build $(VENV)

# An editable install: Python changes need no step, and C++ changes rebuild only what they touch.
INSTALL := $(WITH_VENV) $(BIN)/pip install --no-build-isolation \
	--config-settings=build-dir=build/editable

$(VENV)/tools:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile scikit-build-core nanobind cmake ninja
	touch $@

# Shows only the progress, or all of pip's output if it fails.
$(VENV)/installed-for-demo: export FEEDLINE_HOST_LEVEL_ONLY = 1
$(VENV)/installed $(VENV)/installed-for-demo: $(VENV)/tools $(INPUTS)
	@echo "Fetching the dependencies and compiling the C++ core"
	@rm -f $@
	@{ $(INSTALL) --verbose --no-compile --editable . 2>&1 && touch $@; } | tee $@.log \
		| grep --line-buffered -E '^ *\[[0-9]+/[0-9]+\]|^Installing collected' || true
	@test -f $@ || { cat $@.log; exit 1; }

$(VENV)/extra-%: $(VENV)/installed
	$(INSTALL) --quiet --editable '.[$*]'
	touch $@
