// Makes a graph of the builder's steps that the outputs need.
#include <algorithm>
#include <set>

#include "runner/ops.h"
#include "src/core/layout.h"
#include "src/formats/onnx/builder.h"
#include "src/ops/op_params.h"

namespace runner::onnx {

class Builder::Writer {
 public:
  Writer(const Builder& builder, const std::string& name)
      : builder_(builder), graph_(name, builder.import_.context), values_(builder.items_.size()) {}

  Graph write(const Ending& ending) {
    for (std::size_t id = 0; id < values_.size(); ++id) {
      const Item& item = builder_.items_[id];
      if (!item.is_input) continue;
      values_[id] = graph_.input(value_names_.take(item.name), item.type.dtype, item.type.shape);
      for (const Dim& size : item.type.shape) {
        if (size.is_name()) sizes_.emplace(to_string(size), size);
      }
    }
    for (const Step* step : needed_steps(ending)) write(*step);
    for (const auto& [name, term] : ending.outputs) graph_.output(name, value_of(term));
    for (const auto& [condition, message] : ending.requirements)
      graph_.require(renamed(condition), message);
    builder_.import_.context.synchronize();
    return graph_;
  }

 private:
  [[nodiscard]] std::vector<const Step*> needed_steps(const Ending& ending) const {
    std::vector<bool> needed(values_.size());
    std::set<std::string> names;
    const auto need_sizes = [&](const Dims& sizes) {
      for (const Dim& size : sizes) {
        for (std::string& name : size.names()) names.insert(std::move(name));
      }
    };
    const auto need = [&](const Term& term) {
      if (!term) return;
      if (term.known() == nullptr) return void(needed[term.id_] = true);
      for (const Number& number : term.known()->elements) need_sizes({number.whole});
    };
    for (const auto& output : ending.outputs) need(output.second);
    for (const Requirement& own : ending.requirements)
      need_sizes({own.condition.left, own.condition.right});
    std::vector<const Step*> steps;
    for (auto step = builder_.steps_.rbegin(); step != builder_.steps_.rend(); ++step) {
      if (std::ranges::none_of(step->results,
                               [&](const Term& own) -> bool { return needed[own.id_]; }) &&
          std::ranges::none_of(step->names,
                               [&](const Dim& own) { return names.contains(to_string(own)); }))
        continue;
      steps.push_back(&*step);
      need_sizes(dims_in(step->op));
      if (step->condition) need_sizes({step->condition->left, step->condition->right});
      for (const Arg& arg : step->args) {
        if (const Term* term = std::get_if<Term>(&arg.held)) need(*term);
      }
    }
    std::ranges::reverse(steps);
    return steps;
  }

  [[nodiscard]] Condition renamed(const Condition& own) const {
    return {bind_dim(own.left, sizes_), own.relation, bind_dim(own.right, sizes_)};
  }

  void write(const Step& step) {
    const auto operands = operands_of(step.args, [&](const Term& term) { return value_of(term); });
    std::vector<std::string> names;
    names.reserve(step.results.size());
    for (const Term& result : step.results) names.push_back(name_of(result, step.name));
    if (step.bodies.empty()) {
      for (const Dim& name : step.names) sizes_.emplace(to_string(name), name);
    }
    const Op op = step.condition ? ops::If{to_string(renamed(*step.condition))}
                                 : bind_params(step.op, sizes_);
    const std::string node = node_names_.take(step.name);
    const auto results = step.bodies.empty() ? graph_.add(op, operands, node, names)
                                             : graph_.nest(op, step.bodies, operands, node, names);
    for (std::size_t i = 0; i < results.size(); ++i) {
      values_[step.results[i].id_] = results[i];
      const Dims shape = step.bodies.empty() ? Dims() : step.results[i].shape();
      for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
        if (std::ranges::count(step.names, shape[axis]) > 0)
          sizes_.emplace(to_string(shape[axis]), results[i].dim(axis));
      }
    }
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
    auto& [weight, copied] = *item.stored;
    if (!copied) {
      copied = builder_.import_.context.empty(weight.desc);
      copy(bytes_of(*copied), weight.bytes);
    }
    return value = graph_.constant(name, *copied);
  }

  /// A tensor whose elements depend on the sizes.
  Value from_sizes(const Known& known, const std::string& name) {
    const auto add = [&](const Op& op, const std::vector<Operand>& operands) {
      const std::string stem = text("{}:{}", name, op.name);
      return graph_.add(bind_params(op, sizes_), operands, node_names_.take(stem),
                        {value_names_.take(stem)})[0];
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
  /// What the graph calls each of the builder's sizes. It names those of an `if` or a `loop`
  /// itself.
  DimValues sizes_;
  UniqueNames node_names_;
  UniqueNames value_names_;
};

Graph Builder::finish(const std::string& name, const Ending& ending) const {
  return Writer(*this, name).write(ending);
}

}  // namespace runner::onnx
