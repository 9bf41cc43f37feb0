#pragma once

#include <string>

#include "measure/tables.h"
#include "runner/graph.h"
#include "runner/plan.h"
#include "src/base/escape.h"
#include "src/base/json.h"

// How the commands' reports begin, and how they describe a tensor.
namespace runner::tools {

inline std::string heading(const Graph& graph, Device device, const Plan& plan) {
  const std::string dims = format_dims(plan.dims());
  return text("{} on {}{}{}\n", escape_controls(graph.name()), device, dims.empty() ? "" : " at ",
              dims);
}

inline Json::Object json_heading(const Graph& graph, Device device, const Plan& plan) {
  Json::Object dims;
  for (const auto& [name, size] : plan.dims()) dims.push_back({name, size.value()});
  return {{"graph", graph.name()}, {"device", to_string(device)}, {"dims", std::move(dims)}};
}

inline Json::Object json_tensor(const std::string& name, const TensorDesc& desc) {
  return {{"name", name}, {"dtype", to_string(desc.dtype)}, {"shape", Json::array_of(desc.shape)}};
}

}  // namespace runner::tools
