#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "runner/tensor.h"
#include "src/base/mapped_file.h"
#include "src/formats/onnx/proto.h"

namespace runner::onnx {

/// Throws for a type that DType lacks, by ONNX's name for it.
DType dtype_from(std::int64_t type);

/// A stored tensor. Its bytes may lie unaligned in a mapped file.
struct Weight {
  TensorDesc desc;
  Tensor bytes;
};

/// Where the external data of the model at `model` lies. Throws unless that is in its folder.
std::filesystem::path data_file(const std::filesystem::path& model, const std::string& location);

/// Reads a model's tensors. They are valid while this and the model's own bytes are.
class WeightReader {
 public:
  explicit WeightReader(std::filesystem::path model) : model_(std::move(model)) {}

  Weight read(const TensorProto& proto);

 private:
  std::string_view external_bytes(const TensorProto& proto, std::size_t count);

  std::filesystem::path model_;
  std::map<std::string, MappedFile> files_;
};

}  // namespace runner::onnx
