#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "src/runner/plan/plan_data.h"

namespace runner {

/// Which of `ports` the entry at `position` of a caller's list is for.
/// `kind` is "input", "state" or "output".
template <class Ports>
std::size_t port_of(const Ports& ports, const PortPlaces& places, const NamedTensor& entry,
                    std::size_t position, std::string_view kind);

/// A caller's tensors in the graph's order. Null for a state or an output that was left out.
struct GivenTensors {
  std::vector<const Tensor*> inputs;
  std::vector<const Tensor*> states;
  std::vector<const Tensor*> outputs;
};

/// The graph's ports, by kind.
struct Interface {
  explicit Interface(const Program& owner);

  [[nodiscard]] GivenTensors sort(const TensorList& given_inputs, const TensorList& given_states,
                                  const TensorList& given_outputs) const;
  /// Checks the tensors against the declarations, and reads the dimensions off them. Outputs are
  /// left to the planner unless they were given.
  [[nodiscard]] Signature signature(const GivenTensors& given) const;
  /// For contiguous, aligned tensors.
  [[nodiscard]] Signature signature(const DimValues& dims) const;

  const Program* program;
  std::vector<Port> inputs;
  std::vector<Port> states;
  std::vector<Port> outputs;
  std::vector<std::string> dim_names;  ///< Sorted.
};

/// The plan cache's key, which takes no shape inference to make.
std::string plan_key(const GivenTensors& given);

}  // namespace runner
