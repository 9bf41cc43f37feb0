#pragma once

#include <deque>
#include <vector>

#include "src/runner/plan/plan_data.h"

namespace runner {

/// The static type of every value, for one signature. The shape rule of a kind of node runs once,
/// however many layers repeat it.
class Shapes {
 public:
  Shapes(const FlatGraph& graph, const Signature& signature);

  /// Contiguous.
  [[nodiscard]] const TensorDesc& of(ValueId result) const { return *descs_[result]; }
  /// With static parameters.
  [[nodiscard]] const Op& op_of(const FlatNode& node) const {
    return node.dynamic_params ? inferred_[node.kind].op : node.op;
  }

 private:
  /// For one kind of node.
  struct Inferred {
    Op op;
    std::vector<ValueType> types;
    std::vector<TensorDesc> descs;
  };

  void infer(const FlatNode& node);
  [[nodiscard]] Inferred run_rule(const FlatNode& node) const;

  const FlatGraph* graph_;
  const DimValues* dims_;
  std::deque<ValueType> port_types_;
  std::vector<Inferred> inferred_;
  std::vector<const ValueType*> types_;
  std::vector<const TensorDesc*> descs_;
};

}  // namespace runner
