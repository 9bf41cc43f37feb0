#include "kernels/chain.h"

// Each step is a parameter "step", then those of its op, then "reads" and "gives".
namespace runner {

Op Chain::encode(const std::vector<Step>& steps) {
  Op chain{std::string(name)};
  for (const Step& step : steps) {
    chain.params.push_back({"step", step.op.name});
    chain.params.insert(chain.params.end(), step.op.params.begin(), step.op.params.end());
    chain.params.push_back({"reads", step.operands});
    chain.params.push_back({"gives", step.dtype});
  }
  return chain;
}

std::vector<Chain::Step> Chain::decode(const Op& op) {
  std::vector<Step> steps;
  for (const Param& param : op.params) {
    if (param.name == "step") {
      steps.push_back({Op(std::get<std::string>(param.value))});
    } else if (param.name == "reads") {
      detail::unpack(param.value, steps.back().operands);
    } else if (param.name == "gives") {
      detail::unpack(param.value, steps.back().dtype);
    } else {
      steps.back().op.params.push_back(param);
    }
  }
  return steps;
}

}  // namespace runner
