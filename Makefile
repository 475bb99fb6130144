PYTHON ?= python3
BIN := .venv/bin
# pip would compile every installed module, which takes longer than the install. Python compiles those that are used.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help setup demo data test test-slow format bench bench-loading bench-predicting bench-sftl accuracy reproduce-sftl
.PHONY: bench-catalogue bench-features bench-forecasts bench-horizons bench-training bench-pieces bench-sizes bench-lssa reproduce-table2 reproduce-table4 reproduce-table5 reproduce-figure2 reproduce-table6 reproduce-graphs

help:  ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  make %-17s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

setup: .venv/.installed  ## Create .venv, install the project in it, and compile its kernels

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -c 'import tcmbn_lightning; tcmbn_lightning.lssa([[1]], 1)' & events=$$!; \
	$(BIN)/python -c 'from sftl_lightning.stream.warm_up import compile_loops; compile_loops()' && \
	$(BIN)/python -c 'import cvxpy, networkx, streamkit.sweeps.sweep, matplotlib.figure, scipy.cluster.hierarchy' && wait $$events
	@touch $@

demo: setup  ## Who shops in the next four weeks, and for what: on a year of Dunnhumby's baskets, which the install brings
	$(BIN)/lightning fit --config tcmbn_dunnhumby --config models/tcmbn_plus --data.labels product_category --data.horizon 4w

data: setup  ## Download the public data sets to $TCMBN_DATA, or data/; SETS='defi synthea' chooses
	$(BIN)/lightning download $(SETS)

test: setup  ## Run ruff, mypy, import-linter and pytest
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy & types=$$!; \
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not slow' && wait $$types

test-slow: setup  ## Run the tests that compile from nothing, train at length, or read real data from TCMBN_DATA
	$(BIN)/pytest --numprocesses 2 -m slow

format: setup  ## Format the code and apply ruff's fixes
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: bench-training  ## Time training, and then each command and Python call for events, on a small and a large table
	$(BIN)/python -m benchmarks.interfaces

bench-training: setup  ## Time the paper's model on one thread; PEER='command' times another program beside it
	$(BIN)/python -m benchmarks.speed $(if $(PEER),--peer '$(PEER)')

bench-pieces: setup  ## Time each compiled kernel beside its plain torch twin
	$(BIN)/python -m benchmarks.pieces

bench-horizons: setup  ## Back-test horizons on $TCMBN_DATA/dated; PEER='command' scores another program beside it
	$(BIN)/python -m benchmarks.horizons $(if $(PEER),--peer '$(PEER)') $(ARGS)

bench-catalogue: setup  ## A shop's 68,449 products, weekly updates, a million simulated labels, and one entity's top 10
	$(BIN)/python -m benchmarks.catalogue $(ARGS)

bench-features: setup  ## What features and amounts add and cost; PEER='command' scores another program's amounts
	$(BIN)/python -m benchmarks.features $(if $(PEER),--peer '$(PEER)') $(ARGS)

bench-loading: setup  ## Time the reading of simulated logs of 2.6 and 26 million rows, beside pandas
	$(BIN)/python -m benchmarks.loading

bench-predicting: setup  ## Time fit and predict on simulated tables of 100,000 entities and of 5,000 labels
	$(BIN)/python -m benchmarks.predicting

bench-sizes: setup  ## Time an epoch on simulated tables of up to 10 million events, 5,000 labels, or one long sequence
	$(BIN)/python -m benchmarks.sizes $(ARGS)

bench-lssa: setup  ## Time LSSA beside cvxpy; ARGS='--help' lists options
	$(BIN)/python -m benchmarks.lssa $(ARGS)

bench-sftl: setup  ## Time SFTL through each interface; PEER='command' times another program beside it
	$(BIN)/python -m benchmarks.tensors $(if $(PEER),--peer '$(PEER)')

bench-forecasts: setup  ## Back-test SFTL on hourly TABLES, beside any PEER='command', and find planted faults
	$(BIN)/python -m benchmarks.forecasts $(TABLES) $(if $(PEER),--peer '$(PEER)')

accuracy: setup  ## Train to the early stop on $TCMBN_DATA with three seeds; ARGS='--help' lists options
	$(BIN)/python -m benchmarks.accuracy $(ARGS)

reproduce-table4: setup  ## Every model on Synthea, Dunnhumby, MIMIC-III and Defi; ARGS='--help' lists options
	$(BIN)/lightning reproduce table4 $(ARGS)

reproduce-table2: setup  ## Every model on PM and HM, with Table 3 and the generator's ceiling
	$(BIN)/lightning reproduce table2 $(ARGS)

reproduce-table5: setup  ## TCMBN with and without background knowledge
	$(BIN)/lightning reproduce table5 $(ARGS)

reproduce-figure2: setup  ## TCMBN by its number of components
	$(BIN)/lightning reproduce figure2 $(ARGS)

reproduce-table6: setup  ## Recover the graphs of simulated Ising data, by CMBN-LSSA and its baselines
	$(BIN)/python -m tcmbn_lightning.experiments.table6 $(ARGS)

reproduce-graphs: setup  ## Draw Dunnhumby's graphs at events 1 and 101, and the Illinois votes along the path of gamma
	$(BIN)/python -m tcmbn_lightning.experiments.graph_figures $(ARGS)

reproduce-sftl: setup  ## Five folds of SFTL and its baselines on $TCMBN_DATA/tensors; ARGS='--help' lists options
	$(BIN)/python -m sftl_lightning.experiments.reproduce $(ARGS)
