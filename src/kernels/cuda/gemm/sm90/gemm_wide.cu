// linear for many rows, with the epilogues that cuBLASLt lacks. Each multiprocessor has one block,
// which goes from tile to tile: two warps feed two groups of warps that multiply. Either the
// groups share each tile, or they take turns, one finishing its tile while the other multiplies.
// The two blocks of a cluster have the same columns, and each copies half of the weight for both.
#include "src/kernels/cuda/gemm/sm90/operands.cuh"

namespace runner::cuda::hopper {
namespace {

constexpr int threads = 3 * group_threads;
constexpr int tile_rows = 2 * group_rows;
constexpr int most_shared_bytes = 225 << 10;
/// The weight's rows come shuffled within stretches of this many.
constexpr int stretch = 32;
constexpr int width = 8;

struct Params : Product {
  using Product::Product;
  int count = 0;  ///< Of tiles, where those of a cluster count as one.
  int clusters = 1;
  /// Tiles go down a band of rows that stays in the L2 cache, column after column.
  int band = 1;
  Divisor in_band{};
  Divisor heights[2]{};  ///< Of a band, and of the last.
  int last_band = 0;
};

struct Tile {
  int first_row;
  int first_pair;
};

template <int columns>
__device__ Tile tile_at(const Params& p, int index) {
  const int band = p.in_band.divide(index);
  const int within = index - band * p.in_band;
  const Divisor& height = p.heights[band == p.last_band ? 1 : 0];
  const int rank = p.cluster.remainder(static_cast<int>(blockIdx.x));
  return {((band * p.band + height.remainder(within)) * p.cluster + rank) * tile_rows,
          height.divide(within) * (columns / 2)};
}

/// One warp feeds the weight, and another the input.
template <int columns, bool weight>
__device__ void feed(const Params& p, const Ring& ring, unsigned tiles) {
  constexpr int pairs = columns / 2;
  constexpr int stage_bytes = (tile_rows + columns) * row_bytes;
  const int first = p.cluster.remainder(static_cast<int>(blockIdx.x)) * pairs;
  const int end = p.cluster == 1 ? columns : first + pairs;
  Turn turn;
  for (int index = p.cluster.divide(static_cast<int>(blockIdx.x)); index < p.count;
       index += p.clusters) {
    const Tile tile = tile_at<columns>(p, index);
    const int rows = weight ? columns : p.rows_from(tile.first_row);
#pragma unroll 1
    for (int step = 0; step < p.steps; ++step, turn.advance(p.stages)) {
      const unsigned stage = tiles + turn.stage * stage_bytes;
      ring.wait_until_free(turn);
      if (!is_elected()) continue;
      ring.expect(turn.stage, rows * row_bytes);
      if (!weight && rows > 0)
        copy_box(stage, ring.full(turn.stage), p.input_map(rows), step * tile_depth,
                 tile.first_row);
#pragma unroll 1
      for (int own = first; weight && own < end; own += p.piece) {
        copy_shuffled_box(stage + (tile_rows + own) * row_bytes, ring.full(turn.stage),
                          p.weight_map, step * tile_depth,
                          p.weight_row(tile.first_pair, pairs, own) / stretch, p.cluster > 1);
      }
    }
  }
}

/// A thread's sums of a tile. They come as two rows of eight pairs for each stretch of each part,
/// and each step of the epilogue goes over all of those: with so few warps, only that hides its
/// stalls.
template <class T, int columns, int parts>
class Finisher {
 public:
  /// Asks for what it will need.
  __device__ Finisher(const Params& p, const Tile& tile, int group_row) : p_(p) {
    const Epilogue& epilogue = p.epilogue;
    const int thread = static_cast<int>(threadIdx.x) % group_threads;
    first_row_ = tile.first_row + group_row + thread / warp_size * 16 + thread % warp_size / 4;
#pragma unroll
    for (int s = 0; s < stretches; ++s) {
      columns_[s] = epilogue.first_column(tile.first_pair + s * stretch) + thread % 4 * width;
      epilogue.load(bias_[s], epilogue.bias, 0, columns_[s]);
    }
#pragma unroll
    for (int r = 0; r < 2 * parts; ++r) {
      tokens_[r] = epilogue.kind == Epilogue::Kind::heads
                       ? epilogue.heads.token(min(row(r), p.input.rows - 1))
                       : Heads::Token{};
    }
  }

  /// One copy of the code serves all chunks, and so stays in the instruction cache.
  __device__ void finish(const float (&sums)[parts][columns / 2]) const {
#pragma unroll 1
    for (int index = 0; index < parts * stretches; ++index) {
      Chunk chunk;
      pick<0, parts * stretches>(index, sums, chunk);
      finish(chunk);
    }
  }

 private:
  static constexpr int stretches = columns / 2 / stretch;

  struct Chunk {
    int first_row;
    int column;
    Heads::Token tokens[2];
    float x[2][2][width];
  };

  /// Registers cannot be indexed, so each index has a branch of its own.
  template <int first, int count>
  __device__ void pick(int index, const float (&sums)[parts][columns / 2], Chunk& chunk) const {
    if constexpr (count > 1) {
      index < first + count / 2 ? pick<first, count / 2>(index, sums, chunk)
                                : pick<first + count / 2, count / 2>(index, sums, chunk);
    } else {
      constexpr int part = first / stretches;
      constexpr int s = first % stretches;
      chunk.first_row = row(2 * part);
      chunk.column = columns_[s];
      // Hidden from the compiler, which would unpack all of the bias ahead and run out of
      // registers.
      Words<T, width> bias[2]{bias_[s][0], bias_[s][1]};
#pragma unroll
      for (int i = 0; i < width; ++i) asm volatile("" : "+r"(bias[i / 4].words[i % 4]));
#pragma unroll
      for (int i = 0; i < 4 * width; ++i) {
        const int r = i / (2 * width);
        const int half = i / width % 2;
        const int e = i % width;
        chunk.tokens[r] = tokens_[2 * part + r];
        asm volatile("add.f32 %0, %1, %2;"
                     : "=f"(chunk.x[r][half][e])
                     : "f"(sums[part][half * (columns / 4) + s * 16 + e / 2 * 4 + r * 2 + e % 2]),
                       "f"(bias[half][e]));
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
    if (epilogue.kind == Epilogue::Kind::heads) {
      return both([&](int r) {
        if (!has(r)) return;
        const auto place = epilogue.heads.place(row(r), chunk.tokens[r], column == 0);
        epilogue.write_heads<T>(place, column, x[r]);
      });
    }
    if (epilogue.second_gates) both([&](int r) { Epilogue::swap_halves(x[r]); });
    activate(0);
    if (epilogue.kind == Epilogue::Kind::gated) {
      return both([&](int r) {
        if (has(r)) epilogue.write_gated<T>(row(r), column, x[r]);
      });
    }
    activate(1);
    if (epilogue.residual != nullptr) {
      Words<T, width> residual[2][2];
      both([&](int r) {
        epilogue.load(residual[r], epilogue.residual, min(row(r), p_.input.rows - 1), column);
      });
      both([&](int r) { Epilogue::add(x[r], residual[r]); });
    }
    both([&](int r) {
      if (has(r)) epilogue.write_plain<T>(row(r), column, x[r]);
    });
  }

  [[nodiscard]] __device__ int row(int r) const {
    return first_row_ + r % 2 * 8 + r / 2 * group_rows;
  }

  const Params& p_;
  int first_row_;
  int columns_[stretches];
  Words<T, width> bias_[stretches][2];
  Heads::Token tokens_[2 * parts];
};

template <class T, int columns, bool take_turns>
__device__ void consume(const Params& p, const Ring& ring, unsigned tiles, int group) {
  constexpr int parts = take_turns ? 2 : 1;
  constexpr int stage_bytes = (tile_rows + columns) * row_bytes;
  const int thread = static_cast<int>(threadIdx.x) % group_threads;
  const int group_row = take_turns ? 0 : group * group_rows;
  const auto release = [&](int stage) {
    if (thread % warp_size == 0 && thread / warp_size < p.cluster)
      ring.release(stage, thread / warp_size);
  };
  Turn turn;
  for (int index = p.cluster.divide(static_cast<int>(blockIdx.x)), number = 0; index < p.count;
       index += p.clusters, ++number) {
    if (take_turns && number % 2 != group) {
      turn.lap ^= (turn.stage + p.steps) / p.stages % 2;
      turn.stage = (turn.stage + p.steps) % p.stages;
      continue;
    }
    const Finisher<T, columns, parts> finisher(p, tile_at<columns>(p, index), group_row);
    if (take_turns && number > 0) meet(1 + group, 2 * group_threads);
    float sums[parts][columns / 2];
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < p.steps; ++step, turn.advance(p.stages)) {
      const unsigned stage = tiles + turn.stage * stage_bytes;
      const std::uint64_t b = swizzled_operand(stage + tile_rows * row_bytes);
      ring.wait_until_full(turn);
      begin_products();
#pragma unroll
      for (int k = 0; k < 4; ++k) {
#pragma unroll
        for (int part = 0; part < parts; ++part) {
          const std::uint64_t a =
              swizzled_operand(stage + (group_row + part * group_rows) * row_bytes);
          warpgroup_mma<T>(sums[part], a + 2 * k, b + 2 * k, k > 0 || step > 0);
        }
      }
      commit_products();
      wait_for_products<1>();
      if (step > 0) release(previous);
      previous = turn.stage;
    }
    if (take_turns && index + p.clusters < p.count) pass(2 - group, 2 * group_threads);
    wait_for_products<0>();
    release(previous);
#pragma unroll
    for (int part = 0; part < parts; ++part) pin(sums[part]);
    finisher.finish(sums);
    __syncwarp();
  }
}

template <class T, int columns, bool take_turns>
__global__ void __launch_bounds__(threads, 1) wide_product(const __grid_constant__ Params p) {
  extern __shared__ float4 shared[];
  const Ring ring;
  if (threadIdx.x == 0) {
    prefetch_map(p.weight_map);
    for (const CUtensorMap& map : p.input_maps) prefetch_map(map);
    ring.open(p.stages, 2, (take_turns ? 1 : 2) * p.cluster);
  }
  __syncwarp();
  sync_cluster();
  const int warp = uniform_warp();
  begin_kernel();
  if (warp < 4) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (warp == 0) feed<columns, true>(p, ring, first_tile(shared));
    if (warp == 1) feed<columns, false>(p, ring, first_tile(shared));
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume<T, columns, take_turns>(p, ring, first_tile(shared), warp / 4 - 1);
  }
  // The other block may still release a stage of this one.
  if (p.cluster > 1)
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

Support supports(const Case& problem) {
  Support support = supports_product(problem, stretch);
  support.reluctant = !is_beyond_library(problem);
  return support;
}

std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  std::vector<Choice> all;
  for (const auto& [columns, cluster, cost] : wide_tilings(sizes_of(problem))) {
    const bool take_turns = columns == 128;
    all.push_back(
        {text("columns{}_{}_cluster{}", columns, take_turns ? "turns" : "shared", cluster),
         {columns, take_turns, cluster}});
  }
  return all;
}

Prepared prepare(const Case& problem, const Choice& choice) {
  require_among(choices(problem, 0), choice);
  const auto columns = static_cast<int>(choice.data[0]);
  const bool take_turns = choice.data[1] != 0;
  Params p(problem, columns / 2);
  p.shuffled = true;
  p.box_rows = tile_rows;
  p.cluster = Divisor(choice.data[2]);
  const int row_tiles = divide_up(p.input.rows, tile_rows * p.cluster);
  const int64_t column_tiles = blocks_for(p.epilogue.pairs(), columns / 2);
  if (row_tiles * column_tiles > INT32_MAX / 2) fail(Code::unsupported, "there are too many tiles");
  p.count = static_cast<int>(row_tiles * column_tiles);
  p.clusters = std::min(p.count, problem.gpu->multiprocessors / p.cluster);
  p.band = 16 / p.cluster;
  p.in_band = Divisor(p.band * column_tiles);
  p.last_band = (row_tiles - 1) / p.band;
  p.heights[0] = Divisor(p.band);
  p.heights[1] = Divisor(row_tiles - p.last_band * p.band);
  const int stage_bytes = (tile_rows + columns) * row_bytes;
  p.stages = (most_shared_bytes - swizzle_bytes) / stage_bytes;
  const auto kernel = with_float_type(problem.inputs[0].dtype, [&]<class Given>(Given) {
    using T = std::conditional_t<std::is_same_v<Given, float>, __half, Given>;
    return take_turns ? &wide_product<T, 128, true> : &wide_product<T, 256, false>;
  });
  return prepared_launch<Params>({kernel, static_cast<unsigned>(p.clusters * p.cluster), threads,
                                  static_cast<std::size_t>(p.stages * stage_bytes + swizzle_bytes),
                                  p});
}

}  // namespace

void add_wide_gemm_kernel(KernelDefs& defs) {
  add_product_kernel<Params>(
      defs, "cuda.gemm_wide",
      {.priority = 14, .supports = supports, .choices = choices, .prepare = prepare});
}

}  // namespace runner::cuda::hopper
