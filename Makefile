# Needs Python 3.11 or newer, make and g++. Each target installs the rest into .venv.
PYTHON ?= python3
CONFIG ?= tile
BIN := .venv/bin

# These reach the recipes through the environment and unexpanded, so their text is never run.
override CONFIG := $(value CONFIG)
override BLOCK := $(value BLOCK)
override WAVES := $(value WAVES)
override SEED := $(value SEED)
export CONFIG BLOCK WAVES SEED

BLOCKS := $(sort $(patsubst verif/benches/test_%.py,%,$(wildcard verif/benches/test_*.py)))

LONG_TESTS := test-chip test-system test-faults test-pods test-torch test-targets test-proofs test-mutants test-fpga

.PHONY: $(LONG_TESTS) help demo test test-full lint sim formal fpga soc bench performance campaigns verilog reference setup clean
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-13s %s\n", $$1, $$2 }' Makefile

demo: .venv/.core ## Run a transformer feed-forward block on the RTL, and check it
	@$(BIN)/minimaia demo --config "$$CONFIG"

test: lint ## Lint, types, import rules, benches and system tests
	$(BIN)/pytest -n 2 -m "not full"

test-full: test $(LONG_TESTS) ## The same, and then each of these long tests

test-chip: FOLDERS := benches chip rtl ## The export, and the chip at other sizes
test-system: FOLDERS := system vector profiler c_runtime mapped ## Ops on meshes, and the runtimes
test-faults: FOLDERS := protection injection experiments ## ECC, campaigns and sweeps
test-pods: FOLDERS := pod ## Up to 64 chips, and MPI
test-torch: FOLDERS := torch_backend triton_backend soc ## Real models, OpInfo, Triton and the SoC
test-targets: FOLDERS := benchmarks ## The benchmarks' targets
test-proofs: FOLDERS := formal ## The long proofs
test-mutants: FOLDERS := mutation ## The mutation run
test-fpga: FOLDERS := fpga ## Area, the netlist and routing
$(LONG_TESTS): .venv/.test .venv/.soc
	$(BIN)/pytest -n 2 -m full $(addprefix verif/,$(FOLDERS))

lint: .venv/.test ## Only lint, types and import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

sim: .venv/.test ## The cocotb benches. BLOCK=dma picks one, WAVES=1 dumps FST, SEED=n repeats a run
	@set -- verif/benches/test_"$$BLOCK"*.py; \
	if [ ! -e "$$1" ]; then printf 'No bench for BLOCK=%s. Choose from: %s\n' "$$BLOCK" "$(BLOCKS)" >&2; exit 2; fi; \
	$(BIN)/pytest -n 2 "$$@"

formal: .venv/.test ## The formal proofs
	$(BIN)/pytest -n 2 verif/formal

fpga: .venv/.fpga ## Build the ULX3S bitstream in build/fpga/
	@$(BIN)/python -m minimaia.fpga build/fpga

soc: .venv/.soc ## Run BERT-tiny from C firmware on a simulated LiteX SoC, in build/soc/
	@$(BIN)/python sw/examples/soc/run.py build/soc

bench: .venv/.test ## The benchmarks, checked, for CONFIG. It takes about an hour, and keeps JSON in build/
	@mkdir -p build
	@$(BIN)/minimaia bench all --config "$$CONFIG" -o build/bench.json
	@$(BIN)/python -m verif.benchmarks.cluster
	@$(BIN)/python -m verif.benchmarks.pod_decode
	@$(BIN)/python -m verif.benchmarks.pod_speed
	@$(BIN)/python -m verif.benchmarks.verify
	@$(BIN)/python -m verif.benchmarks.self_test
	@$(BIN)/python -m verif.benchmarks.pytorch -o build/pytorch.json

performance: bench ## The same, and write docs/performance.md from it
	$(BIN)/python -m verif.benchmarks.page build/bench.json build/pytorch.json
	$(BIN)/python -m verif.benchmarks.latency

campaigns: .venv/.test ## The fault campaigns of docs/injection.md, in about 25 CPU-minutes
	$(BIN)/python -m verif.benchmarks.campaigns -o build/campaigns

verilog: .venv/.core ## Write build/verilog/ for CONFIG, a preset or a TOML file
	@$(BIN)/minimaia verilog --config "$$CONFIG" -o build/verilog

reference: .venv/.core ## Write docs/reference.md from the spec
	$(BIN)/python -m verif.docs.reference

setup: .venv/.test .venv/.soc ## Make .venv, with the project and every extra

clean: ## Remove .venv and all that was built in this checkout
	rm -rf .venv build dist .hypothesis .mypy_cache .pytest_cache .ruff_cache .import_linter_cache
	find hw sim sw $(wildcard verif) -name __pycache__ -prune -exec rm -rf {} +

# pip comes last in a new environment, so an interrupted attempt is repeated.
$(BIN)/pip:
	@command -v "$(PYTHON)" > /dev/null || { echo "minimaia needs Python 3.11 or newer: $(PYTHON) was not found." >&2; exit 2; }
	@"$(PYTHON)" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "minimaia needs Python 3.11 or newer, not $$("$(PYTHON)" -V 2>&1). Name one: make PYTHON=python3.11 ..." >&2; exit 2; }
	@"$(PYTHON)" -m venv .venv

# Most of what pip would compile to bytecode is never imported, and the first demo waits for it.
.venv/.core: PIP_OPTIONS := --no-compile
.venv/.fpga: EXTRAS := [fpga]
.venv/.soc: EXTRAS := [soc]
# The tests' version, so that neither target replaces the other's.
.venv/.soc: PIP_OPTIONS := torch==2.13.0
.venv/.test: EXTRAS := [test,models,fpga,formal,torch,triton,experiments,mpi]
.venv/.core .venv/.fpga .venv/.soc .venv/.test: pyproject.toml | $(BIN)/pip
	@echo "Installing minimaia$(EXTRAS) into .venv" >&2
	@$(BIN)/python -m pip install --disable-pip-version-check $(PIP_OPTIONS) --editable ".$(EXTRAS)" > .venv/pip.log 2>&1 \
		|| { cat .venv/pip.log >&2; exit 1; }
	@touch .venv/.core $@
