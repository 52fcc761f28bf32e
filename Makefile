BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test test-gpu lint docs

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt .python-version
	PYTHON='$(PYTHON)' sh tools/create_venv.sh
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[all]'
	touch $@

demo: install
	$(BIN)/python tools/train_net.py --config-file configs/DG/demo.yml --resume

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# Installs and downloads nothing: it uses PYTHON, else .venv if it exists, else python3.
test-gpu:
	PYTHON='$(or $(PYTHON),$(wildcard $(BIN)/python),python3)' sh tools/test_gpu.sh

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: install
	$(BIN)/python tools/build_docs.py
	$(BIN)/python benchmarks/plot_results.py
