#include <optional>

#include "src/base/format.h"
#include "src/cache/key.h"
#include "src/kernels/builtin.h"
#include "src/kernels/cuda/conv/cudnn_conv_graph.h"
#include "src/kernels/cuda/conv/image_copy.h"
#include "src/kernels/services.h"

// Convolutions through cuDNN's graph engines. A choice's data says whether the engine fuses the
// epilogue, and then holds its EngineSetting. An epilogue that is not fused runs as an ImageCopy.
namespace runner::cudnn {
namespace {

struct Ready {
  std::shared_ptr<Handles> handles;
  Descriptor plan;
  std::optional<cuda::ImageCopy> epilogue;  ///< Set if the epilogue runs as a separate kernel.
  std::size_t scratch_bytes = 0;
};

bool has_epilogue(const Case& problem) {
  return problem.has(2) || problem.op.name == ops::FusedConv::name;
}

Support supports(const Case& problem) {
  if (problem.op.region) return Support::no("it interprets no activation steps");
  if (problem.inputs[0].numel() == 0 || !fits_32_bits(problem)) {
    return Support::no("it takes from 1 to 2^31 elements");
  }
  if (!is_channels_last(problem, 0)) return after_channels_last_copy(problem, 0);
  return with_packed_operands(problem);
}

/// Builds a case's graphs and plans, each at most once.
class Planner {
 public:
  explicit Planner(const Case& problem)
      : problem_(problem), handles_(problem.services->resource<Handles>()) {}

  /// Empty if cuDNN does not accept the graph.
  std::vector<ConvGraph::Suggestion> suggestions(bool fused, cudnnBackendHeurMode_t mode) {
    const Handle::Scope scope(handles_->building, nullptr);
    try {
      return graph(fused, scope).suggestions(mode);
    } catch (const Error& error) {
      if (error.code() != Code::unsupported) throw;
      return {};
    }
  }

  /// Builds the plan for a choice, or finds it in the cache. Null if the engine declines.
  std::shared_ptr<const Ready> ready(const Choice& choice) {
    if (choice.data.size() < 2) return nullptr;
    std::string key = "convolution";
    KeyWriter writer(key);
    writer.word(to_string(problem_.op)).numbers(choice.data);
    for (const Case::Input& input : problem_.inputs)
      writer.word(input.given ? to_string(input) : "");
    return problem_.services->library_plan<Ready>(key, [&] { return build(choice.data); });
  }

 private:
  const ConvGraph& graph(bool fused, const Handle::Scope& scope) {
    std::optional<ConvGraph>& slot = graphs_.at(fused ? 1 : 0);
    return slot ? *slot : slot.emplace(problem_, fused, scope.get());
  }

  std::shared_ptr<const Ready> build(const std::vector<std::int64_t>& data) {
    const bool fused = data[0] != 0;
    const Handle::Scope scope(handles_->building, nullptr);
    try {
      Ready made{handles_, graph(fused, scope).plan({data.begin() + 1, data.end()}), {}};
      made.scratch_bytes =
          made.plan.get<std::int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64)
              .at(0);
      if (!fused) {
        made.epilogue = cuda::ImageCopy::epilogue(problem_, ConvShape(problem_).output,
                                                  problem_.outputs[0].dtype);
        cuda::ImageCopy::load();
      }
      return std::make_shared<const Ready>(std::move(made));
    } catch (const Error& error) {
      if (error.code() != Code::unsupported) throw;
      return nullptr;
    }
  }

  const Case& problem_;
  std::shared_ptr<Handles> handles_;
  std::array<std::optional<ConvGraph>, 2> graphs_;
};

/// A choice is named like "engine7_k2.1_k14.0", plus "_apart" if the epilogue runs separately.
Choice choice_of(bool fused, const EngineSetting& setting) {
  Choice choice{text("engine{}", setting[0]), {fused ? 1 : 0}};
  for (std::size_t i = 1; i + 1 < setting.size(); i += 2) {
    choice.name += text("_k{}.{}", setting[i], setting[i + 1]);
  }
  if (!fused) choice.name += "_apart";
  choice.data.insert(choice.data.end(), setting.begin(), setting.end());
  return choice;
}

/// Engines that compile their kernel at run time make a new shape slow, so at most one is offered,
/// and last.
std::vector<Choice> choices(const Case& problem, std::size_t most) {
  Planner planner(problem);
  std::vector<Choice> found;
  const auto take = [&](bool fused, cudnnBackendHeurMode_t mode, bool compiles, std::size_t count) {
    const std::size_t enough = std::min(most, found.size() + count);
    if (found.size() == enough || (!fused && !has_epilogue(problem))) return;
    for (const ConvGraph::Suggestion& suggestion : planner.suggestions(fused, mode)) {
      if (found.size() == enough || suggestion.compiles != compiles) continue;
      Choice choice = choice_of(fused, suggestion.setting);
      if (std::ranges::count(found, choice) == 0 && planner.ready(choice) != nullptr) {
        found.push_back(std::move(choice));
      }
    }
  };
  take(true, CUDNN_HEUR_MODE_A, false, 8);
  take(false, CUDNN_HEUR_MODE_A, false, found.empty() ? 8 : 2);
  if (found.empty()) take(true, CUDNN_HEUR_MODE_FALLBACK, false, 2);
  if (found.empty()) take(false, CUDNN_HEUR_MODE_FALLBACK, false, 2);
  if (found.empty() || found[0].data[0] == 0) take(true, CUDNN_HEUR_MODE_A, true, 1);
  return found;
}

Prepared prepare(const Case& problem, const Choice& choice) {
  const std::shared_ptr<const Ready> ready = Planner(problem).ready(choice);
  if (ready == nullptr) fail(Code::unsupported, "cuDNN declines {}", choice.name);
  return {ready->scratch_bytes, ready};
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& ready = arguments.data<Ready>();
  ConvGraph::launch(ready.plan, !ready.epilogue, arguments,
                    Handle::Scope(ready.handles->launching, stream).get());
  if (!ready.epilogue) return;
  ready.epilogue->launch(arguments.outputs[0], arguments.outputs[0], stream,
                         arguments.input<void>(2), arguments.input<void>(3));
}

}  // namespace

void add_engine_conv_kernel(KernelDefs& defs) {
  add_for_convolutions(defs, {.name = "cudnn.conv",
                              .priority = 20,
                              .supports = supports,
                              .choices = choices,
                              .prepare = prepare,
                              .launch = launch,
                              .version = [] { return library_info(Library::cudnn).version; }});
}

}  // namespace runner::cudnn
