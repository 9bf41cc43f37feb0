#include "runner/ops/detection.h"
#include "src/kernels/common/suppression.h"
#include "src/kernels/cuda/primitives/launch.cuh"

// cuda.nms: a block takes a list, in chunks of one box for each thread. A thread first tests its
// box against those that earlier chunks have kept, and then marks the later boxes of its chunk that
// it would suppress. One warp resolves those marks in order. So the scratch grows only linearly.
namespace runner::cuda {
namespace {

constexpr int threads = 512;
constexpr int words = threads / warp_size;

struct Params {
  Suppression op;
  portable::Operands operands{};

  void bind(const Arguments& arguments) { operands = portable::Operands(arguments); }
};

struct Chunk {
  Box boxes[threads];
  unsigned suppresses[threads][words + 1];  ///< The padding avoids bank conflicts.
  unsigned alive[words];
};

/// Leaves the boxes that stay in `chunk.alive`, at most `room` of them. A lane holds one word.
__device__ void resolve(Chunk& chunk, int64_t room) {
  const int lane = static_cast<int>(threadIdx.x);
  unsigned open = lane < words ? chunk.alive[lane] : 0;
  unsigned kept = 0;
  for (int word = 0; word < words; ++word) {
    for (unsigned bits = __shfl_sync(all_lanes, open, word); bits != 0 && room > 0;
         bits = __shfl_sync(all_lanes, open, word), --room) {
      const unsigned first = bits & (~bits + 1);
      if (lane == word) kept |= first;
      if (lane < words)
        open &= ~(kept | chunk.suppresses[word * warp_size + __ffs(first) - 1][lane]);
    }
  }
  if (lane < words) chunk.alive[lane] = kept;
}

__global__ void __launch_bounds__(threads) nms(const __grid_constant__ Params p) {
  __shared__ Chunk chunk;
  const Suppression& op = p.op;
  const portable::Operands& x = p.operands;
  const int thread = static_cast<int>(threadIdx.x);
  const unsigned own_bit = 1U << (thread % warp_size);
  begin_kernel();
  const float threshold = x.inputs[Suppression::threshold].load(0);
  const int64_t limit = op.bound(x.inputs[Suppression::limit], 0);
  for (int64_t list = blockIdx.x; list < op.lists; list += gridDim.x) {
    Box* const kept = static_cast<Box*>(x.scratch) + list * op.length;
    const int64_t count = op.bound(x.inputs[Suppression::counts], list);
    int64_t total = 0;
    int64_t first = 0;
    for (; first < count && total < limit; first += threads) {
      bool is_alive = first + thread < count;
      const Box box = chunk.boxes[thread] = is_alive ? op.box(x, list, first + thread) : Box{};
      for (int64_t i = 0; i < total && is_alive; ++i)
        is_alive = !Suppression::overlap(kept[i], box, threshold);
      const unsigned ballot = __ballot_sync(all_lanes, is_alive);
      if (thread % warp_size == 0) chunk.alive[thread / warp_size] = ballot;
      __syncthreads();
      for (int word = 0; word < words && is_alive; ++word) {
        unsigned marks = 0;
        for (unsigned bits = word < thread / warp_size ? 0 : chunk.alive[word]; bits != 0;
             bits &= bits - 1) {
          const int other = word * warp_size + __ffs(bits) - 1;
          if (other > thread && Suppression::overlap(box, chunk.boxes[other], threshold))
            marks |= 1U << (other % warp_size);
        }
        chunk.suppresses[thread][word] = marks;
      }
      __syncthreads();
      if (thread < warp_size) resolve(chunk, limit - total);
      __syncthreads();
      const unsigned own_word = chunk.alive[thread / warp_size];
      int64_t place = total + __popc(own_word & (own_bit - 1));
      for (int word = 0; word < words; ++word) {
        if (word < thread / warp_size) place += __popc(chunk.alive[word]);
        total += __popc(chunk.alive[word]);
      }
      const bool stays = (own_word & own_bit) != 0;
      if (stays) kept[place] = box;
      if (first + thread < op.length)
        x.outputs[0].store(list * op.length + first + thread, int64_t{stays});
      __syncthreads();
    }
    for (int64_t i = first + thread; i < op.length; i += threads)
      x.outputs[0].store(list * op.length + i, int64_t{0});
  }
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const Suppression op(problem);
  return prepared_launch<Params>({nms, blocks_for(op.lists, 1), threads, 0, {op}},
                                 op.scratch_bytes());
}

}  // namespace

void add_nms_kernel(KernelDefs& defs) {
  defs.push_back(
      own_kernel<Params>("cuda.nms", ops::Nms::name, {.priority = 0, .prepare = prepare}));
}

}  // namespace runner::cuda
