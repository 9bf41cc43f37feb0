#include "src/context/case_key.h"

#include <bit>

#include "runner/ops/serving.h"
#include "runner/ops/transformer.h"
#include "src/ops/fused/region.h"

namespace runner {
namespace {

void write_param(KeyWriter& key, const ParamValue& value) {
  key.number(value.index());
  std::visit(
      [&]<class T>(const T& held) {
        if constexpr (std::is_same_v<T, double>) {
          key.number(std::bit_cast<std::uint64_t>(held));
        } else if constexpr (std::is_same_v<T, std::string>) {
          key.word(held);
        } else if constexpr (std::is_same_v<T, Dim>) {
          key.number(held.value());
        } else if constexpr (std::is_same_v<T, Dims>) {
          key.number(held.size());
          for (const Dim& dim : held) key.number(dim.value());
        } else if constexpr (std::is_same_v<T, std::vector<std::int64_t>>) {
          key.numbers(held);
        } else if constexpr (!std::is_same_v<T, std::monostate>) {
          key.number(static_cast<std::uint64_t>(held));
        }
      },
      value);
}

/// Stored keys of format 1 have no `softcap`, which is attention's last parameter.
std::span<const Param> keyed_params(const Op& op) {
  const bool is_unset = !op.params.empty() && op.params.back().value.index() == 0 &&
                        op.params.back().name == "softcap" &&
                        (op.name == ops::Attention::name || op.name == ops::PagedAttention::name);
  return {op.params.data(), op.params.size() - (is_unset ? 1 : 0)};
}

}  // namespace

void write_desc(KeyWriter& key, const TensorDesc& desc) {
  key.number(static_cast<std::uint64_t>(desc.dtype)).number(desc.alignment);
  key.numbers(desc.shape).numbers(desc.strides);
}

std::string case_key(const Case& problem) {
  constexpr std::size_t usual_bytes = 256;
  std::string bytes;
  bytes.reserve(usual_bytes);
  KeyWriter key(bytes);
  const std::span<const Param> params = keyed_params(problem.op);
  key.word(problem.op.name).number(params.size());
  for (const Param& param : params) write_param(key, param.value);
  if (problem.op.region) key.word(problem.op.region->text());
  key.number(problem.inputs.size());
  for (const Case::Input& input : problem.inputs) {
    key.number(!input.given ? 0 : input.constant ? 1 : 2);
    if (input.given) write_desc(key, input);
  }
  key.number(problem.outputs.size());
  for (const TensorDesc& output : problem.outputs) write_desc(key, output);
  key.number(problem.tf32 ? 1 : 0).number(problem.deterministic ? 1 : 0);
  key.number(problem.scratch_limit + 1);
  if (problem.gpu == nullptr) {
    key.word("cpu");
  } else {
    key.word(problem.gpu->name).number(problem.gpu->multiprocessors);
  }
  return bytes;
}

}  // namespace runner
