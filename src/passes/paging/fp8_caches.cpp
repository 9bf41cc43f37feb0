// Makes the pools of a step fp8. `paged_kv_write` then rounds what it writes, and `paged_attention`
// reads that, so only the types of the states change.
#include <map>

#include "runner/step_model.h"
#include "src/base/format.h"
#include "src/context/context_state.h"
#include "src/passes/rebuilder.h"

namespace runner {
namespace {

/// Wider heads have only the fallback kernel in fp8.
constexpr std::int64_t most_head_size = 256;

using Done = std::map<const GraphData*, Graph>;

const Graph& retyped(const Context& context, const GraphData& old, Done& done) {
  if (const auto found = done.find(&old); found != done.end()) return found->second;
  std::vector<DType> dtypes;
  dtypes.reserve(old.inputs.size() + old.states.size());
  for (const ValueId id : old.inputs) dtypes.push_back(old.values[id].type.dtype);
  for (const ValueId id : old.states) {
    const auto& [name, kind, type, tensor] = old.values[id];
    if (!is_floating(type.dtype) || type.shape.size() != 4 || !type.shape[3].is_static() ||
        type.shape[3].value() > most_head_size) {
      fail(Code::unsupported, "'{}' is {}, but an fp8 cache is for pools with heads of up to {}",
           name, type, most_head_size);
    }
    if (context.device().is_cuda() && type.shape[3].value() % 16 != 0) {
      detail::ContextState::of(context).log.warn_once(text(
          "an fp8 cache with heads of {} takes a slow kernel; the fast ones take multiples of 16",
          type.shape[3]));
    }
    dtypes.push_back(DType::f8e4m3);
  }
  Rebuilder builder(context, old, dtypes);
  for (const GraphData::Node& node : old.nodes) {
    if (!node.bodies.empty())
      fail(Code::unsupported, "'{}' is a branch or a loop, which a step cannot have", node.name);
    std::vector<Operand> inputs;
    inputs.reserve(node.inputs.size());
    for (const GraphData::Input& input : node.inputs) inputs.push_back(builder.operand(input));
    const std::vector<std::string> names = builder.output_names(node);
    builder.bind(node, node.callee != nullptr
                           ? builder.graph.call(retyped(context, *node.callee, done), inputs,
                                                node.name, names)
                           : builder.graph.add(node.op, inputs, node.name, names));
  }
  for (const auto& [name, id] : old.outputs) builder.graph.output(name, builder.value(id));
  return done.emplace(&old, builder.graph).first->second;
}

}  // namespace

StepModel with_fp8_caches(StepModel model) {
  const auto convert = [&](Graph& graph) {
    Done done;
    const auto source = snapshot(graph);
    graph = retyped(model.context, *source, done);
  };
  convert(model.step);
  if (model.encoder) convert(*model.encoder);
  return model;
}

}  // namespace runner
