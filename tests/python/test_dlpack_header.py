"""Our two DLPack headers against the dlpack.h that PyTorch ships."""

import importlib.util
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

SOURCE = """
#include "runner/dlpack.h"
#include "io/dlpack_abi.h"
#include <ATen/dlpack.h>

using namespace runner;
#define SAME(Ours, ours, Theirs, theirs)                            \\
  static_assert(sizeof(Ours) == sizeof(Theirs) &&                   \\
                offsetof(Ours, ours) == offsetof(Theirs, theirs) && \\
                sizeof(Ours{}.ours) == sizeof(Theirs{}.theirs))

SAME(dl::Array, memory, DLTensor, device.device_type);
SAME(dl::Array, device_index, DLTensor, device.device_id);
SAME(dl::Array, element.lanes, DLTensor, dtype.lanes);
SAME(dl::Array, byte_offset, DLTensor, byte_offset);
SAME(dl::Legacy, deleter, DLManagedTensor, deleter);
SAME(dl::Versioned, flags, DLManagedTensorVersioned, flags);
SAME(dl::Versioned, array, DLManagedTensorVersioned, dl_tensor);
static_assert(int(dl::Memory::cuda) == kDLCUDA && int(dl::Memory::cuda_pinned) == kDLCUDAHost &&
              int(dl::Memory::cuda_managed) == kDLCUDAManaged);
static_assert(dl::flag_copied == DLPACK_FLAG_BITMASK_IS_COPIED);

Tensor use(DLManagedTensor* legacy) { return from_dlpack(to_dlpack(from_dlpack(legacy))); }
Tensor use(const DLTensor& tensor) { return borrow_dlpack(tensor); }
"""


def test_a_real_header_agrees_with_ours():
    torch_headers = Path(importlib.util.find_spec("torch").origin).with_name("include")
    includes = [f"-I{folder}" for folder in (ROOT / "include", ROOT / "src", torch_headers)]
    command = [os.environ.get("CXX", "g++"), "-std=c++20", "-fsyntax-only", *includes, "-xc++", "-"]
    result = subprocess.run(command, input=SOURCE, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
