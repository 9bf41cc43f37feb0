#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "src/base/arithmetic.h"
#include "src/device/cuda/check.h"
#include "src/kernels/common/parameters.h"
#include "src/kernels/cuda/primitives/device.cuh"
#include "src/kernels/cuda/primitives/kernel_limits.h"

// Host-side helpers for our own kernels. Each kernel takes one struct of parameters. `prepare`
// fills in its sizes, and each launch binds the addresses.
namespace runner::cuda {

/// On sm_90, cuda.matvec takes unquantised 16-bit GEMMs of up to this many rows, and
/// cuda.gemm_narrow only larger ones. Timed alone, the split-K GEMM wins a few of the GEMV's cases,
/// but a model step that mixes the two kernels is up to a quarter slower.
inline constexpr int max_matvec_rows = 6;

template <class Params>
struct Launcher {
  void (*kernel)(Params) = nullptr;
  unsigned blocks = 1;
  dim3 threads;
  std::size_t shared_bytes = 0;
  Params params{};
  int cluster = 1;  ///< The blocks in a thread-block cluster.
  /// Gives shared memory all that the L1 cache can spare. Kernels share an SM only if they agree on
  /// that split.
  bool prefers_shared = false;

  /// Loads the kernel now, so that its first launch does not. Declines a launch that the GPU is too
  /// small for.
  void load() const {
    load_kernel(address(), shared_bytes);
    if (cluster > 1 && cluster > largest_cluster(address(), threads, shared_bytes))
      fail(Code::unsupported, "this GPU has no room for a cluster of {} blocks", cluster);
  }

  void launch(Params bound, bool dependent, Stream stream) const {
    cudaLaunchAttribute attributes[3]{};
    unsigned count = 0;
    if (cluster > 1) {
      attributes[count].id = cudaLaunchAttributeClusterDimension;
      attributes[count++].val.clusterDim = {static_cast<unsigned>(cluster), 1, 1};
    }
    if (prefers_shared) {
      attributes[count].id = cudaLaunchAttributePreferredSharedMemoryCarveout;
      attributes[count++].val.sharedMemCarveout = cudaSharedmemCarveoutMaxShared;
    }
    if (dependent) {
      attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
      attributes[count++].val.programmaticStreamSerializationAllowed = 1;
    }
    const cudaLaunchConfig_t config{blocks, threads, shared_bytes, stream, attributes, count};
    void* arguments[] = {&bound};
    gpu::check(cudaLaunchKernelExC(&config, address(), arguments), "launching a kernel");
  }

  [[nodiscard]] const void* address() const { return reinterpret_cast<const void*>(kernel); }
};

template <class Params>
Prepared prepared_launch(const Launcher<Params>& launcher, std::size_t scratch_bytes = 0) {
  launcher.load();
  return Prepared::of(launcher, scratch_bytes);
}

/// Completes `def` for a kernel whose `prepare` gives a Launcher<Params>, and whose Params have
/// `bind(const Arguments&)` to take the addresses.
template <class Params>
KernelDef own_kernel(std::string name, std::string_view op, KernelDef def) {
  def.name = std::move(name);
  def.op = op;
  def.dependent_launch = true;
  def.launch = [](const Arguments& arguments, Stream stream) {
    const auto& launcher = arguments.data<Launcher<Params>>();
    Params params = launcher.params;
    params.bind(arguments);
    launcher.launch(params, arguments.dependent, stream);
  };
  return def;
}

/// How a kernel with a block for each row, such as a norm, hands over to the GEMM after it.
struct Handover {
  Handover(const GpuInfo& gpu, int64_t rows)
      : is_early(rows <= gpu.multiprocessors), takes_most_sms(2 * rows > gpu.multiprocessors) {}

  /// So short a kernel would leave the GEMM too little time to prefetch its weights, so it releases
  /// the GEMM before its own predecessor has ended.
  bool is_early;
  /// Both kernels then need `prefers_shared`, or the rows' blocks would keep the GEMM's off.
  bool takes_most_sms;
};

/// The grid size for a kernel with a grid-stride loop, which covers any number of items.
inline unsigned blocks_for(int64_t items, int64_t per_block) {
  return static_cast<unsigned>(std::clamp<int64_t>(divide_up(items, per_block), 1, INT32_MAX));
}

/// Calls `visit` with a value of the C++ type for f32, f16 or bf16.
template <class Visitor>
auto with_float_type(DType dtype, const Visitor& visit) {
  if (dtype == DType::f16) return visit(__half{});
  if (dtype == DType::bf16) return visit(__nv_bfloat16{});
  return visit(float{});
}

/// Calls `visit` with a value of the C++ type for f16 or bf16.
template <class Visitor>
auto with_half_type(DType dtype, const Visitor& visit) {
  return dtype == DType::f16 ? visit(__half{}) : visit(__nv_bfloat16{});
}

/// Whether the last axis is made of whole, aligned 16-byte vectors in every row.
inline bool has_vector_rows(const TensorDesc& desc) {
  const auto width = static_cast<int64_t>(vector_bytes / size_of(desc.dtype));
  if (desc.rank() == 0 || desc.alignment < vector_bytes || desc.strides.back() != 1) return false;
  for (std::size_t axis = 0; axis + 1 < desc.rank(); ++axis) {
    if (desc.strides[axis] % width != 0) return false;
  }
  return desc.shape.back() % width == 0;
}

inline Indices indices(const Arguments& arguments, std::size_t input) {
  if (!arguments.problem.has(input)) return {};
  return {arguments.inputs[input], arguments.problem.inputs[input].dtype == DType::i64};
}

/// Choices named `word` and a number, with `first` before the `others`.
inline std::vector<Choice> numbered_choices(std::string_view word, int64_t first,
                                            const std::vector<int64_t>& others) {
  std::vector<Choice> choices{{text("{}{}", word, first), {first}}};
  for (const int64_t number : others) {
    const Choice choice{text("{}{}", word, number), {number}};
    if (std::find(choices.begin(), choices.end(), choice) == choices.end())
      choices.push_back(choice);
  }
  return choices;
}

/// Rejects a choice that is not in `known`, as one from the disk cache may be.
inline void require_among(const std::vector<Choice>& known, const Choice& choice) {
  if (std::find(known.begin(), known.end(), choice) == known.end()) {
    fail(Code::unsupported, "the choice {} is not this kernel's", choice.name);
  }
}

/// Returns the number in a numbered choice. It is checked, since it may come from the disk cache.
inline int number_in(const Choice& choice, int64_t most) {
  if (choice.data.size() != 1 || choice.data[0] < 1 || choice.data[0] > most) {
    fail(Code::unsupported, "the choice {} is not this kernel's", choice.name);
  }
  return static_cast<int>(choice.data[0]);
}

}  // namespace runner::cuda
