#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "runner/device.h"
#include "runner/export.h"
#include "runner/kernel.h"
#include "src/base/loop.h"

// The device side of the probes: a scan for values that are not finite, and checksums. Every
// address is on the device that runs them.
namespace runner::inspect {

/// Each kind is a bit, so that a set of kinds is a mask.
enum Kind : unsigned { finite = 0, not_a_number = 1, plus_infinity = 2, minus_infinity = 4 };

/// The sign bit, and the greatest magnitude that is finite, of a floating type.
struct Format {
  unsigned sign;
  unsigned greatest;
};

RUNNER_HOST_DEVICE constexpr Format format_of(DType dtype) {
  return dtype == DType::f32    ? Format{0x80000000U, 0x7f7fffffU}
         : dtype == DType::f16  ? Format{0x8000U, 0x7bffU}
         : dtype == DType::bf16 ? Format{0x8000U, 0x7f7fU}
                                : Format{0x80U, 0x7eU};
}

RUNNER_HOST_DEVICE inline Kind kind_at(const void* data, DType dtype, std::int64_t offset) {
  const unsigned bits = dtype == DType::f32      ? static_cast<const std::uint32_t*>(data)[offset]
                        : dtype == DType::f8e4m3 ? static_cast<const std::uint8_t*>(data)[offset]
                                                 : static_cast<const std::uint16_t*>(data)[offset];
  const Format format = format_of(dtype);
  const unsigned magnitude = bits & ~format.sign;
  if (magnitude <= format.greatest) return finite;
  if (magnitude > format.greatest + 1 || dtype == DType::f8e4m3) return not_a_number;
  return bits == magnitude ? plus_infinity : minus_infinity;
}

/// A floating input of the node whose output is scanned.
struct ScanInput {
  const void* data = nullptr;
  DType dtype{};
  Loop<1> own;
  bool broadcasts = false;  ///< Whether it broadcasts to the output's shape.
  Loop<2> beside;           ///< If it does, a loop over the output and this input.
  bool moves = false;       ///< The node may take its elements to other places.
};

/// What a scan needs only for an output that is not dense, or once it has found something.
struct ScanDetails {
  Loop<1> output;
  const ScanInput* inputs = nullptr;
  int input_count = 0;
  bool allows_minus_infinity = false;
};

/// All zeros until its scan finds something.
struct Finding {
  unsigned is_made;
  unsigned bad_inputs;  ///< A bit for each of the first 32 inputs that is not all finite.
  unsigned long long nans;
  unsigned long long infinities;
  unsigned long long first_complement;  ///< The complement of the first bad index, in memory order.
};

struct Scan {
  unsigned rank = 0;  ///< Higher for a scan of an earlier kernel, and above 0.
  const void* data = nullptr;
  DType dtype{};
  std::int64_t count = 0;
  bool in_vectors = false;  ///< The output is dense and aligned.
  const ScanDetails* details = nullptr;
  Finding* finding = nullptr;
  /// The highest rank with a finding. The findings of lower ranks may be left incomplete.
  unsigned* found_rank = nullptr;
  /// If this is set, the output is all finite as long as it points to 0.
  const std::uint32_t* mark = nullptr;
  unsigned first_block = 0;  ///< These two are for a GPU.
  unsigned blocks = 0;

  /// Whether minus infinity is expected at this element of the output: an input holds it at the
  /// same place, or the node may write it anywhere.
  [[nodiscard]] RUNNER_HOST_DEVICE bool passes_on(std::int64_t place) const {
    for (int i = 0; i < details->input_count; ++i) {
      const ScanInput& input = details->inputs[i];
      if (input.broadcasts &&
          kind_at(input.data, input.dtype, input.beside.offsets(place)[1]) == minus_infinity) {
        return true;
      }
    }
    return details->allows_minus_infinity;
  }
};

/// Records NaN and infinities. Minus infinity is exempt if the node passes it on from an input. It
/// is then deliberate, since any other would have been recorded where it arose.
void scan_on_cpu(const Scan& scan);

/// Scans that a GPU does in one launch.
struct ScanBatch {
  const Scan* scans = nullptr;
  const unsigned* block_scans = nullptr;  ///< For each block, an index into `scans`.
  unsigned blocks = 0;
  FaultSink alarm{};  ///< Gets a report if there is a finding.
};

/// Gives each scan of one batch its blocks, and returns their number.
unsigned share_blocks(std::span<Scan> scans, const GpuInfo& gpu);
void scan_on_gpu(const ScanBatch& batch, bool dependent, Stream stream);

/// Adds a hash of the bytes to `*sum`.
void checksum_on_gpu(const void* data, std::size_t bytes, std::uint64_t* sum, Stream stream);

}  // namespace runner::inspect
