#!/usr/bin/env bash
# Checks and times all that runs on a GPU, within five minutes and from the tree alone. It needs torch, transformers and
# pytest, and no network, model files, PyAV, faiss or TensorRT. Unless an install has built the CUDA module, it builds
# the native modules in build/gpu, with nvcc, CMake, Ninja and pybind11.
# It fails without a GPU, and at the end if a step failed or ran out of time. A missed target is printed as MISSES.
# usage: [PATIENCE=N] bench/gpu.sh [--rehearse] [OPTIONS OF bench/gpu_frames.py]
# PATIENCE multiplies the time limits. --rehearse runs the steps at a tiny size without a GPU, under the shim.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
export PYTHONUNBUFFERED=1 HF_HUB_OFFLINE=1 PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}
outcomes=$(mktemp)
trap 'rm -f "$outcomes"' EXIT
module=_cuda built=(-DINSEARCH_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES="${CUDAARCHS:-native}")
cases=(--require-gpu -k 'cuda or real_gpu') patience=${PATIENCE:-1}
if [[ ${1-} == --rehearse ]]; then
  module=_shim built=(-DINSEARCH_CUDA=OFF -DINSEARCH_SHIM=ON)
  cases=(-k 'shim and (device_array or frames_on_gpu or torch_session)') patience=${PATIENCE:-10}
fi
readonly deadline=$((295 * patience))

record() { echo "$1: $2" | tee -a "$outcomes"; }

# step NAME SECONDS COMMAND...
step() {
  local name=$1 start=$SECONDS limit=$(($2 * patience < deadline - SECONDS ? $2 * patience : deadline - SECONDS))
  shift 2
  if ((limit < 1)); then
    record "$name" "FAILED, no time was left"
    return
  fi
  timeout --kill-after=3 "$limit" "$@" </dev/null 2>&1 | sed -u "s/^/[$name] /"
  case ${PIPESTATUS[0]} in
    0) record "$name" "passed in $((SECONDS - start)) s" ;;
    124 | 137) record "$name" "FAILED, stopped after $((SECONDS - start)) of $limit s" ;;
    *) record "$name" "FAILED after $((SECONDS - start)) s" ;;
  esac
}

if [[ -d build/gpu ]] || ! python -c "import insearch.native.$module" 2>/dev/null; then
  step build 120 bash -ec 'cmake -S . -B build/gpu -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release "$@" \
    -DPython_EXECUTABLE="$(python -c "import sys; print(sys.executable)")" \
    -Dpybind11_DIR="$(python -m pybind11 --cmakedir)"
    cmake --build build/gpu -- --quiet
    cmake --install build/gpu --prefix .' build "${built[@]}"
  grep -q FAILED "$outcomes" && exit 1
fi
timeout 30 python -c "from insearch.native.device import gpu; print(gpu('$module').description)" || exit 1

# Nothing here is timed, so it all runs at once.
pytest=(python -m pytest -q -rfEs --tb=short -p no:cacheprovider "${cases[@]}")
kernels=(tests/native/test_{device_array,features,vocabulary,vocabulary_training,inverted,signed,graph}.py)
kernels+=(tests/native/test_gpu_{arrays,memory}.py tests/retrieval/test_vectors.py)
step kernels 80 "${pytest[@]}" "${kernels[@]}" &
step networks 80 "${pytest[@]}" tests/models/test_{runner,torch_session}.py tests/indexing/test_frames_on_gpu.py &
step hits 80 python bench/gpu_frames.py hits "$@" &
for tool in memcheck racecheck; do
  if [[ $module == _cuda ]] && command -v compute-sanitizer >/dev/null; then
    step "$tool" 80 compute-sanitizer --tool "$tool" --error-exitcode 1 --kernel-name kns=insearch \
      --report-api-errors no "${pytest[@]}" "${kernels[@]}" &
  else
    record "$tool" "skipped, since it needs a GPU and compute-sanitizer"
  fi
done
if [[ $module == _cuda ]] && python -c 'import av' 2>/dev/null; then
  step doctor 80 python -m insearch doctor --device cuda &
  step video 80 python -m pytest -q -p no:cacheprovider --require-gpu tests/indexing/test_indexing.py &
else
  record "doctor, and the tests that index video" "skipped, since they need a GPU and PyAV"
fi
wait

step query 70 python bench/gpu_frames.py query "$@"
step speed "$deadline" python bench/gpu_frames.py speed "$@"

printf '\nafter %d s:\n' "$SECONDS"
cat "$outcomes"
! grep -q FAILED "$outcomes"
