#include "src/kernels/common/serving.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <mutex>
#include <span>

#include "src/kernels/common/sampling.h"
#include "src/kernels/cpu/cpu.h"

namespace runner::cpu {
namespace {

void paged_kv_write(const Arguments& arguments, Stream /*stream*/) {
  const auto& inputs = arguments.problem.inputs;
  const std::int64_t page_size = inputs[0].shape[1];
  for (std::int64_t token = 0; token < inputs[4].shape[0]; ++token) {
    const std::int64_t slot = integer(arguments, 4, token * inputs[4].strides[0]);
    if (slot < 0 || slot >= inputs[0].shape[0] * page_size) {
      if (slot != -1) arguments.fault.report(slot);
      continue;
    }
    for (const std::size_t i : {0, 1}) {
      const Strides& to = inputs[i].strides;
      const TensorDesc& fresh = inputs[i + 2];
      for (std::int64_t head = 0; head < fresh.shape[1]; ++head) {
        const std::int64_t first =
            slot / page_size * to[0] + slot % page_size * to[1] + head * to[2];
        const std::int64_t from = token * fresh.strides[0] + head * fresh.strides[1];
        if (fresh.dtype == inputs[i].dtype) {
          copy_elements(arguments.outputs[i], first, to[3], arguments.inputs[i + 2], from,
                        fresh.strides[2], fresh.shape[2], size_of(fresh.dtype));
          continue;
        }
        for (std::int64_t e = 0; e < fresh.shape[2]; ++e) {
          const auto value = load_element<float>(arguments.inputs[i + 2], fresh.dtype,
                                                 from + e * fresh.strides[2]);
          store_element(arguments.outputs[i], inputs[i].dtype, first + e * to[3], value);
        }
      }
    }
  }
}

template <class Number>
Number setting(const Arguments& arguments, sampling::Input input, std::int64_t row,
               Number otherwise) {
  if (!arguments.problem.has(input)) return otherwise;
  const TensorDesc& desc = arguments.problem.inputs[input];
  return load_element<Number>(arguments.inputs[input], desc.dtype,
                              row * broadcast_stride(desc, 0, 1));
}

/// The smallest logit that top-k and then top-p keep. `sorted` is a scratch copy of the logits.
float min_kept(std::span<float> sorted, float temperature, std::int64_t top_k, float top_p) {
  const bool cuts = top_k > 0 && top_k < std::ssize(sorted);
  if (!cuts && top_p >= 1) return -INFINITY;
  std::ranges::sort(sorted, std::greater{});
  const float kth = cuts ? sorted[top_k - 1] : -INFINITY;
  if (top_p >= 1) return kth;
  const auto weight = [&](float logit) -> double {
    return logit >= kth && std::isfinite(logit) ? std::exp((logit - sorted[0]) / temperature) : 0;
  };
  double total = 0;
  for (const float logit : sorted) total += weight(logit);
  double mass = 0;
  for (const float logit : sorted) {
    mass += weight(logit);
    if (mass >= top_p * total) return logit;
  }
  return kth;
}

std::int64_t sample_row(const Arguments& arguments, std::int64_t row, float* scratch,
                        std::mutex& reporting) {
  const TensorDesc& desc = arguments.problem.inputs[sampling::logits];
  const std::int64_t count = desc.shape[1];
  const float* logits =
      floats(arguments, sampling::logits, row * desc.strides[0], desc.strides[1], count, scratch);
  std::int64_t best = 0;
  for (std::int64_t i = 1; i < count && !std::isnan(logits[best]); ++i) {
    if (std::isnan(logits[i]) || logits[i] > logits[best]) best = i;
  }
  const float greatest = logits[best];
  const float temperature = setting(arguments, sampling::temperature, row, 1.F);
  const float top_p = setting(arguments, sampling::top_p, row, 1.F);
  if (temperature <= 0 && std::isfinite(greatest)) return best;
  if (std::isnan(temperature) || std::isnan(top_p) || !std::isfinite(greatest)) {
    const std::scoped_lock lock(reporting);
    arguments.fault.report(row,
                           std::isfinite(greatest) ? sampling::bad_setting : sampling::bad_logits);
    return best;
  }

  const std::span sorted(scratch + count, count);
  std::copy_n(logits, count, sorted.begin());
  const auto whole = [&](sampling::Input input) {
    return setting<std::int64_t>(arguments, input, row, 0);
  };
  const float least = min_kept(sorted, temperature, whole(sampling::top_k), top_p);
  const std::uint64_t seed = whole(sampling::seed);
  const std::uint64_t position = whole(sampling::position);
  float best_score = -INFINITY;
  for (std::int64_t i = 0; i < count; ++i) {
    if (logits[i] < least || std::isinf(logits[i])) continue;
    const sampling::Bits bits = sampling::random_bits(seed, position, i / sampling::quad);
    const float score =
        (logits[i] - greatest) / temperature + sampling::gumbel(bits[i % sampling::quad]);
    if (score > best_score) {
      best_score = score;
      best = i;
    }
  }
  return best;
}

Prepared prepare_sample(const Case& problem, const Choice& /*choice*/) {
  return {worker_scratch(2 * problem.inputs[0].shape[1])};
}

void sample(const Arguments& arguments, Stream /*stream*/) {
  const Shape& shape = arguments.problem.inputs[0].shape;
  std::mutex reporting;
  for_each(arguments, shape[0], 64 * shape[1], [&](std::int64_t row, int worker) {
    arguments.output<std::int64_t>(0)[row] =
        sample_row(arguments, row, worker_part(arguments.scratch, 2 * shape[1], worker), reporting);
  });
}

}  // namespace

void add_serving_kernels(KernelDefs& defs) {
  defs.push_back(reference(ops::PagedKvWrite::name,
                           {.launch = paged_kv_write, .describe_fault = describe_slot_fault}));
  defs.push_back(reference(
      ops::Sample::name,
      {.prepare = prepare_sample, .launch = sample, .describe_fault = describe_sample_fault}));
}

}  // namespace runner::cpu
