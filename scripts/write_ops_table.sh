#!/usr/bin/env bash
# Rewrites the generated tables of ops in docs/. Usage: scripts/write_ops_table.sh [BUILD_DIR]
set -euo pipefail
cd "$(dirname "$0")/.."
for page in reference/ops:--markdown guides/onnx:--onnx; do
  table=$("${1:-build}/bin/opsrunner" ops "${page#*:}")
  sed -i -e '/^<!-- Generated/,/^<!-- End/{/^<!--/!d}' -e '/^<!-- Generated/r /dev/stdin' \
    "docs/${page%:*}.md" <<<"$table"
done
