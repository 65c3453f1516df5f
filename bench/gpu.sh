#!/usr/bin/env bash
# Every GPU test, the kernels under compute-sanitizer, and the benchmarks. It needs no network, and fails without a GPU.
# usage: bench/gpu.sh [ARGUMENTS OF insearch.bench]
set -euo pipefail
cd "$(dirname "$0")/.."

python -m insearch doctor --device cuda
python -m pytest -q --require-gpu
kernels=(tests/test_{features,vocabulary,inverted,signed,graph}.py)
for tool in memcheck racecheck; do
  compute-sanitizer --tool "$tool" --error-exitcode 1 python -m pytest -q --require-gpu -k cuda "${kernels[@]}"
done
python -m insearch.bench --device cuda extraction assign train scoring graph "$@"
