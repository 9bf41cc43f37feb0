#include <cstring>

#include "binding.h"
#include "runner/context.h"
#include "runner/dlpack.h"
#include "runner/op_def.h"

namespace runner::python {
namespace {

void translate(const std::exception_ptr& thrown, void* error_class) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    // A message may quote bytes from a damaged file.
    const auto size = static_cast<Py_ssize_t>(std::strlen(error.what()));
    const nb::object message = nb::steal(PyUnicode_DecodeUTF8(error.what(), size, "replace"));
    PyErr_SetObject(static_cast<PyObject*>(error_class),
                    nb::make_tuple(to_string(error.code()), message).ptr());
  }
}

constexpr const char* legacy_name = "dltensor";
constexpr const char* versioned_name = "dltensor_versioned";

/// The new name tells the capsule's destructor that the tensor has been taken.
Tensor take_capsule(nb::handle capsule, bool read_only) {
  PyObject* object = capsule.ptr();
  if (PyCapsule_IsValid(object, versioned_name) != 0) {
    void* managed = PyCapsule_GetPointer(object, versioned_name);
    PyCapsule_SetName(object, "used_dltensor_versioned");
    return from_dlpack(static_cast<DLManagedTensorVersioned*>(managed));
  }
  if (PyCapsule_IsValid(object, legacy_name) != 0) {
    void* managed = PyCapsule_GetPointer(object, legacy_name);
    PyCapsule_SetName(object, "used_dltensor");
    return from_dlpack(static_cast<DLManagedTensor*>(managed), read_only);
  }
  throw Error(Code::argument, "__dlpack__ did not give an unused DLPack capsule");
}

void drop_unless_taken(PyObject* capsule) {
  const nb::error_scope keep_pending_error;
  if (PyCapsule_IsValid(capsule, versioned_name) != 0 ||
      PyCapsule_IsValid(capsule, legacy_name) != 0) {
    take_capsule(capsule, false);
  }
}

nb::object make_capsule(const Tensor& tensor, bool versioned) {
  return nb::steal(versioned
                       ? PyCapsule_New(to_dlpack(tensor), versioned_name, drop_unless_taken)
                       : PyCapsule_New(to_legacy_dlpack(tensor), legacy_name, drop_unless_taken));
}

std::optional<int> gpu_of(Device device) {
  return device.is_cuda() ? std::optional(device.index) : std::nullopt;
}

nb::object param_to_python(const ParamValue& value) {
  return std::visit(
      []<class T>(const T& held) -> nb::object {
        if constexpr (std::is_same_v<T, DType>) {
          return nb::cast(to_string(held));
        } else if constexpr (std::is_same_v<T, Dim>) {
          return to_python(held);
        } else if constexpr (std::is_same_v<T, Dims> || std::is_same_v<T, Sizes>) {
          return tuple_of(held);
        } else {
          return nb::cast(held);
        }
      },
      value);
}

nb::list list_ops(const Context& context) {
  nb::list ops;
  for (const OpDef& def : context.ops()) {
    nb::dict params;
    for (const ParamDef& param : def.params) {
      params[param.name.c_str()] = param_to_python(param.initial);
    }
    ops.append(nb::make_tuple(def.name, def.inputs, params, def.summary));
  }
  return ops;
}

nb::dict read_statistics(const Context& context) {
  using Counts = std::map<std::string, std::uint64_t>;
  const auto counts = [](const CacheCounters& cache) {
    return Counts{{"hits", cache.hits}, {"misses", cache.misses}, {"evictions", cache.evictions}};
  };
  const Statistics all = context.statistics();
  const SetupTimes& times = all.setup_seconds;
  nb::dict result;
  result["plans"] = counts(all.plans);
  result["local"] = counts(all.local);
  result["global"] = counts(all.global);
  result["disk"] = counts(all.disk);
  result["prepared"] = counts(all.prepared);
  result["library_plans"] = all.library_plans;
  result["captures"] = all.captures;
  result["launches"] = all.launches;
  result["setup_seconds"] = std::map<std::string, double>{{"total", times.total},
                                                          {"inference", times.inference},
                                                          {"choice", times.choice},
                                                          {"tuning", times.tuning},
                                                          {"solver", times.solver}};
  return result;
}

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def_static("from_capsule", take_capsule)
      .def("to_capsule", make_capsule)
      .def("unowned",
           [](const Tensor& self) {
             return Tensor::borrow(self.data(), self.desc(), self.device());
           })
      .def_prop_ro("dtype", [](const Tensor& self) { return to_string(self.dtype()); })
      .def_prop_ro("shape", [](const Tensor& self) { return tuple_of(self.shape()); })
      .def_prop_ro("gpu", [](const Tensor& self) { return gpu_of(self.device()); })
      .def(
          "cpu",
          [](const Tensor& self, const std::string& dtype) { return self.cpu(parse_dtype(dtype)); },
          WithoutGil());
}

void bind_context(nb::module_& module) {
  using Settings = std::map<std::string, std::string>;
  nb::class_<Context>(module, "Context")
      .def(
          "__init__",
          [](Context* self, const std::string& device, const Settings& settings) {
            Options options{.device = Device::parse(device)};
            for (const auto& [name, value] : settings) set_option(options, name, value);
            new (self) Context(options);
          },
          WithoutGil())
      .def_prop_ro("gpu", [](const Context& self) { return gpu_of(self.device()); })
      .def_prop_ro("allocated_bytes", &Context::allocated_bytes)
      .def(
          "empty",
          [](const Context& self, const std::string& dtype, const Sizes& shape) {
            return self.empty(parse_dtype(dtype), shape);
          },
          WithoutGil())
      .def(
          "zeros",
          [](const Context& self, const std::string& dtype, const Sizes& shape) {
            return self.zeros(parse_dtype(dtype), shape);
          },
          WithoutGil())
      .def(
          "to_device",
          [](const Context& self, const Tensor& tensor, const std::string& dtype) {
            return self.to_device(tensor, parse_dtype(dtype));
          },
          WithoutGil())
      .def("load_plugin", &Context::load_plugin, WithoutGil())
      .def("ops", list_ops)
      .def("statistics", read_statistics)
      .def("reset_statistics", &Context::reset_statistics);
}

}  // namespace
}  // namespace runner::python

NB_MODULE(_core, module) {
  using namespace runner::python;
  // What queued work still needs is kept to the very end, on purpose.
  nb::set_leak_warnings(false);
  nb::object error_class = nb::module_::import_("opsrunner._error").attr("Error");
  nb::register_exception_translator(translate, error_class.release().ptr());
  const runner::BuildInfo build = runner::build_info();
  module.attr("version") = build.version;
  module.attr("cuda_version") = build.cuda_version;
  bind_tensor(module);
  bind_context(module);
  bind_graph(module);
  bind_runner(module);
  bind_engine(module);
  bind_models(module);
}
