#include "support/files.h"

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <system_error>

namespace runner::test {

namespace fs = std::filesystem;

fs::path source_dir() {
  const fs::path built_from = OPSRUNNER_SOURCE_DIR;
  std::error_code ignored;
  return fs::exists(built_from / "CMakePresets.json", ignored) ? built_from : fs::current_path();
}

fs::path bin_dir() { return fs::read_symlink("/proc/self/exe").parent_path(); }

fs::path lib_dir() { return bin_dir().parent_path() / "lib"; }

std::optional<fs::path> downloaded_model(std::string_view name) {
  fs::path folder = source_dir() / ".deps" / "models" / name;
  if (!fs::exists(folder / "config.json") || !fs::exists(folder / "model.safetensors")) return {};
  return folder;
}

std::string read_file(const fs::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path.string());
  std::ostringstream contents;
  contents << file.rdbuf();
  return contents.str();
}

TempDir::TempDir() {
  std::string name = fs::temp_directory_path() / "opsrunner-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    throw std::system_error(errno, std::generic_category(), "cannot make " + name);
  }
  path_ = name;
}

TempDir::~TempDir() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TempDir::write(const fs::path& name, std::string_view contents) const {
  fs::path target = path_ / name;
  fs::create_directories(target.parent_path());
  std::ofstream file(target, std::ios::binary);
  if (!(file << contents << std::flush))
    throw std::runtime_error("cannot write " + target.string());
  return target;
}

}  // namespace runner::test
