# A thin front for the CMake presets that first gets what is missing.
# See docs/internals/building.md.
PRESET ?= release
JOBS ?= $(shell nproc)
FILES ?=

build_dir := $(if $(filter release,$(PRESET)),build,build-$(PRESET))
compile := cmake --build --preset $(PRESET) --parallel $(JOBS)
demo_arguments := configs/transformer_block.json --dim tokens=128 --random 1
# The sanitizers run no Python. Elsewhere it is built if its requirements could be installed.
sanitized := $(filter sanitize threads,$(PRESET))
ifeq ($(sanitized),)
test_deps := python
test_flags := -DPython_EXECUTABLE="$(CURDIR)/.deps/python/bin/python" \
  -DOPSRUNNER_PYTHON=$$(test -f .deps/python/installed.txt && echo ON || echo OFF)
else
test_deps := sanitizers
endif

.PHONY: all deps configure demo docs test lint format clean
.NOTPARALLEL:

all: configure
	$(compile)

deps:
	@scripts/deps.sh build

configure: deps
	cmake --preset $(PRESET) $(CMAKE_FLAGS)

demo: configure
	$(compile) --target opsrunner
	$(build_dir)/bin/opsrunner plan $(demo_arguments)
	$(build_dir)/bin/opsrunner run $(demo_arguments) --check

docs: configure
	$(compile) --target opsrunner
	scripts/write_ops_table.sh $(build_dir)
	python3 scripts/write_reference.py

test:
	@scripts/deps.sh build test $(test_deps)
	cmake --preset $(PRESET) $(test_flags) $(CMAKE_FLAGS)
	$(compile) $(if $(sanitized),--target tests)
	@python3 scripts/run_tests.py $(build_dir) --jobs $(JOBS)

lint: configure
	@scripts/deps.sh lint
	@.deps/venv/bin/python scripts/lint.py --build $(build_dir) --jobs $(JOBS) $(FILES)

format:
	@scripts/deps.sh lint
	@.deps/venv/bin/python scripts/lint.py --format $(FILES)

clean:
	rm -rf build build-cpu build-capped build-sanitize build-threads build-fuzz build-wheel-cuda
