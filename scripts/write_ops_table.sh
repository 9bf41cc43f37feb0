#!/usr/bin/env bash
# Rewrites the generated table of docs/ops.md. Usage: scripts/write_ops_table.sh [BUILD_DIR]
set -euo pipefail
cd "$(dirname "$0")/.."
table=$("${1:-build}/bin/opsrunner" ops --markdown)
sed -i -e '/^<!-- Generated/,/^<!-- End/{/^<!--/!d}' -e '/^<!-- Generated/r /dev/stdin' docs/ops.md \
  <<<"$table"
