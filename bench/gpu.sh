#!/usr/bin/env bash
# Every GPU test, the kernels under compute-sanitizer, and the benchmarks, within ten minutes. It needs no network,
# PyAV, faiss or TensorRT. It fails without a GPU, and at the end if a step failed or ran out of time.
# faiss-gpu replaces faiss as a peer where it is installed. It needs CUDA 12, so give it an environment of its own.
# usage: bench/gpu.sh [OPTIONS OF insearch.bench]
set -uo pipefail
cd "$(dirname "$0")/.." || exit
export PYTHONUNBUFFERED=1 HF_HUB_OFFLINE=1
readonly deadline=590
outcomes=$(mktemp)
trap 'rm -f "$outcomes"' EXIT

record() { echo "$1: $2" | tee -a "$outcomes"; }

# step NAME SECONDS COMMAND...
step() {
  local name=$1 start=$SECONDS limit=$(($2 < deadline - SECONDS ? $2 : deadline - SECONDS))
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

timeout 30 python -c 'from insearch.native.device import gpu; print(gpu().description)' || exit 1

# Nothing here is timed, so it all runs at once.
pytest=(python -m pytest -q -p no:cacheprovider --require-gpu)
kernels=(tests/native/test_{features,vocabulary,vocabulary_training,inverted,signed,graph,gpu_arrays,gpu_memory}.py)
kernels+=(tests/retrieval/test_vectors.py)
step kernels 100 "${pytest[@]}" -k cuda "${kernels[@]}" &
for tool in memcheck racecheck; do
  if command -v compute-sanitizer >/dev/null; then
    step "$tool" 100 compute-sanitizer --tool "$tool" --error-exitcode 1 --kernel-name kns=insearch \
      --report-api-errors no "${pytest[@]}" -k cuda "${kernels[@]}" &
  else
    record "$tool" "skipped, compute-sanitizer isn't on the PATH"
  fi
done
if python -c 'import av' 2>/dev/null; then
  step doctor 100 python -m insearch doctor --device cuda &
  for part in search indexing faces; do
    step "test_$part" 100 "${pytest[@]}" tests/*/"test_$part.py" &
  done
else
  record "doctor, and the tests that index video" "skipped, PyAV isn't installed"
fi
wait

# assign and train share their descriptors. The last has the time that is left.
for suite in extraction:35 query:70 indexing:80 inference:45 graph:25 assign,train:170 scoring:$deadline; do
  IFS=, read -ra names <<<"${suite%:*}"
  step "${suite%:*}" "${suite#*:}" python -m insearch.bench --device cuda "${names[@]}" "$@"
done

printf '\nafter %d s:\n' "$SECONDS"
cat "$outcomes"
! grep -q FAILED "$outcomes"
