#include "binding.h"
#include "runner/models/bert.h"
#include "runner/models/decoder.h"
#include "runner/models/exported.h"
#include "runner/models/family.h"
#include "runner/models/resnet.h"

namespace runner::python {
namespace {

using namespace models;
using Path = std::filesystem::path;

template <class Model>
nb::class_<Model> bind_model(nb::module_& module, const char* name) {
  const auto load = [](Model* self, const Context& context, const Path& folder,
                       const std::optional<std::string>& dtype, const std::string& quantization) {
    new (self) Model(context, folder, dtype_from(dtype), parse_quantization(quantization));
  };
  return nb::class_<Model>(module, name)
      .def("__init__", load, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), WithoutGil());
}

std::vector<TokenIds> continue_prompts(const Llama& model, const std::vector<TokenIds>& prompts,
                                       std::int64_t max_new_tokens, bool stop_at_eos,
                                       float temperature, std::int64_t top_k, float top_p,
                                       std::uint64_t seed, bool logit_rules,
                                       const nb::callable& on_token) {
  const auto tell = [&](std::size_t sequence, std::int64_t id) {
    const nb::gil_scoped_acquire gil;
    raise_if_interrupted();
    return nb::cast<bool>(on_token(sequence, id));
  };
  const nb::gil_scoped_release release;
  return generate(
      model, prompts,
      {max_new_tokens, stop_at_eos, tell, {temperature, top_k, top_p, seed}, logit_rules});
}

/// Throws unless the graph file's attention can get paged caches. It needs no weights.
void check_paging(const Context& context, std::string_view graph,
                  std::optional<std::int64_t> short_length) {
  const Tensor zero = context.zeros(DType::i64, {1});
  const auto zeros = [&](const std::string& /*name*/, TensorDesc desc) {
    desc.strides = Sizes(desc.rank(), 0);
    return zero.view(desc);
  };
  static_cast<void>(
      with_paged_caches(context, graph_from_json(context, graph, zeros), short_length));
}

}  // namespace

void bind_models(nb::module_& module) {
  module.def("check_paging", check_paging, nb::arg(), nb::arg(), nb::arg().none(), WithoutGil());
  module.def("is_exported",
             [](const Path& folder) { return read_family(folder) == Family::exported; });

  bind_model<Llama>(module, "Llama")
      .def("graph", [](const Llama& self, bool mask) { return self.graph({mask}); })
      .def("step_model", &Llama::step_model, WithoutGil())
      .def("generate", continue_prompts);

  module.def("checkpoint_tensors", [](const Path& folder) {
    nb::list all;
    for (const auto& [name, dtype, shape, is_transposed] : checkpoint_tensors(folder))
      all.append(nb::make_tuple(name, std::string(to_string(dtype)),
                                std::vector(shape.begin(), shape.end()), is_transposed));
    return all;
  });
  bind_model<Exported>(module, "Exported")
      .def_static("checkpoint_of", &Exported::checkpoint_of)
      .def("graph", &Exported::graph, nb::rv_policy::copy)
      .def("step_model", &Exported::step_model, WithoutGil());

  bind_model<Bert>(module, "Bert").def("graph", [](const Bert& self, bool mask, bool token_types) {
    return self.graph({mask, token_types});
  });

  nb::class_<ResNet>(module, "ResNet")
      .def(
          "__init__",
          [](ResNet* self, const Context& context, const Path& folder,
             const std::optional<std::string>& dtype) {
            new (self) ResNet(context, folder, dtype_from(dtype));
          },
          nb::arg(), nb::arg(), nb::arg().none(), WithoutGil())
      .def("graph", &ResNet::graph);
}

}  // namespace runner::python
