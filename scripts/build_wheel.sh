#!/usr/bin/env bash
# Builds the wheel for users without a compiler, has auditwheel check and tag it, and puts it into
# dist/. With Python 3.12 or later it has the stable ABI, and so serves all later versions too.
# Usage: scripts/build_wheel.sh [PYTHON]
set -euo pipefail
cd "$(dirname "$0")/.."

# The last also gets PTX, for GPUs that are newer still.
export CUDAARCHS="80-real;89-real;90-real;100-real;120"
export CUDAFLAGS=--compress-mode=size
readonly most_bytes=60000000
readonly work=build-wheel-cuda

"${1:-python3}" -m venv $work/venv
source $work/venv/bin/activate
pip install -q auditwheel patchelf
rm -rf $work/plain $work/tagged
pip wheel --no-deps -v --wheel-dir $work/plain -C build-dir=$work \
  -C cmake.define.OPSRUNNER_CUDA=ON .
auditwheel show $work/plain/*.whl
auditwheel repair --wheel-dir $work/tagged $work/plain/*.whl

wheel=$(echo $work/tagged/*.whl)
bytes=$(stat -c %s "$wheel")
if ((bytes > most_bytes)); then
  echo "$wheel has $bytes bytes, above the limit of $most_bytes" >&2
  exit 1
fi
mkdir -p dist
cp "$wheel" dist/
echo "dist/$(basename "$wheel"): $bytes bytes"
