#pragma once

#include <cfloat>

#include "src/kernels/cuda/attention/attention.cuh"
#include "src/kernels/cuda/primitives/mma.cuh"
#include "src/kernels/cuda/primitives/prefetch.cuh"

// What the two tensor-core attention kernels share: addressing the KV cache, the online softmax,
// and their host interfaces.
namespace runner::cuda::flash {

inline constexpr int vector_elements = 8;

/// Stands in for a key or a value that must not be read, so that the loads need no predicate.
static __device__ uint4 zero_row[256 / vector_elements];

/// The addresses of a key and its value. One lane computes them for each key, and the lanes that
/// load it get them by shuffle, so that pages of any size cost the same.
struct KvPointers {
  const uint4* key;
  const uint4* value;
};

template <class T>
__device__ T* from_lane(T* own, int lane) {
  return reinterpret_cast<T*>(__shfl_sync(all_lanes, reinterpret_cast<std::uintptr_t>(own), lane));
}

/// Locates the keys and values of one sequence and KV head. It has no branches, since with so few
/// warps nothing hides their latency.
class KvLocator {
 public:
  __device__ KvLocator(const AttentionParams& p, int item, int kv_head, int first_key)
      : p_(p),
        keys_(first_row(p.key, item, kv_head, first_key)),
        values_(first_row(p.value, item, kv_head, first_key)),
        table_(p.block_table.address(item)) {}

  [[nodiscard]] __device__ int2 fetch_page(int slot, int end) const {
    return p_.block_table.fetch(table_ + p_.by_page.divide(slot) * p_.block_table.strides[1],
                                p_.paged & (slot < end), 0);
  }

  /// The same before the PDL wait, where it may be anything. It must not stay in the L1 cache.
  [[nodiscard]] __device__ int2 peek_page(int slot) const {
    const volatile int* entry = table_ + p_.by_page.divide(slot) * p_.block_table.strides[1];
    return {*entry, 0};
  }

  /// Points at `zero_row` for slots from `end` on, and for a page that does not exist.
  __device__ KvPointers place(int2 page, int slot, int end) {
    const bool exists = (page.y == 0) & (static_cast<unsigned>(page.x) < p_.pages + 0U);
    if ((slot < end) & !exists) bad_slot_ = slot;
    const unsigned in_page = slot - p_.by_page.divide(slot) * p_.page_size;
    const uint4* key = after(after(keys_, page.x, p_.key.item), in_page, p_.key.token);
    const uint4* value = after(after(values_, page.x, p_.value.item), in_page, p_.value.token);
    const bool real = (slot < end) & exists;
    return {real ? key : zero_row, real ? value : zero_row};
  }

  /// For an unpaged cache, where the address is cheap enough for every lane to compute.
  [[nodiscard]] __device__ KvPointers dense_place(int slot) const {
    return {after(keys_, slot, p_.key.token), after(values_, slot, p_.value.token)};
  }

  /// Reports a bad length, or a page that `place` found missing.
  __device__ void report(int item, bool bad_length) const {
    if (bad_slot_ < 0 && !bad_length) return;
    if (bad_length) return p_.report_length(item);
    p_.fault.report(p_.block_table.at(item, p_.by_page.divide(bad_slot_)), bad_page);
  }

 private:
  [[nodiscard]] __device__ const char* first_row(const AttentionOperand& operand, int item,
                                                 int kv_head, int first_key) const {
    return static_cast<const char*>(operand.data) +
           operand.offset(p_.paged ? 0 : item, kv_head, first_key) * p_.kv_bytes;
  }

  /// Advances by `count` strides. It is one instruction, since a stride is below 2^32 bytes.
  __device__ const uint4* after(const void* first, unsigned count, int64_t stride) const {
    return reinterpret_cast<const uint4*>(static_cast<const char*>(first) +
                                          std::uint64_t{count} *
                                              (static_cast<unsigned>(stride) * p_.kv_bytes));
  }

  const AttentionParams& p_;
  const char* keys_;
  const char* values_;
  const int* table_;
  int bad_slot_ = -1;
};

/// The checks of the kernels that use a KvLocator.
inline Support supports_located_keys(const Case& problem, int64_t max_size) {
  const AttentionShape shape(problem);
  for (const AttentionShape::OperandStrides& strides : {shape.key, shape.value}) {
    if (std::max(strides.token, shape.paged() ? strides.item : 0) > INT32_MAX) {
      return Support::no("it takes keys, and pages, that are less than 4 GiB apart");
    }
  }
  return supports_tensor_core_attention(problem, max_size, true);
}

// A thread holds scores in the accumulator layout of `mma`: `scores[n][2 * half + i]` is for key 8
// * n + 2 * (lane % 4) + i, in row lane / 4 + 8 * half.

/// Scales one row's scores into the log2 domain, and applies the soft cap and the masks.
template <class T, int key_groups>
__device__ void adjust_scores(const AttentionParams& p, float (&scores)[key_groups][4], int half,
                              int item, int64_t mask_row, int first_key) {
  const auto for_each = [&](const auto& visit) {
#pragma unroll
    for (int i = 0; i < 2 * key_groups; ++i) {
      const int key = first_key + i / 2 * 8 + static_cast<int>(threadIdx.x % 4) * 2 + i % 2;
      visit(scores[i / 2][2 * half + i % 2], min(key, p.slots - 1));
    }
  };
  if (p.softcap > 0) {
    for_each([&](float& score, int) { score = p.score(score) * log2_e; });
  } else {
    for_each([&](float& score, int) { score *= p.scale * log2_e; });
  }
#pragma unroll 1
  for (int second = 0; second < 2; ++second) {
    const AttentionMask& mask = second != 0 ? p.key_mask : p.mask;
    if (mask.data == nullptr) return;
    const auto apply = [&]<class Element>(Element) {
      const Element* row =
          static_cast<const Element*>(mask.data) + (second != 0 ? item * mask.item : mask_row);
      for_each([&](float& score, int key) {
        const auto given = static_cast<float>(row[key * mask.element]);
        const float bias = sizeof(Element) > 1 ? given : given != 0 ? 0 : -INFINITY;
        // A type's lowest value, which Hugging Face masks with, must stay finite.
        const float scaled = bias * log2_e < -FLT_MAX ? -FLT_MAX : bias * log2_e;
        score = bias == -INFINITY ? bias : score + scaled;
      });
    };
    mask.dtype == DType::boolean ? apply(std::uint8_t{})
    : mask.dtype == DType::f32   ? apply(float{})
                                 : apply(T{});
  }
}

/// The online softmax of one row.
struct OnlineSoftmax {
  /// Lazy rescaling: `row_max` may lag behind the true maximum by this much, so that it and the
  /// accumulators seldom change after the first keys.
  static constexpr float slack = 4;

  float row_max = -FLT_MAX;  ///< In the log2 domain.
  float row_sum = 0;         ///< This thread's part of the denominator.

  /// Hides the keys outside `seen`, takes in the row's maximum, and returns the factor by which to
  /// rescale the accumulators. `scale` must be positive.
  template <int key_groups>
  __device__ float raise(float (&scores)[key_groups][4], int half, KeyRange seen, int first_key,
                         float scale) {
    const auto score = [&](int i) -> float& { return scores[i / 2][2 * half + i % 2]; };
    if (seen.begin > first_key || seen.end < first_key + 8 * key_groups) {
      const int own = first_key + static_cast<int>(threadIdx.x % 4) * 2 - seen.begin;
#pragma unroll
      for (int i = 0; i < 2 * key_groups; ++i) {
        const unsigned place = own + i / 2 * 8 + i % 2;
        if (place >= static_cast<unsigned>(seen.end - seen.begin)) score(i) = -INFINITY;
      }
    }
    float most[2] = {score(0), score(1)};
#pragma unroll
    for (int i = 2; i < 2 * key_groups; ++i) most[i % 2] = fmaxf(most[i % 2], score(i));
    const float found = warp_reduce<4>(fmaxf(most[0], most[1]), Max{}) * scale;
    const float next = found > row_max + slack ? found : row_max;
    const float rescale = power_of_two(row_max - next);
    row_max = next;
    row_sum *= rescale;
    return rescale;
  }

  /// Then turns the scores of one or both of a thread's rows into unnormalised probabilities.
  template <int rows, int key_groups>
  static __device__ void weigh(OnlineSoftmax (&softmax)[rows], float (&scores)[key_groups][4],
                               float scale) {
    const auto for_each = [&](const auto& visit) {
#pragma unroll
      for (int i = 0; i < 2 * key_groups * rows; ++i) {
        const int half = i / 2 % rows;
        visit(scores[i / 2 / rows][2 * half + i % 2], softmax[half]);
      }
    };
    // For a few keys, the branch would cost more than it saves.
    if (key_groups <= 2 ||
        fmaxf(fabsf(softmax[0].row_max), fabsf(softmax[rows - 1].row_max)) > most_fused_maximum) {
      for_each([&](float& score, const OnlineSoftmax&) { score = __fmul_rn(score, scale); });
      scale = 1;
    }
    for_each([&](float& score, OnlineSoftmax& row) {
      score = power_of_two(score * scale - row.row_max);
      row.row_sum += score;
    });
  }
};

/// Calls `visit` with a value of the element type, and with the smallest of 64, 128 and 256 that
/// holds both head sizes.
template <class Visitor>
auto with_head_type(const Case& problem, const Visitor& visit) {
  const int64_t size = std::max(problem.inputs[0].shape.back(), problem.inputs[2].shape.back());
  const auto by_size = [&](auto element) {
    return size <= 64    ? visit(element, std::integral_constant<int, 64>{})
           : size <= 128 ? visit(element, std::integral_constant<int, 128>{})
                         : visit(element, std::integral_constant<int, 256>{});
  };
  return problem.inputs[0].dtype == DType::f16 ? by_size(__half{}) : by_size(__nv_bfloat16{});
}

/// Launches the kernel of attention_split.cuh, and `combine` if the splits need it.
class SplitKvDecode {
 public:
  static constexpr int max_warps = 8;
  static constexpr int max_splits = 64;

  struct Params : AttentionParams {
    int max_rows = 0;  ///< Per sequence. A packed sequence with more rows is left to FlashPrefill.
    int block_rows = 0;
    int row_tiles = 1;
    int splits = 1;
    int extra_splits = 0;  ///< If not 0, sequences are split by length; see split_schedule.cuh.
    int cluster_bits = 0;  ///< If not 0, the splits form a cluster, and need no `combine`.
    int team_bits = 0;     ///< log2 of the lanes that cooperate to merge four columns.
    float* partials = nullptr;
    /// For `combine`: each sequence's first work item, and its number of splits.
    int2* split_ranges = nullptr;
  };
  struct Tiling {
    int splits = 1;
    int warps = 1;
    int extra_splits = 0;

    friend bool operator==(const Tiling&, const Tiling&) = default;
  };

  /// The candidate tilings, with the one that is likely to be fastest first.
  static std::vector<Tiling> tilings(const Case& problem, int max_rows);

  /// Its first blocks write the schedule, to the start of the scratch.
  SplitKvDecode(const Case& problem, int max_rows, Tiling tiling, const RaggedSchedule& schedule);

  [[nodiscard]] std::size_t scratch_bytes() const { return scratch_bytes_; }
  void launch(const Arguments& arguments, Stream stream) const;

 private:
  Launcher<Params> attention_;
  Launcher<Params> combine_;
  std::size_t partials_offset_;
  std::size_t ranges_offset_;
  std::size_t scratch_bytes_;
  /// A kernel that starts early keeps its predecessor's split of the SMs' memory. After a GEMM,
  /// that leaves too little L1 cache for the loads in flight, which a long kernel cannot afford.
  bool starts_early_ = true;
};

/// Launches the kernel of attention_tiled.cuh.
class FlashPrefill {
 public:
  static constexpr int warp_rows = 16;

  struct Params : AttentionParams {
    int row_tiles = 1;  ///< Per sequence, or in all if tokens are packed.
    Divisor by_row_tiles{};
    Divisor by_kv_heads{};
    bool has_one_stage = false;  ///< Only for heads above 128, which alone need more than 99 KB.
    std::uint32_t* non_finite = nullptr;
  };

  /// The candidate warps per block, with the count that is likely to be fastest first.
  static std::vector<int> warp_counts(const Case& problem);

  FlashPrefill(const Case& problem, int warps, const RaggedSchedule& schedule);

  void launch(const Arguments& arguments, Stream stream) const;

 private:
  Launcher<Params> attention_;
};

}  // namespace runner::cuda::flash
