#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "runner/choices.h"
#include "runner/context.h"
#include "runner/device.h"
#include "runner/graph.h"
#include "runner/mem_csv.h"
#include "runner/op_def.h"
#include "runner/plan.h"
#include "tools/dumps.h"
#include "tools/report.h"

// What each command prints with --json. They share one source, because nlohmann/json is slow to
// compile.
namespace runner::tools {

struct BenchTimes {
  std::vector<double> launches_ms;  ///< Sorted.
  double setup_ms = 0;
  std::vector<double> kernels_ms;
  std::vector<double> floors_ms;
};

struct NodeChoices {
  KernelNodeInfo node;
  std::vector<MeasuredChoice> choices;
};

std::string bench_json(const Graph& graph, Device device, const Plan& plan,
                       const BenchTimes& times);
std::string staged_bench_json(const Graph& graph, Device device, const DimValues& dims,
                              const std::vector<double>& runs_ms, std::size_t plans);
std::string choices_json(const Graph& graph, Device device, const Plan& plan,
                         const std::vector<NodeChoices>& nodes);
std::string diff_json(const std::vector<Comparison>& results);
std::string generate_json(const std::vector<std::vector<std::int64_t>>& ids, double first_seconds,
                          double rate);
std::string info_json(const BuildInfo& build, const std::string& default_device);
std::string ops_json(const std::vector<OpDef>& ops);
std::string plan_json(const Graph& graph, Device device, const Plan& plan,
                      const Candidates& candidates);
std::string run_json(const Graph& graph, Device device, const DimValues& dims,
                     const std::vector<Result>& results, bool checked);
std::string solve_json(const mem::Table& table, const mem::Solution& solution, bool fits,
                       double seconds);
std::string tune_json(const Graph& graph, Device device, const std::string& folder, double seconds,
                      const CacheCounters& disk, std::size_t workspace);

}  // namespace runner::tools
