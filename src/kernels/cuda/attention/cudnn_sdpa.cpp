#include "src/kernels/cuda/attention/cudnn_sdpa.h"

#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include <bit>

#include "src/base/format.h"
#include "src/cache/key.h"
#include "src/device/cuda/check.h"
#include "src/device/cuda/stubs.h"
#include "src/kernels/cuda/primitives/cudnn_handle.h"

/// Where cudnn-frontend looks up cuDNN's functions.
void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace runner::cudnn {
namespace {

namespace fe = cudnn_frontend;
using TensorPointer = std::shared_ptr<fe::graph::Tensor_attributes>;

/// The operands have ids from `first_operand` on, and their offsets from `first_offsets` on.
enum Id : std::uint8_t { first_operand = 1, first_offsets = 5, query_lengths = 9, kv_lengths };

void describe(fe::graph::Graph& graph, const SdpaProblem& problem) {
  const std::int64_t batch = problem.operands[0].shape[0];
  const auto list = [&](std::int64_t id, std::int64_t count, fe::DataType_t type) {
    return graph.tensor(fe::graph::Tensor_attributes()
                            .set_uid(id)
                            .set_dim({count, 1, 1, 1})
                            .set_stride({1, 1, 1, 1})
                            .set_data_type(type));
  };
  const auto lay_out = [&](TensorPointer tensor, int index) {
    const auto& [shape, strides] = problem.operands.at(index);
    tensor->set_uid(first_operand + index)
        .set_dim({shape.begin(), shape.end()})
        .set_stride({strides.begin(), strides.end()});
    if (problem.ragged) {
      tensor->set_ragged_offset(list(first_offsets + index, batch + 1, fe::DataType_t::INT64));
    }
    return tensor;
  };
  const auto input = [&](int index) {
    return lay_out(graph.tensor(fe::graph::Tensor_attributes()), index);
  };

  auto attributes =
      fe::graph::SDPA_attributes().set_generate_stats(false).set_attn_scale(problem.scale);
  if (problem.causal) {
    const bool square =
        !problem.ragged && problem.operands[0].shape[2] == problem.operands[1].shape[2];
    attributes.set_diagonal_band_right_bound(0).set_diagonal_alignment(
        square ? fe::DiagonalAlignment_t::TOP_LEFT : fe::DiagonalAlignment_t::BOTTOM_RIGHT);
  }
  if (problem.ragged) {
    attributes.set_padding_mask(true)
        .set_seq_len_q(list(query_lengths, batch, fe::DataType_t::INT32))
        .set_seq_len_kv(list(kv_lengths, batch, fe::DataType_t::INT32));
  }
  lay_out(graph.sdpa(input(0), input(1), input(2), attributes)[0], 3)->set_output(true);
}

}  // namespace

std::string SdpaProblem::key() const {
  std::string bytes;
  KeyWriter key(bytes);
  key.word("sdpa")
      .number(static_cast<std::uint64_t>(dtype))
      .number(std::bit_cast<std::uint32_t>(scale));
  key.number(causal ? 1 : 0).number(ragged ? 1 : 0);
  for (const Operand& operand : operands) key.numbers(operand.shape).numbers(operand.strides);
  return bytes;
}

struct Sdpa::State {
  std::shared_ptr<Handles> handles;
  fe::graph::Graph graph;
  bool ragged = false;
};

Sdpa::Sdpa(std::shared_ptr<Handles> handles, const SdpaProblem& problem, int compute_capability)
    : state_(std::make_unique<State>()) {
  [[maybe_unused]] static void* const once = fe::cudnn_dlhandle =
      nvidia_library(Library::cudnn).handle();
  state_->handles = std::move(handles);
  state_->ragged = problem.ragged;
  fe::graph::Graph& graph = state_->graph;
  const Handle::Scope handle(state_->handles->building, nullptr);
  fe::error_t status;
  std::int64_t bytes = 0;
  try {
    graph
        .set_io_data_type(problem.dtype == DType::f16 ? fe::DataType_t::HALF
                                                      : fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT)
        .set_sm_version(compute_capability);
    describe(graph, problem);
    status = graph.build(handle.get(), {fe::HeurMode_t::A});
    if (status.is_good()) status = graph.get_workspace_size(bytes);
  } catch (const std::runtime_error& error) {
    // cudnn-frontend throws for a library or a symbol that it cannot find.
    fail(Code::library, "cuDNN cannot be used: {}", error.what());
  }
  if (status.is_bad()) {
    gpu::raise_if_sticky("planning attention");
    fail(Code::unsupported, "cuDNN declines: {}", status.get_message());
  }
  scratch_bytes_ = static_cast<std::size_t>(bytes);
  watch_for_exit();
}

Sdpa::~Sdpa() {
  if (libraries_are_closing()) std::ignore = state_.release();
}

void Sdpa::launch(const SdpaAddresses& addresses, Stream stream) const {
  std::unordered_map<std::int64_t, void*> pointers;
  const auto put = [&](std::int64_t id, const void* address) {
    pointers[id] = const_cast<void*>(address);
  };
  for (int i = 0; i < 4; ++i) {
    put(first_operand + i, addresses.operands.at(i));
    if (state_->ragged) put(first_offsets + i, addresses.offsets.at(i));
  }
  if (state_->ragged) {
    put(query_lengths, addresses.query_lengths);
    put(kv_lengths, addresses.kv_lengths);
  }
  // The scope's lock also keeps threads from executing one plan at once, which cuDNN forbids.
  const Handle::Scope handle(state_->handles->launching, stream);
  auto status = state_->graph.execute(handle.get(), pointers, addresses.scratch);
  if (status.is_good()) return;
  gpu::raise_if_sticky("attending");
  fail(Code::device, "cuDNN failed while attending: {}", status.get_message());
}

}  // namespace runner::cudnn
