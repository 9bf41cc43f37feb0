#pragma once

namespace runner::gpu {

/// Whether CUDA was started before a fork that made this process. It cannot be used then, not even
/// to free something: its threads are gone, and any of its locks may be held.
bool is_inherited();

}  // namespace runner::gpu
