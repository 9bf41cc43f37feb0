#include "src/base/loop.h"
#include "src/kernels/common/serving.h"
#include "src/kernels/cuda/primitives/any_dtype.cuh"
#include "src/kernels/cuda/primitives/vector_copy.cuh"
#include "src/kernels/kernel_defs.h"

// kv_cache_write and paged_kv_write. A dense cache is treated as one page per sequence.
namespace runner::cuda {
namespace {

constexpr int threads = 256;

struct Params {
  /// The keys, or the values.
  struct Side {
    /// For each access: its offsets in the slots, in the new values, and in slot 0 of the cache.
    Loop<3> loop;
    int64_t page_stride = 0;
    int64_t slot_stride = 0;
    const void* fresh = nullptr;
    void* cache = nullptr;
  };
  Side sides[2]{};
  int64_t page_size = 0;
  int64_t capacity = 0;
  DType fresh_type{};
  Indices slots{};
  FaultSink fault{};

  void bind(const Arguments& arguments) {
    for (int i = 0; i < 2; ++i) {
      sides[i].fresh = arguments.inputs[2 + i];
      sides[i].cache = arguments.outputs[i];
    }
    slots = indices(arguments, 4);
    fault = arguments.fault;
  }
};

/// An Access of __nv_fp8_e4m3 rounds each new value to that.
template <class Access>
__global__ void cache_write(const __grid_constant__ Params p) {
  begin_kernel();
  const int64_t keys = p.sides[0].loop.count;
  for (int64_t i = global_thread(); i < keys + p.sides[1].loop.count; i += grid_threads()) {
    const Params::Side& side = p.sides[i < keys ? 0 : 1];
    const auto at = side.loop.offsets(i < keys ? i : i - keys);
    const int64_t slot = p.slots[at[0]];
    Access bits;
    if constexpr (std::is_same_v<Access, __nv_fp8_e4m3>) {
      bits = Access(load_any<float>(side.fresh, p.fresh_type, at[1]));
    } else {
      bits = static_cast<const Access*>(side.fresh)[at[1]];
    }
    if (slot >= 0 && slot < p.capacity) {
      const int64_t page = slot < p.page_size ? 0 : slot / p.page_size;
      static_cast<Access*>(side.cache)[at[2] + page * side.page_stride +
                                       (slot - page * p.page_size) * side.slot_stride] = bits;
    } else if (slot != -1) {
      report_once(p.fault, slot);
    }
  }
}

/// `lay_out` fills in a Side from its cache and its new values, both counted in accesses.
template <class LayOut>
Prepared prepare(const Case& problem, Params params, const LayOut& lay_out) {
  const auto& inputs = problem.inputs;
  params.fresh_type = inputs[2].dtype;
  const bool rounds = params.fresh_type != inputs[0].dtype;
  const bool in_vectors =
      !rounds && std::all_of(inputs.begin(), inputs.begin() + 4, has_vector_rows);
  for (int i = 0; i < 2; ++i)
    lay_out(params.sides[i], vectorized(inputs[i], in_vectors),
            vectorized(inputs[2 + i], in_vectors));
  const auto kernel =
      rounds ? &cache_write<__nv_fp8_e4m3>
             : with_access_type(in_vectors ? vector_bytes : size_of(inputs[0].dtype),
                                []<class Access>(Access) { return &cache_write<Access>; });
  const int64_t accesses = params.sides[0].loop.count + params.sides[1].loop.count;
  return prepared_launch<Params>({kernel, blocks_for(accesses, threads), threads, 0, params});
}

Prepared prepare_dense(const Case& problem, const Choice& /*choice*/) {
  const auto lay_out = [&](Params::Side& side, const TensorDesc& cache, const TensorDesc& fresh) {
    const auto [item_stride, token_stride] = position_strides(problem.inputs[4]);
    side.loop.push(fresh.shape[0], {item_stride, fresh.strides[0], cache.strides[0]});
    side.loop.push(fresh.shape[2], {token_stride, fresh.strides[2], 0});
    side.loop.push(fresh.shape[1], {0, fresh.strides[1], cache.strides[1]});
    side.loop.push(fresh.shape[3], {0, fresh.strides[3], cache.strides[3]});
    side.slot_stride = cache.strides[2];
  };
  const int64_t slots = problem.inputs[0].shape[2];
  return prepare(problem, {.page_size = slots, .capacity = slots}, lay_out);
}

Prepared prepare_paged(const Case& problem, const Choice& /*choice*/) {
  const auto lay_out = [&](Params::Side& side, const TensorDesc& pool, const TensorDesc& fresh) {
    side.loop.push(fresh.shape[0], {problem.inputs[4].strides[0], fresh.strides[0], 0});
    side.loop.push(fresh.shape[1], {0, fresh.strides[1], pool.strides[2]});
    side.loop.push(fresh.shape[2], {0, fresh.strides[2], pool.strides[3]});
    side.page_stride = pool.strides[0];
    side.slot_stride = pool.strides[1];
  };
  const Shape& pages = problem.inputs[0].shape;
  return prepare(problem, {.page_size = pages[1], .capacity = pages[0] * pages[1]}, lay_out);
}

}  // namespace

void add_cache_write_kernels(KernelDefs& defs) {
  defs.push_back(own_kernel<Params>("cuda.kv_cache_write", ops::KvCacheWrite::name,
                                    {.priority = 0,
                                     .supports = any_strides,
                                     .prepare = prepare_dense,
                                     .describe_fault = describe_cache_fault}));
  defs.push_back(own_kernel<Params>("cuda.paged_kv_write", ops::PagedKvWrite::name,
                                    {.priority = 0,
                                     .supports = any_strides,
                                     .prepare = prepare_paged,
                                     .describe_fault = describe_slot_fault}));
}

}  // namespace runner::cuda
