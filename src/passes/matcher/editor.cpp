#include "src/passes/matcher/editor.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_set>
#include <utility>

#include "runner/ops.h"
#include "src/base/elements.h"
#include "src/base/finite_range.h"
#include "src/cache/key.h"
#include "src/ops/inference.h"
#include "src/ops/op_params.h"

namespace runner::rewrite {

float rounded(DType dtype, double number) {
  return Tensor::from<float>({}, {narrow_to_float(number)}).cpu(dtype).to_vector<float>()[0];
}

Editor::Editor(FlatGraph& graph, const Context& context, Repeats repeats)
    : graph_(graph),
      context_(context),
      repeats_(repeats),
      old_values_(graph.values.size()),
      facts_(old_values_) {
  for (ValueId id = 0; id < std::ssize(facts_); ++id) {
    facts_[id].equal = id;
    facts_[id].is_constant = graph.values[id].kind == GraphData::Kind::constant;
  }
  for (const FlatNode& node : graph.nodes) {
    for (const ValueId id : node.inputs) {
      if (id != no_value) ++facts_[id].uses;
    }
  }
}

bool Editor::is_float(ValueId id) const {
  return is_floating(dtype(id)) && dtype(id) != DType::f8e4m3;
}

const FlatNode* Editor::producer(ValueId id) const {
  return id == no_value ? nullptr : facts_[id].producer;
}

const FlatNode* Editor::producer(ValueId id, std::string_view op) const {
  const FlatNode* node = producer(id);
  return node != nullptr && node->op.name == op ? node : nullptr;
}

std::span<const ValueId> Editor::results_of(const std::string& op) const {
  const auto found = results_.find(op);
  return found != results_.end() ? std::span(found->second) : std::span<const ValueId>();
}

ValueId Editor::unwidened(ValueId id) const {
  const FlatNode* cast = producer(id, ops::Cast::name);
  const bool widens = cast != nullptr && dtype(id) == DType::f32 && is_float(cast->inputs[0]) &&
                      !is_literal(cast->inputs[0]);
  return widens ? cast->inputs[0] : id;
}

Tensor Editor::on_host(const Tensor& tensor) const {
  if (!tensor.device().is_cuda()) return tensor.cpu();
  // The default stream would be refused while a blocking one is being captured.
  const TensorDesc bytes(DType::u8, {static_cast<std::int64_t>(tensor.bytes())});
  const Tensor host = Tensor::host(bytes.dtype, bytes.shape);
  copy(host, tensor.view(bytes), context_.create_stream().get());
  return host.view(tensor.desc()).cpu();
}

ValueId Editor::source_of(ValueId id) const {
  // A bound keeps the pass linear in the graph.
  for (int count = 0; count < 16; ++count) {
    const FlatNode* node = producer(id);
    if (node == nullptr || (!node->entry->def.view && unwidened(id) == id)) break;
    id = node->inputs[0];
  }
  return id;
}

std::optional<double> Editor::number(ValueId id) {
  const auto is_single = [&](ValueId own) {
    return std::ranges::all_of(graph_.values[own].type.shape,
                               [](const Dim& size) { return size == 1; });
  };
  if (id == no_value || !is_constant(id) || !is_single(id)) return std::nullopt;
  id = source_of(id);
  if (!is_single(id)) return std::nullopt;
  const FlatValue& value = graph_.values[id];
  if (value.kind == GraphData::Kind::constant) {
    if (!numbers_.contains(id)) {
      const Tensor host = on_host(value.tensor);
      numbers_[id] =
          is_floating(host.dtype())
              ? load_element<float>(host.data(), host.dtype(), 0)
              : static_cast<double>(load_element<std::int64_t>(host.data(), host.dtype(), 0));
    }
    return numbers_[id];
  }
  const FlatNode* node = producer(id);
  if (node == nullptr) return std::nullopt;
  if (node->op.name != ops::Full::name || !is_float(id)) return std::nullopt;
  return rounded(dtype(id), node->op.as<ops::Full>().fill_value);
}

double Editor::largest(ValueId id) {
  const double unknown = std::numeric_limits<double>::infinity();
  if (!is_constant(id)) return unknown;
  id = source_of(id);
  if (graph_.values[id].kind == GraphData::Kind::constant) {
    const Tensor host = on_host(graph_.values[id].tensor);
    return finite_range(host.data(), host.dtype(), host.numel()).largest();
  }
  const FlatNode* node = producer(id);
  if (node == nullptr) return unknown;
  if (node->op != ops::Add{}) return unknown;
  for (const std::size_t i : {0, 1}) {
    if (const auto term = number(node->inputs[i])) {
      // One step only, so that a long chain of sums costs no recursion.
      const ValueId other = unwidened(node->inputs[1 - i]);
      return producer(other) == nullptr ? std::abs(*term) + largest(other) : unknown;
    }
  }
  return unknown;
}

std::optional<Tensor> Editor::contents(ValueId id, std::int64_t most) const {
  const FlatValue& value = graph_.values[id];
  if (value.kind != GraphData::Kind::constant || value.tensor.numel() > most) return std::nullopt;
  return value.tensor.numel() == 0 ? value.tensor : on_host(value.tensor);
}

std::optional<std::vector<float>> Editor::elements(ValueId id) const {
  for (int count = 0; count < 4 && producer(id) != nullptr; ++count) {
    const FlatNode& node = *producer(id);
    const bool keeps_order =
        node.op.name == ops::Reshape::name || node.op.name == ops::Unsqueeze::name;
    if (!keeps_order) return std::nullopt;
    id = node.inputs[0];
  }
  const std::optional<Tensor> host = contents(id, std::numeric_limits<std::int64_t>::max());
  if (!host) return std::nullopt;
  return host->numel() == 0 ? std::vector<float>() : host->to_vector<float>();
}

void Editor::require(Condition condition, std::string message) {
  graph_.requirements.push_back({std::move(condition), std::move(message)});
}

ValueId Editor::literal(double number) {
  const float value = narrow_to_float(number);
  return add_value({text("{}", value),
                    GraphData::Kind::constant,
                    {DType::f32},
                    Tensor::from<float>({}, {value}),
                    true});
}

ValueId Editor::add_value(FlatValue value) {
  const auto id = static_cast<ValueId>(graph_.values.size());
  value.base = id;
  facts_.push_back({.equal = id, .is_constant = value.kind == GraphData::Kind::constant});
  graph_.values.push_back(std::move(value));
  return id;
}

ValueId Editor::current(ValueId id) const {
  while (id != no_value && facts_[id].replacement != no_value) id = facts_[id].replacement;
  return id;
}

bool Editor::is_pure(const FlatNode& node) const {
  if (node.entry == nullptr || !node.entry->is_builtin() || node.entry->has_effect()) return false;
  const auto is_written = [&](ValueId id) { return is_overwritten(id); };
  return std::ranges::none_of(node.inputs, is_written) &&
         std::ranges::none_of(node.outputs, is_written);
}

std::string Editor::key_of(const FlatNode& node) const {
  std::string bytes;
  KeyWriter key(bytes);
  key.word(node.op.name);
  for (const Param& param : node.op.params) {
    key.number(param.value.index()).word(to_string(param.value));
  }
  for (const ValueId id : node.inputs) {
    if (id != no_value && is_literal(id)) {
      key.number(no_value).word(to_string(dtype(id))).word(graph_.values[id].name);
    } else {
      key.number(id == no_value ? no_value : first_equal(id)).word("").word("");
    }
  }
  return bytes;
}

const FlatNode* Editor::append(FlatNode node) {
  const bool is_elementwise =
      node.entry != nullptr && node.entry->traits.elementwise != Elementwise::no;
  for (ValueId& id : node.inputs) {
    id = current(id);
    // An elementwise step is cheaper to repeat inside each reader's chain than to keep in memory,
    // so it is shared only where a reader needs it in memory.
    if (id != no_value && first_equal(id) != id && !is_elementwise) {
      merge_paths(first_equal(id), std::array{producer(id)});
      id = first_equal(id);
      ++facts_[id].uses;
      facts_[id].is_shared = true;
    }
    if (id != no_value) ++facts_[id].uses_so_far;
  }
  for (const ValueId id : node.outputs) {
    facts_[id].place = nodes_.size();
    graph_.values[id].base = node.entry->def.view ? graph_.values[node.inputs[0]].base : id;
  }
  FlatNode& own = nodes_.emplace_back(std::move(node));
  if (!is_pure(own)) return nullptr;

  const bool is_constant_node = !own.dynamic_params && !own.entry->traits.unpacks &&
                                std::ranges::all_of(own.inputs, [&](ValueId id) {
                                  return id == no_value || is_constant(id);
                                });
  for (const ValueId id : own.outputs) {
    facts_[id].producer = &own;
    facts_[id].is_constant = is_constant_node;
  }
  results_[own.op.name].push_back(own.outputs[0]);
  if (repeats_ == Repeats::kept || own.entry->traits.unpacks) return &own;
  FlatNode& first = *known_nodes_.emplace(key_of(own), &own).first->second;
  if (&first == &own) return &own;
  if (is_elementwise && !is_constant_node) {
    facts_[own.outputs[0]].equal = first.outputs[0];
    return &own;
  }
  if (!own.entry->def.view && !is_constant_node) first.merged.push_back(own.path);
  for (std::size_t i = 0; i < own.outputs.size(); ++i) {
    replace(own.outputs[i], first.outputs[i]);
    // A rule that tries the same replacement again repeats its own nodes.
    if (std::cmp_less(own.outputs[i], old_values_)) facts_[first.outputs[i]].is_shared = true;
  }
  return nullptr;
}

ValueId Editor::add(std::string path, const Op& op, std::vector<ValueId> inputs) {
  while (!inputs.empty() && inputs.back() == no_value) inputs.pop_back();
  const OpEntry& entry = graph_.registry->public_op(op.name);
  FlatNode node{std::move(path), &entry, complete_params(entry.def, op)};
  node.dynamic_params = has_dynamic_params(node.op);
  node.inputs = std::move(inputs);
  ValueType result = infer_types(entry.def, node.op, graph_.operands(node)).at(0);
  const ValueId id = add_value({.name = node.path, .type = std::move(result)});
  node.outputs = {id};
  for (const ValueId input : node.inputs) {
    if (input != no_value) ++facts_[input].uses;
  }
  append(std::move(node));
  return current(id);
}

void Editor::replace(ValueId id, ValueId with) {
  with = current(with);
  if (with == id) return;
  facts_[id].replacement = with;
  facts_[with].uses += facts_[id].uses;
  if (std::cmp_greater_equal(with, old_values_) && std::cmp_less(id, old_values_)) {
    graph_.values[with].name = graph_.values[id].name;
  }
}

void Editor::count_uses(const FlatNode& node, int change) {
  for (const ValueId id : node.inputs) {
    if (id == no_value) continue;
    facts_[id].uses += change;
    facts_[id].uses_so_far += change;
  }
}

bool Editor::is_closed(std::span<const FlatNode* const> parts, const Fused& fused) const {
  for (const FlatNode* part : parts) {
    for (const ValueId id : part->outputs) {
      std::int64_t inside = 0;
      for (const FlatNode* reader : parts) inside += std::ranges::count(reader->inputs, id);
      const bool is_kept = std::ranges::count(fused.outputs, id) > 0;
      if (inside != (is_kept ? facts_[id].uses_so_far : facts_[id].uses) ||
          std::ranges::count(fused.inputs, id) > 0) {
        return false;
      }
    }
  }
  return true;
}

const FlatNode* Editor::fuse(std::vector<const FlatNode*> parts, Fused fused) {
  const auto place_of = [&](const FlatNode* part) { return facts_[part->outputs[0]].place; };
  std::ranges::sort(parts, {}, place_of);
  if (fused.outputs.empty()) fused.outputs = parts.back()->outputs;
  if (!is_closed(parts, fused)) return nullptr;

  const std::size_t place = place_of(parts.back());
  FlatNode whole{.path = fused.path.empty() ? parts.front()->path : fused.path,
                 .entry = &graph_.registry->private_op(fused.op.name),
                 .op = std::move(fused.op),
                 .inputs = std::move(fused.inputs),
                 .outputs = std::move(fused.outputs)};
  whole.dynamic_params = has_dynamic_params(whole.op);
  for (const FlatNode* part : parts) {
    FlatNode taken = std::exchange(nodes_[place_of(part)], {});
    count_uses(taken, -1);
    for (const ValueId id : taken.outputs) facts_[id].producer = nullptr;
    if (fused.extends && !taken.parts.empty()) {
      std::ranges::move(taken.parts, std::back_inserter(whole.parts));
    } else {
      whole.parts.push_back(std::move(taken));
    }
  }
  FlatNode& own = nodes_[place] = std::move(whole);
  count_uses(own, 1);
  for (const ValueId id : own.outputs) {
    // The fused kernel writes each result anew, even one that its parts make as a view.
    graph_.values[id].base = id;
    facts_[id].place = place;
  }
  for (const ValueId id : own.outputs) facts_[id].producer = is_pure(own) ? &own : nullptr;
  return &own;
}

void Editor::merge_paths(ValueId id, std::span<const FlatNode* const> nodes) {
  FlatNode* own = facts_[id].producer;
  if (own == nullptr) return;
  const auto merge = [&](const std::string& path) { own->merged.push_back(path); };
  for (const FlatNode* node : nodes) {
    if (node == own || node->entry->def.view) continue;
    merge(node->path);
    std::ranges::for_each(node->merged, merge);
  }
}

void Editor::finish() {
  graph_.nodes.clear();
  for (FlatNode& node : nodes_) {
    const bool is_part = node.entry == nullptr && node.inputs.empty();
    if (is_part) continue;
    if (!node.merged.empty()) {
      std::unordered_set<std::string> seen{node.path};
      std::erase_if(node.merged,
                    [&](const std::string& path) { return !seen.insert(path).second; });
    }
    graph_.nodes.push_back(std::move(node));
  }
}

}  // namespace runner::rewrite
