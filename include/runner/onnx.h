#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "runner/context.h"
#include "runner/export.h"
#include "runner/graph.h"

// ONNX files. docs/guides/onnx.md says what can be read.
namespace runner {

/// Reads a model, and copies its weights to the context's device. Ports and nodes keep their names.
/// A `dtype` converts it as in `load_graph`. If ops are missing, one error lists them all.
RUNNER_API Graph load_onnx(const Context& context, const std::filesystem::path& path,
                           std::optional<DType> dtype = {});

/// The files of external data that a model refers to.
RUNNER_API std::vector<std::filesystem::path> onnx_data_files(const std::filesystem::path& path);

/// The ops that `load_onnx` knows, sorted. One outside the default domain has that before a dot.
RUNNER_API std::vector<std::string> onnx_ops();

}  // namespace runner
