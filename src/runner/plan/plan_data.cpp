#include "runner/plan/plan_data.h"

#include "cache/lru.h"

namespace runner {

Program::Program(Context owner, FlatGraph flat)
    : context(std::move(owner)), graph(std::move(flat)), name(graph.name) {
  // Never destroyed: a static destructor may still make a runner.
  static auto& mutex = *new std::mutex;
  static auto& counts = *new Lru<std::uint64_t>;
  static std::uint64_t programs = 0;
  constexpr std::size_t most_names = 4096;
  const std::scoped_lock lock(mutex);
  number = programs++;
  const std::uint64_t* known = counts.find(graph.name);
  // Once names are being forgotten, only the number is sure to be new.
  const std::uint64_t earlier = counts.size() == most_names ? number
                                : known != nullptr          ? *known
                                                            : 0;
  counts.insert(graph.name, earlier + 1, most_names);
  if (earlier > 0) name += text(".{}", earlier);
}

}  // namespace runner
