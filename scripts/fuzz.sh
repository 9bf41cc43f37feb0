#!/usr/bin/env bash
# Fuzzes the readers of files. Usage: scripts/fuzz.sh SECONDS [graph|onnx|safetensors|csv|cache|settings]...
# Each reader's corpus, and any input that breaks it, are kept in build-fuzz/work.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=${1:?how many seconds for each reader}
shift
(($#)) || set -- graph onnx safetensors csv cache settings
scripts/deps.sh build fuzz
cmake --preset fuzz >/dev/null
cmake --build --preset fuzz --parallel "${JOBS:-$(nproc)}" --target opsrunner_fuzz

stored=tests/compatibility/format1
work=build-fuzz/work
mkdir -p "$work"/{graph,onnx,safetensors,csv,cache,settings}
cp configs/*.json tests/fuzz/*.json "$stored/graph.json" "$work/graph"
python3 tests/fuzz/seeds.py "$work/graph"
cp "$stored"/*.safetensors "$work/safetensors"
cp configs/settings/*.json "$stored/settings.json" "$work/settings"
printf 'id,lower,upper,size\r\n"a;b",0,2,1024\r\nc,1,3,"1,512"\r\n' >"$work/csv/seed"
# The names of the ops and of their parameters, which chance would seldom spell.
grep -oE '`[a-z_0-9]+' docs/reference/{ops,settings,graph-files}.md -h | sort -u |
  sed -E 's/`(.*)/"\\"\1\\""/' >"$work/words"

export FUZZ_FOLDER ASAN_OPTIONS=allocator_may_return_null=1
FUZZ_FOLDER=$(mktemp -d)
trap 'rm -rf "$FUZZ_FOLDER"' EXIT
for reader in "$@"; do
  echo "=== $reader"
  if [[ $reader == onnx ]]; then
    scripts/deps.sh python
    .deps/python/bin/python tests/fuzz/onnx_seeds.py "$work/onnx"
  elif [[ $reader == cache ]]; then
    FUZZ_READER=cache build-fuzz/bin/opsrunner_fuzz -runs=1 2>/dev/null
    mv "$FUZZ_FOLDER"/cache/* "$work/cache"
  fi
  FUZZ_READER=$reader build-fuzz/bin/opsrunner_fuzz "$work/$reader" -dict="$work/words" \
    -max_total_time="$seconds" -timeout=20 -max_len=6000 -malloc_limit_mb=1000000000 \
    -artifact_prefix="$work/$reader-" -verbosity=0 -print_funcs=0 -print_final_stats=1
done
