#include "src/ops/fused/chain.h"

#include "src/base/format.h"

// Step 2 is the parameter "2.op", then those of its op, such as "2.alpha", then "2.reads" and
// "2.gives". The names differ, since a dump writes them as the keys of one object.
namespace runner {

Op Chain::encode(const std::vector<Step>& steps) {
  Op chain{std::string(name)};
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const auto add = [&](std::string_view key, ParamValue value) {
      chain.params.push_back({text("{}.{}", i, key), std::move(value)});
    };
    add("op", steps[i].op.name);
    for (const Param& param : steps[i].op.params) add(param.name, param.value);
    add("reads", steps[i].operands);
    add("gives", steps[i].dtype);
  }
  return chain;
}

std::vector<Chain::Step> Chain::decode(const Op& op) {
  std::vector<Step> steps;
  for (const Param& param : op.params) {
    const std::string key = param.name.substr(param.name.find('.') + 1);
    if (key == "op") {
      steps.push_back({Op(std::get<std::string>(param.value))});
    } else if (key == "reads") {
      detail::unpack(param.value, steps.back().operands);
    } else if (key == "gives") {
      detail::unpack(param.value, steps.back().dtype);
    } else {
      steps.back().op.params.push_back({key, param.value});
    }
  }
  return steps;
}

}  // namespace runner
