#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "runner/device.h"
#include "runner/fault.h"
#include "runner/op.h"
#include "runner/shape.h"

namespace runner {

namespace detail {
struct KernelServices;
}

/// One op at one set of descriptors. Equal nodes share a case, so it holds no node's identity.
struct Case {
  struct Input : TensorDesc {
    bool given = false;     ///< False for an optional one that was left out.
    bool constant = false;  ///< No kernel of the plan writes it.
  };

  Op op;  ///< Every Dim in it is static.
  std::vector<Input> inputs;
  /// Dense, in the op's `axis_order`, and not all empty. One that is written in place has its
  /// input's descriptor.
  std::vector<TensorDesc> outputs;
  const GpuInfo* gpu = nullptr;  ///< Null on the CPU.
  bool tf32 = false;
  bool deterministic = false;  ///< Only choices that give the same bits on every run.
  std::size_t scratch_limit = SIZE_MAX;
  detail::KernelServices* services = nullptr;  ///< For the built-in kernels.

  [[nodiscard]] bool has(std::size_t index) const {
    return index < inputs.size() && inputs[index].given;
  }
};

/// A kernel's answer to a case.
struct Support {
  bool supported = true;
  std::string reason{};
  /// It would take the case if this input were dense and aligned. The runner then copies it: in
  /// each run, or once for the context if it is a constant.
  std::optional<std::size_t> copy_input{};
  /// The copy's axes in memory, outermost first. Row-major if empty.
  Shape copy_order{};
  /// It can, but kernels that are not reluctant come first, whatever their priority.
  bool reluctant = false;

  static Support yes() { return {}; }
  static Support reluctantly() { return {.reluctant = true}; }
  static Support no(std::string why) { return {false, std::move(why)}; }
  static Support after_copy_of(std::size_t input, const Shape& order = {}) {
    return {false, "an input's strides or alignment do not suit it", input, order};
  }
};

/// A tiling or a library's algorithm. Plain data, which caches store and users can force by name.
struct Choice {
  std::string name = "default";
  std::vector<std::int64_t> data{};

  friend bool operator==(const Choice&, const Choice&) = default;
};

struct Prepared {
  std::size_t scratch_bytes = 0;
  /// Whatever `launch` needs. Shared by threads and plans, so it must not change.
  std::shared_ptr<const void> data{};
  /// How much of `data` the GUARD probe watches for changes.
  std::size_t data_bytes = 0;

  template <class T>
  static Prepared of(T launch_data, std::size_t scratch = 0) {
    return {scratch, std::make_shared<const T>(std::move(launch_data)), sizeof(T)};
  }
};

/// What a launch is given.
struct Arguments {
  const Case& problem;
  const Choice& choice;
  std::span<const void* const> inputs;  ///< Null for one that was left out.
  std::span<void* const> outputs;
  void* scratch;  ///< Aligned to 256 bytes, and uninitialised.
  const void* prepared;
  FaultSink fault;
  /// Launch with programmatic stream serialisation. Only for kernels that set `dependent_launch`.
  bool dependent;
  /// Only for kernels that set `marks_non_finite`, and null unless OVERFLOW is on.
  std::uint32_t* non_finite = nullptr;

  template <class T>
  [[nodiscard]] const T* input(std::size_t index) const {
    return index < inputs.size() ? static_cast<const T*>(inputs[index]) : nullptr;
  }
  template <class T>
  [[nodiscard]] T* output(std::size_t index) const {
    return static_cast<T*>(outputs[index]);
  }
  template <class T>
  [[nodiscard]] const T& data() const {
    return *static_cast<const T*>(prepared);
  }
};

/// One way to compute an op on one backend. Beside the names, only `launch` is required.
/// Its functions may be called from many threads at once, and report errors by throwing.
struct KernelDef {
  std::string name{};
  std::string op{};
  Backend backend = Backend::cuda;
  /// The highest that supports a case gets it. Built-in kernels stay below the default.
  int priority = 100;

  /// If unset, the kernel takes every case, and gets contiguous, aligned tensors.
  std::function<Support(const Case&)> supports{};
  /// Up to `most` candidates, the likeliest to be fastest first. None declines the case.
  std::function<std::vector<Choice>(const Case&, std::size_t most)> choices{};
  std::function<Prepared(const Case&, const Choice&)> prepare{};
  /// Enqueues the work. It must not allocate or wait.
  std::function<void(const Arguments&, Stream)> launch{};
  /// Words for what `launch` reported to `Arguments::fault`.
  std::function<std::string(const Case&, std::int64_t value, std::uint8_t code)> describe_fault{};
  /// Choices on disk are used only while this stays the same, such as a library's version.
  std::function<std::string()> version{};

  bool capturable = true;
  bool deterministic = true;
  /// An output may lie exactly over an input of the same layout and element size.
  bool in_place = false;
  /// It waits for the kernel before it (griddepcontrol.wait) before it touches any memory but
  /// constants, so it may start early. It must not end without having waited.
  bool dependent_launch = false;
  /// It is slow, and only there so that every case runs. A plan says why a node has landed on it.
  bool fallback = false;
  /// It sets `*Arguments::non_finite` to 1 if it stores an Inf or a NaN, and may set it needlessly.
  /// OVERFLOW then reads the kernel's results only once that has happened.
  bool marks_non_finite = false;
};

}  // namespace runner
