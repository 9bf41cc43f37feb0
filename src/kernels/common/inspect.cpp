#include "src/kernels/common/inspect.h"

#include <optional>

#include "runner/error.h"
#include "src/base/arithmetic.h"

namespace runner::inspect {
namespace {

unsigned kinds_in(const ScanInput& input) {
  unsigned kinds = finite;
  for (std::int64_t i = 0; i < input.own.count; ++i) {
    kinds |= kind_at(input.data, input.dtype, input.own.offsets(i)[0]);
  }
  return kinds;
}

}  // namespace

void scan_on_cpu(const Scan& scan) {
  if (*scan.found_rank != 0) return;
  const ScanDetails& details = *scan.details;
  std::optional<bool> inputs_have_minus_infinity;
  Finding finding{};
  for (std::int64_t place = 0; place < scan.count; ++place) {
    const Kind kind =
        kind_at(scan.data, scan.dtype, scan.in_vectors ? place : details.output.offsets(place)[0]);
    if (kind == finite || (kind == minus_infinity && scan.passes_on(place))) continue;
    if (kind == minus_infinity && !inputs_have_minus_infinity) {
      inputs_have_minus_infinity = std::any_of(
          details.inputs, details.inputs + details.input_count, [](const ScanInput& input) {
            return input.moves && (kinds_in(input) & minus_infinity) != 0;
          });
    }
    if (kind == minus_infinity && *inputs_have_minus_infinity) continue;
    ++(kind == not_a_number ? finding.nans : finding.infinities);
    finding.first_complement =
        std::max(finding.first_complement, ~static_cast<unsigned long long>(place));
  }
  if (finding.nans + finding.infinities == 0) return;
  *scan.found_rank = scan.rank;
  for (int i = 0; i < std::min(details.input_count, 32); ++i) {
    if (kinds_in(details.inputs[i]) != finite) finding.bad_inputs |= 1U << i;
  }
  *scan.finding = finding;
}

unsigned share_blocks(std::span<Scan> scans, const GpuInfo& gpu) {
  constexpr std::int64_t least_block_bytes = 16 << 10;
  // These seldom have anything to read.
  constexpr std::int64_t most_marked_blocks = 32;
  const auto bytes_of = [](const Scan& scan) {
    return scan.count * static_cast<std::int64_t>(size_of(scan.dtype));
  };
  std::int64_t bytes = 0;
  for (const Scan& scan : scans) bytes += scan.mark == nullptr ? bytes_of(scan) : 0;
  const std::int64_t block_bytes =
      std::max(bytes / (std::int64_t{4} * gpu.multiprocessors), least_block_bytes);
  unsigned blocks = 0;
  for (Scan& scan : scans) {
    const std::int64_t wanted = divide_up(bytes_of(scan), block_bytes);
    scan.first_block = blocks;
    scan.blocks = scan.mark == nullptr ? wanted : std::min(wanted, most_marked_blocks);
    blocks += scan.blocks;
  }
  return blocks;
}

#if !RUNNER_WITH_CUDA
void scan_on_gpu(const ScanBatch&, bool, Stream) { throw Error(Code::internal, "no GPU"); }
void checksum_on_gpu(const void*, std::size_t, std::uint64_t*, Stream) {
  throw Error(Code::internal, "no GPU");
}
#endif

}  // namespace runner::inspect
