#include "src/ops/fused/region.h"

#include "src/base/format.h"

namespace runner {

std::string Region::text() const {
  std::string all;
  std::size_t number = loads;
  for (const Step& step : steps) {
    std::vector<std::string> operands;
    operands.reserve(step.operands.size());
    for (const std::int64_t operand : step.operands) {
      operands.push_back(operand == left_out ? "null" : runner::text("v{}", operand));
    }
    all += runner::text("{}v{}: {} = {}({})", all.empty() ? "" : "; ", number++, step.dtype,
                        to_string(step.op), join(operands));
  }
  for (const std::int64_t store : stores) all += runner::text("; store v{}", store);
  return width == 0
             ? all
             : runner::text("rows of {}{}: {}", width, pairs_halves ? " in halves" : "", all);
}

}  // namespace runner
