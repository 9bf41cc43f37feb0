#include "src/kernels/common/serving.h"

#include "src/base/format.h"
#include "src/kernels/common/sampling.h"

namespace runner {

std::string describe_slot_fault(const Case& problem, std::int64_t value, std::uint8_t /*code*/) {
  const Shape& pool = problem.inputs[0].shape;
  return text("the slot {} is outside the {} pages of {} slots", value, pool[0], pool[1]);
}

std::string describe_sample_fault(const Case& /*problem*/, std::int64_t value, std::uint8_t code) {
  return code == sampling::bad_setting
             ? text("row {} has NaN for its temperature or top_p", value)
             : text("row {} cannot be sampled: its logits hold NaN or +inf, or nothing but -inf",
                    value);
}

}  // namespace runner
