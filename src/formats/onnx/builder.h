#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "runner/context.h"
#include "runner/graph.h"
#include "src/base/unique_names.h"
#include "src/formats/onnx/known.h"
#include "src/formats/onnx/term.h"
#include "src/formats/onnx/weights.h"

namespace runner::onnx {

/// What the builders of one model's graphs share.
class Import {
 public:
  /// `guesses` answer the first calls of `guess`.
  Import(const Context& owner, std::vector<bool> guesses);

  /// A name for a size that no other has, which is `stem` if it can be.
  Dim new_size(const std::string& stem);
  /// A choice that only the rest of the model can show to be wrong. It is true unless told.
  bool guess();
  [[nodiscard]] bool has_guessed() const { return guessed_ > 0; }
  /// The guesses for another attempt, after this one has failed. Nothing if none is left.
  [[nodiscard]] std::optional<std::vector<bool>> next_guesses() const;
  /// Throws beyond the limit, which also bounds the work on bodies that are built again.
  void count_step();

  const Context& context;
  const std::shared_ptr<const Registry> registry;

 private:
  UniqueNames sizes_;
  std::vector<bool> guesses_;
  std::size_t guessed_ = 0;
  std::int64_t steps_ = 0;
};

/// Collects the steps of one graph, with their types and whatever is known of their elements.
/// `finish` makes a graph of those that the outputs need, so the arithmetic on shapes is gone.
class Builder {
 public:
  struct Ending {
    std::vector<std::pair<std::string, Term>> outputs;
    std::vector<Requirement> requirements;
  };

  explicit Builder(Import& import) : import_(import) {}
  /// For the graph of an If, a Loop or a Scan in `outer`.
  explicit Builder(Builder& outer) : import_(outer.import_), outer_(&outer), node_(outer.node_) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  [[nodiscard]] Import& import() const { return import_; }

  Term input(const std::string& name, const ValueType& type);
  Term constant(const Weight& weight);
  /// A vector of i64 that are never negative.
  Term sizes(const Dims& values);
  /// An i64 of rank 0. It may be negative unless `is_size`.
  Term integer(const Dim& value, bool is_size = true);
  Term range(const Dim& start, const Dim& end, std::int64_t step = 1, DType dtype = DType::i64);
  Term full(const Dims& shape, double value, DType dtype);
  Terms add(const Op& op, const Args& args, std::size_t outputs = 1);
  void require(Condition condition, std::string_view message);
  std::vector<Requirement> take_requirements() { return std::exchange(requirements_, {}); }

  /// Has the host read these integers, which must not be negative, and gives their names.
  Dims read(const Term& values);
  /// A name for a size of a result of the next `nest`.
  Dim new_size();
  Terms nest(const Op& op, std::vector<Graph> bodies, const Args& args,
             const std::vector<ValueType>& types, const std::optional<Condition>& condition = {});

  /// Declares a loop's step and its carried values, whose sizes in `varying` are its own.
  Terms begin_loop(const std::vector<ValueType>& carried, const Dims& varying);
  /// A number that differs from step to step of the loops around this graph. There may be none.
  Term step();
  /// A term of the outer builder as one of this. Unless it is a constant, it becomes an input.
  Term capture(const Term& outer);
  /// The outer terms for those inputs, in order.
  [[nodiscard]] const Terms& captured() const { return captured_; }
  /// Whether all its names are those of the outer builder.
  [[nodiscard]] bool is_outer_size(const Dim& size) const;

  /// The steps until `end_node` stand for one ONNX node. The last of them that does more than move
  /// or convert its operand takes its name, and the others are named as in `name:reshape`.
  void begin_node(std::string name);
  void end_node();
  /// Names a term, unless it has a name.
  void name(const Term& term, const std::string& name);

  [[nodiscard]] const ValueType& type_of(const Term& term) const { return items_[term.id_].type; }
  [[nodiscard]] const Known* known(const Term& term) const;
  /// Those elements of a short vector of integers that are known, even if others are not.
  [[nodiscard]] std::vector<std::optional<Dim>> known_parts(const Term& term) const;

  [[nodiscard]] Graph finish(const std::string& name, const Ending& ending) const;

 private:
  class Writer;

  /// A weight, and its copy on the device once a graph has needed it.
  using Stored = std::pair<Weight, std::optional<Tensor>>;

  struct Item {
    ValueType type;
    Value typed{};  ///< Its counterpart in `shapes_`, once it needs one.
    std::string name{};
    bool is_input = false;
    std::optional<Known> known{};
    std::shared_ptr<Stored> stored{};
    std::vector<std::optional<Dim>> parts{};
  };
  struct Step {
    std::string name;
    Op op;
    Args args;
    Terms results;
    Dims names{};  ///< The sizes that get their values from it.
    std::vector<Graph> bodies{};
    std::optional<Condition> condition{};
  };

  /// `value_of` is asked about each term that is not left out.
  static std::vector<Operand> operands_of(const Args& args,
                                          const std::function<Value(const Term&)>& value_of);

  Term keep(Item item);
  Value typed(const Term& term);
  void follow(const Step& step);
  void join_parts(const Step& step);
  Dim declare_size(const Dim& name);
  void capture_sizes(const Dims& sizes);

  Import& import_;
  Builder* outer_ = nullptr;
  Graph shapes_;  ///< Has every step, only to run the shape rules.
  std::deque<Item> items_;
  std::vector<Step> steps_;
  std::vector<Requirement> requirements_;
  std::string node_;
  std::size_t first_step_ = 0;
  std::map<std::size_t, Dims> reads_;
  Dims new_sizes_;
  Term step_;
  Terms captured_;
  std::map<std::size_t, Term> captures_;
  std::set<std::string> outer_sizes_;
};

}  // namespace runner::onnx
