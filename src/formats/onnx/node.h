#pragma once

#include <functional>
#include <limits>
#include <map>
#include <string>
#include <string_view>

#include "src/base/format.h"
#include "src/formats/onnx/builder.h"

// What the translation of an ONNX op is given, and the table of translations.
namespace runner::onnx {

inline constexpr double infinity = std::numeric_limits<double>::infinity();

using Integers = std::vector<std::int64_t>;
using Attributes = std::map<std::string, const AttributeProto*, std::less<>>;

struct Node {
  Builder& builder;
  WeightReader& weights;
  const NodeProto& proto;
  std::int64_t opset;
  Terms inputs;
  Attributes attributes;
  std::string name;  ///< With the names of the nodes that it lies in.
  /// Adds the nodes of the graph in an attribute to a builder, and gives that graph's outputs.
  std::function<Terms(Builder&, const char* attribute, const Terms& inputs)> subgraph{};

  /// Throws if the input is left out.
  Term operator[](std::size_t input) const;
  [[nodiscard]] Term optional(std::size_t input) const {
    return input < inputs.size() ? inputs[input] : Term();
  }
  /// The outputs of another ONNX op on these inputs, with this node's attributes.
  [[nodiscard]] Terms as(const std::string& op, Terms others) const;
  [[nodiscard]] bool wants(std::size_t output) const {
    return output < proto.outputs.size() && !proto.outputs[output].empty();
  }

  // Whether an input's elements follow from constants and sizes, or from constants alone. An input
  // that is left out or empty does.
  [[nodiscard]] bool is_known(std::size_t input) const;
  [[nodiscard]] bool is_static(std::size_t input) const;

  // An input's elements. `dims` is as `sizes_in`; the others throw unless the input is static.
  [[nodiscard]] Dims dims(std::size_t input) const { return sizes_in((*this)[input]); }
  [[nodiscard]] Integers integers(std::size_t input) const;
  [[nodiscard]] std::int64_t only_integer(std::size_t input) const;
  [[nodiscard]] std::vector<double> reals(std::size_t input) const;

  // Attributes. One without a default throws if it is missing.
  [[nodiscard]] bool has(std::string_view key) const { return attributes.contains(key); }
  [[nodiscard]] const AttributeProto& attribute(std::string_view key) const;
  [[nodiscard]] std::int64_t integer(std::string_view key,
                                     std::optional<std::int64_t> otherwise = {}) const;
  [[nodiscard]] bool flag(std::string_view key, bool otherwise = false) const {
    return integer(key, otherwise ? 1 : 0) != 0;
  }
  [[nodiscard]] double real(std::string_view key, double otherwise) const;
  /// One of `known`, of which the first is the default.
  [[nodiscard]] std::string word(std::string_view key, const std::vector<std::string>& known) const;
  /// Exactly `count` integers.
  [[nodiscard]] Integers list(std::string_view key, std::size_t count,
                              std::int64_t otherwise) const;
  /// An attribute that later opsets have made an input. Empty if there is neither.
  [[nodiscard]] Dims moved(std::string_view key, std::size_t input) const;
  /// The same for axes of a tensor of this rank, which are counted from the start and must differ.
  [[nodiscard]] Integers axes(std::size_t input, std::int64_t rank) const;
};

/// The outputs, which may be fewer than the op has.
struct Results {
  Results(Term only) : terms{only} {}
  Results(Terms all) : terms(std::move(all)) {}

  Terms terms;
};

/// By the names that `onnx_ops` gives.
using Translations = std::map<std::string, std::function<Results(const Node&)>, std::less<>>;

const Translations& translations();

void add_elementwise_ops(Translations& all);
void add_shape_ops(Translations& all);
void add_indexing_ops(Translations& all);
void add_reduction_ops(Translations& all);
void add_convolution_ops(Translations& all);
void add_resize_ops(Translations& all);
void add_norm_ops(Translations& all);
void add_product_ops(Translations& all);
void add_attention_ops(Translations& all);
void add_contrib_attention_ops(Translations& all);
void add_control_ops(Translations& all);
void add_selection_ops(Translations& all);
void add_pool_ops(Translations& all);
void add_sampling_ops(Translations& all);
void add_recurrent_ops(Translations& all);
void add_signal_ops(Translations& all);
void add_random_ops(Translations& all);
void add_quantised_ops(Translations& all);
void add_contrib_quantised_ops(Translations& all);
void add_loss_ops(Translations& all);

template <class... Values>
[[noreturn]] void unsupported(Pattern<Values...> what, const Values&... values) {
  fail(Code::unsupported, "{} is not supported", text<Values...>(what, values...));
}

}  // namespace runner::onnx
