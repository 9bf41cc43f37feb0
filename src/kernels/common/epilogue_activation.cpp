#include "src/kernels/common/epilogue_activation.h"

#include "src/base/elements.h"
#include "src/ops/fused/convolution.h"

namespace runner {
namespace {

EpilogueActivation named_activation(const ops::FusedConv& op) {
  using Kind = EpilogueActivation::Kind;
  switch (op.activation) {
    case Activation::none:
      return {};
    case Activation::relu:
      return {Kind::clamp, 0};
    case Activation::hardswish:
      return {Kind::hardswish};
    case Activation::silu:
      return {Kind::silu};
    case Activation::gelu:
      return {Kind::gelu};
    case Activation::gelu_tanh:
      return {Kind::gelu_tanh};
    case Activation::clamp:
      break;
  }
  return {Kind::clamp, narrow_to_float(op.low), narrow_to_float(op.high)};
}

}  // namespace

EpilogueActivation EpilogueActivation::of(const Op& op) {
  // A fused GEMM's activation is read in the same way as a convolution's.
  EpilogueActivation activation = named_activation(op.as<ops::FusedConv>());
  if (op.region) activation.then = ActivationSteps::of(*op.region).value();
  return activation;
}

}  // namespace runner
