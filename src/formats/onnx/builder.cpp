#include "src/formats/onnx/builder.h"

#include <algorithm>

#include "runner/ops.h"
#include "src/base/format.h"
#include "src/context/context_state.h"
#include "src/graph/flatten.h"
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

/// A size's expression has a limit on its letters, and a node's name may be a long path.
std::string size_stem(const std::string& node) {
  constexpr std::size_t most_letters = 24;
  const std::string last = node.substr(node.rfind('/') + 1);
  return last.substr(last.size() - std::min(last.size(), most_letters)) + "_n";
}

}  // namespace

Import::Import(const Context& owner, std::vector<bool> guesses)
    : context(owner),
      registry(detail::ContextState::of(owner).registry()),
      guesses_(std::move(guesses)) {
  for (const char* function : {"min", "max", "scale"}) sizes_.take(function);
}

Dim Import::new_size(const std::string& stem) { return sizes_.take(as_dim_name(stem)); }

bool Import::guess() {
  if (guessed_ == guesses_.size()) guesses_.push_back(true);
  return guesses_[guessed_++];
}

std::optional<std::vector<bool>> Import::next_guesses() const {
  std::vector<bool> next = guesses_;
  next.resize(guessed_);
  while (!next.empty() && !next.back()) next.pop_back();
  if (next.empty()) return {};
  next.back() = false;
  return next;
}

void Import::count_step() {
  if (++steps_ > max_nodes) fail(Code::limit, "it is above the limit of {} nodes", max_nodes);
}

std::vector<Operand> Builder::operands_of(const Args& args,
                                          const std::function<Value(const Term&)>& value_of) {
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
  Item item{.type = {weight.desc.dtype, to_dims(weight.desc.shape)},
            .stored = std::make_shared<Stored>(weight, std::nullopt)};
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
  import_.count_step();
  const auto operands = operands_of(args, [&](const Term& term) { return typed(term); });
  Step step{text("{}:{}", node_, op.name), op, args, {}};
  for (const Value& value : shapes_.add(op, operands, "", std::vector<std::string>(outputs)))
    step.results.push_back(keep({{value.dtype(), value.shape()}, value}));
  follow(step);
  if (op.name == ops::Concat::name) join_parts(step);
  return steps_.emplace_back(std::move(step)).results;
}

Dim Builder::declare_size(const Dim& name) {
  shapes_.input(text(" {}", name), DType::u8, {name});
  return name;
}

Dims Builder::read(const Term& values) {
  if (const auto found = reads_.find(values.id_); found != reads_.end()) return found->second;
  Dims names;
  for (std::int64_t i = length_of(values); i > 0; --i)
    names.push_back(declare_size(import_.new_size(size_stem(node_))));
  steps_.push_back(
      {node_ + ":read_sizes", ops::ReadSizes{names}, {values}, {keep({type_of(values)})}, names});
  return reads_[values.id_] = names;
}

Dim Builder::new_size() {
  return new_sizes_.emplace_back(declare_size(import_.new_size(size_stem(node_))));
}

Terms Builder::nest(const Op& op, std::vector<Graph> bodies, const Args& args,
                    const std::vector<ValueType>& types,
                    const std::optional<Condition>& condition) {
  Terms results;
  for (const ValueType& type : types) results.push_back(keep({type}));
  steps_.push_back({text("{}:{}", node_, op.name), op, args, results, std::exchange(new_sizes_, {}),
                    std::move(bodies), condition});
  return results;
}

Terms Builder::begin_loop(const std::vector<ValueType>& carried, const Dims& varying) {
  Terms inputs{input("step", {DType::i64})};
  for (const ValueType& type : carried)
    inputs.push_back(input(text("carried{}", inputs.size() - 1), type));
  for (const ValueType& type : carried) {
    for (const Dim& size : type.shape) {
      if (std::ranges::count(varying, size) == 0) capture_sizes({size});
    }
  }
  step_ = inputs[0];
  return inputs;
}

Term Builder::step() {
  constexpr std::int64_t large_prime = 1'000'003;
  const Term outer = outer_ != nullptr ? outer_->step() : Term();
  if (!outer) return step_;
  return step_ ? capture(outer) * large_prime + step_ : capture(outer);
}

/// An empty tensor carries each name into the graph.
void Builder::capture_sizes(const Dims& sizes) {
  for (const Dim& size : sizes) {
    for (const std::string& name : size.names()) {
      if (!outer_sizes_.insert(name).second) continue;
      const ValueType type{DType::u8, {0, name}};
      captured_.push_back(outer_->full(type.shape, 0, type.dtype));
      input(text("size{}", captured_.size()), type);
    }
  }
}

Term Builder::capture(const Term& outer) {
  if (const auto found = captures_.find(outer.id_); found != captures_.end()) return found->second;
  Item item = outer_->items_[outer.id_];
  capture_sizes(item.type.shape);
  if (item.known) {
    for (const Number& number : item.known->elements) capture_sizes({number.whole});
  }
  if (item.known || item.stored)
    return captures_[outer.id_] = keep({item.type, {}, item.name, false, item.known, item.stored});
  captured_.push_back(outer);
  const Term own = input(text("outer{}", captured_.size()), item.type);
  if (!item.name.empty()) items_[own.id_].name = item.name;
  return captures_[outer.id_] = own;
}

bool Builder::is_outer_size(const Dim& size) const {
  return std::ranges::all_of(size.names(),
                             [&](const std::string& name) { return outer_sizes_.contains(name); });
}

void Builder::join_parts(const Step& step) {
  Item& item = items_[step.results[0].id_];
  if (item.known || item.type.dtype != DType::i64 || item.type.shape.size() != 1 ||
      !small_desc(item.type))
    return;
  for (const Arg& arg : step.args)
    std::ranges::copy(known_parts(std::get<Term>(arg.held)), std::back_inserter(item.parts));
}

std::vector<std::optional<Dim>> Builder::known_parts(const Term& term) const {
  const Item& item = items_[term.id_];
  std::vector<std::optional<Dim>> parts = item.parts;
  if (item.known)
    std::ranges::transform(item.known->elements, std::back_inserter(parts), &Number::as_dim);
  parts.resize(length_of(term));
  return parts;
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
      item.known = evaluate(import_.registry->public_op(step.op.name), step.op, operands, i, *desc);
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
    if (!import_.registry->public_op(op.name).def.view && op.name != ops::Cast::name) main = i;
  }
  steps_[main].name = node_;
}

void Builder::name(const Term& term, const std::string& name) {
  if (items_[term.id_].name.empty()) items_[term.id_].name = name;
}

}  // namespace runner::onnx
