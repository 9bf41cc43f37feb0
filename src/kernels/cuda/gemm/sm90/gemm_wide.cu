// cuda.gemm_wide: a persistent GEMM on sm_90 for many rows, whose epilogue can combine two columns.
//
// - Tiles: 128 rows x 128 or 256 columns. One block stays on each SM and loops over tiles. In a
//   cluster of two, the blocks have the same columns, and each multicasts half of the weight.
// - Pipeline: TMA loads K steps of 64 into as many stages as fit in shared memory.
// - Warps: warp 0 produces the weight, and warp 1 the input. With 256 columns, the two consumer
//   warpgroups cooperate on each tile, 64 rows each. With 128 they take alternate tiles
//   (ping-pong), so that one runs wgmma while the other runs its epilogue, straight from registers.
#include "src/kernels/cuda/gemm/sm90/operands.cuh"
#include "src/kernels/cuda/gemm/sm90/tile_order.cuh"

namespace runner::cuda::sm90 {
namespace {

constexpr int threads = 3 * warpgroup_threads;
constexpr int tile_rows = 2 * wgmma_rows;
constexpr int max_shared_bytes = 225 << 10;
/// TMA permutes the weight's rows within runs of this many; see Matrix::map.
constexpr int shuffle_rows = 32;
constexpr int width = 8;

struct Params : GemmParams {
  using GemmParams::GemmParams;
  TileOrder order{};
};

struct Tile {
  int first_row;
  int first_pair;
};

template <int columns>
__device__ Tile tile_at(const Params& p, int index) {
  const int2 tile = p.order.at(index);
  return {tile.y * tile_rows, tile.x * (columns / 2)};
}

/// Loads a box of the shuffled weight from the run of 32 rows `run` on. With `multicast`, it goes
/// to both blocks of the cluster.
__device__ void load_weight_box(void* to, Mbarrier& full, const CUtensorMap& map, int k, int run,
                                bool multicast) {
  if (multicast) {
    tma_load_multicast(to, full, map, {k, 0, 0, 0, run}, 0b11);
  } else {
    tma_load(to, full, map, {k, 0, 0, 0, run});
  }
}

/// The loop of a producer warp, which loads either the weight or the input.
template <int columns, bool weight>
__device__ void produce(const Params& p, const Pipeline& pipeline, unsigned tiles) {
  constexpr int pairs = columns / 2;
  constexpr int stage_bytes = (tile_rows + columns) * row_bytes;
  const int first = p.order.rank() * pairs;
  const int end = p.cluster == 1 ? columns : first + pairs;
  PipelineState state;
  for (int index = p.order.first(); index < p.order.count; index += p.order.clusters) {
    const Tile tile = tile_at<columns>(p, index);
    const int rows = weight ? columns : p.rows_from(tile.first_row);
    if (index == p.order.first() && (!weight || !p.constant_weight)) wait_for_previous_kernel();
#pragma unroll 1
    for (int step = 0; step < p.k_steps; ++step, state.advance(p.stages)) {
      const unsigned stage = tiles + state.stage * stage_bytes;
      pipeline.wait_until_empty(state);
      if (!elect_one()) continue;
      pipeline.arrive_expect_tx(state.stage, rows * row_bytes);
      if (!weight && rows > 0)
        tma_load(shared_pointer(stage), pipeline.full(state.stage), p.input_map(rows),
                 {step * tile_k, tile.first_row});
#pragma unroll 1
      for (int tile_row = first; weight && tile_row < end; tile_row += p.weight_box_rows) {
        load_weight_box(shared_pointer(stage + (tile_rows + tile_row) * row_bytes),
                        pipeline.full(state.stage), p.weight_map, step * tile_k,
                        p.weight_row(tile.first_pair, pairs, tile_row) / shuffle_rows,
                        p.cluster > 1);
      }
    }
  }
}

/// One thread's epilogue for a tile. The accumulators come in chunks of two rows x eight pairs, one
/// for each column group of each 64-row part. Each step is applied to a whole chunk, since with so
/// few warps only instruction-level parallelism hides its stalls.
template <class T, int columns, int parts, bool fp8>
class TileEpilogue {
 public:
  /// Starts loading the bias, positions and slots, ahead of the main loop.
  __device__ TileEpilogue(const Params& p, const Tile& tile, int group_row) : p_(p) {
    const Epilogue& epilogue = p.epilogue;
    const int thread = static_cast<int>(threadIdx.x) % warpgroup_threads;
    first_row_ = tile.first_row + group_row + thread / warp_size * 16 + thread % warp_size / 4;
#pragma unroll
    for (int s = 0; s < column_groups; ++s) {
      columns_[s] = epilogue.first_column(tile.first_pair + s * shuffle_rows) + thread % 4 * width;
      for (int half = 0; epilogue.bias != nullptr && half < 2; ++half) {
        prefetch_to_l1(static_cast<const T*>(epilogue.bias) +
                       min(columns_[s] + half * epilogue.distance, epilogue.columns - 1));
      }
    }
#pragma unroll
    for (int r = 0; r < 2 * parts; ++r) {
      tokens_[r] = epilogue.kind == Epilogue::Kind::qkv
                       ? epilogue.qkv.token(min(row(r), p.input.rows - 1))
                       : QkvWriter::Token{};
    }
#pragma unroll
    for (int i = 0; fp8 && i < parts * column_groups; ++i)
      p.prefetch_scales(row(i % (2 * parts)), columns_[i % column_groups]);
  }

  /// The general loop is not unrolled, so that its code stays in the instruction cache.
  __device__ void finish(const float (&acc)[parts][columns / 2]) const {
    const Epilogue& epilogue = p_.epilogue;
    if (!fp8 && epilogue.kind == Epilogue::Kind::gated && epilogue.activation == Activation::silu &&
        epilogue.bias == nullptr && !epilogue.second_gates) {
      return finish_swiglu(acc);
    }
#pragma unroll 1
    for (int index = 0; index < parts * column_groups; ++index) {
      Chunk chunk;
      pick<0, parts * column_groups>(index, acc, chunk);
      finish(chunk);
    }
  }

 private:
  static constexpr int column_groups = columns / 2 / shuffle_rows;

  struct Chunk {
    int first_row;
    int column;
    QkvWriter::Token tokens[2];
    float x[2][2][width];
  };

  /// Element `e` of one half of a chunk's row `r`.
  static __device__ const float& sum_of(const float (&acc)[parts][columns / 2], int index, int r,
                                        int half, int e) {
    return acc[index / column_groups]
              [half * (columns / 4) + index % column_groups * 16 + e / 2 * 4 + r * 2 + e % 2];
  }

  /// The commonest case takes under half of the loop's instructions, so it is unrolled.
  __device__ void finish_swiglu(const float (&acc)[parts][columns / 2]) const {
#pragma unroll
    for (int i = 0; i < 2 * parts * column_groups; ++i) {
      const int own = row(i / 2 / column_groups * 2 + i % 2);
      const int column = columns_[i / 2 % column_groups];
      float values[width];
#pragma unroll
      for (int e = 0; e < width; ++e) {
        values[e] = math::Gate<math::Silu>{}(sum_of(acc, i / 2, i % 2, 0, e),
                                             sum_of(acc, i / 2, i % 2, 1, e));
      }
      const auto rounded = RawVector<T, width>::of(values);
      if (own < p_.input.rows && column < p_.epilogue.columns) {
        rounded.store(static_cast<T*>(p_.epilogue.output) + int64_t{own} * p_.epilogue.distance +
                      column);
      }
    }
  }

  /// Selects a chunk. Registers cannot be indexed, so each index has its own branch. The asm keeps
  /// the compiler from turning those into selects.
  template <int first, int count>
  __device__ void pick(int index, const float (&acc)[parts][columns / 2], Chunk& chunk) const {
    if constexpr (count > 1) {
      index < first + count / 2 ? pick<first, count / 2>(index, acc, chunk)
                                : pick<first + count / 2, count / 2>(index, acc, chunk);
    } else {
      constexpr int part = first / column_groups;
      constexpr int s = first % column_groups;
      chunk.first_row = row(2 * part);
      chunk.column = columns_[s];
#pragma unroll
      for (int i = 0; i < 4 * width; ++i) {
        const int r = i / (2 * width);
        const int half = i / width % 2;
        const int e = i % width;
        chunk.tokens[r] = tokens_[2 * part + r];
        asm volatile("mov.f32 %0, %1;"
                     : "=f"(chunk.x[r][half][e])
                     : "f"(sum_of(acc, first, r, half, e)));
      }
    }
  }

  __device__ void finish(Chunk& chunk) const {
    auto& x = chunk.x;
    const int column = chunk.column;
    const auto row = [&](int r) { return chunk.first_row + 8 * r; };
    const Epilogue& epilogue = p_.epilogue;
    const auto both = [](const auto& visit) {
      visit(0);
      visit(1);
    };
    const auto has = [&](int r) { return row(r) < p_.input.rows && column < epilogue.columns; };
    const auto activate = [&](int half) {
      epilogue.with_activation([&](auto function) {
#pragma unroll
        for (int i = 0; i < 2 * width; ++i)
          x[i / width][half][i % width] = function(x[i / width][half][i % width], 0.F);
      });
    };
    if constexpr (fp8) both([&](int r) { p_.scale(x[r], min(row(r), p_.input.rows - 1), column); });
    if (epilogue.bias != nullptr) {
      RawVector<T, width> bias[2];
      epilogue.load(bias, epilogue.bias, 0, column);
      both([&](int r) { Epilogue::add(x[r], bias); });
    }
    if (epilogue.kind == Epilogue::Kind::qkv) return write_heads(chunk);
    if (epilogue.second_gates) both([&](int r) { Epilogue::swap_halves(x[r]); });
    activate(0);
    if (epilogue.kind == Epilogue::Kind::gated) {
      return both([&](int r) {
        if (has(r)) epilogue.write_gated<T>(row(r), column, x[r]);
      });
    }
    activate(1);
    if (epilogue.residual != nullptr) {
      RawVector<T, width> residual[2][2];
      both([&](int r) {
        epilogue.load(residual[r], epilogue.residual, min(row(r), p_.input.rows - 1), column);
      });
      both([&](int r) { Epilogue::add(x[r], residual[r]); });
    }
    both([&](int r) {
      if (has(r)) epilogue.write_elementwise<T>(row(r), column, x[r]);
    });
  }

  /// Rotates both rows at once, and works out their places in the caches only if they go there.
  __device__ void write_heads(Chunk& chunk) const {
    const Epilogue& epilogue = p_.epilogue;
    const QkvWriter& qkv = epilogue.qkv;
    if (chunk.column >= epilogue.columns) return;
    const int part = epilogue.part_of(chunk.column);
    const int column = chunk.column - epilogue.starts[part];
    const int last = p_.input.rows - 1;
    if (part != QkvWriter::value) {
      qkv.rotate<T>({min(chunk.first_row, last), min(chunk.first_row + 8, last)},
                    {qkv.positions.value(chunk.tokens[0].position),
                     qkv.positions.value(chunk.tokens[1].position)},
                    column, chunk.x);
    }
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int own = chunk.first_row + 8 * r;
      if (own > last) continue;
      if (part == QkvWriter::query) {
        qkv.store<T>(QkvWriter::query, {own, 0, {}}, column, chunk.x[r]);
      } else {
        const bool reports = part == QkvWriter::key && column == 0;
        qkv.store<T>(part, qkv.place(own, chunk.tokens[r], reports), column, chunk.x[r]);
      }
    }
  }

  [[nodiscard]] __device__ int row(int r) const {
    return first_row_ + r % 2 * 8 + r / 2 * wgmma_rows;
  }

  const Params& p_;
  int first_row_;
  int columns_[column_groups];
  QkvWriter::Token tokens_[2 * parts];
};

template <class T, int columns, bool ping_pong, bool fp8>
__device__ void consume(const Params& p, const Pipeline& pipeline, unsigned tiles, int group) {
  constexpr int parts = ping_pong ? 2 : 1;
  constexpr int stage_bytes = (tile_rows + columns) * row_bytes;
  const int thread = static_cast<int>(threadIdx.x) % warpgroup_threads;
  const int group_row = ping_pong ? 0 : group * wgmma_rows;
  const auto release = [&](int stage) {
    if (thread % warp_size == 0 && thread / warp_size < p.cluster)
      pipeline.release(stage, thread / warp_size);
  };
  PipelineState state;
  for (int index = p.order.first(), number = 0; index < p.order.count;
       index += p.order.clusters, ++number) {
    if (ping_pong && number % 2 != group) {
      state.skip(p.k_steps, p.stages);
      continue;
    }
    const TileEpilogue<T, columns, parts, fp8> tile_epilogue(p, tile_at<columns>(p, index),
                                                             group_row);
    if (ping_pong && number > 0) named_barrier_sync(1 + group, 2 * warpgroup_threads);
    float acc[parts][columns / 2];
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < p.k_steps; ++step, state.advance(p.stages)) {
      const unsigned stage = tiles + state.stage * stage_bytes;
      const std::uint64_t b = wgmma_descriptor(stage + tile_rows * row_bytes);
      pipeline.wait_until_full(state);
      wgmma_fence();
#pragma unroll
      for (int k = 0; k < 4; ++k) {
#pragma unroll
        for (int part = 0; part < parts; ++part) {
          const std::uint64_t a =
              wgmma_descriptor(stage + (group_row + part * wgmma_rows) * row_bytes);
          multiply<T, fp8>(acc[part], a + 2 * k, b + 2 * k, k > 0 || step > 0);
        }
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (step > 0) release(previous);
      previous = state.stage;
    }
    if (ping_pong && index + p.order.clusters < p.order.count)
      named_barrier_arrive(2 - group, 2 * warpgroup_threads);
    wgmma_wait<0>();
    release(previous);
#pragma unroll
    for (int part = 0; part < parts; ++part) fence_registers(acc[part]);
    tile_epilogue.finish(acc);
    __syncwarp();
  }
}

template <class T, int columns, bool ping_pong, bool fp8>
__global__ void __launch_bounds__(threads, 1) persistent_gemm(const __grid_constant__ Params p) {
  extern __shared__ float4 shared[];
  const Pipeline pipeline{StaticBarriers()};
  if (threadIdx.x == 0) {
    prefetch_tensor_map(p.weight_map);
    for (const CUtensorMap& map : p.input_maps.maps) prefetch_tensor_map(map);
    init_pipeline(pipeline, p.stages, (ping_pong ? 1 : 2) * p.cluster);
  }
  __syncwarp();
  __syncthreads();
  if (p.cluster > 1) sync_cluster_relaxed();
  const int warp = uniform_warp();
  if (warp < 4) {
    use_producer_registers();
    if (warp == 0) produce<columns, true>(p, pipeline, first_tile(shared));
    if (warp == 1) produce<columns, false>(p, pipeline, first_tile(shared));
  } else {
    use_consumer_registers();
    begin_kernel();
    consume<T, columns, ping_pong, fp8>(p, pipeline, first_tile(shared), warp / 4 - 1);
  }
  // Do not exit while the cluster's other block may still release a stage of this one.
  if (p.cluster > 1) sync_cluster_relaxed();
}

Support supports(const Case& problem) {
  Support support = supports_gemm(problem, shuffle_rows);
  support.reluctant = !needs_wide(problem);
  return support;
}

std::vector<Choice> choices(const Case& problem, std::size_t most) {
  return policy::choices_of(policy::tilings(policy::GemmKernel::wide, sizes_of(problem)), most);
}

template <class T, bool fp8>
auto kernel_for(bool ping_pong) {
  return ping_pong ? &persistent_gemm<T, 128, true, fp8> : &persistent_gemm<T, 256, false, fp8>;
}

Prepared prepare(const Case& problem, const Choice& choice) {
  const auto tiling = policy::tiling_of(policy::GemmKernel::wide, sizes_of(problem), choice);
  const int columns = tiling.columns;
  const bool ping_pong = !tiling.cooperative;
  Params p(problem, columns / 2);
  p.shuffled = true;
  p.box_rows = tile_rows;
  p.cluster = Divisor(tiling.cluster);
  p.order = TileOrder(divide_up(p.input.rows, tile_rows),
                      blocks_for(p.epilogue.pairs(), columns / 2), tiling.cluster, 1, *problem.gpu);
  const int stage_bytes = (tile_rows + columns) * row_bytes;
  p.stages = (max_shared_bytes - swizzle_bytes) / stage_bytes;
  const auto kernel = is_fp8(problem) ? kernel_for<__nv_bfloat16, true>(ping_pong)
                                      : with_half_type(problem.inputs[0].dtype, [&]<class T>(T) {
                                          return kernel_for<T, false>(ping_pong);
                                        });
  return Gemm<Params>::prepare(
      problem,
      {kernel, p.order.blocks(), threads,
       static_cast<std::size_t>(p.stages * stage_bytes + swizzle_bytes), p, tiling.cluster});
}

}  // namespace

void add_persistent_gemm_kernel(KernelDefs& defs) {
  add_gemm_kernel<Params>(defs, {.name = "cuda.gemm_wide",
                                 .priority = 14,
                                 .supports = supports,
                                 .choices = choices,
                                 .prepare = prepare});
}

}  // namespace runner::cuda::sm90
