#include "binding.h"
#include "runner/ops_runner.h"

namespace runner::python {
namespace {

/// A tensor that is given by position has an empty name.
using Named = std::vector<std::pair<std::string, Tensor>>;

TensorList list_from(const Named& tensors) {
  TensorList list;
  for (const auto& [name, tensor] : tensors) list.push_back({name, tensor});
  return list;
}

Bindings bindings_from(const Named& inputs, const Named& states, const Named& outputs,
                       const Tensor& workspace) {
  return {list_from(inputs), list_from(states), list_from(outputs), workspace};
}

Stream stream_from(std::uintptr_t handle) { return reinterpret_cast<Stream>(handle); }

template <const std::vector<NamedDesc>& (Plan::*list)() const>
nb::list ports(const Plan& plan) {
  nb::list result;
  for (const NamedDesc& desc : (plan.*list)()) {
    result.append(nb::make_tuple(desc.name, to_string(desc.dtype), tuple_of(desc.shape)));
  }
  return result;
}

nb::list list_kernels(const Plan& plan) {
  nb::list result;
  for (const KernelNodeInfo& node : plan.kernels()) {
    result.append(nb::make_tuple(node.path, node.op.name, node.kernel, node.choice, node.fused));
  }
  return result;
}

nb::dict list_dims(const Plan& plan) {
  nb::dict result;
  for (const auto& [name, dim] : plan.dims()) result[name.c_str()] = dim.value();
  return result;
}

}  // namespace

void bind_runner(nb::module_& module) {
  nb::class_<Enqueued>(module, "Enqueued").def("check", &Enqueued::check, WithoutGil());

  nb::class_<Execution>(module, "Execution")
      .def(
          "launch",
          [](const Execution& self, std::uintptr_t stream) { self.launch(stream_from(stream)); },
          WithoutGil())
      .def("check", &Execution::check, WithoutGil());

  nb::class_<Plan>(module, "Plan")
      .def("inputs", ports<&Plan::inputs>)
      .def("states", ports<&Plan::states>)
      .def("outputs", ports<&Plan::outputs>)
      .def("dims", list_dims)
      .def("may_fault", &Plan::may_fault)
      .def("workspace_bytes", &Plan::workspace_bytes)
      .def("kernels", list_kernels)
      .def(
          "bind",
          [](const Plan& self, const Named& inputs, const Named& states, const Named& outputs,
             const Tensor& workspace) {
            return self.bind(bindings_from(inputs, states, outputs, workspace));
          },
          WithoutGil());

  nb::class_<OpsRunner>(module, "OpsRunner")
      .def(nb::init<const Context&, const Graph&>(), WithoutGil())
      .def("depends_on_data", &OpsRunner::depends_on_data)
      .def(
          "run",
          [](const OpsRunner& self, const Named& inputs, const Named& states,
             std::uintptr_t stream) {
            Named outputs;
            for (const auto& [name, tensor] :
                 self.run(list_from(inputs), list_from(states), stream_from(stream)))
              outputs.emplace_back(name, tensor);
            return outputs;
          },
          WithoutGil())
      .def(
          "setup",
          [](const OpsRunner& self, const Named& inputs, const Named& states,
             const Named& outputs) {
            return self.setup(list_from(inputs), list_from(states), list_from(outputs));
          },
          WithoutGil())
      .def(
          "setup_for",
          [](const OpsRunner& self, const std::map<std::string, std::int64_t>& dims) {
            return self.setup_for({dims.begin(), dims.end()});
          },
          WithoutGil())
      .def(
          "prepare",
          [](const OpsRunner& self,
             const std::map<std::string, std::pair<std::int64_t, std::int64_t>>& given) {
            DimRanges ranges;
            for (const auto& [name, ends] : given) ranges[name] = {ends.first, ends.second};
            return self.prepare(ranges, [](std::size_t, std::size_t, std::string_view) {
              const nb::gil_scoped_acquire gil;
              raise_if_interrupted();
            });
          },
          WithoutGil())
      .def(
          "execute",
          [](const OpsRunner& self, const Plan& plan, const Named& inputs, const Named& states,
             const Named& outputs, const Tensor& workspace, std::uintptr_t stream) {
            return self.execute(plan, bindings_from(inputs, states, outputs, workspace),
                                stream_from(stream));
          },
          WithoutGil());
}

}  // namespace runner::python
