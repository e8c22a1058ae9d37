BOARD ?= nucleo-g474re
KERNELS ?= tuned
PYTHON ?= python3
CWRU ?= ../shared/data/cwru
MONITORS ?= $(subst _,-,$(patsubst models/%/recipe.toml,%,$(sort $(wildcard models/*/recipe.toml))))

VENV := .venv
DRIVEWATCH := $(VENV)/bin/drivewatch
OUT := build/$(basename $(notdir $(BOARD)))
COMPILER_EXTRA := $(if $(shell command -v arm-none-eabi-gcc),,$(VENV)/.has-clang)

.PHONY: firmware hil test models bench clean
.PRECIOUS: $(VENV)/.has-%

# A monitor too large for the board is passed over. One that fails does not keep the others from being tried.
firmware: $(VENV)/.has-base $(COMPILER_EXTRA)
	@status=0; for monitor in $(MONITORS); do \
	    $(DRIVEWATCH) build $$monitor --board "$(BOARD)" --kernels $(KERNELS) --if-fits -o "$(OUT)/$$monitor" || status=$$?; \
	done; exit $$status

hil: firmware
	@status=0; for monitor in $(MONITORS); do \
	    [ -f "$(OUT)/$$monitor/build.json" ] || { echo "Passed over $$monitor: it does not fit"; continue; }; \
	    $(DRIVEWATCH) verify "$(OUT)/$$monitor" || status=$$?; \
	done; exit $$status

test: $(VENV)/.has-test
	$(VENV)/bin/pytest -n 2

models: $(MONITORS:%=train-%)

# On one thread, as the last bits of the weights depend on the number of threads.
train-%: $(VENV)/.has-train
	OMP_NUM_THREADS=1 $(DRIVEWATCH) train $* $(TRAIN_OPTIONS) -o models/$(subst -,_,$*)/bundle

train-bearing train-bearing-scattering: TRAIN_OPTIONS = --data "$(CWRU)"

bench: $(VENV)/.has-test
	$(VENV)/bin/python benchmarks/run.py

clean:
	rm -rf build

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-base: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/python -m pip install --quiet --editable .
	@touch $@

# One stamp for each of pyproject.toml's extras.
$(VENV)/.has-%: $(VENV)/.has-base
	$(VENV)/bin/python -m pip install --quiet --editable ".[$*]"
	@touch $@
