#include "tools/overwrites.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <set>
#include <system_error>

#include "runner/models/exported.h"
#include "runner/onnx.h"
#include "runner/options.h"
#include "src/base/json.h"
#include "tools/model.h"

namespace runner::tools {
namespace {

namespace fs = std::filesystem;

struct File {
  std::string role;  ///< Such as "--out", for errors.
  fs::path path;
};
using Files = std::vector<File>;

std::string variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): there is one thread.
  return value != nullptr ? value : "";
}

/// The same for any two paths to one file, also if that file is yet to be made. Empty for a pipe or
/// a device, where writing replaces nothing.
std::string identity_of(fs::path path) {
  constexpr int most_links = 40;
  std::error_code error;
  for (int links = 0; links < most_links; ++links) {
    // Folders that --keep is about to make may stand before a "..".
    const fs::path plain = fs::weakly_canonical(fs::absolute(path, error), error);
    struct stat status{};
    if (::stat(path.c_str(), &status) == 0 || ::stat(plain.c_str(), &status) == 0) {
      return S_ISREG(status.st_mode) ? text("{}:{}", status.st_dev, status.st_ino) : "";
    }
    const fs::path target = fs::read_symlink(plain, error);
    if (error) return plain;
    path = plain.parent_path() / target;
  }
  return "";
}

/// What loading reads or would read if it were there, and the other files that belong to a model.
void add_checkpoint(const fs::path& folder, Files& files) {
  const std::string role = "the checkpoint's file";
  constexpr const char* index = "model.safetensors.index.json";
  for (const char* name : {"config.json", "generation_config.json", "model.safetensors", index}) {
    files.push_back({role, folder / name});
  }
  constexpr std::array kinds{".json", ".txt", ".model", ".bin", ".jinja", ".md"};
  std::error_code error;
  for (const fs::path& path : fs::directory_iterator(folder, error)) {
    if (std::ranges::count(kinds, path.extension()) > 0) files.push_back({role, path});
  }
  if (!fs::is_regular_file(folder / index, error)) return;
  try {
    const JsonField shards = read_json(folder / index, std::size_t{64} << 20U);
    std::set<std::string> names;
    for (const auto& entry : shards.at("weight_map", "").object("")) {
      names.insert(entry.second.string(""));
    }
    for (const std::string& name : names) files.push_back({role, folder / name});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): loading reports it, if it needs it.
  }
}

Files inputs_of(const Flags& flags) {
  Files files{{"the model", flags.model},
              {"the input", flags.problem},
              {"OPSRUNNER_CONFIG", variable("OPSRUNNER_CONFIG")}};
  if (std::error_code error; fs::is_directory(flags.model, error)) {
    add_checkpoint(flags.model, files);
    if (fs::exists(fs::path(flags.model) / "step_model.json", error)) {
      files.push_back({"a model's file", fs::path(flags.model) / "weights.safetensors"});
      add_checkpoint(models::Exported::checkpoint_of(flags.model), files);
    }
  }
  if (is_onnx_file(flags.model)) {
    for (const fs::path& path : onnx_data_files(flags.model))
      files.push_back({"a model's file", path});
  }
  // --keep may replace what it has kept before, but no weights that came there in another way.
  const fs::path kept = flags.keep;
  if (std::error_code error;
      !kept.empty() && fs::exists(kept / "weights.safetensors", error) &&
      (fs::exists(kept / "graph.json", error) || !fs::exists(kept / "inputs.safetensors", error))) {
    files.push_back({"a model's file", kept / "weights.safetensors"});
  }
  for (const std::string& path : flags.weights) files.push_back({"--weights", path});
  for (const std::string& path : flags.inputs) files.push_back({"--inputs", path});
  for (const std::string& path : flags.plugins) files.push_back({"--plugin", path});
  return files;
}

/// A context opens its log and its trace as it is made, so they must be known before there is one.
Options settings_that_name_files() {
  Options options{.device = Device::cpu()};
  const auto take = [&](std::string_view name, std::string_view value) {
    try {
      set_option(options, name, value);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): making the context reports it.
    }
  };
  // Reading a pipe here would leave nothing of it for the context.
  const fs::path file = variable("OPSRUNNER_CONFIG");
  if (std::error_code error; fs::is_regular_file(file, error)) {
    try {
      const JsonField settings = read_json(file, std::size_t{1} << 20U);
      for (const auto& [name, value] : settings.object("")) {
        if (value.is_string()) take(name, value.string(""));
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): as above.
    }
  }
  for (const char* name : {"OPSRUNNER_LOG_FILE", "OPSRUNNER_TRACE"}) {
    if (const std::string value = variable(name); !value.empty()) take(name, value);
  }
  return options;
}

Files outputs_of(const Flags& flags) {
  const Options settings = settings_that_name_files();
  Files files{{"--out", flags.out},
              {"--svg", flags.svg},
              {"--dot", flags.dot},
              {"the setting log_file", settings.log_file},
              {"the setting trace", settings.trace}};
  if (flags.keep.empty()) return files;
  files.push_back({"--keep", fs::path(flags.keep) / "inputs.safetensors"});
  if (std::error_code error; !fs::is_directory(flags.model, error) && !is_onnx_file(flags.model)) {
    files.push_back({"--keep", fs::path(flags.keep) / "weights.safetensors"});
  }
  return files;
}

}  // namespace

void refuse_overwrites(const Flags& flags) {
  std::map<std::string, File> written;
  for (const File& file : outputs_of(flags)) {
    const std::string identity = file.path.empty() ? "" : identity_of(file.path);
    if (identity.empty()) continue;
    if (const auto [other, fresh] = written.emplace(identity, file); !fresh) {
      fail(Code::argument, "{} and {} would both write {}; give each its own file",
           other->second.role, file.role, file.path);
    }
  }
  if (written.empty()) return;
  for (const File& file : inputs_of(flags)) {
    const auto writer = file.path.empty() ? written.end() : written.find(identity_of(file.path));
    if (writer == written.end()) continue;
    fail(Code::argument, "{} would write {}, which is {} {}; choose another path",
         writer->second.role, writer->second.path, file.role, file.path);
  }
}

}  // namespace runner::tools
