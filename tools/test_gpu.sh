#!/bin/sh
# Runs every test and benchmark that needs a CUDA GPU, with the interpreter PYTHON and this checkout's code.
set -eu
export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}" HF_HUB_OFFLINE=1

"$PYTHON" -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "torch finds no CUDA GPU. Run make test.")'
"$PYTHON" -m pytest -m gpu

run_benchmark() {
    echo "== $*"
    script=$1
    shift
    "$PYTHON" "benchmarks/$script" --device cuda "$@"
}
run_benchmark training.py
run_benchmark training.py --rows baseline,dccdn dg.train.cuda_graphs True
run_benchmark training.py --rows baseline,dccdn dg.train.cuda_graphs True dg.train.compile True
run_benchmark embedding.py
run_benchmark frames.py
run_benchmark scoring.py msmt17 --no-host
run_benchmark scoring.py msmt17 --no-host --rerank
