#include "src/runner/plan/plan_data.h"

#include "src/cache/lru.h"

namespace runner {

Program::Program(Context owner, FlatGraph flat, std::optional<std::uint64_t> first)
    : context(std::move(owner)), graph(std::move(flat)), name(graph.name) {
  for (const ValueId id : graph.inputs)
    input_places.emplace(graph.values[id].name, input_places.size());
  for (const ValueId id : graph.states)
    state_places.emplace(graph.values[id].name, state_places.size());
  for (const Port& port : graph.outputs) output_places.emplace(port.name, output_places.size());

  struct Names {
    Mutex mutex;
    Lru<std::uint64_t> counts;
  };
  // Never destroyed: a static destructor may still make a runner.
  static constinit PerProcess<Names> names;
  static std::atomic<std::uint64_t> programs = 0;
  auto& [mutex, counts] = names.get();
  constexpr std::size_t most_names = 4096;
  const std::scoped_lock lock(mutex);
  number = programs++;
  runner = first.value_or(number);
  const std::uint64_t* known = counts.find(graph.name);
  // Once names are being forgotten, only the number is sure to be new.
  const std::uint64_t earlier = counts.size() == most_names ? number
                                : known != nullptr          ? *known
                                                            : 0;
  counts.insert(graph.name, earlier + 1, most_names);
  if (earlier > 0) name += text(".{}", earlier);
}

}  // namespace runner
