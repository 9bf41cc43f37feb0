#include "src/base/loop.h"
#include "src/kernels/common/addressing.h"
#include "src/kernels/cuda/primitives/vector_copy.cuh"

// embedding, gather, index_select and scatter.
namespace runner::cuda {
namespace {

constexpr int threads = 256;

struct EmbeddingParams {
  /// For each access to the output: the offsets of its id, and within the table's row.
  Loop<2> loop{};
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

template <class Access>
__global__ void embedding(const __grid_constant__ EmbeddingParams p) {
  begin_kernel();
  for (int64_t i = global_thread(); i < p.loop.count; i += grid_threads()) {
    const auto at = p.loop.offsets(i);
    const int64_t id = p.ids[at[0]];
    const bool valid = id >= 0 && id < p.rows;
    if (!valid && at[1] == 0) p.fault.report(id);
    static_cast<Access*>(p.output)[i] =
        valid ? static_cast<const Access*>(p.table)[id * p.row_stride + at[1]] : Access{};
  }
}

Prepared prepare_embedding(const Case& problem, const Choice& /*choice*/) {
  const TensorDesc& ids = problem.inputs[0];
  const bool in_vectors = has_vector_rows(problem.inputs[1]);
  const TensorDesc table = vectorized(problem.inputs[1], in_vectors);
  EmbeddingParams params{.rows = table.shape[0], .row_stride = table.strides[0]};
  for (std::size_t axis = 0; axis < ids.rank(); ++axis) {
    params.loop.push(ids.shape[axis], {ids.strides[axis], 0});
  }
  params.loop.push(table.shape[1], {0, table.strides[1]});
  const auto kernel = with_access_type(in_vectors ? vector_bytes : size_of(table.dtype),
                                       []<class Access>(Access) { return &embedding<Access>; });
  return prepared_launch<EmbeddingParams>(
      {kernel, blocks_for(params.loop.count, threads), threads, 0, params});
}

struct IndexedParams {
  IndexedCopy shape;  ///< Its offsets count elements, even where one access moves several.
  int element_bytes = 1;
  Loop<3>::Offsets steps{};  ///< From one element of a run to the next.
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

/// A thread makes `run` accesses along the inner axis, whose loads are in flight together.
template <class Access, int run>
__global__ void indexed_copy(const __grid_constant__ IndexedParams p) {
  const IndexedCopy& shape = p.shape;
  begin_kernel();
  for (int64_t i = global_thread(); i < shape.loop.count; i += grid_threads()) {
    const auto at = shape.loop.offsets(i);
    int64_t indices[run];
#pragma unroll
    for (int e = 0; e < run; ++e) indices[e] = p.index[at[1] + e * p.steps[1]];
    const auto is_valid = [&](int e) { return indices[e] >= 0 && indices[e] < shape.limit; };
    const auto offset = [&](int e, bool is_indexed) {
      return p.element_bytes * (is_indexed
                                    ? at[2] + e * p.steps[2] + indices[e] * shape.indexed_stride
                                    : at[0] + e * p.steps[0]);
    };
    Access values[run]{};
#pragma unroll
    for (int e = 0; e < run; ++e) {
      if (is_valid(e))
        values[e] = *reinterpret_cast<const Access*>(p.from + offset(e, !shape.scatters));
    }
#pragma unroll
    for (int e = 0; e < run; ++e) {
      if (!is_valid(e)) report_once(p.fault, indices[e]);
      if (is_valid(e) || !shape.scatters)
        *reinterpret_cast<Access*>(p.to + offset(e, shape.scatters)) = values[e];
    }
  }
}

Prepared prepare_indexed(const Case& problem, const Choice& /*choice*/) {
  constexpr int run = 4;
  const TensorDesc& input = problem.inputs[0];
  IndexedParams params{IndexedCopy(problem), static_cast<int>(size_of(input.dtype))};
  Loop<3>& loop = params.shape.loop;
  params.steps = loop.inner_strides();
  const bool in_vectors = problem.op.name == ops::IndexSelect::name &&
                          reduced_axis(problem) != input.rank() - 1 && has_vector_rows(input);
  const bool in_runs = !in_vectors && loop.inner_size() % run == 0;
  loop.widen_inner(in_vectors ? vector_bytes / params.element_bytes : in_runs ? run : 1);
  const auto kernel =
      with_access_type(in_vectors ? vector_bytes : params.element_bytes, [&]<class Access>(Access) {
        return in_runs ? &indexed_copy<Access, run> : &indexed_copy<Access, 1>;
      });
  return prepared_launch<IndexedParams>(
      {kernel, blocks_for(loop.count, threads), threads, 0, params});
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
