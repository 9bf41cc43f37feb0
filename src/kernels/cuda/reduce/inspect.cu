#include "src/kernels/common/inspect.h"

#include "src/kernels/cuda/primitives/launch.cuh"

namespace runner::inspect {
namespace {

using namespace cuda;

constexpr int threads = 256;
constexpr int unroll = 8;

/// Whether any element of a vector is not finite. `lack` is what the greatest finite magnitude
/// lacks of all ones, so adding it carries into the sign bit for exactly the infinities and NaNs.
__device__ bool has_non_finite(const uint4& vector, unsigned signs, unsigned lack) {
  const auto carried = [&](unsigned word) { return (word & ~signs) + lack; };
  return ((carried(vector.x) | carried(vector.y) | carried(vector.z) | carried(vector.w)) &
          signs) != 0;
}

__device__ bool is_outranked(const Scan& scan) {
  return *static_cast<volatile unsigned*>(scan.found_rank) > scan.rank;
}

/// This thread's first vector of a scan, and the distance to its next.
__device__ int64_t first_vector(const Scan& scan) {
  return int64_t{blockIdx.x - scan.first_block} * threads + threadIdx.x;
}
__device__ int64_t vector_step(const Scan& scan) { return int64_t{scan.blocks} * threads; }

/// Whether an input holds a value of one of these kinds. The answer means nothing once the scan is
/// outranked. The whole block must call it.
__device__ bool holds(const Scan& scan, const ScanInput& input, unsigned kinds) {
  constexpr int64_t chunk = 16 * threads;
  for (int64_t start = 0; start < input.own.count; start += chunk) {
    unsigned found = finite;
    for (int64_t i = start + threadIdx.x; i < min(start + chunk, input.own.count); i += threads) {
      found |= kind_at(input.data, input.dtype, input.own.offsets(i)[0]);
    }
    if (__syncthreads_or((found & kinds) != 0 || is_outranked(scan)) != 0) return true;
  }
  return false;
}

/// The slow path: rereads the block's vectors element by element, once one of them is suspect.
__device__ __noinline__ void examine(const Scan& scan, int width, const FaultSink& alarm) {
  const ScanDetails& details = *scan.details;
  unsigned long long counts[3]{};  // NaN, plus infinity, and minus infinity that is not passed on.
  // Complemented first indices: of NaN or plus infinity, and of minus infinity.
  unsigned long long firsts[2]{};
  for (int64_t vector = first_vector(scan); vector * width < scan.count;
       vector += vector_step(scan)) {
    for (int64_t place = vector * width; place < min((vector + 1) * width, scan.count); ++place) {
      const Kind kind = kind_at(scan.data, scan.dtype,
                                scan.in_vectors ? place : details.output.offsets(place)[0]);
      if (kind == finite || (kind == minus_infinity && scan.passes_on(place))) continue;
      ++counts[kind / 2];
      firsts[kind / 4] = max(firsts[kind / 4], ~static_cast<unsigned long long>(place));
    }
  }
  if (__syncthreads_or(counts[2] != 0) != 0) {
    for (int i = 0; i < details.input_count; ++i) {
      if (details.inputs[i].moves && holds(scan, details.inputs[i], minus_infinity))
        counts[2] = firsts[1] = 0;
    }
  }
  const bool found = counts[0] + counts[1] + counts[2] != 0;
  if (__syncthreads_or(found) == 0) return;

  bool is_first = false;
  if (threadIdx.x == 0) {
    atomicMax(scan.found_rank, scan.rank);
    is_first = atomicExch(&scan.finding->is_made, 1) == 0;
    if (is_first) alarm.report(0);
  }
  is_first = __syncthreads_or(is_first) != 0;
  if (found) {
    atomicAdd(&scan.finding->nans, counts[0]);
    atomicAdd(&scan.finding->infinities, counts[1] + counts[2]);
    atomicMax(&scan.finding->first_complement, max(firsts[0], firsts[1]));
  }
  // The first block to get here looks at the inputs.
  for (int i = 0; is_first && i < min(details.input_count, 32); ++i) {
    if (holds(scan, details.inputs[i], ~0U) && threadIdx.x == 0)
      scan.finding->bad_inputs |= 1U << i;
  }
}

__global__ void __launch_bounds__(threads) scan_outputs(const __grid_constant__ ScanBatch batch) {
  const Scan& stored = batch.scans[batch.block_scans[blockIdx.x]];
  const Scan scan = stored;
  const auto bytes = static_cast<int>(size_of(scan.dtype));
  const int width = vector_bytes / bytes;
  const Format format = format_of(scan.dtype);
  const unsigned each = bytes == 4 ? 1 : bytes == 2 ? 0x00010001U : 0x01010101U;
  const int64_t vectors = scan.count * bytes / vector_bytes;
  begin_kernel();

  if (scan.mark != nullptr && *scan.mark == 0) return;
  // A last, partial vector and a tensor with gaps go straight to the slow path.
  bool suspect = !scan.in_vectors || (vectors * width < scan.count &&
                                      vectors % vector_step(scan) == first_vector(scan));
  for (int64_t first = first_vector(scan); scan.in_vectors && first < vectors;
       first += unroll * vector_step(scan)) {
    uint4 loaded[unroll]{};
#pragma unroll
    for (int u = 0; u < unroll; ++u) {
      const int64_t index = first + u * vector_step(scan);
      if (index < vectors) loaded[u] = static_cast<const uint4*>(scan.data)[index];
    }
#pragma unroll
    for (const uint4& vector : loaded) {
      suspect |=
          has_non_finite(vector, format.sign * each, (format.sign - 1 - format.greatest) * each);
    }
  }
  if (__syncthreads_or(suspect && !is_outranked(scan)) != 0) examine(stored, width, batch.alarm);
}

struct ChecksumParams {
  const unsigned char* data;
  int64_t bytes;
  unsigned long long* sum;
};

/// Hashes aligned 8-byte words, of which the first and the last may lie partly outside the data.
__global__ void __launch_bounds__(threads) checksum(const ChecksumParams p) {
  const auto lead = static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(p.data) % 8);
  unsigned long long sum = 0;
  for (int64_t at = 8 * global_thread() - lead; at < p.bytes; at += 8 * grid_threads()) {
    unsigned long long word = 0;
    if (at >= 0 && at + 8 <= p.bytes) {
      word = *reinterpret_cast<const unsigned long long*>(p.data + at);
    } else {
      for (int64_t i = max(at, int64_t{0}); i < min(at + 8, p.bytes); ++i)
        word = word << 8U | p.data[i];
    }
    word = (word + at * 0x9e3779b97f4a7c15U) * 0xbf58476d1ce4e5b9U;
    sum += (word ^ word >> 31U) * 0x94d049bb133111ebU;
  }
  for (int distance = warp_size / 2; distance > 0; distance /= 2)
    sum += __shfl_xor_sync(all_lanes, sum, distance);
  if (threadIdx.x % warp_size == 0) atomicAdd(p.sum, sum);
}

}  // namespace

void scan_on_gpu(const ScanBatch& batch, bool dependent, Stream stream) {
  Launcher<ScanBatch>{scan_outputs, batch.blocks, threads}.launch(batch, dependent, stream);
}

void checksum_on_gpu(const void* data, std::size_t bytes, std::uint64_t* sum, Stream stream) {
  const unsigned blocks = std::min(blocks_for(static_cast<int64_t>(bytes), 64 * threads), 1024U);
  Launcher<ChecksumParams>{checksum, blocks, threads}.launch(
      {static_cast<const unsigned char*>(data), static_cast<int64_t>(bytes),
       reinterpret_cast<unsigned long long*>(sum)},
      false, stream);
}

}  // namespace runner::inspect
