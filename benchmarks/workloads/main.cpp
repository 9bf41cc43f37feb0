// Times the workloads through the public API, and checks each against an f32 run.
#include <getopt.h>

#include <array>
#include <charconv>
#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>

#include "benchmarks/workloads/workloads.h"
#include "measure/kernel_table.h"
#include "measure/timing.h"
#include "src/base/json.h"
#include "src/base/suggest.h"

namespace runner::workloads {
namespace {

constexpr int timed_batches = 9;
constexpr std::string_view usage = R"(Usage: opsrunner_workloads [NAME...] [OPTIONS]

Times each workload, all of them by default, and gives its relative error against an f32 run.
It exits with 1 if that is above 0.08 in bf16 or 0.005 in f16.
Other sizes go by name: MODEL-decode-bBATCH[-cCONTEXT] and MODEL-prefill-TOKENS, for llama1b, llama8b
or qwen2, bert-bBATCH[-tTOKENS] and resnet50-bBATCH[-pPIXELS]. A decoder's name may end in -fp8, -int8
or -int4; its error is then against an unfused run of the same weights. Rounding inputs to fp8 makes
two correct runs drift far apart, so -fp8 is judged by each kernel of one layer against the CPU instead.

  --json          Print {"NAME": {"ms": ..., "error": ...}, ...}
  --kernels       Also print the time by kernel, on stderr
  --plans         Time nothing, and print each plan's kernels and workspace as JSON
  --device D      cpu or cuda[:N] (default: cuda)
  --layers N      Build N layers, for a quick trial
  --launches N    Launches in each of the ten batches (default: 20)
  --tune          Measure the kernels' choices first, and also give the time without that
  --no-error      Leave out the f32 run
  --overflow      Also time it with the overflow check on, which must change no bit

Example: opsrunner_workloads llama1b-decode-b1 bert-b1 --json
)";

struct Flags {
  std::vector<Workload> workloads;
  Device device = Device::cuda();
  std::optional<std::int64_t> layers;
  std::int64_t launches = 20;
  bool json = false;
  bool kernels = false;
  bool plans = false;
  bool tune = false;
  bool error = true;
  bool overflow = false;
  bool help = false;
};

std::int64_t positive(std::string_view flag, std::string_view digits) {
  std::int64_t value = 0;
  const auto [end, problem] = std::from_chars(digits.begin(), digits.end(), value);
  if (problem != std::errc() || end != digits.end() || value < 1) {
    fail(Code::argument, "{} takes a positive integer, not '{}'", flag, digits);
  }
  return value;
}

Workload workload_named(const std::string& name) {
  std::vector<std::string> known;
  for (const Workload& workload : all_workloads()) {
    if (workload.name == name) return workload;
    known.push_back(workload.name);
  }
  if (const auto nearby = nearby_workload(name)) return *nearby;
  fail(Code::argument, "unknown workload '{}'{}", name, suggest(name, known));
}

Flags parse_flags(int count, char** words) {
  constexpr std::array<option, 11> options{{{"json", no_argument, nullptr, 'j'},
                                            {"kernels", no_argument, nullptr, 'k'},
                                            {"plans", no_argument, nullptr, 'p'},
                                            {"device", required_argument, nullptr, 'd'},
                                            {"layers", required_argument, nullptr, 'l'},
                                            {"launches", required_argument, nullptr, 'n'},
                                            {"tune", no_argument, nullptr, 't'},
                                            {"no-error", no_argument, nullptr, 'e'},
                                            {"overflow", no_argument, nullptr, 'o'},
                                            {"help", no_argument, nullptr, 'h'},
                                            {}}};
  Flags flags;
  for (int key = 0; (key = getopt_long(count, words, "h", options.data(), nullptr)) != -1;) {
    if (key == 'j') flags.json = true;
    if (key == 'k') flags.kernels = true;
    if (key == 'p') flags.plans = true;
    if (key == 'd') flags.device = Device::parse(optarg);
    if (key == 'l') flags.layers = positive("--layers", optarg);
    if (key == 'n') flags.launches = positive("--launches", optarg);
    if (key == 't') flags.tune = true;
    if (key == 'e') flags.error = false;
    if (key == 'o') flags.overflow = true;
    if (key == 'h') flags.help = true;
    if (key == '?') fail(Code::argument, "see --help");
  }
  for (int i = optind; i < count; ++i) flags.workloads.push_back(workload_named(words[i]));
  if (flags.workloads.empty()) flags.workloads = all_workloads();
  return flags;
}

struct Timed {
  double ms = 0;
  Tensor output;  ///< Of the last timed launch, on the CPU.
};

Timed time_workload(const Workload& workload, const Context& context, const Flags& flags) {
  const auto stream = context.create_stream();
  const Instance instance = workload.build(context, workload.dtype, flags.layers);
  const Plan plan = instance.runner.setup(instance.inputs, instance.states);
  const TensorList outputs = plan.allocate_outputs();
  const Execution execution = plan.bind(
      {instance.inputs, instance.states, outputs, context.allocate(plan.workspace_bytes())});
  context.synchronize();

  const std::vector<double> times =
      tools::time_launches(execution, context, stream.get(), timed_batches, flags.launches);
  Timed timed{times[timed_batches / 2], outputs[0].cpu(DType::f32)};
  if (flags.kernels) {
    const std::vector<double> by_kernel = execution.time_kernels(stream.get());
    tools::Roofline roofline(context);
    std::cerr << workload.name << ":\n" << tools::kernel_table(plan.kernels(), by_kernel, roofline);
  }
  return timed;
}

/// Throws if a kernel's result differs from the CPU's on the same inputs. All layers have the same
/// kernels.
void verify_one_layer(const Workload& workload, Options options) {
  options.verify = true;
  const Instance instance = workload.build(Context(options), workload.dtype, 1);
  static_cast<void>(instance.runner.run(instance.inputs, instance.states));
}

Json plan_of(const Workload& workload, const Context& context, const Flags& flags) {
  const Instance instance = workload.build(context, workload.dtype, flags.layers);
  const Plan plan = instance.runner.setup(instance.inputs, instance.states);
  Json kernels = Json::array();
  for (const KernelNodeInfo& node : plan.kernels()) {
    kernels.emplace_back(text("{} {}:{}", node.op.name, node.kernel, node.choice));
  }
  return {{"kernels", std::move(kernels)}, {"workspace_bytes", plan.workspace_bytes()}};
}

/// Returns whether every workload ran and was right.
bool run_all(const Flags& flags) {
  const Context context(
      {.device = flags.device, .tune = flags.tune ? Tune::measure : Tune::heuristic});
  const Context plain({.device = flags.device, .launch = Launch::stream, .fuse = false});
  Json results = Json::object();
  bool sound = true;
  for (const Workload& workload : flags.workloads) {
    try {
      if (flags.plans) {
        results[workload.name] = plan_of(workload, context, flags);
        continue;
      }
      const double tuned_before = context.statistics().setup_seconds.tuning;
      const Timed timed = time_workload(workload, context, flags);
      Json result{{"ms", std::round(timed.ms * 1e4) / 1e4}};
      std::string line = text("{:<22}{:10.4f} ms", workload.name, timed.ms);
      Tensor expected;
      const auto add_error = [&](const std::string& key, const Timed& own) {
        if (!flags.error) return;
        if (expected.numel() == 0) {
          const Instance wide = workload.build(plain, workload.reference, flags.layers);
          expected = wide.runner.run(wide.inputs, wide.states)[0];
        }
        const double error = relative_error(own.output, expected);
        result[key] = error;
        line += text("   error {:.2e}", error);
        if (workload.has_fp8_inputs || error <= workload.most_error()) return;
        line += text(", ABOVE THE LIMIT of {}", workload.most_error());
        sound = false;
      };
      add_error("error", timed);
      if (workload.has_fp8_inputs && flags.error) {
        verify_one_layer(workload, context.options());
        line += ", each kernel verified";
      }
      if (flags.tune) {
        const double seconds = context.statistics().setup_seconds.tuning - tuned_before;
        const Timed untuned = time_workload(workload, Context({.device = flags.device}), flags);
        result["tuning_s"] = std::round(seconds * 10) / 10;
        result["untuned_ms"] = std::round(untuned.ms * 1e4) / 1e4;
        line += text("   after {:.1f} s of tuning; untuned {:.4f} ms", seconds, untuned.ms);
        add_error("untuned_error", untuned);
      }
      if (flags.overflow) {
        const Timed checked = time_workload(
            workload, Context({.device = flags.device, .overflow = Overflow::stop}), flags);
        result["overflow_ms"] = std::round(checked.ms * 1e4) / 1e4;
        line += text("   with the overflow check {:.4f} ms ({:+.1f}%)", checked.ms,
                     100 * (checked.ms / timed.ms - 1));
        if (relative_error(checked.output, timed.output) != 0) {
          line += ", WHICH CHANGES THE RESULT";
          sound = false;
        }
      }
      results[workload.name] = std::move(result);
      (flags.json ? std::cerr : std::cout) << line << '\n' << std::flush;
    } catch (const Error& error) {
      std::cerr << text("{}: {}\n", workload.name, error.what());
      results[workload.name] = nullptr;
      sound = false;
    }
  }
  if (flags.json || flags.plans) std::cout << pretty(std::move(results));
  return sound;
}

}  // namespace
}  // namespace runner::workloads

int main(int count, char** words) {
  using namespace runner;
  try {
    const workloads::Flags flags = workloads::parse_flags(count, words);
    if (flags.help) std::cout << workloads::usage;
    return flags.help || workloads::run_all(flags) ? 0 : 1;
  } catch (const Error& error) {
    std::cerr << "opsrunner_workloads: " << error.what() << '\n';
    return error.code() == Code::argument ? 2 : 1;
  }
}
