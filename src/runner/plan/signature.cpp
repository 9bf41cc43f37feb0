#include "src/runner/plan/signature.h"

#include <algorithm>

#include "src/base/loop.h"
#include "src/base/suggest.h"
#include "src/context/case_key.h"
#include "src/core/layout.h"
#include "src/ops/inference.h"

namespace runner {
namespace {

template <class Ports>
std::vector<std::string> names_of(const Ports& ports) {
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const auto& port : ports) names.push_back(port.name);
  return names;
}

std::vector<const Tensor*> sort_list(const std::vector<Port>& ports, const PortPlaces& places,
                                     const TensorList& list, std::string_view kind) {
  std::vector<const Tensor*> sorted(ports.size());
  std::size_t position = 0;
  for (const NamedTensor& entry : list) {
    const std::size_t port = port_of(ports, places, entry, position++, kind);
    if (sorted[port] != nullptr) {
      fail(Code::argument, "the {} '{}' is given twice", kind, ports[port].name);
    }
    sorted[port] = &entry.tensor;
  }
  return sorted;
}

/// Whether two elements might share an address.
bool may_repeat(const TensorDesc& desc) {
  if (desc.numel() == 0) return false;
  const Shape axes = axes_by_stride(desc);
  std::int64_t reach = 0;
  for (std::size_t i = axes.size(); i-- > 0;) {
    const std::int64_t size = desc.shape[axes[i]];
    if (size > 1 && desc.strides[axes[i]] <= reach) return true;
    reach += (size - 1) * desc.strides[axes[i]];
  }
  return false;
}

class Binder {
 public:
  /// Takes the values of bare names from the tensors.
  void read(const std::vector<Port>& ports, const std::vector<const Tensor*>& tensors,
            std::string_view kind) {
    for (std::size_t i = 0; i < ports.size(); ++i) {
      if (tensors[i] == nullptr) continue;
      const auto& [name, type] = ports[i];
      const TensorDesc& desc = tensors[i]->desc();
      if (desc.dtype != type.dtype || desc.rank() != type.shape.size()) {
        fail(desc.dtype != type.dtype ? Code::dtype : Code::shape,
             "the {} '{}' is {}, but the graph declares {}", kind, name, desc, type);
      }
      for (std::size_t axis = 0; axis < desc.rank() && kind != "output"; ++axis) {
        if (!type.shape[axis].is_name()) continue;
        dims.emplace(to_string(type.shape[axis]), desc.shape[axis]);
        sources_.emplace(to_string(type.shape[axis]), name);
      }
    }
  }

  [[nodiscard]] std::vector<NamedDesc> describe(const std::vector<Port>& ports,
                                                const std::vector<const Tensor*>& tensors,
                                                std::string_view kind) const {
    std::vector<NamedDesc> descs;
    for (std::size_t i = 0; i < ports.size(); ++i) {
      const TensorDesc desc = at_place([&] { return text("the {} '{}'", kind, ports[i].name); },
                                       [&] { return describe(ports[i].type, tensors[i], kind); });
      descs.push_back({desc, ports[i].name});
    }
    return descs;
  }

  DimValues dims;

 private:
  [[nodiscard]] TensorDesc describe(const ValueType& type, const Tensor* tensor,
                                    std::string_view kind) const {
    const Shape shape = to_shape(type.shape, dims);
    if (tensor == nullptr) return {type.dtype, shape};
    const TensorDesc& desc = tensor->desc();
    for (std::size_t axis = 0; axis < desc.rank(); ++axis) {
      if (desc.shape[axis] == shape[axis]) continue;
      std::string values;
      for (const std::string& name : type.shape[axis].names()) {
        values += text(", and '{}' makes {} = {}", sources_.at(name), name, dims.at(name));
      }
      fail(Code::shape, "it is {}, but axis {} must have size {}: the graph declares {}{}", desc,
           axis, shape[axis], type, values);
    }
    if (desc.alignment < size_of(desc.dtype)) {
      fail(Code::shape, "its address is not a multiple of its element size, {}",
           size_of(desc.dtype));
    }
    if (kind != "input" && may_repeat(desc)) {
      fail(Code::shape, "it is {}, whose elements overlap each other", desc);
    }
    return canonical(desc);
  }

  std::map<std::string, std::string> sources_;
};

}  // namespace

template <class Ports>
std::size_t port_of(const Ports& ports, const PortPlaces& places, const NamedTensor& entry,
                    std::size_t position, std::string_view kind) {
  if (entry.name.empty() || (position < ports.size() && ports[position].name == entry.name)) {
    if (position < ports.size()) return position;
    fail(Code::argument, "too many {}s are given: the graph has {} ({})", kind, ports.size(),
         join(names_of(ports)));
  }
  if (const auto found = places.find(entry.name); found != places.end()) return found->second;
  fail(Code::argument, "the graph has no {} '{}'{}", kind, entry.name,
       suggest(entry.name, names_of(ports)));
}

template std::size_t port_of(const std::vector<NamedDesc>&, const PortPlaces&, const NamedTensor&,
                             std::size_t, std::string_view);

Interface::Interface(const Program& owner)
    : program(&owner), outputs(owner.graph.outputs), dim_names(owner.graph.dim_names) {
  const FlatGraph& graph = owner.graph;
  std::ranges::sort(dim_names);
  for (const ValueId id : graph.inputs)
    inputs.push_back({graph.values[id].name, graph.values[id].type});
  for (const ValueId id : graph.states)
    states.push_back({graph.values[id].name, graph.values[id].type});
}

GivenTensors Interface::sort(const TensorList& given_inputs, const TensorList& given_states,
                             const TensorList& given_outputs) const {
  GivenTensors given{sort_list(inputs, program->input_places, given_inputs, "input"),
                     sort_list(states, program->state_places, given_states, "state"),
                     sort_list(outputs, program->output_places, given_outputs, "output")};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (given.inputs[i] == nullptr) {
      fail(Code::argument, "the input '{}' ({}) is missing", inputs[i].name, inputs[i].type);
    }
  }
  return given;
}

Signature Interface::signature(const GivenTensors& given) const {
  Binder binder;
  binder.read(inputs, given.inputs, "input");
  binder.read(states, given.states, "state");
  binder.read(outputs, given.outputs, "output");
  for (const std::string& name : dim_names) {
    if (!binder.dims.contains(name)) {
      fail(Code::argument, "only the states give the size '{}', so setup needs them", name);
    }
  }
  Signature result{binder.describe(inputs, given.inputs, "input"),
                   binder.describe(states, given.states, "state"),
                   {},
                   binder.dims};
  // The planner checks the shapes of given outputs, after the nodes have had their say.
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Tensor* tensor = given.outputs[i];
    if (tensor == nullptr) {
      result.outputs.emplace_back();
      continue;
    }
    const Port own{outputs[i].name, {tensor->dtype(), to_dims(tensor->shape())}};
    result.outputs.push_back(binder.describe({own}, {tensor}, "output")[0]);
  }
  return result;
}

Signature Interface::signature(const DimValues& dims) const {
  for (const auto& [name, value] : dims) {
    if (!std::ranges::binary_search(dim_names, name)) {
      fail(Code::argument, "the graph has no dimension '{}'{}", name, suggest(name, dim_names));
    }
    if (value.value() < 0) fail(Code::shape, "the dimension '{}' cannot be {}", name, value);
  }
  for (const std::string& name : dim_names) {
    if (!dims.contains(name)) fail(Code::argument, "the dimension '{}' needs a value", name);
  }
  Binder binder;
  binder.dims = dims;
  return {binder.describe(inputs, std::vector<const Tensor*>(inputs.size()), "input"),
          binder.describe(states, std::vector<const Tensor*>(states.size()), "state"),
          std::vector<NamedDesc>(outputs.size()), dims};
}

std::string plan_key(const GivenTensors& given) {
  constexpr std::size_t usual_bytes = 512;
  std::string bytes;
  bytes.reserve(usual_bytes);
  KeyWriter key(bytes);
  for (const auto* list : {&given.inputs, &given.states, &given.outputs}) {
    const TensorDesc* before = nullptr;
    for (const Tensor* tensor : *list) {
      const TensorDesc* desc = tensor != nullptr ? &tensor->desc() : nullptr;
      // A model's caches are all alike, and comparing is quicker than writing.
      const bool repeats = desc != nullptr && before != nullptr && *desc == *before;
      key.number(desc == nullptr ? 0 : repeats ? 1 : 2);
      if (desc != nullptr && !repeats) write_desc(key, canonical(*desc));
      before = desc;
    }
  }
  return bytes;
}

}  // namespace runner
