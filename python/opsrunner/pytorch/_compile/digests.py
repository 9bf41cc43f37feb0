"""Noticing that the contents of weights have changed, whatever wrote them.

PyTorch's version counters miss many writes, so this reads the memory itself. On a GPU, one kernel
takes a 64-bit digest of each chunk of all weights. A change within one word of 8 bytes always
changes the digest, and any other change does so but for a chance of about one in 2^64.
"""

import ctypes
import functools
import hashlib
from collections.abc import Callable, Iterable

import torch

from . import nvrtc
from .driver import Branch, Kernels

_CHUNK_BYTES = 1 << 15
_THREADS = 256

SOURCE = """
using Word = unsigned long long;
constexpr int threads = THREADS;

struct Chunk {
  const unsigned char* data;
  Word bytes;
  Word digest;
};

// For each place, this is a bijection of the word.
__device__ Word mix(Word word, unsigned place) {
  word += (place + 1) * 0x9e3779b97f4a7c15ULL;
  word = (word ^ (word >> 32)) * 0xbf58476d1ce4e5b9ULL;
  word = (word ^ (word >> 32)) * 0x94d049bb133111ebULL;
  return word ^ (word >> 32);
}

// A block sums one chunk. Without `changed` it records the digest, and with it, it compares.
extern "C" __global__ void __launch_bounds__(threads) digest(Chunk* chunks, int* changed) {
  const Chunk chunk = chunks[blockIdx.x];
  const unsigned bytes = chunk.bytes;
  const unsigned vectors = reinterpret_cast<Word>(chunk.data) % 16 == 0 ? bytes / 16 : 0;
  Word sum = 0;
#pragma unroll 4
  for (unsigned i = threadIdx.x; i < vectors; i += threads) {
    const ulonglong2 pair = reinterpret_cast<const ulonglong2*>(chunk.data)[i];
    sum += mix(pair.x, 16 * i) + mix(pair.y, 16 * i + 8);
  }
  for (unsigned at = 16 * vectors + 8 * threadIdx.x; at < bytes; at += 8 * threads) {
    Word word = 0;
    for (unsigned i = at; i < at + 8 && i < bytes; ++i) word = word << 8 | chunk.data[i];
    sum += mix(word, at);
  }

  __shared__ Word of_warps[threads / 32];
  for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0U, sum, lanes);
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (int warp = 1; warp < threads / 32; ++warp) sum += of_warps[warp];
  if (changed == nullptr) {
    chunks[blockIdx.x].digest = sum;
  } else if (sum != chunk.digest) {
    *changed = 1;
  }
}
""".replace("THREADS", str(_THREADS))

#: Only a driver that has conditional nodes can load this, so it is a module of its own.
BRANCH_SOURCE = """
extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

extern "C" __global__ void set_condition(unsigned long long handle, const int* changed) {
  cudaGraphSetConditional(handle, *changed);
}
"""


@functools.cache
def _kernels(gpu: int, source: str, name: str) -> Kernels:
    return Kernels(gpu, nvrtc.compiled(source, torch.cuda.get_device_capability(gpu)), name)


def spans_of(tensors: Iterable[torch.Tensor]) -> list[tuple[int, int]]:
    """The address of each tensor's first byte, and the number of bytes up to its last."""
    found = set()
    for own in tensors:
        last = sum((size - 1) * step for size, step in zip(own.shape, own.stride(), strict=True))
        if own.numel() > 0:
            found.add((own.data_ptr(), (last + 1) * own.element_size()))
    return sorted(found)


class CpuDigest:
    """It does not keep the tensors alive, so they must be there whenever it is used."""

    def __init__(self, tensors: Iterable[torch.Tensor]) -> None:
        self._spans = spans_of(tensors)
        self._first = self._now()
        self._has_changed = False

    def _now(self) -> bytes:
        digest = hashlib.sha256()
        for address, size in self._spans:
            digest.update((ctypes.c_char * size).from_address(address))
        return digest.digest()

    def compare(self, stream: int) -> None:
        self._has_changed |= self._now() != self._first

    def has_changed(self) -> bool:
        return self._has_changed


class GpuDigest:
    """The same on a GPU. The stream on which it is made must finish before it is used."""

    def __init__(self, tensors: Iterable[torch.Tensor], gpu: int, stream: int) -> None:
        chunks = [
            (address + start, min(_CHUNK_BYTES, size - start), 0)
            for address, size in spans_of(tensors)
            for start in range(0, size, _CHUNK_BYTES)
        ]
        self._gpu = gpu
        self._chunks = torch.tensor(chunks or [(0, 0, 0)], device=torch.device("cuda", gpu))
        # The kernel writes this on the host, so that a call needs no copy to read it.
        self._changed = torch.zeros(1, dtype=torch.int32, device="cpu", pin_memory=True)
        self._flag = ctypes.c_int.from_address(self._changed.data_ptr())
        self._compare = self._bound(self._changed.data_ptr())
        self._bound(0)(stream)

    def _bound(self, changed: int) -> Callable[[int], None]:
        kernels, table = _kernels(self._gpu, SOURCE, "digest"), self._chunks
        return kernels.bind("digest", len(table), _THREADS, table.data_ptr(), changed)

    def compare(self, stream: int) -> None:
        """Only enqueues the comparison."""
        self._compare(stream)

    def has_changed(self) -> bool:
        """Whether any comparison that has finished found a change."""
        return self._flag.value != 0

    def branch(
        self, stream: int, if_changed: Callable[[int], object], otherwise: Callable[[int], object]
    ) -> None:
        """Makes each replay of the graph that is being captured compare, and take one branch."""
        changed = torch.zeros(1, dtype=torch.int32, device=self._chunks.device)
        branch = Branch(self._gpu, stream)
        self._bound(changed.data_ptr())(stream)
        kernels = _kernels(self._gpu, BRANCH_SOURCE, "set_condition")
        kernels.bind("set_condition", 1, 1, branch.condition, changed.data_ptr())(stream)
        branch.add(if_changed, otherwise)
