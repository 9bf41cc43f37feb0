#include "src/formats/onnx/builder.h"

#include <algorithm>

#include "runner/ops.h"
#include "src/base/format.h"
#include "src/base/unique_names.h"
#include "src/context/context_state.h"
#include "src/core/layout.h"
#include "src/ops/op_params.h"

namespace runner::onnx {
namespace {

/// Nothing unless the type is static, and small enough to be known.
std::optional<TensorDesc> small_desc(const ValueType& type) {
  const auto is_small = [](const Dim& size) {
    return size.is_static() && size.value() <= max_known;
  };
  if (!std::ranges::all_of(type.shape, is_small)) return {};
  double count = 1;
  for (const Dim& size : type.shape) count *= static_cast<double>(size.value());
  if (count > max_known) return {};
  return TensorDesc(type.dtype, to_shape(type.shape));
}

/// `value_of` is asked about each term that is not left out.
template <class ValueOf>
std::vector<Operand> operands_of(const Args& args, const ValueOf& value_of) {
  const auto operand = [&]<class T>(const T& held) -> Operand {
    if constexpr (std::is_same_v<T, Term>) {
      return held ? value_of(held) : Value();
    } else {
      return held;
    }
  };
  std::vector<Operand> operands;
  operands.reserve(args.size());
  for (const Arg& arg : args) operands.push_back(std::visit(operand, arg.held));
  return operands;
}

}  // namespace

Builder::Builder(const Context& context)
    : context_(context), registry_(detail::ContextState::of(context).registry()) {}

Term Builder::keep(Item item) {
  Term term;
  term.builder_ = this;
  term.id_ = items_.size();
  items_.push_back(std::move(item));
  return term;
}

Term Builder::input(const std::string& name, const ValueType& type) {
  return keep({type, shapes_.input(name, type.dtype, type.shape), name, true});
}

Term Builder::constant(const Weight& weight) {
  Item item{.type = {weight.desc.dtype, to_dims(weight.desc.shape)}, .weight = weight};
  if (small_desc(item.type)) {
    const std::span bytes(static_cast<const std::byte*>(weight.bytes.data()), weight.bytes.bytes());
    item.known = Known::of(Tensor::from_bytes(weight.desc.dtype, weight.desc.shape, bytes));
  }
  return keep(std::move(item));
}

Term Builder::sizes(const Dims& values) {
  Known known{{DType::i64, {std::ssize(values)}}, {}};
  for (const Dim& value : values) known.elements.push_back({value, 1, true});
  return keep({.type = {DType::i64, {values.size()}}, .known = std::move(known)});
}

Term Builder::integer(const Dim& value, bool is_size) {
  return keep({.type = {DType::i64}, .known = Known{{DType::i64, {}}, {{value, 1, is_size}}}});
}

Term Builder::range(const Dim& start, const Dim& end, std::int64_t step, DType dtype) {
  return add(ops::Arange{start, end, step, dtype}, {})[0];
}

Term Builder::full(const Dims& shape, double value, DType dtype) {
  return add(ops::Full{shape, value, dtype}, {})[0];
}

void Builder::require(Condition condition, std::string_view message) {
  requirements_.push_back({std::move(condition), text("{}: {}", node_, message)});
}

Value Builder::typed(const Term& term) {
  Item& item = items_[term.id_];
  if (!item.typed) item.typed = shapes_.add(ops::Full{item.type.shape, 0, item.type.dtype}, {});
  return item.typed;
}

Terms Builder::add(const Op& op, const Args& args, std::size_t outputs) {
  const auto operands = operands_of(args, [&](const Term& term) { return typed(term); });
  Step step{text("{}:{}", node_, op.name), op, args, {}};
  for (const Value& value : shapes_.add(op, operands, "", std::vector<std::string>(outputs)))
    step.results.push_back(keep({{value.dtype(), value.shape()}, value}));
  follow(step);
  return steps_.emplace_back(std::move(step)).results;
}

void Builder::follow(const Step& step) {
  std::deque<Known> numbers;
  std::vector<const Known*> operands;
  for (const Arg& arg : step.args) {
    if (const Term* term = std::get_if<Term>(&arg.held)) {
      if (!*term || known(*term) == nullptr) return;
      operands.push_back(known(*term));
    } else {
      const auto* whole = std::get_if<std::int64_t>(&arg.held);
      const Number number =
          whole != nullptr ? Number{*whole} : Number{.real = std::get<double>(arg.held)};
      operands.push_back(&numbers.emplace_back(Known{{DType::f32, {}}, {number}}));
    }
  }
  // A view's bounds may be dynamic even though its shape is not.
  if (has_dynamic_params(step.op)) return;
  for (std::size_t i = 0; i < step.results.size(); ++i) {
    Item& item = items_[step.results[i].id_];
    if (const auto desc = small_desc(item.type))
      item.known = evaluate(registry_->public_op(step.op.name), step.op, operands, i, *desc);
  }
}

const Known* Builder::known(const Term& term) const {
  const std::optional<Known>& own = items_[term.id_].known;
  return own ? &*own : nullptr;
}

void Builder::begin_node(std::string name) {
  node_ = std::move(name);
  first_step_ = steps_.size();
}

void Builder::end_node() {
  if (first_step_ == steps_.size()) return;
  std::size_t main = steps_.size() - 1;
  for (std::size_t i = first_step_; i < steps_.size(); ++i) {
    const Op& op = steps_[i].op;
    if (!registry_->public_op(op.name).def.view && op.name != ops::Cast::name) main = i;
  }
  steps_[main].name = node_;
}

void Builder::name(const Term& term, const std::string& name) {
  if (items_[term.id_].name.empty()) items_[term.id_].name = name;
}

class Builder::Writer {
 public:
  Writer(const Builder& builder, const std::string& name)
      : builder_(builder), graph_(name, builder.context_), values_(builder.items_.size()) {}

  Graph write(const std::vector<std::pair<std::string, Term>>& outputs) {
    for (std::size_t id = 0; id < values_.size(); ++id) {
      const Item& item = builder_.items_[id];
      if (item.is_input)
        values_[id] = graph_.input(value_names_.take(item.name), item.type.dtype, item.type.shape);
    }
    for (const Step* step : needed_steps(outputs)) write(*step);
    for (const auto& [name, term] : outputs) graph_.output(name, value_of(term));
    for (const auto& [condition, message] : builder_.requirements_)
      graph_.require(condition, message);
    builder_.context_.synchronize();
    return graph_;
  }

 private:
  [[nodiscard]] std::vector<const Step*> needed_steps(
      const std::vector<std::pair<std::string, Term>>& outputs) const {
    std::vector<bool> needed(values_.size());
    const auto need = [&](const Term& term) {
      if (term && term.known() == nullptr) needed[term.id_] = true;
    };
    for (const auto& output : outputs) need(output.second);
    std::vector<const Step*> steps;
    for (auto step = builder_.steps_.rbegin(); step != builder_.steps_.rend(); ++step) {
      if (std::ranges::none_of(step->results,
                               [&](const Term& own) -> bool { return needed[own.id_]; }))
        continue;
      steps.push_back(&*step);
      for (const Arg& arg : step->args) {
        if (const Term* term = std::get_if<Term>(&arg.held)) need(*term);
      }
    }
    std::ranges::reverse(steps);
    return steps;
  }

  void write(const Step& step) {
    const auto operands = operands_of(step.args, [&](const Term& term) { return value_of(term); });
    std::vector<std::string> names;
    names.reserve(step.results.size());
    for (const Term& result : step.results) names.push_back(name_of(result, step.name));
    const auto results = graph_.add(step.op, operands, node_names_.take(step.name), names);
    for (std::size_t i = 0; i < results.size(); ++i) values_[step.results[i].id_] = results[i];
  }

  std::string name_of(const Term& term, const std::string& otherwise) {
    const std::string& own = builder_.items_[term.id_].name;
    return value_names_.take(own.empty() ? otherwise : own);
  }

  Value value_of(const Term& term) {
    Value& value = values_[term.id_];
    if (value) return value;
    const Item& item = builder_.items_[term.id_];
    const std::string name = name_of(term, "constant");
    if (item.known) {
      return value = item.known->is_static() ? graph_.constant(name, item.known->tensor())
                                             : from_sizes(*item.known, name);
    }
    const Tensor tensor = builder_.context_.empty(item.weight->desc);
    copy(bytes_of(tensor), item.weight->bytes);
    return value = graph_.constant(name, tensor);
  }

  /// A tensor whose elements depend on the sizes.
  Value from_sizes(const Known& known, const std::string& name) {
    const auto add = [&](const Op& op, const std::vector<Operand>& operands) {
      const std::string stem = text("{}:{}", name, op.name);
      return graph_.add(op, operands, node_names_.take(stem), {value_names_.take(stem)})[0];
    };
    const DType dtype = known.desc.dtype;
    std::vector<Operand> parts;
    for (const Number& x : known.elements) {
      Value part = x.real ? add(ops::Full{{1}, *x.real, dtype}, {})
                          : add(ops::Arange{x.whole, x.whole + 1}, {});
      if (!x.real && dtype != DType::i64) part = add(ops::Cast{dtype}, {part});
      parts.emplace_back(x.divisor == 1 ? part : add(ops::Div{}, {part, x.divisor}));
    }
    return add(ops::Reshape{to_dims(known.desc.shape)}, {add(ops::Concat{}, parts)});
  }

  const Builder& builder_;
  Graph graph_;
  std::vector<Value> values_;
  UniqueNames node_names_;
  UniqueNames value_names_;
};

Graph Builder::finish(const std::string& name,
                      const std::vector<std::pair<std::string, Term>>& outputs) {
  return Writer(*this, name).write(outputs);
}

}  // namespace runner::onnx
