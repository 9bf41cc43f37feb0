#pragma once

#include <map>
#include <string>
#include <vector>

#include "models/quantized/stored_weight.h"
#include "models/shard.h"
#include "runner/ops_runner.h"

namespace runner::models {

/// Brings stored values into the layout of `dequantize`, on the context's device.
class Repacker {
 public:
  explicit Repacker(Context context) : context_(std::move(context)) {}

  /// u8 [rows, bytes]. Unless `order` is empty, it has the place in `columns` of each column of the
  /// result. Values that are in that layout already stay in their file.
  Tensor operator()(const StoredWeight& weight, Share rows, Share columns,
                    const std::vector<std::int32_t>& order);

 private:
  Context context_;
  /// A model has many weights, but few shapes.
  std::map<std::string, OpsRunner> runners_;
};

}  // namespace runner::models
