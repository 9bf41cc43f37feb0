#include "tools/inputs.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "measure/tables.h"
#include "src/base/format.h"
#include "src/base/suggest.h"
#include "tools/folder_inputs.h"
#include "tools/words.h"

namespace runner::tools {
namespace {

std::vector<Port> ports_of(const Graph& graph) {
  std::vector<Port> ports = graph.inputs();
  std::ranges::move(graph.states(), std::back_inserter(ports));
  return ports;
}

void bind_given(const Port& port, const Tensor& tensor, DimRanges& ranges) {
  if (tensor.shape().size() != port.type.shape.size()) {
    fail(Code::shape, "--inputs: '{}' is {}, but the graph takes {}", port.name, tensor.desc(),
         port.type);
  }
  for (std::size_t axis = 0; axis < port.type.shape.size(); ++axis) {
    if (!port.type.shape[axis].is_name()) continue;
    const std::string name = to_string(port.type.shape[axis]);
    const std::int64_t size = tensor.shape()[axis];
    const DimRange& range = ranges.emplace(name, DimRange{size, size}).first->second;
    if (size < range.least || size > range.greatest) {
      fail(Code::shape, "--inputs: '{}' is {}, which makes {} = {}, but elsewhere it is {}",
           port.name, tensor.desc(), name, size, range.greatest);
    }
  }
}

void warn_of_strays(const TensorMap& given, const std::vector<Port>& ports) {
  std::vector<std::string> known;
  known.reserve(ports.size());
  for (const Port& port : ports) known.push_back(port.name);
  std::ranges::sort(known);
  // Each suggestion looks at every port.
  constexpr std::size_t most_named = 10;
  std::size_t strays = 0;
  for (const auto& entry : given) {
    if (std::ranges::binary_search(known, entry.first) || ++strays > most_named) continue;
    warn(text("--inputs: the graph has no use for '{}'{}", entry.first,
              suggest(entry.first, known)));
  }
  if (strays > most_named) warn(text("--inputs: nor for {} more tensors", strays - most_named));
}

/// --dtype converts floating tensors, and a folder's ids and masks come in any narrower integer.
void check_given(const Model& model, const Tensor& tensor, const NamedDesc& desc) {
  const bool converts =
      is_floating(desc.dtype)
          ? is_floating(tensor.dtype()) && !model.flags().dtype.empty()
          : desc.dtype == DType::i64 && !is_floating(tensor.dtype()) && model.is_folder();
  if (tensor.shape() == desc.shape && (tensor.dtype() == desc.dtype || converts)) return;
  fail(tensor.shape() == desc.shape ? Code::dtype : Code::shape,
       "--inputs: '{}' is {}, but the graph takes {}{}", desc.name, tensor.desc(), desc.dtype,
       desc.shape);
}

/// Narrowing must not turn a finite input into an infinity.
void check_range(const Tensor& tensor, const NamedDesc& desc) {
  if (!is_floating(desc.dtype) || tensor.dtype() == desc.dtype) return;
  const std::vector<float> given = tensor.to_vector<float>();
  const std::vector<float> narrowed = tensor.cpu(desc.dtype).to_vector<float>();
  for (std::size_t i = 0; i < given.size(); ++i) {
    // A mask's value works as well as -inf.
    if (std::isfinite(given[i]) && narrowed[i] == HUGE_VALF) {
      fail(Code::data, "--inputs: '{}' holds {}, which is beyond the range of {}", desc.name,
           given[i], desc.dtype);
    }
  }
}

}  // namespace

DimRanges dimension_ranges(const Model& model, const Graph& graph) {
  const std::vector<Port> ports = ports_of(graph);
  std::set<std::string> names;
  for (const Port& port : ports) {
    for (const Dim& dim : port.type.shape) {
      for (const std::string& name : dim.names()) names.insert(name);
    }
  }
  DimRanges ranges = parse_dims(model.flags().dims);
  for (const auto& entry : ranges) {
    if (names.contains(entry.first)) continue;
    fail(Code::argument, "--dim: the graph has no dimension '{}'{}", entry.first,
         suggest(entry.first, std::vector<std::string>(names.begin(), names.end())));
  }
  warn_of_strays(model.given(), ports);
  for (const Port& port : ports) {
    const auto given = model.given().find(port.name);
    if (given != model.given().end()) bind_given(port, given->second, ranges);
  }
  if (model.is_folder()) add_folder_defaults(model.flags().step, names, ranges);
  for (const std::string& name : names) {
    if (ranges.contains(name)) continue;
    fail(Code::argument, "the dimension '{0}' has no size; pass --dim {0}=N or --inputs FILE",
         name);
  }
  return ranges;
}

DimValues dimensions(const Model& model, const Graph& graph) {
  DimValues dims;
  for (const auto& [name, range] : dimension_ranges(model, graph)) {
    if (range.least != range.greatest) {
      fail(Code::argument, "--dim {}: only tune takes a range", name);
    }
    dims.emplace(name, range.least);
  }
  return dims;
}

Inputs gather_inputs(const Model& model, const Graph& graph, const OpsRunner& runner) {
  const DimValues dims = dimensions(model, graph);
  const Context& context = runner.context();
  const std::optional<std::int64_t> seed = model.flags().seed;
  const TensorMap step = model.flags().step && seed ? full_step(dims) : TensorMap();
  std::optional<TensorMap> random;
  const auto tensor_for = [&](const Port& port) {
    const NamedDesc desc{{port.type.dtype, to_shape(port.type.shape, dims)}, port.name};
    if (const auto given = model.given().find(desc.name); given != model.given().end()) {
      check_given(model, given->second, desc);
      check_range(given->second, desc);
      return clone(context, given->second, desc.dtype);
    }
    if (!seed) {
      fail(Code::argument, "'{}' was not given; pass --inputs FILE or --random SEED", desc.name);
    }
    if (step.contains(desc.name)) return clone(context, step.at(desc.name), desc.dtype);
    if (!random) random = runner.random_tensors_for(dims, static_cast<std::uint64_t>(*seed));
    return context.to_device(random->at(desc.name));
  };
  Inputs result;
  for (const Port& port : graph.inputs()) result.inputs.emplace(port.name, tensor_for(port));
  for (const Port& port : graph.states()) result.states.emplace(port.name, tensor_for(port));
  return result;
}

std::vector<Plan> plans_of(const Model& model, const Graph& graph, const OpsRunner& runner) {
  if (!runner.depends_on_data()) return {runner.setup_for(dimensions(model, graph))};
  const Inputs tensors = gather_inputs(model, graph, runner);
  return runner.plans_of_run(tensors.inputs, tensors.states);
}

}  // namespace runner::tools
