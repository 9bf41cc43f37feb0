#include "runner/engine.h"

#include <nanobind/stl/function.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "binding.h"

namespace runner::python {
namespace {

using std::int64_t;
using Ids = std::vector<int64_t>;
/// Gives the allowed ids as a list or as bits, or nothing to allow all.
using Mask = std::function<std::optional<std::variant<nb::bytes, Ids>>(const Ids&)>;

/// The engine's thread may need the GIL for a hook before it ends.
struct DestroyWithoutGil {
  void operator()(Engine* engine) const {
    const nb::gil_scoped_release release;
    std::default_delete<Engine>()(engine);
  }
};

struct HeldEngine {
  std::unique_ptr<Engine, DestroyWithoutGil> engine;
};

/// A Python exception can be raised only once, so the package keeps it, and the engine gets this.
template <class Hook>
auto call_hook(const Hook& hook, const auto&... arguments) try {
  return hook(arguments...);
} catch (const nb::python_error&) {
  throw Error(Code::argument, "a hook has raised an exception");
}

void apply(const Mask& mask, std::span<const int64_t> ids, std::span<std::uint32_t> allowed) {
  const nb::gil_scoped_acquire gil;
  const auto answer = call_hook(mask, Ids(ids.begin(), ids.end()));
  if (!answer) return;
  std::ranges::fill(allowed, 0);
  if (const auto* bits = std::get_if<nb::bytes>(&*answer)) {
    std::memcpy(allowed.data(), bits->data(), std::min(bits->size(), allowed.size_bytes()));
    return;
  }
  for (const int64_t id : std::get<Ids>(*answer)) {
    if (id < 0 || id >= std::ssize(allowed) * 32)
      throw Error(Code::argument, "the mask allows " + std::to_string(id) + ", which is no id");
    allowed[id / 32] |= 1U << static_cast<unsigned>(id % 32);
  }
}

void bind_request(nb::module_& module) {
  nb::class_<Request>(module, "Request")
      .def(nb::init<>())
      .def_rw("prompt", &Request::prompt)
      .def_rw("encoder_input", &Request::encoder_input)
      .def_rw("max_new_tokens", &Request::max_new_tokens)
      .def_rw("stop_ids", &Request::stop_ids)
      .def_rw("stop_at_eos", &Request::stop_at_eos)
      .def_rw("temperature", &Request::temperature)
      .def_rw("top_k", &Request::top_k)
      .def_rw("top_p", &Request::top_p)
      .def_rw("seed", &Request::seed)
      .def_rw("repetition_penalty", &Request::repetition_penalty)
      .def_rw("presence_penalty", &Request::presence_penalty)
      .def_rw("frequency_penalty", &Request::frequency_penalty)
      .def_rw("logprobs", &Request::logprobs)
      .def("set_encoder_ids",
           [](Request& self, const Ids& ids) {
             self.encoder_input = Tensor::from({std::ssize(ids)}, ids);
           })
      .def("set_on_update",
           [](Request& self, const std::function<void()>& hook) {
             self.on_update = [hook] { call_hook(hook); };
           })
      .def("drop_logit_rules", [](Request& self) { self.logit_rules = LogitRules{}; })
      .def("set_mask", [](Request& self, const Mask& mask) {
        self.mask = [mask](auto ids, auto allowed) { apply(mask, ids, allowed); };
      });
}

void bind_generation(nb::module_& module) {
  nb::class_<Generation>(module, "Generation")
      .def("next",
           [](const Generation& self) -> nb::object {
             // Ctrl-C is seen between the waits.
             for (bool is_ready = self.ready(); !is_ready; raise_if_interrupted()) {
               const nb::gil_scoped_release release;
               is_ready = self.ready(std::chrono::milliseconds(100));
             }
             std::optional<Token> token;
             {
               const nb::gil_scoped_release release;
               token = self.next();
             }
             if (!token) return nb::none();
             return nb::make_tuple(token->id, token->logprob, token->top_logprobs);
           })
      .def(
          "ready",
          [](const Generation& self, double seconds) {
            return self.ready(std::chrono::duration<double>(seconds));
          },
          WithoutGil())
      .def("cancel", &Generation::cancel)
      .def("seed", &Generation::seed)
      .def("finish", [](const Generation& self) {
        constexpr std::array names{"running", "stop", "length", "cancelled", "failed"};
        return names.at(static_cast<std::size_t>(self.finish()));
      });
}

std::map<std::string, int64_t> read_statistics(const HeldEngine& self) {
  const EngineStatistics all = self.engine->statistics();
  return {{"waiting", all.waiting},
          {"running", all.running},
          {"pages", all.pages},
          {"used_pages", all.used_pages},
          {"cached_pages", all.cached_pages},
          {"steps", all.steps},
          {"computed_tokens", all.computed_tokens},
          {"reused_tokens", all.reused_tokens},
          {"generated_tokens", all.generated_tokens},
          {"preemptions", all.preemptions},
          {"completed", all.completed},
          {"cancelled", all.cancelled},
          {"failed", all.failed}};
}

}  // namespace

void bind_engine(nb::module_& module) {
  bind_request(module);
  bind_generation(module);

  nb::class_<StepModel>(module, "StepModel")
      .def_ro("step", &StepModel::step, nb::rv_policy::copy)
      .def_ro("encoder", &StepModel::encoder, nb::rv_policy::copy)
      .def(
          "with_fp8_caches", [](const StepModel& self) { return with_fp8_caches(self); },
          WithoutGil());

  nb::class_<HeldEngine>(module, "Engine")
      .def(
          "__init__",
          [](HeldEngine* self, const StepModel& model, int64_t max_batch, int64_t step_tokens,
             int64_t cache_tokens, int64_t page_size, int64_t max_waiting, bool reuse_prefixes) {
            auto engine = std::make_unique<Engine>(
                model, EngineOptions{max_batch, step_tokens, cache_tokens, page_size, max_waiting,
                                     reuse_prefixes});
            new (self) HeldEngine{{engine.release(), {}}};
          },
          WithoutGil())
      .def(
          "submit",
          [](const HeldEngine& self, const Request& request) {
            return self.engine->submit(request);
          },
          WithoutGil())
      .def(
          "close", [](const HeldEngine& self) { self.engine->close(); }, WithoutGil())
      .def("statistics", read_statistics, WithoutGil());
}

}  // namespace runner::python
