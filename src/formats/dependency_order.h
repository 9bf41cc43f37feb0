#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

namespace runner {

/// For each node, the nodes whose outputs it reads.
using Producers = std::vector<std::vector<std::size_t>>;

/// The nodes' numbers, each after its producers and otherwise in their own order. `on_cycle` gets
/// nodes of which each needs the next, and the last the first. If it returns, that need is ignored.
std::vector<std::size_t> dependency_order(
    const Producers& producers, const std::function<void(std::span<const std::size_t>)>& on_cycle);

}  // namespace runner
