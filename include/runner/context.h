#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "runner/device.h"
#include "runner/export.h"
#include "runner/options.h"
#include "runner/statistics.h"
#include "runner/tensor.h"

/// Raised whenever a public struct changes its layout. Each plugin carries the value that it was
/// compiled with, and `load_plugin` refuses one that has to be compiled again.
// NOLINTNEXTLINE(misc-definitions-in-headers): weak, so that every binary may define it.
extern "C" RUNNER_API __attribute__((weak)) const int opsrunner_abi_version = 2;

namespace runner {

struct OpDef;
struct KernelDef;

namespace detail {
struct ContextState;
}

/// A device, the settings, the known ops and kernels, and what runners share. Copies refer to the
/// same context, and every method may be called from any thread.
class RUNNER_API Context {
 public:
  Context();
  /// Reads the environment, this once.
  explicit Context(const Options& options);

  [[nodiscard]] Device device() const;
  /// As they stand after the settings file and the environment.
  [[nodiscard]] const Options& options() const;

  /// Contiguous tensors on this context's device, from its allocator.
  [[nodiscard]] Tensor empty(DType dtype, const Shape& shape) const;
  [[nodiscard]] Tensor zeros(DType dtype, const Shape& shape) const;
  /// Memory for any descriptor, such as one of `Plan::outputs()`.
  [[nodiscard]] Tensor empty(const TensorDesc& desc) const;
  /// `bytes` of u8, fit for a workspace.
  [[nodiscard]] Tensor allocate(std::size_t bytes) const;
  /// `tensor` itself if it is on this device and has `dtype`; otherwise a finished copy.
  [[nodiscard]] Tensor to_device(const Tensor& tensor,
                                 std::optional<DType> dtype = std::nullopt) const;

  /// A non-blocking stream, for programs that include no CUDA header. Null on the CPU.
  [[nodiscard]] std::shared_ptr<CUstream_st> create_stream() const;
  void synchronize(Stream stream = nullptr) const;
  /// Makes later work on `stream` wait for what is on `other` so far. The host does not wait.
  void wait_stream(Stream stream, Stream other) const;

  /// A user's op or kernel needs a prefixed name, such as "acme.swish". Runners see what was
  /// registered before they were made.
  void register_op(OpDef def);
  void register_kernel(KernelDef def);
  /// Loads a library that defines `extern "C" void opsrunner_register(runner::Context&)`, and
  /// calls that. The library stays loaded.
  void load_plugin(const std::filesystem::path& library);
  /// The ops, and the kernels for this device, that graphs can use.
  [[nodiscard]] std::vector<OpDef> ops() const;
  [[nodiscard]] std::vector<KernelDef> kernels() const;

  [[nodiscard]] Statistics statistics() const;
  void reset_statistics();
  /// The bytes of this context's tensors that are still alive: weights, caches and workspaces.
  /// Another thread may poll it to show how far a model has loaded.
  [[nodiscard]] std::size_t allocated_bytes() const;

 private:
  friend struct detail::ContextState;
  Context(std::shared_ptr<detail::ContextState> state, std::nullptr_t /*tag*/)
      : state_(std::move(state)) {}
  std::shared_ptr<detail::ContextState> state_;
};

}  // namespace runner
