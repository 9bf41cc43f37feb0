#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "runner/dim.h"
#include "runner/error.h"
#include "runner/op.h"

// opsrunner._core mirrors the C++ API in plain values: dtypes and devices are strings, streams are
// integers. The package around it adds arrays, defaults and documentation.
namespace runner::python {

namespace nb = nanobind;

/// For whatever may wait, compile or compute.
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

using Sizes = std::vector<std::int64_t>;
using Size = std::variant<std::int64_t, std::string>;

inline Dims dims_from(const std::vector<Size>& sizes) {
  Dims dims;
  for (const Size& size : sizes) {
    dims.push_back(std::visit([](const auto& held) { return Dim(held); }, size));
  }
  return dims;
}

inline std::optional<DType> dtype_from(const std::optional<std::string>& name) {
  return name ? std::optional(parse_dtype(*name)) : std::nullopt;
}

inline nb::object to_python(const Dim& dim) {
  return dim.is_static() ? nb::cast(dim.value()) : nb::cast(to_string(dim));
}

/// A shape as a tuple.
template <class Range>
nb::tuple tuple_of(const Range& sizes) {
  nb::list items;
  for (const auto& size : sizes) items.append(to_python(size));
  return nb::tuple(items);
}

/// Lets Ctrl-C end a long call. It needs the GIL.
inline void raise_if_interrupted() {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void bind_graph(nb::module_& module);
void bind_runner(nb::module_& module);
void bind_models(nb::module_& module);
void bind_engine(nb::module_& module);

}  // namespace runner::python
