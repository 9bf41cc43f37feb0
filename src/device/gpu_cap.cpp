#include "src/device/gpu_cap.h"

#include <array>
#include <cstdlib>
#include <vector>

#include "src/base/format.h"

namespace runner::gpu {
namespace {

constexpr auto caps = std::to_array<Cap>({{"sm_80", 80, 163 << 10, 1},
                                          {"sm_86", 86, 99 << 10, 1},
                                          {"sm_89", 89, 99 << 10, 1},
                                          {"sm_120", 120, 99 << 10, 8},
                                          {"small_clusters", 90, 227 << 10, 2}});

/// Whether the kernels are sm_80's, assembled for sm_90. Those cannot start early.
constexpr bool has_sm80_code = RUNNER_SM80_ON_HOPPER != 0;

const Cap* read_cap() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is no safer way to read the environment.
  const char* name = std::getenv(cap_variable);
  if (name == nullptr || *name == '\0') return has_sm80_code ? caps.data() : nullptr;
  const Cap& found = Cap::named(name);
  if (has_sm80_code && found.compute_capability >= 90)
    fail(Code::argument, "{} is {}, but this build has the code of sm_80", cap_variable, name);
  return &found;
}

}  // namespace

const Cap& Cap::named(std::string_view name) {
  std::vector<std::string> names;
  for (const Cap& own : caps) {
    if (own.name == name) return own;
    names.emplace_back(own.name);
  }
  fail(Code::argument, "bad value '{}' for {}; it takes {}", name, cap_variable, join(names));
}

GpuInfo Cap::applied_to(GpuInfo card) const {
  if (card.compute_capability != 90) {
    fail(Code::argument, "{} needs a GPU of sm_90, and {} is sm_{}", cap_variable, card.name,
         card.compute_capability);
  }
  // The name keeps its measured choices apart from the card's own.
  card.name += text(" capped to {}", name);
  card.compute_capability = compute_capability;
  card.block_shared_bytes = block_shared_bytes;
  return card;
}

const Cap* cap() {
  static const Cap* const found = read_cap();
  return found;
}

}  // namespace runner::gpu
