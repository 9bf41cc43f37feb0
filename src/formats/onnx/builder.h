#pragma once

#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "runner/context.h"
#include "runner/graph.h"
#include "src/formats/onnx/known.h"
#include "src/formats/onnx/term.h"
#include "src/formats/onnx/weights.h"

namespace runner::onnx {

/// Collects the steps of an import, with their types and whatever is known of their elements.
/// `finish` makes a graph of those that the outputs need, so the arithmetic on shapes is gone.
class Builder {
 public:
  explicit Builder(const Context& context);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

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

  /// The steps until `end_node` stand for one ONNX node. The last of them that does more than move
  /// or convert its operand takes its name, and the others are named as in `name:reshape`.
  void begin_node(std::string name);
  void end_node();
  /// Names a term, unless it has a name.
  void name(const Term& term, const std::string& name);

  [[nodiscard]] const ValueType& type_of(const Term& term) const { return items_[term.id_].type; }
  [[nodiscard]] const Known* known(const Term& term) const;

  Graph finish(const std::string& name, const std::vector<std::pair<std::string, Term>>& outputs);

 private:
  class Writer;

  struct Item {
    ValueType type;
    Value typed{};  ///< Its counterpart in `shapes_`, once it needs one.
    std::string name{};
    bool is_input = false;
    std::optional<Known> known{};
    std::optional<Weight> weight{};
  };
  struct Step {
    std::string name;
    Op op;
    Args args;
    Terms results;
  };

  Term keep(Item item);
  Value typed(const Term& term);
  void follow(const Step& step);

  const Context& context_;
  std::shared_ptr<const Registry> registry_;
  Graph shapes_;  ///< Has every step, only to run the shape rules.
  std::deque<Item> items_;
  std::vector<Step> steps_;
  std::vector<Requirement> requirements_;
  std::string node_;
  std::size_t first_step_ = 0;
};

}  // namespace runner::onnx
