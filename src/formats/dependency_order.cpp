#include "src/formats/dependency_order.h"

#include <cstdint>

namespace runner {

// Depth first, with a stack of its own: a chain may be a million nodes long.
std::vector<std::size_t> dependency_order(
    const Producers& producers, const std::function<void(std::span<const std::size_t>)>& on_cycle) {
  struct Visit {
    enum class Mark : std::uint8_t { unseen, open, done } mark = Mark::unseen;
    std::size_t depth = 0;  ///< Its place in `path`, while it is open.
    std::size_t next_producer = 0;
  };
  std::vector<Visit> visits(producers.size());
  std::vector<std::size_t> path;
  const auto enter = [&](std::size_t node) {
    Visit& visit = visits[node];
    if (visit.mark == Visit::Mark::open) on_cycle(std::span(path).subspan(visit.depth));
    if (visit.mark != Visit::Mark::unseen) return;
    visit = {Visit::Mark::open, path.size()};
    path.push_back(node);
  };
  std::vector<std::size_t> order;
  order.reserve(producers.size());
  for (std::size_t first = 0; first < producers.size(); ++first) {
    enter(first);
    while (!path.empty()) {
      const std::size_t node = path.back();
      Visit& visit = visits[node];
      if (visit.next_producer < producers[node].size()) {
        enter(producers[node][visit.next_producer++]);
      } else {
        visit.mark = Visit::Mark::done;
        order.push_back(node);
        path.pop_back();
      }
    }
  }
  return order;
}

}  // namespace runner
