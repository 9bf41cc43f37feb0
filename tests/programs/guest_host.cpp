// Loads guest_plugin.so ROUNDS times, unloading it in between, and counts its allocations.
#include <dlfcn.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <new>

namespace {
std::atomic<long> allocations = 0;
}

// The standard library's other forms of new and delete are built on these.
void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes == 0 ? 1 : bytes)) return memory;
  throw std::bad_alloc();
}
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(bytes == 0 ? 1 : bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

int main(int count, char** words) {
  if (count != 3) return 2;
  const long rounds = std::strtol(words[2], nullptr, 10);
  for (long round = 1; round <= rounds; ++round) {
    void* plugin = dlopen(words[1], RTLD_NOW | RTLD_LOCAL);
    if (plugin == nullptr) {
      std::puts(dlerror());
      return 1;
    }
    const auto serve = reinterpret_cast<long (*)(const std::atomic<long>&)>(dlsym(plugin, "serve"));
    std::printf("%ld warm allocations\n", serve(allocations));
    if (round < rounds) dlclose(plugin);
  }
}
