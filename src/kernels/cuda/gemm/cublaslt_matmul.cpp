#include <algorithm>
#include <iterator>

#include "runner/ops/quantized.h"
#include "src/base/buckets.h"
#include "src/cache/key.h"
#include "src/core/layout.h"
#include "src/device/gpu.h"
#include "src/kernels/common/parameters.h"
#include "src/kernels/cuda/gemm/cublaslt_problem.h"
#include "src/kernels/services.h"
#include "src/ops/fused/linear.h"

namespace runner::cuda {
namespace {

using cublas::Gemm;
using cublas::Handle;

struct Ready {
  std::shared_ptr<const Handle> handle;
  Gemm gemm;
  cublasLtMatmulAlgo_t algorithm{};
  std::size_t scratch_bytes = 0;
};

Support supports_fp8(const Case& problem) {
  if (problem.gpu->compute_capability != 90)
    return Support::no("it has scales for each row and column on sm_90 alone");
  return cublas::supports_fp8_operands(problem);
}

Support supports_epilogue(const Case& problem) {
  if (problem.op.region) return Support::no("it interprets no activation steps");
  const auto [activation, gate, norm_eps] = problem.op.as<ops::FusedLinear>();
  if (gate || norm_eps || problem.has(ops::At::scales)) return Support::no("it has no such fusion");
  // cuBLASLt's ReLU may turn a NaN into 0. Its GELU is the tanh form, and too coarse for f32.
  const bool has_it = activation == Activation::gelu_tanh && problem.inputs[0].dtype != DType::f32;
  if (activation != Activation::none && !has_it) return Support::no("it has no such epilogue");
  if (activation != Activation::none && problem.has(3)) {
    return Support::no("it adds a residual only before the activation");
  }
  for (const std::size_t i : {2, 3}) {
    if (problem.has(i) && !is_plain(problem.inputs[i])) return Support::after_copy_of(i);
  }
  return Support::yes();
}

Support supports(const Case& problem) {
  const MatmulShape shape(problem);
  if (shape.k == 0) return Support::no("K is 0");
  if (std::max({shape.rows, shape.columns, shape.k, shape.batch.count}) > INT32_MAX) {
    return Support::no("a size is above 32 bits");
  }
  if (problem.op.name == ops::ScaledLinear::name) return supports_fp8(problem);
  Support epilogue = supports_epilogue(problem);
  if (!epilogue.supported) return epilogue;
  const bool is_linear = !is_matmul(problem);
  if (!cublas::storage_of(shape.k, shape.rows, shape.a_k, shape.a_row) ||
      (is_linear && shape.batch.count > 1)) {
    return Support::after_copy_of(0);
  }
  if (!cublas::storage_of(shape.columns, shape.k, shape.b_column, shape.b_k)) {
    return Support::after_copy_of(1);
  }
  // A copy may merge the batch axes, and then costs less than many cuBLASLt calls.
  constexpr std::int64_t few_calls = 4;
  for (const std::size_t i : {0, 1}) {
    if (shape.batch.count > few_calls * shape.batch.inner_size() &&
        !problem.inputs[i].is_contiguous()) {
      return Support::after_copy_of(i);
    }
  }
  return Support::yes();
}

template <class T>
T setting(const cublasLtMatmulAlgo_t& algorithm, cublasLtMatmulAlgoConfigAttributes_t attribute) {
  T value{};
  std::size_t written = 0;
  cublas::check(stub::cublasLtMatmulAlgoConfigGetAttribute(&algorithm, attribute, &value,
                                                           sizeof value, &written),
                "reading an algorithm");
  return value;
}

std::string name_of(const cublasLtMatmulAlgo_t& algorithm) {
  std::string name = text("algo{}", setting<std::int32_t>(algorithm, CUBLASLT_ALGO_CONFIG_ID));
  const auto add = [&](std::string_view word, std::uint32_t value, std::uint32_t usual) {
    if (value != usual) name += text("_{}{}", word, value);
  };
  add("tile", setting<std::uint32_t>(algorithm, CUBLASLT_ALGO_CONFIG_TILE_ID), 0);
  add("stages", setting<std::uint32_t>(algorithm, CUBLASLT_ALGO_CONFIG_STAGES_ID), 0);
  add("cluster", setting<std::uint16_t>(algorithm, CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID), 0);
  add("split", setting<std::uint32_t>(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM), 1);
  add("swizzle", setting<std::uint32_t>(algorithm, CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING), 0);
  add("option", setting<std::uint32_t>(algorithm, CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION), 0);
  return name;
}

Choice choice_of(const cublasLtMatmulAlgo_t& algorithm) {
  return {name_of(algorithm), {std::begin(algorithm.data), std::end(algorithm.data)}};
}

/// Caches the top answer of cuBLASLt's heuristic, which takes 0.2 ms per query.
struct HeuristicCache {
  SharedCache<std::vector<cublasLtMatmulHeuristicResult_t>> cache;
  Tally tally;
};

/// The heuristic's top answer for the bucket of this many rows, if it also suits the exact GEMM.
std::optional<Choice> bucket_heuristic(const Case& problem, const Handle& handle,
                                       const Gemm& exact) {
  constexpr std::size_t capacity = 8192;
  MatmulShape shape(problem);
  if (shape.batch.count > 1 || shape.a_k != 1 || shape.rows == 1) return std::nullopt;
  // At round sizes the heuristic picks tiles that are up to 15% slower than at their neighbours.
  constexpr std::int64_t exact_rows = 32;
  if (shape.rows > exact_rows) shape.rows = fine_bucket(shape.rows) - 1;
  const Gemm gemm(problem, shape);
  const auto answers = problem.services->resource<HeuristicCache>();
  const auto found = answers->cache.get(gemm.key(), capacity, answers->tally,
                                        [&] { return gemm.heuristics(handle, 1, SIZE_MAX); });
  const auto scratch = found.empty() ? std::nullopt : exact.scratch_bytes(handle, found[0].algo);
  if (!scratch || *scratch > problem.scratch_limit) return std::nullopt;
  return choice_of(found[0].algo);
}

std::vector<Choice> choices(const Case& problem, std::size_t most) {
  const auto handle = problem.services->resource<Handle>();
  const Gemm gemm(problem, MatmulShape(problem));
  std::vector<Choice> found;
  if (auto first = bucket_heuristic(problem, *handle, gemm)) found.push_back(std::move(*first));
  if (found.size() == most) return found;
  for (const auto& result : gemm.heuristics(*handle, most, problem.scratch_limit)) {
    Choice choice = choice_of(result.algo);
    const auto same_name = [&](const Choice& other) { return other.name == choice.name; };
    if (std::none_of(found.begin(), found.end(), same_name)) found.push_back(std::move(choice));
  }
  return found;
}

/// The cuBLASLt kernels that a context has already loaded.
struct Loaded {
  SharedCache<bool> cache;
  Tally tally;
};

/// The driver loads a cuBLASLt kernel at its first launch, which then stalls and allocates.
/// Capturing a launch that never runs loads the kernel now, and needs no real memory.
void load(const Case& problem, const Choice& choice, const Ready& ready) {
  constexpr std::size_t capacity = 8192;
  // Clearing scratch would need a real address even in a capture.
  if (ready.scratch_bytes > 0 || !problem.services->may_capture) return;
  std::string key(ready.gemm.kind());
  KeyWriter(key).word(choice.name).number(problem.has(ops::At::residual) ? 1 : 0);
  const auto loaded = problem.services->resource<Loaded>();
  loaded->cache.get(key, capacity, loaded->tally, [&] {
    // The addresses differ, since a GEMM whose output is its residual uses another kernel.
    const auto fake_address = [](std::size_t i) { return reinterpret_cast<void*>((i + 1) << 40U); };
    std::vector<const void*> inputs(problem.inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i)
      inputs[i] = problem.has(i) ? fake_address(i) : nullptr;
    void* const output = fake_address(inputs.size());
    const Arguments arguments{problem, choice, inputs, {&output, 1}, nullptr, nullptr, {}, false};
    try {
      gpu::capture([&](Stream stream) {
        ready.gemm.first_call().launch(*ready.handle, ready.algorithm, arguments, 0, stream);
      });
    } catch (const Error&) {
      // A capture fails if, say, another thread synchronises the device meanwhile. The first launch
      // then loads the kernel.
      gpu::raise_if_sticky("loading a kernel");
    }
    return true;
  });
}

Prepared prepare(const Case& problem, const Choice& choice) {
  Ready ready{problem.services->resource<Handle>(), Gemm(problem, MatmulShape(problem))};
  std::optional<std::size_t> scratch_bytes;
  if (choice.data.size() == std::size(ready.algorithm.data)) {
    std::copy(choice.data.begin(), choice.data.end(), ready.algorithm.data);
    scratch_bytes = ready.gemm.scratch_bytes(*ready.handle, ready.algorithm);
  }
  if (!scratch_bytes) fail(Code::unsupported, "cuBLASLt declines {}", choice.name);
  ready.scratch_bytes = *scratch_bytes;
  load(problem, choice, ready);
  return Prepared::of(std::move(ready), *scratch_bytes);
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& [handle, gemm, algorithm, scratch_bytes] = arguments.data<Ready>();
  gemm.launch(*handle, algorithm, arguments, scratch_bytes, stream);
}

}  // namespace

void add_cublaslt_kernels(KernelDefs& defs) {
  for (const auto op : {ops::Linear::name, ops::FusedLinear::name, ops::Matmul::name,
                        ops::FusedMatmul::name, ops::ScaledLinear::name}) {
    defs.push_back({.name = "cublaslt.matmul",
                    .op = std::string(op),
                    .priority = 10,
                    .supports = supports,
                    .choices = choices,
                    .prepare = prepare,
                    .launch = launch,
                    .version = [] { return library_info(Library::cublaslt).version; }});
  }
}

}  // namespace runner::cuda
