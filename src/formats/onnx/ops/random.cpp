// Random numbers. They follow from the node's seed or name, and inside a loop from the step.
#include <bit>

#include "runner/ops.h"
#include "src/base/fnv.h"
#include "src/formats/onnx/node.h"

namespace runner::onnx {
namespace {

template <class Distribution>
Term drawn(const Node& node, const Dims& shape) {
  const auto seed = static_cast<std::int64_t>(
      node.has("seed") ? std::bit_cast<std::uint32_t>(static_cast<float>(node.real("seed", 0)))
                       : fnv_hash(node.name) >> 32U);
  const Term step = node.builder.step();
  const Term own = node.builder.integer(seed);
  return emit(Distribution{shape}, {step ? own + step * (std::int64_t{1} << 32) : own});
}

DType dtype_of(const Node& node, DType otherwise) {
  return node.has("dtype") ? dtype_from(node.integer("dtype")) : otherwise;
}

Dims shape_of(const Node& node) {
  return node.optional(0) ? node[0].shape() : node.moved("shape", 0);
}

Term in_its_type(const Node& node, const Term& x) {
  return cast(x, dtype_of(node, node.optional(0) ? node[0].dtype() : DType::f32));
}

Term normal(const Node& node) {
  return in_its_type(
      node, drawn<ops::Randn>(node, shape_of(node)) * node.real("scale", 1) + node.real("mean", 0));
}

Term uniform(const Node& node) {
  const double low = node.real("low", 0);
  return in_its_type(node,
                     drawn<ops::Rand>(node, shape_of(node)) * (node.real("high", 1) - low) + low);
}

Term multinomial(const Node& node) {
  const Term sums = emit(ops::Cumsum{1}, {emit(ops::Softmax{1}, {cast(node[0], DType::f32)})});
  const Term draws = drawn<ops::Rand>(node, {sums.dim(0), node.integer("sample_size", 1)});
  const Term places =
      emit(ops::Searchsorted{true}, {sums, draws * narrow(sums, 1, sums.dim(1) - 1, 1)});
  return cast(emit("minimum", {places, node.builder.integer(sums.dim(1) - 1)}),
              dtype_of(node, DType::i32));
}

}  // namespace

void add_random_ops(Translations& all) {
  all["RandomNormal"] = all["RandomNormalLike"] = normal;
  all["RandomUniform"] = all["RandomUniformLike"] = uniform;
  all["Bernoulli"] = [](const Node& n) {
    return in_its_type(n, emit("lt", {drawn<ops::Rand>(n, n[0].shape()), n[0]}));
  };
  all["Multinomial"] = multinomial;
}

}  // namespace runner::onnx
