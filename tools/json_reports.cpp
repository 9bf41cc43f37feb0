#include "tools/json_reports.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "src/base/json.h"

namespace runner::tools {
namespace {

/// The report begins with the graph, its device and its dimensions.
std::string headed(const Graph& graph, Device device, const DimValues& sizes, const Json& body) {
  JsonMembers dims;
  for (const auto& [name, size] : sizes) dims.emplace_back(name, size.value());
  Json report{
      {"graph", graph.name()}, {"device", to_string(device)}, {"dims", object_of(std::move(dims))}};
  report.update(body);
  return pretty(std::move(report));
}

Json json_tensor(const std::string& name, const TensorDesc& desc) {
  return {{"name", name}, {"dtype", to_string(desc.dtype)}, {"shape", desc.shape}};
}

Json json_tensors(const std::vector<NamedDesc>& descs) {
  Json list = Json::array();
  for (const NamedDesc& desc : descs) list.push_back(json_tensor(desc.name, desc));
  return list;
}

/// As a graph file would hold it.
Json json_value(const ParamValue& value) {
  return std::visit(
      []<class T>(const T& held) -> Json {
        if constexpr (std::is_same_v<T, std::monostate>) {
          return nullptr;
        } else if constexpr (std::is_same_v<T, DType>) {
          return to_string(held);
        } else if constexpr (std::is_same_v<T, Dim>) {
          return held.is_static() ? Json(held.value()) : Json(to_string(held));
        } else if constexpr (std::is_same_v<T, Dims>) {
          Json items = Json::array();
          for (const Dim& item : held) items.push_back(json_value(detail::pack(item)));
          return items;
        } else {
          return held;
        }
      },
      value);
}

}  // namespace

std::string bench_json(const Graph& graph, Device device, const Plan& plan,
                       const BenchTimes& times) {
  const std::vector<KernelNodeInfo> nodes = plan.kernels();
  Json kernels = Json::array();
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    kernels.push_back({{"path", nodes[i].path},
                       {"op", nodes[i].op.name},
                       {"kernel", nodes[i].kernel},
                       {"choice", nodes[i].choice},
                       {"ms", times.kernels_ms[i]},
                       {"bytes", nodes[i].bytes},
                       {"operations", nodes[i].operations},
                       {"floor_ms", times.floors_ms[i]},
                       {"fallback_reasons", nodes[i].fallback_reasons}});
  }
  return headed(graph, device, plan.dims(),
                {{"ms", times.launches_ms[times.launches_ms.size() / 2]},
                 {"least_ms", times.launches_ms.front()},
                 {"greatest_ms", times.launches_ms.back()},
                 {"setup_ms", times.setup_ms},
                 {"workspace_bytes", plan.workspace_bytes()},
                 {"kernels", std::move(kernels)}});
}

std::string staged_bench_json(const Graph& graph, Device device, const DimValues& dims,
                              const std::vector<double>& runs_ms, std::size_t plans) {
  return headed(graph, device, dims,
                {{"ms", runs_ms[runs_ms.size() / 2]},
                 {"least_ms", runs_ms.front()},
                 {"greatest_ms", runs_ms.back()},
                 {"plans", plans}});
}

std::string choices_json(const Graph& graph, Device device, const Plan& plan,
                         const std::vector<NodeChoices>& nodes) {
  Json entries = Json::array();
  for (const auto& [node, choices] : nodes) {
    Json list = Json::array();
    for (const auto& [name, milliseconds, scratch_bytes, error] : choices) {
      list.push_back({{"choice", name},
                      {"ms", milliseconds},
                      {"scratch_bytes", scratch_bytes},
                      {"error", error}});
    }
    entries.push_back({{"path", node.path},
                       {"op", node.op.name},
                       {"planned", label_of(node)},
                       {"choices", std::move(list)}});
  }
  return headed(graph, device, plan.dims(), {{"nodes", std::move(entries)}});
}

std::string diff_json(const std::vector<Comparison>& results) {
  Json tensors = Json::array();
  Json first_difference;
  for (const Comparison& result : results) {
    tensors.push_back({{"run", result.run},
                       {"tensor", result.tensor.name},
                       {"node", result.tensor.node},
                       {"error", result.error},
                       {"tolerance", result.tolerance},
                       {"ok", result.agrees()}});
    if (!result.agrees() && first_difference.is_null()) first_difference = tensors.back();
  }
  return pretty({{"ok", first_difference.is_null()},
                 {"first_difference", first_difference},
                 {"tensors", std::move(tensors)}});
}

std::string generate_json(const std::vector<std::vector<std::int64_t>>& ids, double first_seconds,
                          double rate) {
  return pretty(
      {{"ids", ids}, {"first_token_seconds", first_seconds}, {"tokens_per_second", rate}});
}

std::string info_json(const BuildInfo& build, const std::string& default_device) {
  Json gpus = Json::array();
  for (const GpuInfo& gpu : list_gpus()) {
    gpus.push_back({{"index", gpu.index},
                    {"name", gpu.name},
                    {"compute_capability", gpu.compute_capability},
                    {"multiprocessors", gpu.multiprocessors},
                    {"memory_bytes", gpu.memory_bytes},
                    {"l2_bytes", gpu.l2_bytes}});
  }
  Json libraries = Json::array();
  for (const LibraryInfo& library : list_libraries()) {
    libraries.push_back({{"name", library.name},
                         {"available", library.available},
                         {"version", library.version},
                         {"path", library.path},
                         {"problem", library.problem}});
  }
  return pretty({{"version", build.version},
                 {"compiler", build.compiler},
                 {"cuda_version", build.cuda_version},
                 {"cuda_architectures", build.cuda_architectures},
                 {"cudnn", build.cudnn},
                 {"nccl", build.nccl},
                 {"mpi", build.mpi},
                 {"default_device", default_device},
                 {"gpus", std::move(gpus)},
                 {"libraries", std::move(libraries)}});
}

std::string ops_json(const std::vector<OpDef>& ops) {
  Json list = Json::array();
  for (const OpDef& op : ops) {
    Json params = Json::object();
    for (const ParamDef& param : op.params) params[param.name] = json_value(param.initial);
    list.push_back({{"name", op.name},
                    {"operands", op.inputs},
                    {"params", std::move(params)},
                    {"summary", op.summary}});
  }
  return pretty({{"ops", std::move(list)}});
}

std::string plan_json(const Graph& graph, Device device, const Plan& plan,
                      const Candidates& candidates) {
  Json kernels = Json::array();
  for (const KernelNodeInfo& node : plan.kernels()) {
    Json entry{{"path", node.path},
               {"op", node.op.name},
               {"fused", node.fused},
               {"kernel", node.kernel},
               {"choice", node.choice},
               {"scratch_bytes", node.scratch_bytes},
               {"inputs", json_tensors(node.inputs)},
               {"outputs", json_tensors(node.outputs)},
               {"fallback_reasons", node.fallback_reasons}};
    if (!candidates.empty()) entry["candidates"] = candidates[kernels.size()];
    kernels.push_back(std::move(entry));
  }
  Json buffers = Json::array();
  for (const BufferInfo& buffer : plan.buffers()) {
    buffers.push_back({{"name", buffer.name},
                       {"lower", buffer.lower},
                       {"upper", buffer.upper},
                       {"size", buffer.size},
                       {"offset", buffer.offset}});
  }
  return headed(graph, device, plan.dims(),
                {{"workspace_bytes", plan.workspace_bytes()},
                 {"lower_bound_bytes", plan.lower_bound_bytes()},
                 {"inputs", json_tensors(plan.inputs())},
                 {"states", json_tensors(plan.states())},
                 {"outputs", json_tensors(plan.outputs())},
                 {"kernels", std::move(kernels)},
                 {"buffers", std::move(buffers)}});
}

std::string run_json(const Graph& graph, Device device, const DimValues& dims,
                     const std::vector<Result>& results, bool checked) {
  Json outputs = Json::array();
  for (const Result& result : results) {
    Json& entry = outputs.emplace_back(json_tensor(result.name, result.tensor.desc()));
    if (!checked) continue;
    entry.update(
        {{"error", result.error}, {"tolerance", result.tolerance}, {"ok", result.agrees()}});
  }
  Json body{{"outputs", std::move(outputs)}};
  if (checked) body["ok"] = std::ranges::all_of(results, &Result::agrees);
  return headed(graph, device, dims, body);
}

std::string solve_json(const mem::Table& table, const mem::Solution& solution, bool fits,
                       double seconds) {
  Json report{{"status", to_string(solution.status)},
              {"height", solution.height},
              {"lower_bound", solution.lower_bound},
              {"seconds", seconds}};
  if (fits) {
    Json& buffers = report["buffers"] = Json::array();
    for (std::size_t i = 0; i < table.buffers.size(); ++i) {
      buffers.push_back({{"id", table.ids[i]},
                         {"lower", table.buffers[i].lower},
                         {"upper", table.buffers[i].upper},
                         {"size", table.buffers[i].size},
                         {"offset", solution.offsets[i]}});
    }
  }
  return pretty(std::move(report));
}

std::string tune_json(const Graph& graph, Device device, const std::string& folder, double seconds,
                      const CacheCounters& disk, std::size_t workspace) {
  return pretty({{"graph", graph.name()},
                 {"device", to_string(device)},
                 {"cache_dir", folder},
                 {"seconds", seconds},
                 {"disk_hits", disk.hits},
                 {"disk_misses", disk.misses},
                 {"workspace_bytes", workspace}});
}

}  // namespace runner::tools
