#pragma once

#include "src/formats/onnx/node.h"

// Between [batch, tokens, heads * size] and [batch, heads, tokens, size].
namespace runner::onnx {

inline Term split_heads(const Term& x, const Dim& heads) {
  return transpose(reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}), 1, 2);
}

inline Term join_heads(const Term& x) {
  return reshape(transpose(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

}  // namespace runner::onnx
