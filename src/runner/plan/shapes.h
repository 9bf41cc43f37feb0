#pragma once

#include <deque>
#include <vector>

#include "runner/plan/plan_data.h"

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
    return node.dynamic_params ? ops_[node.kind] : node.op;
  }

 private:
  /// What a rule gave, and for which operands.
  struct Inferred {
    std::vector<const ValueType*> operands;
    std::vector<ValueType> types;
    std::vector<TensorDesc> descs;
  };

  void infer(const FlatNode& node);
  const Inferred& run_rule(const FlatNode& node);

  const FlatGraph* graph_;
  const DimValues* dims_;
  std::deque<ValueType> port_types_;
  std::deque<Inferred> inferred_;
  std::vector<const Inferred*> latest_;  ///< By kind.
  std::vector<Op> ops_;                  ///< By kind.
  std::vector<const ValueType*> types_;
  std::vector<const TensorDesc*> descs_;
  std::vector<Inference::Operand> operands_;
};

}  // namespace runner
