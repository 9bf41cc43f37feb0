// The ops that read a tensor on the host. The flattener gives `if` and `loop` their types, from
// their graphs.
#include "src/core/sizes.h"
#include "src/ops/rules.h"

namespace runner {
namespace {

Types infer_read_sizes(const Inference& node) {
  node.require_dtype(0, {DType::boolean, DType::i8, DType::u8, DType::i32, DType::i64});
  const Dims names = node.params<ops::ReadSizes>().names;
  if (product(node.input(0).shape) != names.size())
    node.refuse(Code::shape, 0, text("it must have one value for each of the names {}", names));
  return {node.input(0)};
}

Types refuse_without_graphs(const Inference& node) {
  fail(Code::graph, "{} needs graphs, which `nest` and a file's key 'graphs' give", node.op().name);
}

}  // namespace

void add_control_ops(OpDefs& defs) {
  const OpTraits traits{.has_effect = true, .is_control = true};
  defs.add(define_op<ops::ReadSizes>(
               {.inputs = {"values"},
                .summary = "Makes each integer the value of one of the new `names`, which later "
                           "sizes may use. See [control flow](../guides/control-flow.md).",
                .infer = infer_read_sizes}),
           traits);
  defs.add(define_op<ops::If>({.inputs = {"operands..."},
                               .summary = "Runs one of two graphs. See [control "
                                          "flow](../guides/control-flow.md).",
                               .infer = refuse_without_graphs}),
           traits);
  defs.add(define_op<ops::Loop>({.inputs = {"operands..."},
                                 .summary = "Runs a graph again and again. See [control "
                                            "flow](../guides/control-flow.md).",
                                 .infer = refuse_without_graphs}),
           traits);
}

}  // namespace runner
