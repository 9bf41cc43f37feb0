#include "base/loop.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/general.h"

// embedding, kv_cache_write, gather, index_select and scatter, which move values to or from places
// that a tensor names. They copy bits in units: 16 bytes where the rows allow, else single
// elements.
namespace runner::cuda {
namespace {

constexpr int threads = 256;

template <class Visitor>
auto with_unit_type(std::size_t bytes, const Visitor& visit) {
  if (bytes == sizeof(uint4)) return visit(uint4{});
  if (bytes == sizeof(std::uint64_t)) return visit(std::uint64_t{});
  if (bytes == sizeof(std::uint32_t)) return visit(std::uint32_t{});
  if (bytes == sizeof(std::uint16_t)) return visit(std::uint16_t{});
  return visit(std::uint8_t{});
}

/// `desc` with 16-byte units for elements if `in_vectors`.
TensorDesc in_units(TensorDesc desc, bool in_vectors) {
  if (!in_vectors) return desc;
  const auto width = static_cast<int64_t>(vector_bytes / size_of(desc.dtype));
  desc.shape[desc.rank() - 1] /= width;
  for (std::size_t axis = 0; axis + 1 < desc.rank(); ++axis) desc.strides[axis] /= width;
  return desc;
}

/// One report for the lanes that fail together, since each crosses the bus.
__device__ void report_once(const FaultSink& fault, int64_t value) {
  if (threadIdx.x % warp_size == __ffs(static_cast<int>(__activemask())) - 1U) fault.report(value);
}

struct EmbeddingParams {
  Loop<2> loop{};  ///< For each unit of the output: its id, and its place in the table's row.
  int64_t rows = 0;
  int64_t row_stride = 0;
  Indices ids{};
  const void* table = nullptr;
  void* output = nullptr;
  FaultSink fault{};

  void bind(const Arguments& arguments) {
    ids = indices(arguments, 0);
    table = arguments.inputs[1];
    output = arguments.outputs[0];
    fault = arguments.fault;
  }
};

template <class Unit>
__global__ void embedding(const __grid_constant__ EmbeddingParams p) {
  begin_kernel();
  for (int64_t i = global_thread(); i < p.loop.count; i += grid_threads()) {
    const auto at = p.loop.offsets(i);
    const int64_t id = p.ids[at[0]];
    const bool valid = id >= 0 && id < p.rows;
    if (!valid && at[1] == 0) p.fault.report(id);
    static_cast<Unit*>(p.output)[i] =
        valid ? static_cast<const Unit*>(p.table)[id * p.row_stride + at[1]] : Unit{};
  }
}

Prepared prepare_embedding(const Case& problem, const Choice& /*choice*/) {
  const TensorDesc& ids = problem.inputs[0];
  const bool in_vectors = has_vector_rows(problem.inputs[1]);
  const TensorDesc table = in_units(problem.inputs[1], in_vectors);
  EmbeddingParams params{.rows = table.shape[0], .row_stride = table.strides[0]};
  for (std::size_t axis = 0; axis < ids.rank(); ++axis) {
    params.loop.push(ids.shape[axis], {ids.strides[axis], 0});
  }
  params.loop.push(table.shape[1], {0, table.strides[1]});
  const auto kernel = with_unit_type(in_vectors ? vector_bytes : size_of(table.dtype),
                                     []<class Unit>(Unit) { return &embedding<Unit>; });
  return prepared_launch<EmbeddingParams>(
      {kernel, blocks_for(params.loop.count, threads), threads, 0, params});
}

struct CacheParams {
  /// The keys, and the values.
  struct Side {
    Loop<3> loop;  ///< For each new unit: its position, itself, and its place in slot 0.
    int64_t slot_stride = 0;
    const void* fresh = nullptr;
    void* cache = nullptr;
  };
  Side sides[2]{};
  int64_t slots = 0;
  Indices positions{};
  FaultSink fault{};

  void bind(const Arguments& arguments) {
    for (int i = 0; i < 2; ++i) {
      sides[i].fresh = arguments.inputs[2 + i];
      sides[i].cache = arguments.outputs[i];
    }
    positions = indices(arguments, 4);
    fault = arguments.fault;
  }
};

template <class Unit>
__global__ void kv_cache_write(const __grid_constant__ CacheParams p) {
  begin_kernel();
  const int64_t keys = p.sides[0].loop.count;
  for (int64_t i = global_thread(); i < keys + p.sides[1].loop.count; i += grid_threads()) {
    const CacheParams::Side& side = p.sides[i < keys ? 0 : 1];
    const auto at = side.loop.offsets(i < keys ? i : i - keys);
    const int64_t slot = p.positions[at[0]];
    const Unit unit = static_cast<const Unit*>(side.fresh)[at[1]];
    if (slot >= 0 && slot < p.slots) {
      static_cast<Unit*>(side.cache)[at[2] + slot * side.slot_stride] = unit;
    } else if (slot != -1) {
      report_once(p.fault, slot);
    }
  }
}

Prepared prepare_cache_write(const Case& problem, const Choice& /*choice*/) {
  const auto& inputs = problem.inputs;
  const bool in_vectors = std::all_of(inputs.begin(), inputs.begin() + 4, has_vector_rows);
  const auto [item_stride, token_stride] = position_strides(inputs[4]);
  CacheParams params{.slots = inputs[0].shape[2]};
  for (int i = 0; i < 2; ++i) {
    const TensorDesc cache = in_units(inputs[i], in_vectors);
    const TensorDesc fresh = in_units(inputs[2 + i], in_vectors);
    Loop<3>& loop = params.sides[i].loop;
    loop.push(fresh.shape[0], {item_stride, fresh.strides[0], cache.strides[0]});
    loop.push(fresh.shape[2], {token_stride, fresh.strides[2], 0});
    loop.push(fresh.shape[1], {0, fresh.strides[1], cache.strides[1]});
    loop.push(fresh.shape[3], {0, fresh.strides[3], cache.strides[3]});
    params.sides[i].slot_stride = cache.strides[2];
  }
  const auto kernel = with_unit_type(in_vectors ? vector_bytes : size_of(inputs[0].dtype),
                                     []<class Unit>(Unit) { return &kv_cache_write<Unit>; });
  const int64_t units = params.sides[0].loop.count + params.sides[1].loop.count;
  return prepared_launch<CacheParams>({kernel, blocks_for(units, threads), threads, 0, params});
}

struct IndexedParams {
  IndexedCopy shape;  ///< Offsets count elements, also where a unit is several.
  int element_bytes = 1;
  Indices index{};
  const char* from = nullptr;
  char* to = nullptr;
  FaultSink fault{};

  void bind(const Arguments& arguments) {
    index = indices(arguments, 1);
    from = arguments.input<char>(shape.scatters ? 2 : 0);
    to = arguments.output<char>(0);
    fault = arguments.fault;
  }
};

template <class Unit>
__global__ void indexed_copy(const __grid_constant__ IndexedParams p) {
  const IndexedCopy& shape = p.shape;
  begin_kernel();
  for (int64_t i = global_thread(); i < shape.loop.count; i += grid_threads()) {
    const auto at = shape.loop.offsets(i);
    const int64_t index = p.index[at[1]];
    const bool valid = index >= 0 && index < shape.limit;
    if (!valid) report_once(p.fault, index);
    if (!valid && shape.scatters) continue;
    const int64_t plain = at[0] * p.element_bytes;
    const int64_t moved = (at[2] + (valid ? index : 0) * shape.moved_stride) * p.element_bytes;
    *reinterpret_cast<Unit*>(p.to + (shape.scatters ? moved : plain)) =
        valid ? *reinterpret_cast<const Unit*>(p.from + (shape.scatters ? plain : moved)) : Unit{};
  }
}

Prepared prepare_indexed(const Case& problem, const Choice& /*choice*/) {
  const TensorDesc& input = problem.inputs[0];
  IndexedParams params{IndexedCopy(problem), static_cast<int>(size_of(input.dtype))};
  const bool in_vectors = problem.op.name == ops::IndexSelect::name &&
                          reduced_axis(problem) != input.rank() - 1 && has_vector_rows(input);
  if (in_vectors) params.shape.loop.widen_inner(vector_bytes / params.element_bytes);
  const auto kernel = with_unit_type(in_vectors ? vector_bytes : params.element_bytes,
                                     []<class Unit>(Unit) { return &indexed_copy<Unit>; });
  return prepared_launch<IndexedParams>(
      {kernel, blocks_for(params.shape.loop.count, threads), threads, 0, params});
}

}  // namespace

void add_row_copy_kernels(KernelDefs& defs) {
  defs.push_back(own_kernel<EmbeddingParams>("cuda.embedding", ops::Embedding::name,
                                             {.priority = 0,
                                              .supports = any_strides,
                                              .prepare = prepare_embedding,
                                              .describe_fault = describe_embedding_fault}));
  defs.push_back(own_kernel<CacheParams>("cuda.kv_cache_write", ops::KvCacheWrite::name,
                                         {.priority = 0,
                                          .supports = any_strides,
                                          .prepare = prepare_cache_write,
                                          .describe_fault = describe_cache_fault}));
  const KernelDef indexed{.priority = 0,
                          .supports = any_strides,
                          .prepare = prepare_indexed,
                          .describe_fault = describe_index_fault};
  for (const auto op : {ops::Gather::name, ops::IndexSelect::name})
    defs.push_back(own_kernel<IndexedParams>("cuda.indexed_copy", op, indexed));
  add_copying_kernels(defs,
                      own_kernel<IndexedParams>("cuda.indexed_copy", ops::Scatter::name, indexed));
}

}  // namespace runner::cuda
