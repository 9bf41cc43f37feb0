#include "base/loop.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/serving.h"

// Copies bits in units: 16 bytes where the rows allow, else single elements.
namespace runner::cuda {
namespace {

constexpr int threads = 256;

struct Params {
  /// The keys, and the values. Offsets count bytes.
  struct Side {
    Loop<3> loop;  ///< For each new unit: its slot in the list, itself, and its place in slot 0.
    int64_t page_stride = 0;
    int64_t slot_stride = 0;
    const char* fresh = nullptr;
    char* pool = nullptr;
  };
  Side sides[2]{};
  int64_t page_size = 0;
  int64_t capacity = 0;
  Indices slots{};
  FaultSink fault{};

  void bind(const Arguments& arguments) {
    for (int i = 0; i < 2; ++i) {
      sides[i].fresh = arguments.input<char>(2 + i);
      sides[i].pool = arguments.output<char>(i);
    }
    slots = indices(arguments, 4);
    fault = arguments.fault;
  }
};

template <class Unit>
__global__ void paged_kv_write(const __grid_constant__ Params p) {
  begin_kernel();
  const int64_t keys = p.sides[0].loop.count;
  for (int64_t i = global_thread(); i < keys + p.sides[1].loop.count; i += grid_threads()) {
    const Params::Side& side = p.sides[i < keys ? 0 : 1];
    const auto at = side.loop.offsets(i < keys ? i : i - keys);
    const int64_t slot = p.slots[at[0]];
    const Unit unit = *reinterpret_cast<const Unit*>(side.fresh + at[1]);
    if (slot >= 0 && slot < p.capacity) {
      *reinterpret_cast<Unit*>(side.pool + at[2] + slot / p.page_size * side.page_stride +
                               slot % p.page_size * side.slot_stride) = unit;
    } else if (slot != -1 && (at[2] == 0 || p.capacity == 0)) {
      p.fault.report(slot);
    }
  }
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const auto& inputs = problem.inputs;
  const auto bytes = static_cast<int64_t>(size_of(inputs[0].dtype));
  const int64_t unit =
      std::all_of(inputs.begin(), inputs.begin() + 4, has_vector_rows) ? vector_bytes : bytes;
  Params params{.page_size = inputs[0].shape[1],
                .capacity = inputs[0].shape[0] * inputs[0].shape[1]};
  for (int i = 0; i < 2; ++i) {
    const Strides& pool = inputs[i].strides;
    const TensorDesc& fresh = inputs[2 + i];
    Params::Side& side = params.sides[i];
    side.loop.push(fresh.shape[0], {inputs[4].strides[0], fresh.strides[0] * bytes, 0});
    side.loop.push(fresh.shape[1], {0, fresh.strides[1] * bytes, pool[2] * bytes});
    side.loop.push(fresh.shape[2] * bytes / unit, {0, fresh.strides[2] * unit, pool[3] * unit});
    side.page_stride = pool[0] * bytes;
    side.slot_stride = pool[1] * bytes;
  }
  const auto kernel = unit == vector_bytes ? paged_kv_write<uint4>
                      : unit == 8          ? paged_kv_write<std::uint64_t>
                      : unit == 4          ? paged_kv_write<std::uint32_t>
                      : unit == 2          ? paged_kv_write<std::uint16_t>
                                           : paged_kv_write<std::uint8_t>;
  const int64_t units = params.sides[0].loop.count + params.sides[1].loop.count;
  return prepared_launch<Params>({kernel, blocks_for(units, threads), threads, 0, params});
}

}  // namespace

void add_paged_write_kernel(KernelDefs& defs) {
  defs.push_back(own_kernel<Params>("cuda.paged_kv_write", ops::PagedKvWrite::name,
                                    {.priority = 0,
                                     .supports = any_strides,
                                     .prepare = prepare,
                                     .describe_fault = describe_slot_fault}));
}

}  // namespace runner::cuda
