#pragma once

#include <cuda_fp8.h>

#include "src/base/loop.h"
#include "src/kernels/common/parameters.h"
#include "src/kernels/common/serving.h"
#include "src/kernels/cuda/primitives/divisor.cuh"
#include "src/kernels/cuda/primitives/launch.cuh"
#include "src/kernels/cuda/primitives/raw_vector.cuh"
#include "src/ops/fused/linear.h"

// The last step of rope_cache_write and of fused_qkv: applies rope to queries and keys, and writes
// the heads to the outputs and the KV caches.
namespace runner::cuda {

struct QkvWriter {
  enum Part : std::uint8_t { key, query, value };
  static constexpr int max_pairs = 128;

  struct Cache {
    int64_t item_stride = 0;
    int64_t page_stride = 0;
    int64_t slot_stride = 0;
    int64_t head_stride = 0;
    void* data = nullptr;
  };
  /// The raw words of an i32 or i64. They are combined only on use, so that the load does not
  /// stall.
  struct Integer {
    std::int32_t low;
    std::int32_t high;
  };
  /// An input with an integer for each token. Its strides count 32-bit words.
  struct PerToken {
    int64_t item_stride = 0;
    int64_t token_stride = 0;
    bool is_i64 = false;
    const std::int32_t* words = nullptr;

    PerToken() = default;
    explicit PerToken(const TensorDesc& desc) : is_i64(desc.dtype == DType::i64) {
      const auto [items, own] = position_strides(desc);
      item_stride = is_i64 ? 2 * items : items;
      token_stride = is_i64 ? 2 * own : own;
    }
    [[nodiscard]] __device__ Integer load(int item, int token) const {
      if (words == nullptr) return {token, 0};
      const std::int32_t* own = words + item * item_stride + token * token_stride;
      return {own[0], own[is_i64 ? 1 : 0]};
    }
    [[nodiscard]] __device__ int64_t value(const Integer& own) const {
      return is_i64 ? int64_t{own.high} << 32U | static_cast<unsigned>(own.low) : own.low;
    }
  };
  /// Cosines or sines, with one entry for each pair. Strides count bytes.
  struct Table {
    int64_t item_stride = 0;
    int64_t token_stride = 0;
    const char* data = nullptr;
  };
  struct Token {
    Integer position;
    Integer slot;
  };
  /// Where one token's values go.
  struct Place {
    int row;
    int64_t position;
    int64_t in_caches[2];  ///< Offsets in the key and value caches, or negative to skip the write.
  };

  Divisor size{};
  Divisor tokens{};
  int widths[3]{};  ///< Indexed by Part.
  bool interleaved = false;
  bool has_fp8_caches = false;
  Divisor page_size{};  ///< A dense cache is one page.
  int slot_count = 0;
  Cache caches[2]{};
  PerToken slots{};
  PerToken positions{};
  Table tables[2]{};
  int entry_bytes = 0;  ///< 0 without tables.
  void* outputs[3]{};   ///< Indexed by Part. Each is [rows, width], or null.
  FaultSink fault{};
  std::uint64_t frequencies[max_pairs]{};

  QkvWriter() = default;
  explicit QkvWriter(const Case& problem) {
    const Shape& keys = problem.outputs[2].shape;
    size = Divisor(keys[3]);
    tokens = Divisor(keys[2]);
    widths[key] = widths[value] = static_cast<int>(keys[1] * size);
    if (problem.outputs.size() > 3) widths[query] = size * problem.outputs[3].shape[1];
    const bool paged = problem.op.as<ops::RopeCacheWrite>().paged;
    const Shape& cache = problem.outputs[0].shape;
    page_size = Divisor(cache[paged ? 1 : 2]);
    slot_count = static_cast<int>(paged ? cache[0] * cache[1] : cache[2]);
    for (int i = 0; i < 2; ++i) {
      const Strides& s = problem.outputs[i].strides;
      caches[i] = paged ? Cache{0, s[0], s[1], s[2]} : Cache{s[0], 0, s[2], s[1]};
    }
    has_fp8_caches = problem.outputs[0].dtype == DType::f8e4m3;
    slots = PerToken(problem.inputs[ops::At::slots]);
    if (problem.has(ops::At::positions)) positions = PerToken(problem.inputs[ops::At::positions]);
    const auto rope = problem.op.as<ops::Rope>();
    interleaved = rope.interleaved;
    if (problem.has(ops::At::cos)) {
      entry_bytes = static_cast<int>(size_of(problem.inputs[ops::At::cos].dtype));
      for (int i = 0; i < 2; ++i) {
        const TensorDesc& table = problem.inputs[ops::At::cos + i];
        tables[i] = {broadcast_stride(table, 0, 4) * entry_bytes,
                     broadcast_stride(table, 2, 4) * entry_bytes};
      }
      return;
    }
    const std::vector<std::uint64_t> all = rope_frequencies(rope, size);
    std::copy(all.begin(), all.end(), frequencies);
  }

  static Support supports(const Case& problem) {
    const Shape& keys = problem.outputs[2].shape;
    for (const TensorDesc& output : problem.outputs) {
      if (output.numel() == 0) return Support::no("a tensor is empty");
      if (output.shape.back() != keys[3] || output.strides.back() != 1 || keys[3] > 2 * max_pairs)
        return Support::no(text("it takes whole heads of one size, up to {}", 2 * max_pairs));
    }
    const bool fits = problem.outputs[0].numel() / keys[3] < INT32_MAX &&
                      std::all_of(
                          problem.outputs.begin() + 2, problem.outputs.end(),
                          [](const TensorDesc& own) { return own.numel() < INT32_MAX / 4; });
    if (!fits) return Support::no("a size is above 32 bits");
    for (const std::size_t table : {ops::At::cos, ops::At::sin}) {
      if (problem.has(table) && (!problem.inputs[table].is_contiguous() ||
                                 problem.inputs[table].alignment < vector_bytes)) {
        return Support::after_copy_of(table);
      }
    }
    return Support::yes();
  }

  /// Whether `write` can take `width` pairs at a time, in 16-byte vectors.
  static bool takes_vectors(const Case& problem, int64_t width) {
    return !problem.op.as<ops::Rope>().interleaved &&
           problem.outputs[2].shape[3] % (2 * width) == 0 && has_vector_rows(problem.outputs[0]) &&
           has_vector_rows(problem.outputs[1]);
  }

  static std::string describe_fault(const Case& problem, int64_t slot, std::uint8_t code) {
    Case write = problem;
    write.inputs = {problem.inputs[ops::At::key_cache]};
    return problem.op.as<ops::RopeCacheWrite>().paged ? describe_slot_fault(write, slot, code)
                                                      : describe_cache_fault(write, slot, code);
  }

  void bind(const Arguments& arguments) {
    for (int i = 0; i < 2; ++i) caches[i].data = arguments.outputs[i];
    std::copy(arguments.outputs.begin() + 2, arguments.outputs.end(), outputs);
    slots.words = arguments.input<std::int32_t>(ops::At::slots);
    positions.words = arguments.input<std::int32_t>(ops::At::positions);
    for (int i = 0; i < 2; ++i) tables[i].data = arguments.input<char>(ops::At::cos + i);
    fault = arguments.fault;
  }

  /// The distance from a pair's first element to its second.
  [[nodiscard]] __host__ __device__ int distance() const { return interleaved ? 1 : size / 2; }

  /// The entry of the cosines or the sines for the pair that starts at `element` of a head.
  [[nodiscard]] __device__ const char* entry(int table, int row, int element) const {
    const int item = tokens.divide(row);
    const Table& own = tables[table];
    return own.data + item * own.item_stride + (row - item * tokens) * own.token_stride +
           (interleaved ? element / 2 : element) * entry_bytes;
  }

  /// Brings what `write` will read of the tables into the L1 cache.
  __device__ void prefetch_tables(int row, int column) const {
    if (entry_bytes == 0) return;
#pragma unroll
    for (int table = 0; table < 2; ++table)
      asm volatile("prefetch.global.L1 [%0];" ::"l"(entry(table, row, size.remainder(column))));
  }

  [[nodiscard]] __device__ Token token(int row) const {
    const int item = tokens.divide(row);
    return {positions.load(item, row - item * tokens), slots.load(item, row - item * tokens)};
  }

  /// Resolves a row's position and cache offsets. Set `reports` in one thread per row, to report a
  /// bad slot.
  [[nodiscard]] __device__ Place place(int row, const Token& token, bool reports) const {
    Place own{row, positions.value(token.position), {-1, -1}};
    const int64_t slot = slots.value(token.slot);
    if (slot < 0 || slot >= slot_count) {
      if (slot != -1 && reports) fault.report(slot);
      return own;
    }
    const int page = page_size.divide(static_cast<int>(slot));
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      own.in_caches[i] = tokens.divide(row) * caches[i].item_stride + page * caches[i].page_stride +
                         (static_cast<int>(slot) - page * page_size) * caches[i].slot_stride;
    }
    return own;
  }

  /// These two give the cosines and the sines of N adjacent pairs.
  template <class T, int N>
  __device__ void compute_turns(int64_t position, int element, float (&turns)[2][N]) const {
    const std::uint64_t* own_frequencies = &frequencies[interleaved ? element / 2 : element];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const auto angle = static_cast<std::int32_t>((own_frequencies[i] * position) >> 32U);
      if constexpr (std::is_same_v<T, float>) {
        sincospif(static_cast<float>(angle) * 0x1p-31F, &turns[1][i], &turns[0][i]);
      } else {
        // For an angle within ±π, the error of __sincosf is under 2^-21.
        __sincosf(static_cast<float>(angle) * (0x1p-31F * 3.14159265F), &turns[1][i], &turns[0][i]);
      }
    }
  }

  template <class T, int N>
  __device__ void load_turns(int row, int element, float (&turns)[2][N]) const {
    const auto load = [&]<class Entry>(Entry) {
#pragma unroll
      for (int table = 0; table < 2; ++table) {
        const auto own = load_pack<N>(reinterpret_cast<const Entry*>(entry(table, row, element)));
#pragma unroll
        for (int i = 0; i < N; ++i) turns[table][i] = own[i];
      }
    };
    entry_bytes == sizeof(float) ? load(float{}) : load(T{});
  }

  /// Rotates N adjacent pairs of each of several rows. `column` is the first pair's first element,
  /// counted within its part.
  template <class T, int count, int N>
  __device__ void rotate(const int (&rows)[count], const int64_t (&row_positions)[count],
                         int column, float (*x)[2][N]) const {
    const int element = size.remainder(column);
    float turns[count][2][N];
    if (entry_bytes == 0) {
#pragma unroll
      for (int r = 0; r < count; ++r) compute_turns<T>(row_positions[r], element, turns[r]);
    } else {
#pragma unroll
      for (int r = 0; r < count; ++r) load_turns<T>(rows[r], element, turns[r]);
    }
#pragma unroll
    for (int i = 0; i < count * N; ++i) {
      auto& [firsts, seconds] = x[i / N];
      const auto& [cos, sin] = turns[i / N];
      const float first = firsts[i % N];
      firsts[i % N] = first * cos[i % N] - seconds[i % N] * sin[i % N];
      seconds[i % N] = seconds[i % N] * cos[i % N] + first * sin[i % N];
    }
  }

  /// Rotates such pairs of one row, unless they are values, and stores them.
  template <class T, int N>
  __device__ void write(int part, const Place& at, int column, float (&x)[2][N]) const {
    if (part != value) rotate<T>({at.row}, {at.position}, column, &x);
    store<T>(part, at, column, x);
  }

  template <class T, int N>
  __device__ void store(int part, const Place& at, int column, const float (&x)[2][N]) const {
    const int head = size.divide(column);
    const int element = column - head * size;
    const RawVector<T, N> y[2]{RawVector<T, N>::of(x[0]), RawVector<T, N>::of(x[1])};
    const auto put = [&](void* data, int64_t offset) {
      y[0].store(static_cast<T*>(data) + offset);
      y[1].store(static_cast<T*>(data) + offset + distance());
    };
    if (outputs[part] != nullptr) put(outputs[part], at.row * widths[part] + column);
    const int64_t in_cache = part == key ? at.in_caches[0] : at.in_caches[1];
    if (part == query || in_cache < 0) return;
    const Cache& cache = caches[part == key ? 0 : 1];
    const int64_t offset = in_cache + head * cache.head_stride + element;
    if (!has_fp8_caches) return put(cache.data, offset);
#pragma unroll
    for (int half = 0; half < 2; ++half)
      store_fp8(static_cast<std::uint8_t*>(cache.data) + offset + half * distance(), y[half]);
  }

  template <class T, int N>
  static __device__ void store_fp8(std::uint8_t* to, const RawVector<T, N>& values) {
    if constexpr (N == 1) {
      *to = __nv_fp8_e4m3(values[0]).__x;
    } else {
      Pack<Word, N / 4> words;
#pragma unroll
      for (int i = 0; i < N; i += 4)
        words.values[i / 4] =
            __nv_fp8x4_e4m3(float4{values[i], values[i + 1], values[i + 2], values[i + 3]}).__x;
      store_pack(reinterpret_cast<Word*>(to), words);
    }
  }
};

}  // namespace runner::cuda
