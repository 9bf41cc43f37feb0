#include "tools/dumps.h"

#include <set>

#include "runner/io.h"

namespace runner::tools {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_node_bytes = 16 << 20;

}  // namespace

DType DumpedTensor::dtype() const { return parse_dtype(entry.at("dtype", name).string("dtype")); }

std::optional<Tensor> DumpedTensor::values() const {
  const auto file = entry.find("file");
  if (!file) return std::nullopt;
  return SafetensorsFile(folder / file->string("file")).at(name);
}

std::map<std::string, fs::path> find_runs(const fs::path& folder) {
  if (!fs::is_directory(folder)) fail(Code::io, "{} is not a folder", folder);
  std::map<std::string, fs::path> runs;
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(fs::canonical(folder))) {
    if (file.path().filename() != "node.json") continue;
    const fs::path run = file.path().parent_path().parent_path();
    // Padded, so that run 10 follows run 9.
    const std::string key = text("{}/{:>20}", run.parent_path().filename(), run.filename());
    if (const fs::path& known = runs.emplace(key, run).first->second; known != run) {
      fail(Code::argument, "{} holds dumps of several processes; name one, such as {}", folder,
           run.parent_path().parent_path());
    }
  }
  if (runs.empty()) fail(Code::format, "there is no dump in {}", folder);
  return runs;
}

std::vector<DumpedTensor> read_run(const fs::path& folder) {
  std::map<std::int64_t, std::vector<DumpedTensor>> by_index;
  for (const fs::directory_entry& node_folder : fs::directory_iterator(folder)) {
    const fs::path file = node_folder.path() / "node.json";
    if (!fs::exists(file)) continue;
    in_file(file, [&] {
      const JsonField node = read_json(file, max_node_bytes);
      const auto word = [&](const char* key) { return node.at(key, "a node").string(key); };
      if (const auto format = node.at("format", "a node").integer("format"); format != 1) {
        fail(Code::format, "this version reads dumps of format 1, not {}", format);
      }
      auto& tensors = by_index[node.at("index", "a node").integer("index")];
      for (const std::string_view side : {"inputs", "outputs"}) {
        for (const JsonField& entry : node.at(side, "a node").array(side)) {
          if (!entry.find("nan")) continue;
          tensors.push_back({entry.at("name", "a tensor").string("name"),
                             text("{} ({}:{})", word("path"), word("kernel"), word("choice")),
                             side == "outputs", entry, node_folder.path()});
        }
      }
    });
  }
  std::vector<DumpedTensor> tensors;
  std::set<std::string> seen;
  for (auto& [index, own] : by_index) {
    for (DumpedTensor& tensor : own) {
      if (seen.insert(tensor.name).second) tensors.push_back(std::move(tensor));
    }
  }
  return tensors;
}

}  // namespace runner::tools
