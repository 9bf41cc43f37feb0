#include "src/context/constants.h"

#include <algorithm>

#include "src/base/format.h"
#include "src/context/case_key.h"
#include "src/context/context_state.h"
#include "src/core/layout.h"
#include "src/device/gpu.h"

namespace runner {
namespace {

bool is_stale(const detail::ContextState::Derived& entry) {
  return entry.memory.expired() || std::any_of(entry.sources.begin(), entry.sources.end(),
                                               [](const auto& source) { return source.expired(); });
}

}  // namespace

Tensor copy_to_device(const Context& context, const Tensor& tensor) {
  Tensor result = context.empty(tensor.desc());
  if (tensor.numel() == 0) return result;
  if (tensor.data() == nullptr) fail(Code::argument, "{} is only a descriptor", tensor.desc());
  const gpu::RelaxedCapture relaxed(context.device().is_cuda());
  // The default stream would be refused while a blocking one is being captured.
  const auto stream = tensor.device().is_cuda() ? nullptr : context.create_stream();
  copy(bytes_of(result), bytes_of(tensor), stream.get());
  context.synchronize(stream.get());
  return result;
}

Tensor resident_constant(const Context& context, const Tensor& tensor) {
  // A tensor in a mapped file may not even be aligned to its elements.
  if (tensor.device() != context.device() || tensor.desc().alignment < size_of(tensor.dtype())) {
    const Tensor memory = derived_constant(context, "upload", {{bytes_of(tensor)}},
                                           [&] { return copy_to_device(context, tensor); });
    return Tensor::borrow(memory.data(), tensor.desc(), context.device(), memory.owner());
  }
  // Borrowed memory keeps its values for as long as a runner uses it, which this owner stands for.
  return tensor.owner() != nullptr ? tensor
                                   : Tensor::borrow(tensor.data(), tensor.desc(), tensor.device(),
                                                    std::make_shared<char>());
}

Tensor derived_constant(const Context& context, std::string recipe, std::span<const Tensor> sources,
                        const std::function<Tensor()>& make) {
  detail::ContextState& state = detail::ContextState::of(context);
  detail::ContextState::Derived entry;
  for (const Tensor& source : sources) {
    KeyWriter key(recipe);
    write_desc(key.number(reinterpret_cast<std::uintptr_t>(source.data())), source.desc());
    entry.sources.emplace_back(source.owner());
  }
  {
    const std::scoped_lock lock(state.mutex);
    const auto found = state.derived.find(recipe);
    if (found != state.derived.end() && !is_stale(found->second)) {
      const Tensor& known = found->second.borrowed;
      if (const auto owner = found->second.memory.lock()) {
        return Tensor::borrow(known.data(), known.desc(), known.device(), owner);
      }
    }
  }
  Tensor result = make();
  entry.memory = result.owner();
  entry.borrowed = Tensor::borrow(result.data(), result.desc(), result.device());
  const std::scoped_lock lock(state.mutex);
  state.derived[std::move(recipe)] = std::move(entry);
  if (constexpr std::size_t sweep_every = 256; state.derived.size() % sweep_every == 0) {
    std::erase_if(state.derived, [](const auto& known) { return is_stale(known.second); });
  }
  return result;
}

}  // namespace runner
