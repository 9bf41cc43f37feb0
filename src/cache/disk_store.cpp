#include "src/cache/disk_store.h"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <utility>
#include <vector>

#include "src/base/fnv.h"
#include "src/base/format.h"
#include "src/base/output_file.h"
#include "src/cache/key.h"

// An entry of format 1 is `magic`, the key and the value as KeyWriter's words, and then the FNV-1a
// hash of all that as 16 hexadecimal digits. Its file is named after the key's hash.
namespace runner {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view magic = "opsrunner cache 1\n";
constexpr std::string_view extension = ".entry1";
constexpr std::size_t digest_letters = 16;
constexpr std::uintmax_t max_entry_bytes = 64 << 20;

std::string digest(std::string_view bytes) { return text("{:016x}", fnv_hash(bytes)); }

std::string contents_of(const fs::path& path) {
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  if (error || size > max_entry_bytes) return "";
  std::string bytes(size, '\0');
  std::ifstream(path, std::ios::binary).read(bytes.data(), static_cast<std::streamsize>(size));
  return bytes;
}

/// The key and the value, if the entry is sound.
std::optional<std::pair<std::string, std::string>> decode(std::string_view entry) {
  if (!entry.starts_with(magic) || entry.size() < magic.size() + digest_letters) return {};
  const std::string_view body = entry.substr(0, entry.size() - digest_letters);
  if (!entry.ends_with(digest(body))) return {};
  KeyReader reader(body.substr(magic.size()));
  std::string key = reader.word();
  std::string value = reader.word();
  if (!reader.read_exactly()) return {};
  return std::pair(std::move(key), std::move(value));
}

}  // namespace

DiskStore::DiskStore(fs::path folder, Tally& tally, Warn warn, std::size_t capacity)
    : folder_(std::move(folder)), tally_(&tally), warn_(std::move(warn)), capacity_(capacity) {}

fs::path DiskStore::path_of(std::string_view key) const {
  return folder_ / digest(key).append(extension);
}

std::optional<std::string> DiskStore::read(std::string_view key) {
  const fs::path path = path_of(key);
  std::error_code error;
  if (fs::exists(path, error)) {
    auto entry = decode(contents_of(path));
    if (entry && entry->first == key) {
      ++tally_->hits;
      fs::last_write_time(path, fs::file_time_type::clock::now(), error);
      return std::move(entry->second);
    }
    if (!entry) {
      fs::remove(path, error);
      if (!warned_of_entry_.exchange(true)) {
        warn_(text("the cache entry {} is damaged or foreign, and is dropped", path));
      }
    }
  }
  ++tally_->misses;
  return std::nullopt;
}

void DiskStore::write(std::string_view key, std::string_view value) {
  std::string entry(magic);
  KeyWriter(entry).word(key).word(value);
  entry += digest(entry);
  try {
    // Entries hold code that will run, so not even a umask of 0 opens them to everyone's writes.
    if (std::error_code has_no_permissions; fs::create_directories(folder_)) {
      fs::permissions(folder_, fs::perms::others_write, fs::perm_options::remove,
                      has_no_permissions);
    }
    OutputFile file(path_of(key), 0664);
    file.write(entry);
    file.commit();
    // Listing the folder is slow, so it may exceed its capacity by a hundredth in between.
    if (writes_++ % (capacity_ / 100 + 1) == 0) evict_oldest();
  } catch (const std::exception& error) {
    if (!warned_of_write_.exchange(true)) {
      warn_(text("the cache in {} cannot be written: {}", folder_, error.what()));
    }
  }
}

void DiskStore::evict_oldest() {
  std::vector<std::pair<fs::file_time_type, fs::path>> entries;
  std::error_code error;
  for (const fs::directory_entry& file : fs::directory_iterator(folder_)) {
    if (file.path().extension() == extension)
      entries.emplace_back(file.last_write_time(error), file);
  }
  if (entries.size() <= capacity_) return;
  std::sort(entries.begin(), entries.end());
  entries.resize(entries.size() - capacity_);
  for (const auto& entry : entries) tally_->evictions += fs::remove(entry.second, error) ? 1 : 0;
}

}  // namespace runner
