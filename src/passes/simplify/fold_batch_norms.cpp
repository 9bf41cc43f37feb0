#include <algorithm>
#include <utility>

#include "runner/ops.h"
#include "src/base/format.h"
#include "src/ops/fused/convolution.h"
#include "src/passes/fuse/fuser.h"
#include "src/passes/passes.h"

namespace runner {
namespace {

/// The values that follow from constants alone.
std::vector<bool> known_values(const FlatGraph& graph) {
  std::vector<bool> known(graph.values.size());
  for (std::size_t id = 0; id < known.size(); ++id) {
    known[id] = graph.values[id].kind == GraphData::Kind::constant;
  }
  for (const FlatNode& node : graph.nodes) {
    const bool all = !node.dynamic_params && std::ranges::all_of(node.inputs, [&](ValueId id) {
      return id == no_value || known[id];
    });
    for (const ValueId id : node.outputs) known[id] = all;
  }
  return known;
}

/// Makes the norm's node a convolution with the weight `w * scale` and the bias
/// `(b - mean) * scale + shift`. The ops that give those work in f32, and are folded later.
class Folding {
 public:
  Folding(Fuser& fuser, std::size_t conv, std::size_t norm)
      : fuser_(fuser), at_(norm), conv_(fuser.node(conv)), norm_(fuser.node(norm)) {
    conv_.inputs.resize(3, no_value);
    norm_.inputs.resize(5, no_value);
  }

  void run() {
    const auto eps = static_cast<float>(norm_.op.as<ops::BatchNorm>().eps);
    const ValueId variance = add("variance", ops::Add{}, {wide(norm_, 2), fuser_.number(eps)});
    const ValueId gain = norm_.inputs[3] == no_value ? fuser_.number(1) : wide(norm_, 3);
    const ValueId scale =
        add("scale", ops::Div{}, {gain, add("deviation", ops::Sqrt{}, {variance})});

    const ValueId old_bias = conv_.inputs[2] == no_value ? fuser_.number(0) : wide(conv_, 2);
    ValueId bias = add("centred_bias", ops::Sub{}, {old_bias, wide(norm_, 1)});
    bias = add("scaled_bias", ops::Mul{}, {bias, scale});
    if (norm_.inputs[4] != no_value) bias = add("shifted_bias", ops::Add{}, {bias, wide(norm_, 4)});

    const ops::Cast narrow{fuser_.type(conv_.inputs[1]).dtype};
    const ValueId weight = add("weight", narrow, {scaled_weight(scale)});
    fuser_.replace(at_, conv_.op, {conv_.inputs[0], weight, add("bias", narrow, {bias})});
  }

 private:
  ValueId add(std::string_view name, const Op& op, std::vector<ValueId> inputs) {
    return fuser_.insert(at_, text("{}:{}", norm_.path, name), op, std::move(inputs));
  }

  ValueId wide(const FlatNode& node, std::size_t input) {
    const ValueId id = node.inputs[input];
    if (fuser_.type(id).dtype == DType::f32) return id;
    return add(text("{}.{}", node.op.name, input), ops::Cast{DType::f32}, {id});
  }

  ValueId scaled_weight(ValueId scale) {
    const Dims shape = fuser_.type(conv_.inputs[1]).shape;
    Dims split{shape[0], -1};
    Dims per_channel{shape[0], 1};
    if (conv_.op.name == ops::ConvTranspose2d::name) {
      const std::int64_t groups = conv_.op.as<ops::ConvTranspose2d>().groups;
      split = {groups, shape[0] / groups, shape[1], -1};
      per_channel = {groups, 1, shape[1], 1};
    }
    const ValueId filters = add("filters", ops::Reshape{split}, {wide(conv_, 1)});
    const ValueId scales = add("scales", ops::Reshape{per_channel}, {scale});
    return add("scaled_weight", ops::Reshape{shape},
               {add("scaled_filters", ops::Mul{}, {filters, scales})});
  }

  Fuser& fuser_;
  std::size_t at_;
  FlatNode conv_;
  FlatNode norm_;
};

}  // namespace

FlatGraph fold_batch_norms(FlatGraph graph) {
  const std::vector<bool> known = known_values(graph);
  Fuser fuser(std::move(graph));
  const auto has_known_terms = [&](std::size_t node) {
    const std::vector<ValueId>& inputs = fuser.node(node).inputs;
    return std::all_of(inputs.begin() + 1, inputs.end(),
                       [&](ValueId id) { return id == no_value || known[id]; });
  };
  std::map<ValueId, std::string> paths;
  for (std::size_t conv = 0; conv < fuser.size(); ++conv) {
    if (std::ranges::none_of(convolution_ops, [&](auto op) { return fuser.is(conv, op); }))
      continue;
    const FlatNode& node = fuser.node(conv);
    const std::optional<std::size_t> norm = fuser.only_reader(conv);
    if (paths.contains(node.outputs[0]) || !norm || !fuser.is(*norm, ops::BatchNorm::name) ||
        !has_known_terms(conv) || !has_known_terms(*norm)) {
      continue;
    }
    // Without a batch axis, the norm's channels are not the convolution's.
    const Dims weight = fuser.type(node.inputs[1]).shape;
    if (weight.size() != fuser.type(node.inputs[0]).shape.size() || weight[0] == 0 ||
        weight[1] == 0) {
      continue;
    }
    paths[fuser.node(*norm).outputs[0]] = node.path;
    Folding(fuser, conv, *norm).run();
  }

  // Patterns and reports go on knowing each convolution by its own path.
  graph = std::move(fuser).finish();
  for (FlatNode& node : graph.nodes) {
    const auto path = node.outputs.empty() ? paths.end() : paths.find(node.outputs[0]);
    if (path != paths.end()) node.merged.push_back(std::exchange(node.path, path->second));
  }
  return graph;
}

}  // namespace runner
