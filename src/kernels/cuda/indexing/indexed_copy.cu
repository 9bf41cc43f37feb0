#include "src/base/loop.h"
#include "src/kernels/common/addressing.h"
#include "src/kernels/cuda/primitives/copy_units.cuh"

// embedding, gather, index_select and scatter.
namespace runner::cuda {
namespace {

constexpr int threads = 256;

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

void add_indexed_copy_kernels(KernelDefs& defs) {
  defs.push_back(own_kernel<EmbeddingParams>("cuda.embedding", ops::Embedding::name,
                                             {.priority = 0,
                                              .supports = any_strides,
                                              .prepare = prepare_embedding,
                                              .describe_fault = describe_embedding_fault}));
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
