#include <sys/stat.h>
#include <unistd.h>

#include <cctype>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "runner/io.h"
#include "src/base/json.h"
#include "src/base/output_file.h"
#include "src/formats/graph_fields.h"
#include "src/graph/node_glob.h"
#include "src/ops/fused/region.h"
#include "src/runner/probes/builtin.h"

// docs/guides/debugging.md describes the folders and the files.
namespace runner {
namespace {

namespace fs = std::filesystem;

constexpr int dump_format = 1;
/// Safetensors keeps it for itself, so such a tensor gets only its statistics.
constexpr std::string_view reserved_name = "__metadata__";

/// One harmless part of a path, whatever the name holds. Callers keep such names apart by number.
std::string file_name(std::string_view name) {
  constexpr std::size_t most_letters = 160;
  std::string result;
  for (const unsigned char c : name.substr(0, most_letters)) {
    const bool plain = (c < 0x80 && std::isalnum(c) != 0) || c == '-' || c == '.' || c == '/';
    result += !plain || (result.empty() && (c == '.' || c == '/')) ? '_'
              : c == '/'                                           ? '.'
                                                                   : static_cast<char>(c);
  }
  return result.empty() ? "_" : result;
}

/// Over the finite values, with counts of the others.
Json statistics_of(const Tensor& host) {
  double least = HUGE_VAL;
  double greatest = -HUGE_VAL;
  double sum = 0;
  std::int64_t nans = 0;
  std::int64_t infinities = 0;
  const auto take = [&](const auto& values) {
    for (const auto element : values) {
      const auto value = static_cast<double>(element);
      if (!std::isfinite(value)) {
        ++(std::isnan(value) ? nans : infinities);
        continue;
      }
      least = std::min(least, value);
      greatest = std::max(greatest, value);
      sum += value;
    }
  };
  is_floating(host.dtype()) ? take(host.to_vector<float>()) : take(host.to_vector<std::int64_t>());
  const auto count = static_cast<double>(host.numel() - nans - infinities);
  const auto if_any = [&](double value) { return count > 0 ? Json(value) : Json(); };
  return {{"min", if_any(least)},
          {"max", if_any(greatest)},
          {"mean", count > 0 ? Json(sum / count) : Json()},
          {"nan", nans},
          {"inf", infinities}};
}

class DumpProbe : public Observer {
 public:
  explicit DumpProbe(const Watched& watched)
      : watched_(watched),
        options_(watched.context().options),
        shared_(watched.plan.program->dumps) {}

  [[nodiscard]] std::string_view name() const override { return "DUMP"; }

  void before(const NodeEvent& event) override {
    if (!selects(event)) return;
    watched_.wait(event, "before");
    outputs_.clear();
    // Written now too, in case the kernel does not return.
    attempt(event, [&] { inputs_ = record(event, false, options_.dump_when != DumpWhen::after); });
  }

  void after(const NodeEvent& event) override {
    if (!selects(event)) return;
    watched_.wait(event, "while running");
    attempt(event, [&] { outputs_ = record(event, true, options_.dump_when != DumpWhen::before); });
  }

 private:
  [[nodiscard]] bool selects(const NodeEvent& event) const {
    const auto& runs = options_.dump_runs;
    const auto& nodes = options_.dump_nodes;
    const auto holds_run = [&](const RunRange& range) {
      return range.first <= event.run.run && event.run.run <= range.last;
    };
    const auto fits_node = [&](const std::string& pattern) {
      return matches(pattern, *watched_.plan.nodes[event.index].source);
    };
    return !watched_.context().dumps_failed &&
           (runs.empty() || std::any_of(runs.begin(), runs.end(), holds_run)) &&
           (nodes.empty() || std::any_of(nodes.begin(), nodes.end(), fits_node));
  }

  [[nodiscard]] fs::path process_folder() const {
    return fs::path(options_.dump) / std::to_string(getpid());
  }

  /// A dump holds weights and inputs, so only its owner may enter it.
  void make_process_folder() const {
    fs::create_directories(options_.dump);
    // If this fails for any other reason than that the folder is there, so does the next step.
    ::mkdir(process_folder().c_str(), S_IRWXU);
    std::error_code has_no_permissions;
    fs::permissions(process_folder(), fs::perms::group_all | fs::perms::others_all,
                    fs::perm_options::remove, has_no_permissions);
  }

  [[nodiscard]] fs::path runner_folder() const {
    const Program& program = *watched_.plan.program;
    const std::string name = file_name(program.name);
    // A name that had to change might now be another's.
    return process_folder() / (name == program.name ? name : text("{}~{}", name, program.number));
  }

  [[nodiscard]] fs::path folder_of(const NodeEvent& event) const {
    return runner_folder() / std::to_string(event.run.run) /
           text("{:04}_{}", event.index, file_name(event.node.path));
  }

  template <class Work>
  void attempt(const NodeEvent& event, const Work& work) {
    try {
      make_process_folder();
      fs::create_directories(folder_of(event));
      work();
      write_node(event);
    } catch (const std::exception& error) {
      if (watched_.context().dumps_failed.exchange(true)) return;
      watched_.context().log(LogLevel::warn, "DUMP stops, as it cannot write: {}", error.what());
    }
  }

  /// Describes the inputs or the outputs, and saves them if `with_values`.
  Json record(const NodeEvent& event, bool outputs, bool with_values) {
    const PlanData& plan = watched_.plan;
    const KernelNode& node = plan.nodes[event.index];
    const std::string file = outputs ? "after.safetensors" : "before.safetensors";
    const bool saves = with_values && options_.dump_what == DumpWhat::data;
    Json entries = Json::array();
    TensorMap saved;
    std::size_t ref = outputs ? node.first_output() : node.first_ref;
    for (const auto& [name, tensor] : outputs ? event.outputs : event.inputs) {
      while (plan.refs[ref].buffer == no_buffer) ++ref;
      const auto& [id, offset] = plan.refs[ref++];
      const PlanBuffer& buffer = plan.buffers[id];
      constexpr std::array spaces{"caller", "constant", "workspace"};
      Json entry{{"name", name},
                 {"dtype", to_string(tensor.dtype())},
                 {"shape", tensor.shape()},
                 {"strides", tensor.strides()},
                 {"memory", spaces.at(static_cast<std::size_t>(buffer.space))},
                 {"offset", buffer.offset + offset}};
      Json values = Json::object();
      if (with_values && buffer.space == PlanBuffer::Space::constant) {
        values = constant(name, tensor, saves && name != reserved_name);
      } else if (with_values) {
        const Tensor host = tensor.cpu();
        values = statistics_of(host);
        if (saves && name != reserved_name) {
          values["file"] = file;
          saved.emplace(name, host);
        }
      }
      entry.update(values);
      entries.emplace_back(std::move(entry));
    }
    if (saves) save_safetensors(folder_of(event) / file, saved);
    return entries;
  }

  /// Once for each runner.
  Json constant(const std::string& name, const Tensor& tensor, bool saves) {
    const std::scoped_lock lock(shared_.mutex);
    const std::string key =
        text("{} {} {}", name, static_cast<const void*>(tensor.data()), tensor.desc());
    if (const auto found = shared_.constants.find(key); found != shared_.constants.end())
      return *found->second;
    const Tensor host = tensor.cpu();
    Json values = statistics_of(host);
    if (saves) {
      const std::string file =
          text("constants/{}_{}.safetensors", shared_.constants.size(), file_name(name));
      fs::create_directories(runner_folder() / "constants");
      save_safetensors(runner_folder() / file, {{name, host}});
      values["file"] = "../../" + file;
    }
    shared_.constants[key] = std::make_shared<Json>(values);
    return values;
  }

  void write_node(const NodeEvent& event) const {
    const KernelNodeInfo& node = event.node;
    OutputFile file(folder_of(event) / "node.json");
    file.write(pretty({{"format", dump_format},
                       {"index", event.index},
                       {"path", node.path},
                       {"fused", node.fused},
                       {"op", node.op.name},
                       {"params", write_params(node.op)},
                       {"region", node.op.region ? Json(node.op.region->text()) : Json()},
                       {"kernel", node.kernel},
                       {"choice", node.choice},
                       {"choice_data", watched_.plan.nodes[event.index].kernel->choice.data},
                       {"scratch_bytes", node.scratch_bytes},
                       {"inputs", inputs_},
                       {"outputs", outputs_}}));
    file.commit();
  }

  const Watched& watched_;
  const Options& options_;
  Program::Dumps& shared_;
  Json inputs_ = Json::array();
  Json outputs_ = Json::array();
};

}  // namespace

std::unique_ptr<Observer> make_dump_probe(const Watched& watched) {
  return std::make_unique<DumpProbe>(watched);
}

}  // namespace runner
