#include "src/passes/matcher/formulas.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "runner/ops.h"
#include "src/base/elements.h"
#include "src/ops/op_params.h"
#include "src/passes/matcher/editor.h"
#include "src/passes/matcher/views.h"

namespace runner::rewrite {
namespace {

/// Rules ask about the values in order, so a question seldom reaches far back.
constexpr int most_depth = 48;
constexpr std::int64_t most_constant_elements = std::int64_t{1} << 24U;

bool has_formulas(DType dtype) {
  return dtype == DType::i32 || dtype == DType::i64 || dtype == DType::boolean;
}

/// Whether `element(i)` is `value(offset + steps * index)` for each element of a dense tensor.
template <class Element, class Value>
bool follows(const Formula& formula, const Element& element, const Value& value) {
  const Shape shape = to_shape(formula.shape);
  const Shape steps = to_shape(formula.steps);
  const std::int64_t columns = shape.empty() ? 1 : shape.back();
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  for (std::int64_t first = 0; first < count; first += columns) {
    std::int64_t sum = formula.offset.value();
    std::int64_t rest = first;
    for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
      sum += steps[axis] * (rest % shape[axis]);
    }
    const std::int64_t step = shape.empty() ? 0 : steps.back();
    for (std::int64_t i = 0; i < columns; ++i) {
      if (element(first + i) != value(sum + i * step)) return false;
    }
  }
  return true;
}

/// All alike, or a triangle.
std::optional<Formula> of_truths(const Tensor& host) {
  const auto* bytes = static_cast<const std::uint8_t*>(host.data());
  const auto holds = [&](const Formula& formula) {
    return follows(
        formula, [&](std::int64_t i) { return bytes[i] != 0; },
        [](std::int64_t sum) { return sum >= 0; });
  };
  Formula formula = Formula::truth(to_dims(host.shape()), bytes[0] != 0);
  if (holds(formula)) return formula;
  const std::size_t rank = formula.shape.size();
  if (rank < 2 || formula.shape[rank - 1] == 1 || formula.shape[rank - 2] == 1) return {};
  formula.offset = 0;
  formula.steps[rank - 2] = 1;
  formula.steps[rank - 1] = -1;
  if (bytes[0] == 0) formula = formula.negated();
  return holds(formula) ? std::optional(formula) : std::nullopt;
}

std::optional<Formula> of_whole_numbers(const Tensor& host) {
  const auto element = [&](std::int64_t i) {
    return load_element<std::int64_t>(host.data(), host.dtype(), i);
  };
  Formula formula{to_dims(host.shape()), element(0)};
  std::int64_t stride = 1;
  for (std::size_t axis = formula.shape.size(); axis-- > 0; stride *= host.shape()[axis]) {
    if (formula.shape[axis] != 1) formula.steps[axis] = Dim(element(stride)) - formula.offset;
  }
  const bool holds = formula.fits(63) && follows(formula, element, std::identity());
  return holds ? std::optional(formula) : std::nullopt;
}

}  // namespace

std::optional<Formula> Formulas::of(ValueId id) {
  if (id == no_value || !has_formulas(graph_.dtype(id)) || depth_ == most_depth) return {};
  if (const auto found = formulas_.find(id); found != formulas_.end()) return found->second;
  std::optional<Formula> formula;
  ++depth_;
  try {
    const FlatNode* node = graph_.producer(id);
    formula = node != nullptr ? of_node(*node, id) : of_constant(id);
    if (formula && !formula->fits(graph_.dtype(id) == DType::i32 ? 32 : 63)) formula.reset();
  } catch (const Error& error) {
    // An expression has grown beyond 64 bits, or beyond the limit on its terms.
    if (error.code() == Code::device || error.code() == Code::memory) throw;
    formula.reset();
  }
  --depth_;
  for (std::size_t axis = 0; formula && axis < formula->shape.size(); ++axis) {
    if (formula->shape[axis] == 1) formula->steps[axis] = 0;
  }
  return formulas_[id] = formula;
}

std::optional<Formula> Formulas::of_constant(ValueId id) {
  const std::optional<Tensor> host = graph_.contents(id, most_constant_elements);
  if (!host || host->numel() == 0) return {};
  return host->dtype() == DType::boolean ? of_truths(*host) : of_whole_numbers(*host);
}

std::optional<Formula> Formulas::operand(const FlatNode& node, std::size_t index, bool as_truth) {
  const ValueId id = node.inputs[index];
  std::optional<Formula> own = of(id);
  if (own) own = own->broadcast(graph_.shape(node.outputs[0]));
  if (!own || as_truth == (graph_.dtype(id) == DType::boolean)) return own;
  if (!as_truth) {
    const std::optional<bool> truth = own->decided();
    return truth ? std::optional(Formula{own->shape, *truth ? 1 : 0}) : std::nullopt;
  }
  // An integer of one sign is true where its magnitude less 1 is not negative.
  if (own->never_negative()) return own->scaled(1, -1);
  return own->scaled(-1).never_negative() ? std::optional(own->negated()) : std::nullopt;
}

ValueId Formulas::source_of_lookup(const FlatNode& node) {
  const std::optional<Lookup> lookup = lookup_of(graph_, node);
  const std::optional<Formula> index = lookup ? of(lookup->index) : std::nullopt;
  if (!lookup || !index || !index->never_negative()) return no_value;
  const Formula room = index->scaled(-1, graph_.shape(lookup->source)[lookup->axis] - 1);
  return room.never_negative() ? lookup->source : no_value;
}

std::optional<Formula> Formulas::of_node(const FlatNode& node, ValueId id) {
  const std::string& op = node.op.name;
  const Dims shape = graph_.shape(id);
  const bool is_truth = graph_.dtype(id) == DType::boolean;
  if (node.entry->def.view) return of_view(node, id, of(node.inputs[0]));
  if (op == ops::Full::name) {
    if (is_truth) return Formula::truth(shape, node.op.as<ops::Full>().fill_value != 0);
    return Formula{shape, integer_param(node.op, "fill_value").value_or(0)};
  }
  if (op == ops::Cast::name) return operand(node, 0, is_truth);
  if (op == ops::Where::name) {
    const std::optional<Formula> condition = of(node.inputs[0]);
    const std::optional<bool> holds = condition ? condition->decided() : std::nullopt;
    return holds ? operand(node, *holds ? 1 : 2, is_truth) : std::nullopt;
  }
  if (const std::optional<Formula> source = of(source_of_lookup(node))) {
    return source->varying_axes().empty() ? std::optional(Formula{shape, source->offset})
                                          : std::nullopt;
  }
  if (!is_truth) return op == ops::Concat::name ? of_concat(node) : of_integers(node);
  if (node.entry->traits.role != Role::predicate) return {};
  return op.starts_with("logical_") ? of_logic(node) : of_comparison(node);
}

std::optional<Formula> Formulas::nonzero(ValueId id, int views) {
  if (const FlatNode* node = graph_.producer(id)) {
    if (!node->entry->def.view || views == 8) return {};
    return of_view(*node, id, nonzero(node->inputs[0], views + 1));
  }
  const std::optional<Tensor> host = graph_.contents(id, most_constant_elements);
  if (!host || host->numel() == 0) return {};
  return of_truths(host->cpu(DType::boolean));
}

std::optional<Formula> Formulas::of_view(const FlatNode& node, ValueId id,
                                         std::optional<Formula> source) {
  if (!source) return {};
  const Dims shape = graph_.shape(id);
  if (source->varying_axes().empty()) return Formula{shape, source->offset};
  if (node.op.name == ops::Expand::name) return source->broadcast(shape);
  if (const auto order = permutation_of(graph_, node)) {
    Formula result{shape, source->offset};
    for (std::size_t i = 0; i < shape.size(); ++i) result.steps[i] = source->steps[(*order)[i]];
    return result;
  }
  if (node.entry->traits.role == Role::alias) return source->reshaped(shape);
  const std::optional<Cut> cut = cut_of(graph_, node);
  if (!cut) return {};
  Dim& step = source->steps[cut->axis];
  source->offset = source->offset + step * cut->start;
  step = step * cut->step;
  source->shape[cut->axis] = shape.size() == source->shape.size() ? shape[cut->axis] : 1;
  if (source->shape[cut->axis] == 1) step = 0;
  return source->reshaped(shape);
}

/// One formula must serve all the parts.
std::optional<Formula> Formulas::of_concat(const FlatNode& node) {
  const Dims shape = graph_.shape(node.outputs[0]);
  const std::int64_t dim = node.op.as<ops::Concat>().dim;
  const std::size_t axis = dim < 0 ? dim + shape.size() : dim;
  std::vector<Formula> parts;
  for (const ValueId id : node.inputs) {
    std::optional<Formula> part = of(id);
    if (!part || graph_.dtype(id) == DType::boolean) return {};
    parts.push_back(std::move(*part));
  }
  const auto is_long = [&](const Formula& part) { return part.shape[axis] != 1; };
  const auto longer = std::ranges::find_if(parts, is_long);
  Formula whole{shape, parts[0].offset, parts[0].steps};
  whole.steps[axis] = longer != parts.end() ? longer->steps[axis]
                                            : parts[parts.size() > 1 ? 1 : 0].offset - whole.offset;
  Dim start = 0;
  for (Formula& part : parts) {
    if (!is_long(part)) part.steps[axis] = whole.steps[axis];
    if (part.steps != whole.steps || part.offset != whole.offset + whole.steps[axis] * start)
      return {};
    start = start + part.shape[axis];
  }
  return whole;
}

std::optional<Formula> Formulas::of_integers(const FlatNode& node) {
  const std::string& op = node.op.name;
  if (op == ops::Arange::name) {
    const auto range = node.op.as<ops::Arange>();
    return Formula{graph_.shape(node.outputs[0]), range.start, {range.step}};
  }
  const bool is_binary = node.op == ops::Add{} || node.op == ops::Sub{} || op == ops::Mul::name;
  if (!is_binary && op != ops::Neg::name && op != ops::Cumsum::name) return {};
  std::optional<Formula> a = operand(node, 0, false);
  if (!a) return {};
  if (op == ops::Neg::name) return a->scaled(-1);
  if (op == ops::Cumsum::name) {
    if (!a->varying_axes().empty() || a->shape.empty()) return {};
    const std::int64_t dim = node.op.as<ops::Cumsum>().dim;
    a->steps[dim < 0 ? dim + a->shape.size() : dim] = a->offset;
    return a;
  }
  const std::optional<Formula> b = operand(node, 1, false);
  if (!b) return {};
  if (op != ops::Mul::name) return a->plus(b->scaled(op == ops::Sub::name ? -1 : 1));
  if (b->varying_axes().empty()) return a->scaled(b->offset);
  return a->varying_axes().empty() ? std::optional(b->scaled(a->offset)) : std::nullopt;
}

std::optional<Formula> Formulas::of_comparison(const FlatNode& node) {
  if (node.entry->traits.elementwise == Elementwise::no) return {};
  const std::string& op = node.op.name;
  const bool is_equality = op == ops::Eq::name || op == ops::Ne::name;
  const std::optional<Formula> a = operand(node, 0, false);
  // A causal mask is often a triangle of ones that is compared with 0.
  if (!a && is_equality && graph_.number(node.inputs[1]) == 0) {
    std::optional<Formula> ones = nonzero(node.inputs[0]);
    if (ones) ones = ones->broadcast(graph_.shape(node.outputs[0]));
    return ones && op == ops::Eq::name ? ones->negated() : ones;
  }
  const std::optional<Formula> b = a ? operand(node, 1, false) : std::nullopt;
  if (!a || !b) return {};
  Formula at_least = a->plus(b->scaled(-1));
  Formula at_most = at_least.scaled(-1);
  if (op == ops::Ge::name) return at_least;
  if (op == ops::Le::name) return at_most;
  if (op == ops::Lt::name) return at_least.negated();
  if (op == ops::Gt::name) return at_most.negated();
  if (!is_equality) return {};
  // Where one of the two always holds, equality is the other.
  const bool first = at_least.never_negative();
  if (!first && !at_most.never_negative()) return {};
  const Formula& equal = first ? at_most : at_least;
  return op == ops::Eq::name ? equal : equal.negated();
}

std::optional<Formula> Formulas::of_logic(const FlatNode& node) {
  const std::optional<Formula> a = operand(node, 0, true);
  if (node.op.name == ops::LogicalNot::name) return a ? std::optional(a->negated()) : std::nullopt;
  const std::optional<Formula> b = operand(node, 1, true);
  const bool neutral = node.op.name == ops::LogicalAnd::name;
  if (const auto truth = a ? a->decided() : std::nullopt) return *truth == neutral ? b : a;
  if (const auto truth = b ? b->decided() : std::nullopt) return *truth == neutral ? a : b;
  return {};
}

std::optional<double> Formulas::uniform(ValueId id) {
  if (id == no_value) return {};
  if (graph_.is_float(id)) {
    if (const auto found = floats_.find(id); found != floats_.end()) return found->second;
    if (depth_ == most_depth) return {};
    ++depth_;
    const std::optional<double> number = uniform_float(id);
    --depth_;
    return floats_[id] = number;
  }
  const std::optional<Formula> formula = of(id);
  if (!formula) return {};
  if (graph_.dtype(id) == DType::boolean) return formula->decided();
  if (!formula->varying_axes().empty() || !formula->offset.is_static() || !formula->fits(53))
    return {};
  return formula->offset.value();
}

std::optional<double> Formulas::uniform_float(ValueId id) {
  const FlatNode* node = graph_.producer(id);
  if (node == nullptr) return graph_.number(id);
  if (node->entry->def.view) return uniform(node->inputs[0]);
  const std::string& op = node->op.name;
  const DType dtype = graph_.dtype(id);
  if (op == ops::Full::name) return rounded(dtype, node->op.as<ops::Full>().fill_value);
  if (const ValueId source = source_of_lookup(*node); source != no_value) return uniform(source);

  const bool is_binary = node->op == ops::Add{} || node->op == ops::Sub{} || op == ops::Mul::name;
  if (!is_binary && op != ops::Cast::name) return {};
  const std::optional<double> first = uniform(node->inputs.front());
  const std::optional<double> last = first ? uniform(node->inputs.back()) : std::nullopt;
  if (!first || !last) return {};
  const auto a = static_cast<float>(*first);
  const auto b = static_cast<float>(*last);
  const float result = rounded(dtype, !is_binary             ? a
                                      : op == ops::Mul::name ? a * b
                                      : op == ops::Add::name ? a + b
                                                             : a - b);
  // An overflow is left to its kernel, where the OVERFLOW probe can find it.
  return std::isfinite(result) || (!is_binary && std::isinf(a)) ? std::optional<double>(result)
                                                                : std::nullopt;
}

}  // namespace runner::rewrite
