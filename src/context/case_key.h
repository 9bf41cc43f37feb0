#pragma once

#include <string>

#include "runner/kernel.h"
#include "src/cache/key.h"

namespace runner {

void write_desc(KeyWriter& key, const TensorDesc& desc);

/// Everything in a case, and no node's identity. The same in every process and every release,
/// because the disk store's keys start with it.
std::string case_key(const Case& problem);

}  // namespace runner
