// libFuzzer targets for the readers of files. scripts/fuzz.sh builds and runs them. A reader may
// throw an Error; whatever it accepts must then be usable, and must survive being written again.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <map>

#include "runner/mem_csv.h"
#include "runner/runner.h"
#include "src/base/fnv.h"
#include "src/base/format.h"
#include "src/cache/disk_store.h"
#include "src/context/settings.h"

namespace runner::test {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t small_bytes = 1 << 16;

void require(bool holds) {
  if (!holds) std::abort();
}

/// For what must not throw, not even an Error.
template <class Body>
// NOLINTNEXTLINE(bugprone-exception-escape): terminating is the report.
auto surely(const Body& body) noexcept {
  return body();
}

/// A path to these bytes, until the next call.
fs::path as_file(std::string_view bytes) {
  static const int file = memfd_create("input", 0);
  require(ftruncate(file, 0) == 0 &&
          pwrite(file, bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  return text("/proc/self/fd/{}", file);
}

void run_if_small(const Context& context, const Graph& graph) {
  DimValues dims;
  for (const auto& ports : {graph.inputs(), graph.states()}) {
    for (const Port& port : ports) {
      for (const Dim& dim : port.type.shape) {
        for (const std::string& name : dim.names()) dims[name] = 2;
      }
    }
  }
  const OpsRunner runner(context, graph);
  const Plan plan = runner.setup_for(dims);
  const auto is_large = [](const TensorDesc& desc) {
    return desc.numel() > 4096 || std::ranges::any_of(desc.shape, [](auto n) { return n > 4096; });
  };
  bool large = plan.workspace_bytes() > 16 * small_bytes;
  for (const auto* descs : {&plan.inputs(), &plan.states(), &plan.outputs()})
    large = large || std::ranges::any_of(*descs, is_large);
  for (const KernelNodeInfo& node : plan.kernels()) large = large || node.operations > 1'000'000;
  if (large) return;
  const TensorMap tensors = runner.random_tensors(plan, 1);
  TensorList inputs;
  TensorList states;
  for (const NamedDesc& desc : plan.inputs()) inputs.push_back(tensors.at(desc.name));
  for (const NamedDesc& desc : plan.states()) states.push_back(tensors.at(desc.name));
  static_cast<void>(runner.run(inputs, states));
}

void use(const Context& context, const Graph& graph) {
  const std::string saved = graph_to_json(graph);
  require(surely([&] { return graph_from_json(context, saved, graph.constants()) == graph; }));
  run_if_small(context, graph);
}

void read_graph(std::string_view bytes) {
  static const Context context({.device = Device::cpu(), .log = LogLevel::off, .cache_global = 64});
  const WeightSource zeros = [](const std::string& /*name*/, const TensorDesc& desc) {
    if (desc.bytes() > small_bytes) throw Error(Code::limit, "too large to be quick");
    return context.zeros(desc.dtype, desc.shape);
  };
  use(context, graph_from_json(context, bytes, zeros));
}

void read_onnx(std::string_view bytes) {
  static const Context context({.device = Device::cpu(), .log = LogLevel::off, .cache_global = 64});
  use(context, load_onnx(context, as_file(bytes)));
}

void read_safetensors(std::string_view bytes) {
  const SafetensorsFile file(as_file(bytes));
  for (const std::string& name : file.names()) {
    const Tensor tensor = file.at(name);
    require(tensor.bytes() <= bytes.size());
    require(std::ssize(surely([&] { return tensor.to_vector<float>(); })) == tensor.numel());
  }
}

void read_csv(std::string_view bytes) {
  const mem::Table table = mem::parse_csv(bytes);
  const mem::Solution solution =
      mem::solve(table.buffers, {.strategy = mem::Strategy::greedy, .alignment = 1});
  require(!mem::validate(table.buffers, solution, 1));
  require(surely([&] { return mem::parse_csv(mem::format_csv(table, solution)); }).ids ==
          table.ids);
}

/// As it is, and with a checksum that lets it reach what lies behind that.
void read_cache(std::string_view bytes) {
  static const fs::path folder = fs::path(std::getenv("FUZZ_FOLDER")) / "cache";
  static const auto plan = [] {
    Context context({.device = Device::cpu(),
                     .log = LogLevel::off,
                     .tune = Tune::measure,
                     .cache_local = 0,
                     .cache_global = 0,
                     .cache_dir = folder});
    context.register_kernel({.name = "acme.idle",
                             .op = "neg",
                             .backend = Backend::cpu,
                             .launch = [](const Arguments&, Stream) {}});
    Graph graph;
    graph.output("y", graph.add(ops::Neg{}, {graph.input("x", DType::f32, {"n"})}));
    return [context, graph] { return OpsRunner(context, graph).setup_for({{"n", 4}}); };
  }();
  static const fs::path entry = (plan(), fs::directory_iterator(folder)->path());
  for (const std::string& contents :
       {std::string(bytes), text("{}{:016x}", bytes.substr(0, bytes.size() - 16),
                                 fnv_hash(bytes.substr(0, bytes.size() - 16)))}) {
    fs::remove(entry);
    fs::create_symlink(as_file(contents), entry);
    require(surely(plan).kernels().size() == 1);
  }
}

/// No context is made, since it would write wherever the settings say.
void read_settings(std::string_view bytes) {
  setenv("OPSRUNNER_CONFIG", as_file(bytes).c_str(), 1);
  std::vector<std::string> warnings;
  static_cast<void>(with_environment({.device = Device::cpu()}, warnings));
}

}  // namespace
}  // namespace runner::test

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace runner::test;
  static const auto reader =
      std::map<std::string, void (*)(std::string_view)>{
          {"graph", read_graph}, {"onnx", read_onnx},   {"safetensors", read_safetensors},
          {"csv", read_csv},     {"cache", read_cache}, {"settings", read_settings}}
          .at(std::getenv("FUZZ_READER"));
  try {
    reader({reinterpret_cast<const char*>(data), size});
  } catch (const runner::Error& error) {
    require(error.code() != runner::Code::internal);
  }
  return 0;
}
