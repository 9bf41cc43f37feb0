#pragma once

#include <cstdint>

#include "runner/ops/rotary.h"
#include "src/base/loop.h"
#include "src/kernels/kernel_defs.h"

namespace runner {

/// A `rotary_embedding` case, as both backends see it.
struct RotaryShape {
  explicit RotaryShape(const Case& problem) {
    const auto op = problem.op.as<ops::RotaryEmbedding>();
    const TensorDesc& output = problem.outputs[0];
    size = output.shape.back();
    pairs = op.rotary_size.value_or(size) / 2;
    interleaved = op.interleaved;
    shares_entries = problem.inputs[1].shape.back() == pairs;
    rows.push(1, {});
    for (const std::int64_t axis : axes_by_stride(output)) {
      if (axis + 1 == std::ssize(output.shape)) continue;
      const auto stride = [&](std::size_t input) {
        return broadcast_stride(problem.inputs[input], axis, output.rank());
      };
      rows.push(output.shape[axis], {stride(0), stride(1), stride(2), output.strides[axis]});
    }
  }

  Loop<4> rows;  ///< Over the input, the cosines, the sines and the output.
  std::int64_t size = 0;
  std::int64_t pairs = 0;
  bool interleaved = false;
  bool shares_entries = false;  ///< The tables have one entry for both elements of a pair.
};

namespace cpu {
void add_rotary_kernel(KernelDefs& defs);
}

namespace cuda {
void add_rotary_kernel(KernelDefs& defs);
}

}  // namespace runner
