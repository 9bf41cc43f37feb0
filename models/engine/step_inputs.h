#pragma once

#include "models/engine/sequence.h"
#include "models/packed_tensors.h"

namespace runner::engine {

/// Throws if the graph has an input that `fill_inputs` does not know, or knows as another type.
void check_inputs(const Graph& step);

/// An id that is still on the device is written as -1 minus its row. Returns whether there is one.
bool fill_inputs(const models::PackedTensors& inputs, const Step& step, std::int64_t page_size);

/// Where in the pools the token at this position lies.
std::int64_t slot_of(const std::vector<Page>& pages, std::int64_t position, std::int64_t page_size);

/// Takes such ids, and the ids that the step before drew. Gives the true ids.
Graph feeding_graph();

}  // namespace runner::engine
