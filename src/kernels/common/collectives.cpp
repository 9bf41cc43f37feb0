#include "src/kernels/common/collectives.h"

#include "src/base/fnv.h"
#include "src/base/format.h"
#include "src/core/layout.h"
#include "src/device/ranks.h"
#include "src/kernels/services.h"

namespace runner {

Support supports_collective(const Case& problem) {
  const detail::Ranks* ranks = problem.services->ranks;
  if (ranks == nullptr) return Support::no("the context has no communicator");
  for (const auto& [name, value] : problem.op.params) {
    if ((name == "ranks" && std::get<std::int64_t>(value) != ranks->size) ||
        (name == "src" && std::get<std::int64_t>(value) >= ranks->size)) {
      return Support::no(
          text("{} is {}, but the communicator has {} ranks", name, value, ranks->size));
    }
  }
  return !problem.has(0) || is_plain(problem.inputs[0]) ? Support::yes()
                                                        : Support::after_copy_of(0);
}

Prepared prepare_agreement(const Case& problem, const Choice& /*choice*/) {
  return Prepared::of(static_cast<std::int64_t>(fnv_hash(to_string(problem.op))),
                      problem.services->ranks->size * sizeof(std::int64_t));
}

std::string describe_disagreement(const Case& problem, std::int64_t other, std::uint8_t /*code*/) {
  const Dims shapes = problem.op.as<ops::RanksAgree>().shapes;
  const Dims first(shapes.begin() + 1, shapes.begin() + 1 + shapes.at(0).value());
  return text(
      "rank {} disagrees with rank {} on the collectives or their shapes; here the first "
      "takes [{}]",
      other, problem.services->ranks->rank, join(first));
}

}  // namespace runner
