#include "models/quantized/repacker.h"

#include "runner/ops.h"
#include "src/base/format.h"

namespace runner::models {
namespace {

using Packing = StoredWeight::Packing;
using std::int64_t;

Tensor bytes_of(const Tensor& tensor, const Shape& shape, int64_t offset = 0) {
  TensorDesc desc(DType::u8, shape);
  desc.alignment = 1;
  return tensor.view(desc, offset);
}

bool is_unsigned_int8(const StoredWeight& weight) {
  return weight.bits == 8 && weight.values.dtype() == DType::i32;
}

Graph repacking(const StoredWeight& weight, Share rows, Share columns, bool has_order) {
  Graph graph("repack");
  Value codes = graph.input("bytes", DType::u8, {static_cast<int64_t>(weight.values.bytes())});
  int added = 0;
  const auto add = [&](const Op& op, const std::vector<Operand>& operands) {
    return graph.add(op, operands, text("step_{}", ++added));
  };
  const auto apply = [&](const Op& op) { codes = add(op, {codes}); };

  const bool splits = weight.bits == 4 && (weight.packing == Packing::awq || has_order ||
                                           columns.count != weight.columns());
  const int64_t in_byte = weight.bits == 4 && !splits ? 2 : 1;
  if (splits) {
    apply(ops::Unsqueeze{1});
    codes = add(ops::Concat{1},
                {add(ops::BitwiseAnd{}, {codes, 15}), add(ops::BitwiseRightShift{}, {codes, 4})});
  }
  if (weight.packing == Packing::awq) {
    apply(ops::Reshape{{weight.columns(), -1, 2, 4}});
    apply(ops::Permute{{1, 3, 2, 0}});
  } else if (weight.packing == Packing::gptq) {
    apply(ops::Reshape{{weight.values.shape()[0], weight.rows(), -1}});
    apply(ops::Permute{{1, 0, 2}});
  }
  apply(ops::Reshape{{weight.rows(), -1}});
  apply(ops::Narrow{0, rows.first, rows.count});
  apply(ops::Narrow{1, columns.first, columns.count / in_byte});
  if (has_order)
    codes = add(ops::IndexSelect{1}, {codes, graph.input("order", DType::i32, {columns.count})});
  if (splits) {
    apply(ops::Reshape{{rows.count, -1, 2}});
    const Value high = add(ops::BitwiseLeftShift{}, {add(ops::Select{2, 1}, {codes}), 4});
    codes = add(ops::BitwiseOr{}, {add(ops::Select{2, 0}, {codes}), high});
  }
  if (is_unsigned_int8(weight)) codes = add(ops::BitwiseXor{}, {codes, 128});
  graph.output("values", add(ops::Contiguous{}, {codes}));
  return graph;
}

}  // namespace

Tensor Repacker::operator()(const StoredWeight& weight, Share rows, Share columns,
                            const std::vector<std::int32_t>& order) {
  const auto bytes = static_cast<int64_t>(weight.values.bytes());
  const int64_t row_bytes = columns.count * weight.bits / 8;
  const bool has_rows = weight.packing == Packing::rows || weight.packing == Packing::mxfp4;
  if (has_rows && order.empty() && !is_unsigned_int8(weight) && row_bytes * weight.rows() == bytes)
    return bytes_of(weight.values, {rows.count, row_bytes}, rows.first * row_bytes);

  const std::string key =
      text("{} {} {} {} {} {} {} {}", weight.values.desc(), weight.shape, weight.bits, rows.first,
           rows.count, columns.first, columns.count, order.size());
  if (!runners_.contains(key))
    runners_.try_emplace(key, context_, repacking(weight, rows, columns, !order.empty()));
  TensorList inputs{context_.to_device(bytes_of(weight.values, {bytes}))};
  if (!order.empty()) inputs.push_back(context_.to_device(Tensor::from({columns.count}, order)));
  return runners_.at(key).run(inputs)[0];
}

}  // namespace runner::models
