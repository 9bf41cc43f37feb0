#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "runner/dim.h"
#include "runner/error.h"
#include "runner/export.h"
#include "runner/op.h"
#include "runner/shape.h"

namespace runner {

struct OpDef;

/// What a shape rule sees. The rule runs when a runner is made, with sizes that may be
/// expressions, and again in each setup with all of them static; so it should refuse only what it
/// is sure of. The runner puts the node's path before any Error that the rule throws.
class RUNNER_API Inference {
 public:
  struct Operand {
    const ValueType* type = nullptr;  ///< Null if it was left out.
    std::string_view name;
    bool is_number = false;  ///< Written as a number, which counts for less in type promotion.
  };

  Inference(const OpDef& def, const Op& op, std::span<const Operand> operands)
      : def_(&def), op_(&op), operands_(operands) {}

  template <OpParams T>
  [[nodiscard]] T params() const {
    return op_->as<T>();
  }
  [[nodiscard]] const Op& op() const { return *op_; }
  [[nodiscard]] std::size_t input_count() const { return operands_.size(); }
  [[nodiscard]] bool has(std::size_t index) const {
    return index < operands_.size() && operands_[index].type != nullptr;
  }
  [[nodiscard]] const ValueType& input(std::size_t index) const;
  [[nodiscard]] bool is_number(std::size_t index) const { return operands_[index].is_number; }

  /// Throws "<role> '<tensor>' is <type>: <rule>".
  [[noreturn]] void refuse(Code code, std::size_t index, std::string_view rule) const;
  void require_rank(std::size_t index, std::size_t rank) const;
  void require_min_rank(std::size_t index, std::size_t rank) const;
  void require_dtype(std::size_t index, std::initializer_list<DType> allowed) const;
  /// If input `index` is given, it has the dtype of input `other`.
  void require_same_dtype(std::size_t index, std::size_t other) const;
  /// Axis `axis` (negative counts from the end) has `size`, which `what` explains.
  void require_size(std::size_t index, std::int64_t axis, const Dim& size,
                    std::string_view what) const;
  /// Checks an axis of an input, and resolves a negative one.
  [[nodiscard]] std::size_t axis(std::size_t index, std::int64_t dim) const;

 private:
  const OpDef* def_;
  const Op* op_;
  std::span<const Operand> operands_;
};

/// Where a view's elements lie within its input.
struct View {
  Strides strides;
  std::int64_t offset = 0;  ///< In elements.
};

/// How an op reads an integer input.
struct IndexUse {
  enum class Kind : std::uint8_t {
    row,       ///< Any of [0, limit).
    length,    ///< Up to and including the limit.
    position,  ///< Within [0, limit), and distinct along the last axis.
    offsets,   ///< Rising from 0 to the limit along the last axis.
  };
  Kind kind = Kind::row;
  Dim limit;
};

/// What running an op takes, for the roofline.
struct Work {
  std::size_t bytes = 0;
  std::size_t operations = 0;
};

struct ParamDef {
  std::string name;
  ParamValue initial;
  std::size_t type = 0;  ///< The index of its type in ParamValue.
  bool optional = false;
};

/// An op: its parameters, its operands and its shape rule. It knows no backend.
struct OpDef {
  std::string name{};
  std::vector<ParamDef> params{};
  /// The operands' roles. "bias?" may be left out, and a last "tensors..." repeats.
  /// If empty, any operands are taken.
  std::vector<std::string> inputs{};
  /// What it computes, in a sentence or two of Markdown, for `opsrunner ops`.
  std::string summary{};
  /// The outputs' types. The only function that is required.
  std::function<std::vector<ValueType>(const Inference&)> infer{};
  /// Output i is the next version of input writes[i], updated in place.
  std::vector<std::size_t> writes{};
  /// Set if every output aliases input 0, so that the op needs no kernel. It may return nothing
  /// for an input that is not contiguous, which is then copied first.
  std::function<std::optional<View>(const Op&, const TensorDesc& input, std::size_t output,
                                    const Shape& shape)>
      view{};
  /// The order in memory, outermost first, that suits the outputs' axes. Row-major if unset or
  /// empty. An input that was left out is null.
  std::function<Shape(const Op&, std::span<const TensorDesc* const> inputs, const Shape& shape)>
      axis_order{};
  /// Says which integer inputs are indices, so that synthetic data for them is valid.
  std::function<std::optional<IndexUse>(const Inference&, std::size_t input)> index_use{};
  /// It writes only part of the inputs in `writes`, with values that it was given, as in a cache.
  bool writes_part = false;
  /// Corrects `plain`, in which each tensor moves once and each result takes one operation.
  std::function<Work(const Op&, std::span<const TensorDesc* const> inputs, const TensorDesc& output,
                     Work plain)>
      work{};
  /// It writes minus infinity on purpose, as into a mask, so the OVERFLOW probe lets that pass.
  bool places_minus_infinity = false;
  /// Other ranks take part. So it is never pruned, folded, tuned or verified, and runs unless its
  /// outputs are empty. The runner first checks that all ranks' ops and inputs' shapes agree.
  bool collective = false;
};

/// Completes `def` with the name and the parameters that T declares.
template <OpParams T>
OpDef define_op(OpDef def) {
  def.name = T::name;
  T typed{};
  detail::visit_fields(typed, [&]<class Field>(std::string_view key, const Field& field) {
    if constexpr (requires { field.has_value(); }) {
      const auto type = detail::pack(typename Field::value_type{}).index();
      def.params.push_back({std::string(key), detail::pack(field), type, true});
    } else {
      def.params.push_back({std::string(key), detail::pack(field), detail::pack(field).index()});
    }
  });
  return def;
}

}  // namespace runner
