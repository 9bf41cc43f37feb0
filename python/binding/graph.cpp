#include "runner/graph.h"

#include "binding.h"
#include "runner/io.h"
#include "runner/onnx.h"

namespace runner::python {
namespace {

using Path = std::filesystem::path;
using Names = std::vector<std::string>;
using Operands = std::vector<std::variant<std::monostate, Value, bool, std::int64_t, double>>;
/// The op's definition converts these to what it declares, as it does for a graph file.
using Params = std::map<std::string, std::variant<std::monostate, bool, std::int64_t, double,
                                                  std::string, std::vector<Size>>>;

std::vector<Operand> operands_from(const Operands& given) {
  const auto convert = []<class T>(const T& held) -> Operand {
    if constexpr (std::is_same_v<T, std::monostate>) {
      return {};
    } else {
      return held;
    }
  };
  std::vector<Operand> operands;
  for (const auto& operand : given) operands.push_back(std::visit(convert, operand));
  return operands;
}

Op op_from(const std::string& name, const Params& given) {
  const auto convert = []<class T>(const T& held) {
    if constexpr (std::is_same_v<T, std::vector<Size>>) {
      return detail::pack(dims_from(held));
    } else {
      return detail::pack(held);
    }
  };
  Op op(name);
  for (const auto& [key, value] : given) op.params.push_back({key, std::visit(convert, value)});
  return op;
}

template <std::vector<Port> (Graph::*list)() const>
nb::list ports(const Graph& graph) {
  nb::list result;
  for (const auto& [name, type] : (graph.*list)()) {
    result.append(nb::make_tuple(name, to_string(type.dtype), tuple_of(type.shape)));
  }
  return result;
}

template <Value (Graph::*method)(std::string, DType, Dims)>
Value declare(Graph& graph, const std::string& name, const std::string& dtype,
              const std::vector<Size>& shape) {
  return (graph.*method)(name, parse_dtype(dtype), dims_from(shape));
}

nb::object python_param(const ParamValue& value) {
  return std::visit(
      []<class T>(const T& held) -> nb::object {
        if constexpr (std::is_same_v<T, std::monostate>) {
          return nb::none();
        } else if constexpr (std::is_same_v<T, DType>) {
          return nb::cast(std::string(to_string(held)));
        } else if constexpr (std::is_same_v<T, Dim>) {
          return tuple_of(Dims{held})[0];
        } else if constexpr (std::is_same_v<T, Dims>) {
          return tuple_of(held);
        } else if constexpr (std::is_same_v<T, std::vector<std::int64_t>>) {
          return tuple_of(Dims(held.begin(), held.end()));
        } else {
          return nb::cast(held);
        }
      },
      value);
}

nb::list nodes_of(const Graph& graph) {
  const auto operand = []<class T>(const T& held) -> nb::object {
    if constexpr (std::is_same_v<T, Value>) {
      if (!held) return nb::none();
    }
    return nb::cast(held);
  };
  nb::list result;
  for (const GraphNode& node : graph.nodes()) {
    const nb::dict params;
    for (const auto& [name, value] : node.op.params) params[nb::cast(name)] = python_param(value);
    nb::list inputs;
    for (const Operand& input : node.inputs) inputs.append(std::visit(operand, input.held));
    result.append(nb::make_tuple(node.name, node.op.name, params, inputs, node.outputs, node.callee,
                                 node.bodies));
  }
  return result;
}

}  // namespace

void bind_graph(nb::module_& module) {
  nb::class_<Value>(module, "Value", "A tensor in a graph.")
      .def_prop_ro("name", &Value::name)
      .def_prop_ro("dtype", [](const Value& self) { return to_string(self.dtype()); })
      .def_prop_ro("shape", [](const Value& self) { return tuple_of(self.shape()); })
      .def("__repr__",
           [](const Value& self) { return nb::str("<Value {!r}>").format(self.name()); });

  nb::class_<Graph>(module, "Graph")
      .def(nb::init<std::string>())
      .def(nb::init<std::string, const Context&>())
      .def("input", declare<&Graph::input>)
      .def("state", declare<&Graph::state>)
      .def("constant", &Graph::constant)
      .def("add",
           [](Graph& self, const std::string& op, const Params& params, const Operands& inputs,
              const std::string& name, const Names& outputs) {
             return self.add(op_from(op, params), operands_from(inputs), name, outputs);
           })
      .def("call",
           [](Graph& self, const Graph& callee, const Operands& inputs, const std::string& name) {
             return self.call(callee, operands_from(inputs), name);
           })
      .def("nest",
           [](Graph& self, const std::string& op, const Params& params,
              const std::vector<Graph>& bodies, const Operands& inputs, const std::string& name) {
             return self.nest(op_from(op, params), bodies, operands_from(inputs), name);
           })
      .def("output", &Graph::output)
      .def("require", [](Graph& self, const std::string& condition,
                         const std::string& message) { self.require(condition, message); })
      .def("nodes", nodes_of)
      .def("name", &Graph::name)
      .def("inputs", ports<&Graph::inputs>)
      .def("states", ports<&Graph::states>)
      .def("outputs", ports<&Graph::outputs>)
      .def("constants", &Graph::constants);

  module.def(
      "graph_from_json",
      [](const Context& context, const std::string& json, const TensorMap& weights,
         const std::optional<std::string>& dtype) {
        return graph_from_json(context, json, weights, dtype_from(dtype));
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), WithoutGil());
  module.def(
      "load_graph",
      [](const Context& context, const Path& path, const TensorMap& weights,
         const std::optional<std::string>& dtype) {
        return load_graph(context, path, weights, dtype_from(dtype));
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), WithoutGil());
  module.def(
      "load_onnx",
      [](const Context& context, const Path& path, const std::optional<std::string>& dtype) {
        return load_onnx(context, path, dtype_from(dtype));
      },
      nb::arg(), nb::arg(), nb::arg().none(), WithoutGil());
  module.def("save_graph", save_graph, WithoutGil());
  module.def("load_safetensors", load_safetensors, WithoutGil());
  module.def("save_safetensors", save_safetensors, WithoutGil());
}

}  // namespace runner::python
