// The losses, which some models give as scores.
#include "runner/ops.h"
#include "src/formats/onnx/node.h"

namespace runner::onnx {
namespace {

Term likelihood_loss(const Node& node, const Term& logs) {
  const Term ignored = node.has("ignore_index")
                           ? emit("eq", {node[1], node.integer("ignore_index")})
                           : node.builder.full(node[1].shape(), 0, DType::boolean);
  const Term labels = where(ignored, 0, node[1]);
  const Term picked =
      cast(select(emit(ops::Gather{1}, {logs, unsqueeze(labels, 1)}), 1, 0), DType::f32);
  const Term weights = where(
      ignored, 0., node.optional(2) ? Arg(cast(take(node[2], 0, labels), DType::f32)) : Arg(1.));
  Term loss = where(ignored, 0, 0 - picked * weights);
  const std::string reduction = node.word("reduction", {"mean", "sum", "none"});
  if (reduction != "none") loss = emit(ops::Sum{}, {loss});
  return cast(reduction == "mean" ? loss / emit(ops::Sum{}, {weights}) : loss, logs.dtype());
}

}  // namespace

void add_loss_ops(Translations& all) {
  all["NegativeLogLikelihoodLoss"] = [](const Node& n) { return likelihood_loss(n, n[0]); };
  all["SoftmaxCrossEntropyLoss"] = [](const Node& n) {
    const Term logs = log_softmax(n[0], 1);
    return Terms{likelihood_loss(n, logs), logs};
  };
}

}  // namespace runner::onnx
