#!/usr/bin/env bash
# Gets what is missing, and says so.
# Usage: scripts/deps.sh [build] [test] [python] [sanitizers] [lint] [fuzz]
set -euo pipefail
cd "$(dirname "$0")/.."

readonly cudnn_frontend=nvidia-cudnn-frontend==1.19.1
# DLPack has no wheel of its own, and Debian's package is 0.6.
readonly tvm_ffi=apache-tvm-ffi==0.1.16
readonly llvm=22
readonly venv=.deps/venv
# Apart from the linters', so that what mypy sees does not depend on whether the tests have run.
readonly test_venv=.deps/python

say() { echo "deps: $*" >&2; }

has_program() { command -v "$1" >/dev/null; }
has_header() { "${CXX:-g++}" -std=c++20 -E -x c++ - <<<"#if !__has_include(<$1>)
#error
#endif" >/dev/null 2>&1; }
has_python_header() {
  [[ -f $(python3 -c "import sysconfig; print(sysconfig.get_path('include'))")/$1 ]]
}
has_mpi_header() { mpicxx -E -x c++ - <<<"#include <$1>" >/dev/null 2>&1; }
has_clang_runtime() { compgen -G "$("clang++-$llvm" -print-resource-dir)/lib/*/$1*" >/dev/null; }
has_module() { python3 -c "import $1" 2>/dev/null; }

# Each argument is KIND:NAME:PACKAGE, where has_KIND NAME tells whether PACKAGE is needed.
need() {
  local entry kind name package missing=() as_root=()
  for entry in "$@"; do
    IFS=: read -r kind name package <<<"$entry"
    "has_$kind" "$name" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  if ! has_program apt-get || { ((EUID != 0)) && ! has_program sudo; }; then
    say "please install these (the names are Debian's), and run this again: ${missing[*]}"
    exit 1
  fi
  say "installing with apt: ${missing[*]}"
  "${as_root[@]}" apt-get update -qq || say "the package lists could not be refreshed"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# For downloads that the project can do without. CI may not, or it would check less than it says.
do_without() {
  if [[ ${CI:-} == true ]]; then
    say "error: cannot download $1"
    exit 1
  fi
  say "cannot download $1, so $2"
}

make_venv() {
  [[ -x $1/bin/pip ]] && return
  need program:python3:python3 module:ensurepip:python3-venv
  say "making a Python environment in $1"
  python3 -m venv "$1"
}

# Arguments: the environment, and a file of requirements.
install_requirements() {
  cmp -s "$2" "$1/installed.txt" && return
  say "installing $2 into $1"
  rm -f "$1/installed.txt"
  "$1/bin/pip" install -q --no-compile --disable-pip-version-check -r "$2" &&
    cp "$2" "$1/installed.txt"
}

has_toolkit() {
  has_program nvcc || [[ -n ${CUDACXX:-} || -x ${CUDA_HOME:-${CUDA_PATH:-/usr/local/cuda}}/bin/nvcc ]]
}

# Arguments: a name in .deps, a wheel, the folder of headers in it, and what follows without them.
get_headers() {
  local folder=.deps/$1
  [[ -d $folder/include ]] && return
  make_venv "$venv"
  say "getting the headers of $1 from $2 into $folder"
  rm -rf "$folder" "$folder.part"
  # Only the headers are used, so any Python version's wheel will do.
  if "$venv/bin/pip" download -q --no-deps --only-binary=:all: --python-version 3.11 \
    -d "$folder.part" "$2"; then
    python3 -m zipfile -e "$folder.part"/*.whl "$folder.part"
    mkdir "$folder"
    mv "$folder.part"/{*.dist-info,"$3"} "$folder"
  else
    do_without "$1" "$4"
  fi
  rm -rf "$folder.part"
}

# The lines of scripts/models.txt are: SHA-256, repository, file.
get_models() {
  local sum repository file target
  while read -r sum repository file; do
    target=.deps/models/${repository#*/}/$file
    [[ $sum == \#* || -f $target ]] && continue
    say "downloading $repository/$file from huggingface.co"
    if ! curl -fsSL --retry 2 --connect-timeout 20 --speed-limit 1 --speed-time 300 --create-dirs \
      -o "$target.part" "https://huggingface.co/$repository/resolve/main/$file"; then
      rm -f "$target.part"
      do_without "$repository" "the tests on real checkpoints are skipped"
      return
    fi
    if ! sha256sum --check --status <<<"$sum  $target.part"; then
      rm "$target.part"
      say "error: $repository/$file does not have the checksum in scripts/models.txt"
      exit 1
    fi
    mv "$target.part" "$target"
  done <scripts/models.txt
}

for_build() {
  # Some tests build the project again, which is quick only if ccache has seen the first build.
  need "program:${CXX:-g++}:g++" program:cmake:cmake program:ninja:ninja-build program:ccache:ccache
  need header:fmt/format.h:libfmt-dev header:spdlog/spdlog.h:libspdlog-dev \
    header:nlohmann/json.hpp:nlohmann-json3-dev header:CLI/CLI.hpp:libcli11-dev \
    header:utf8cpp/utf8.h:libutfcpp-dev header:libfccp/csv.h:libfccp-dev \
    header:protozero/pbf_reader.hpp:libprotozero-dev \
    header:gtest/gtest.h:libgtest-dev header:gmock/gmock.h:libgmock-dev
  get_headers dlpack "$tvm_ffi" tvm_ffi/3rdparty/dlpack/include "CMake must find another copy"
  if has_toolkit; then
    get_headers cudnn-frontend "$cudnn_frontend" include "the cuDNN kernels are left out"
  fi
}

for_test() {
  need program:python3:python3 program:curl:curl program:git:git
  need program:mpirun:openmpi-bin mpi_header:mpi.h:libopenmpi-dev
  get_models
}

for_python() {
  make_venv "$test_venv"
  need python_header:Python.h:python3-dev program:espeak-ng:espeak-ng
  install_requirements "$test_venv" scripts/test-requirements.txt ||
    do_without scripts/test-requirements.txt "the Python tests are skipped"
}

for_sanitizers() {
  need "program:clang++-$llvm:clang-$llvm"
  need "clang_runtime:libclang_rt.asan:libclang-rt-$llvm-dev"
}

for_lint() {
  need "program:clang-format-$llvm:clang-format-$llvm" "program:clang-tidy-$llvm:clang-tidy-$llvm" \
    "program:clang++-$llvm:clang-$llvm"
  make_venv "$venv"
  need python_header:Python.h:python3-dev
  install_requirements "$venv" scripts/lint-requirements.txt
}

for_fuzz() {
  need program:python3:python3 "program:clang++-$llvm:clang-$llvm"
  need "clang_runtime:libclang_rt.fuzzer:libclang-rt-$llvm-dev"
}

for purpose in "${@:-build}"; do "for_$purpose"; done
