#include "src/kernels/cuda/conv/cudnn_conv_graph.h"

#include <algorithm>

#include "runner/error.h"
#include "src/device/cuda/stubs.h"
#include "src/kernels/common/conv_shape.h"

RUNNER_STUB(cudnn, cudnnBackendExecute)

namespace runner::cudnn {
namespace {

using Sizes = std::vector<std::int64_t>;

/// The inputs have the ids 1 to 4. Virtual tensors have the ids after the output's.
constexpr std::int64_t output_id = 5;
constexpr std::size_t max_suggestions = 48;

Descriptor tensor(std::int64_t id, const Image& sizes, DType dtype, bool is_virtual = false) {
  const Image image = sizes.packed(true);
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, data_type(dtype))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64,
           Sizes{image.batch, image.channels, image.height, image.width})
      .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64,
           Sizes{image.n_stride, image.c_stride, image.y_stride, image.x_stride})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, std::int64_t{max_alignment})
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, is_virtual)
      .finalize();
}

/// A transposed convolution is cuDNN's backward-data pass (dgrad) of the forward one.
Descriptor convolution(const ConvShape& shape, DType dtype, const Descriptor& result) {
  const Sizes padding{shape.y.padding, shape.x.padding};
  const Descriptor settings =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
               CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, std::int64_t{2})
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, padding)
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, padding)
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64,
               Sizes{shape.y.dilation, shape.x.dilation})
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64,
               Sizes{shape.y.stride, shape.x.stride})
          .finalize();
  const Descriptor input = tensor(1, shape.input, dtype);
  const Descriptor weight = tensor(2, shape.weight, dtype);
  if (shape.transposed) {
    return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, {settings})
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, {input})
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, {weight})
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, {result})
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, CUDNN_TYPE_FLOAT, 1.F)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA, CUDNN_TYPE_FLOAT, 0.F)
        .finalize();
  }
  return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, {settings})
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, {input})
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, {weight})
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, {result})
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.F)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.F)
      .finalize();
}

Descriptor pointwise(cudnnPointwiseMode_t mode) {
  return Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
      .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
}

Descriptor activation_of(const EpilogueActivation& activation) {
  using Kind = EpilogueActivation::Kind;
  if (activation.kind == Kind::silu) return pointwise(CUDNN_POINTWISE_SWISH_FWD);
  if (activation.kind == Kind::gelu) return pointwise(CUDNN_POINTWISE_GELU_FWD);
  if (activation.kind == Kind::gelu_tanh) return pointwise(CUDNN_POINTWISE_GELU_APPROX_TANH_FWD);
  if (activation.kind == Kind::hardswish) throw Error(Code::unsupported, "cuDNN has no hardswish");
  // Only cuDNN's reference engine promises that its ReLU keeps a NaN, and that is 50 times slower.
  throw Error(Code::unsupported, "cuDNN may clamp a NaN to 0");
}

/// The graph's operations, in the order that the precompiled engines match: the convolution, the
/// residual, the bias, the activation.
std::vector<Descriptor> operations(const Case& problem, bool epilogue) {
  const ConvShape shape(problem);
  const DType dtype = problem.outputs[0].dtype;
  std::vector<std::pair<Descriptor, std::vector<Descriptor>>> steps;
  if (epilogue && problem.has(3)) {
    steps.push_back({pointwise(CUDNN_POINTWISE_ADD), {tensor(4, shape.output, dtype)}});
  }
  if (epilogue && problem.has(2)) {
    Image bias;
    bias.channels = shape.output.channels;
    steps.push_back({pointwise(CUDNN_POINTWISE_ADD), {tensor(3, bias, dtype)}});
  }
  if (epilogue && shape.activation.kind != EpilogueActivation::Kind::none) {
    steps.push_back({activation_of(shape.activation), {}});
  }

  const auto result_of = [&](std::size_t step) {
    return step == steps.size() ? tensor(output_id, shape.output, dtype)
                                : tensor(output_id + 1 + static_cast<std::int64_t>(step),
                                         shape.output, DType::f32, true);
  };
  Descriptor value = result_of(0);
  std::vector<Descriptor> all{convolution(shape, dtype, value)};
  for (auto& [function, operand] : steps) {
    const Descriptor next = result_of(all.size());
    all.push_back(Descriptor(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
                      .set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {function.finalize()})
                      .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {value})
                      .set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, operand)
                      .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {next})
                      .finalize());
    value = next;
  }
  return all;
}

/// Whether the engine accumulates as precisely as the case asks, is deterministic, and spreads a
/// NaN only to the results that depend on it.
bool keeps_arithmetic(const Descriptor& engine, const Case& problem) {
  const auto notes = engine.get<cudnnBackendNumericalNote_t>(
      CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  const bool exact_f32 = problem.outputs[0].dtype == DType::f32 && !problem.tf32;
  // Tensor cores take a depthwise filter as a diagonal matrix, whose zeros pass a NaN to other
  // channels.
  const ConvShape shape(problem);
  const bool is_depthwise = shape.groups > 1 && shape.group_inputs == 1;
  return std::ranges::none_of(notes, [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           note == CUDNN_NUMERICAL_NOTE_FFT || note == CUDNN_NUMERICAL_NOTE_WINOGRAD ||
           note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && (exact_f32 || is_depthwise));
  });
}

}  // namespace

ConvGraph::ConvGraph(const Case& problem, bool epilogue, cudnnHandle_t handle)
    : problem_(&problem), handle_(handle), graph_(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
  graph_.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations(problem, epilogue))
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .finalize();
}

std::vector<ConvGraph::Suggestion> ConvGraph::suggestions(cudnnBackendHeurMode_t mode) const {
  Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph_})
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
      .finalize();
  std::vector<Suggestion> found;
  for (const Descriptor& config : heuristic.parts(
           CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, max_suggestions)) {
    const Descriptor engine =
        config.parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
    if (!keeps_arithmetic(engine, *problem_)) continue;
    EngineSetting setting =
        engine.get<std::int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64);
    for (const Descriptor& knob :
         config.parts(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR,
                      CUDNN_KNOB_TYPE_COUNTS)) {
      setting.push_back(
          knob.get<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE)
              .at(0));
      setting.push_back(
          knob.get<std::int64_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64).at(0));
    }
    const auto behavior_notes = engine.get<cudnnBackendBehaviorNote_t>(
        CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
    found.push_back(
        {std::move(setting),
         std::ranges::count(behavior_notes, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0});
  }
  return found;
}

Descriptor ConvGraph::plan(const EngineSetting& setting) const {
  Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  engine.set(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, {graph_})
      .set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, setting.at(0))
      .finalize();
  // The setting may come from a cache on disk.
  if (!keeps_arithmetic(engine, *problem_)) {
    throw Error(Code::unsupported, "the engine does not keep to the case's arithmetic");
  }
  std::vector<Descriptor> knobs;
  for (std::size_t i = 1; i + 1 < setting.size(); i += 2) {
    knobs.push_back(Descriptor(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR)
                        .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE,
                             static_cast<std::int32_t>(setting[i]))
                        .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, setting[i + 1])
                        .finalize());
  }
  Descriptor config(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  config.set(CUDNN_ATTR_ENGINECFG_ENGINE, {engine})
      .set(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, knobs)
      .finalize();
  return Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
      .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle_)
      .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {config})
      .finalize();
}

void ConvGraph::launch(const Descriptor& plan, bool epilogue, const Arguments& arguments,
                       cudnnHandle_t handle) {
  Sizes ids{output_id};
  std::vector<const void*> addresses{arguments.outputs[0]};
  for (std::int64_t i = 0; i < (epilogue ? 4 : 2); ++i) {
    if (!arguments.problem.has(i)) continue;
    ids.push_back(i + 1);
    addresses.push_back(arguments.inputs[i]);
  }
  Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids)
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses)
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, arguments.scratch)
      .finalize();
  require_launched(stub::cudnnBackendExecute(handle, plan.raw(), pack.raw()));
}

}  // namespace runner::cudnn
