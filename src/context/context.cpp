#include "runner/context.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>

#include "src/base/out_of_memory.h"
#include "src/context/constants.h"
#include "src/context/context_state.h"
#include "src/context/settings.h"
#include "src/context/trace.h"
#include "src/device/comparison.h"
#include "src/device/gpu.h"
#include "src/device/host_memory.h"
#include "src/device/ranks.h"
#include "src/ops/inference.h"

namespace runner {
namespace {

std::shared_ptr<void> allocate_with(const std::shared_ptr<Allocator>& allocator,
                                    std::size_t bytes) {
  void* data = nullptr;
  try {
    data = allocator->allocate(bytes);
  } catch (const std::exception& error) {
    fail(Code::memory, "the allocator failed to give {} bytes: {}", bytes, error.what());
  }
  if (data == nullptr) fail(Code::memory, "the allocator failed to give {} bytes", bytes);
  std::shared_ptr<void> memory(data, [=](void* done) { allocator->release(done, bytes); });
  if (reinterpret_cast<std::uintptr_t>(data) % allocation_alignment != 0) {
    fail(Code::memory, "the allocator's memory is not aligned to {} bytes", allocation_alignment);
  }
  return memory;
}

/// The same memory, whose bytes are in `total` for as long as it lives.
std::shared_ptr<void> counted(std::shared_ptr<void> memory, std::size_t bytes,
                              const std::shared_ptr<Counter>& total) {
  void* data = memory.get();
  *total += bytes;
  // A weak pointer keeps the deleter alive, so that must let go of the memory itself.
  return {data, [memory = std::move(memory), bytes, total](void*) mutable {
            memory.reset();
            *total -= bytes;
          }};
}

template <class Change>
void change_registry(detail::ContextState& state, const Change& change) {
  const std::scoped_lock lock(state.mutex);
  auto registry = std::make_shared<Registry>(*state.current_registry);
  change(*registry);
  state.current_registry = std::move(registry);
}

}  // namespace

namespace detail {

ContextState::ContextState(Options settled)
    : options(std::move(settled)),
      log(options),
      gpu(options.device.is_cuda() ? &gpu::require(options.device.index) : nullptr),
      faults(options.device),
      trace(options.trace.empty() ? nullptr : Trace::open(options.trace)),
      current_registry(std::make_shared<Registry>(options.device.backend)) {
  services.may_capture = options.launch != Launch::stream;
  if (options.communicator) {
    services.ranks = &Ranks::of(*options.communicator);
    if (services.ranks->device != options.device) {
      fail(Code::argument, "the context is for {}, but its communicator for {}", options.device,
           services.ranks->device);
    }
  }
  if (options.cache_dir.empty()) return;
  disk.emplace(options.cache_dir, disk_tally,
               [this](std::string_view message) { log.write(LogLevel::warn, message); });
  services.disk = &*disk;
}

Context ContextState::reference_for(const Registry& registry) {
  auto state = std::make_shared<ContextState>(
      Options{.device = Device::cpu(), .fuse = false, .cache_local = 0, .cache_global = 0});
  state->current_registry = std::make_shared<Registry>(registry.reference());
  return {std::move(state), nullptr};
}

std::shared_ptr<const Registry> ContextState::registry() {
  const std::scoped_lock lock(mutex);
  return current_registry;
}

Counter& ContextState::launches_of(const std::string& kernel) {
  const std::scoped_lock lock(mutex);
  return launches[kernel];
}

}  // namespace detail

Allocator::~Allocator() = default;

Context::Context() : Context(Options{}) {}

Context::Context(const Options& options) {
  std::vector<std::string> warnings;
  if (std::count(options.observers.begin(), options.observers.end(), nullptr) > 0) {
    fail(Code::argument, "one of the observers is null");
  }
  state_ = std::make_shared<detail::ContextState>(with_environment(options, warnings));
  for (const std::string& warning : warnings) state_->log.write(LogLevel::warn, warning);
}

Device Context::device() const { return state_->options.device; }

const Options& Context::options() const { return state_->options; }

Tensor Context::empty(DType dtype, const Shape& shape) const { return empty({dtype, shape}); }

Tensor Context::empty(const TensorDesc& desc) const try {
  const std::size_t bytes = TensorDesc(desc.dtype, desc.shape, desc.strides).bytes();
  if (bytes == 0) return Tensor::borrow(nullptr, desc, device());
  const gpu::DeviceGuard guard(device());
  const std::shared_ptr<void> memory =
      counted(options().allocator  ? allocate_with(options().allocator, bytes)
              : device().is_cuda() ? gpu::allocate(bytes)
                                   : allocate_host(bytes),
              bytes, state_->allocated_bytes);
  return Tensor::borrow(memory.get(), desc, device(), memory);
} catch (const std::bad_alloc&) {
  out_of_host_memory();
}

Tensor Context::zeros(DType dtype, const Shape& shape) const {
  Tensor tensor = empty(dtype, shape);
  if (tensor.numel() == 0) return tensor;
  if (device().is_cuda()) {
    const gpu::DeviceGuard guard(device());
    gpu::fill_bytes(tensor.data(), 0, tensor.bytes(), nullptr);
    gpu::synchronize(nullptr);
  } else {
    std::memset(tensor.data(), 0, tensor.bytes());
  }
  return tensor;
}

Tensor Context::allocate(std::size_t bytes) const {
  if (bytes > INT64_MAX) fail(Code::limit, "the byte size {} overflows", bytes);
  return empty(DType::u8, {static_cast<std::int64_t>(bytes)});
}

Tensor Context::to_device(const Tensor& tensor, std::optional<DType> dtype) const {
  if (dtype && *dtype != tensor.dtype()) {
    const Tensor converted = tensor.cpu(*dtype);
    return device().is_cuda() || options().allocator ? copy_to_device(*this, converted) : converted;
  }
  return tensor.device() == device() ? tensor : copy_to_device(*this, tensor);
}

std::shared_ptr<CUstream_st> Context::create_stream() const {
  const gpu::DeviceGuard guard(device());
  return device().is_cuda() ? gpu::create_stream() : nullptr;
}

void Context::synchronize(Stream stream) const {
  const gpu::DeviceGuard guard(device());
  if (device().is_cuda()) gpu::synchronize(stream);
}

void Context::wait_stream(Stream stream, Stream other) const {
  const gpu::DeviceGuard guard(device());
  if (device().is_cuda()) gpu::follow(stream, gpu::mark(other));
}

void Context::register_op(OpDef def) {
  change_registry(*state_, [&](Registry& registry) { registry.add_user_op(std::move(def)); });
}

void Context::register_kernel(KernelDef def) {
  change_registry(*state_, [&](Registry& registry) {
    registry.add_user_kernel(std::move(def), device().backend);
  });
}

void Context::load_plugin(const std::filesystem::path& library) {
  std::error_code ignored;
  // dlopen would not look in the current folder for a bare name.
  const auto path = exists(library, ignored) ? absolute(library, ignored) : library;
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the message by thread.
  if (handle == nullptr) fail(Code::io, "the plugin {} cannot be loaded: {}", library, dlerror());
  void* entry = dlsym(handle, "opsrunner_register");
  if (entry == nullptr) fail(Code::format, "the plugin {} exports no opsrunner_register", library);
  const auto* abi = static_cast<const int*>(dlsym(handle, "opsrunner_abi_version"));
  if (abi != nullptr && *abi != opsrunner_abi_version) {
    fail(Code::format,
         "the plugin {} was compiled for ABI {}, and this library has {}; compile it again",
         library, *abi, opsrunner_abi_version);
  }
  at_place([&] { return text("the plugin {}", library); },
           [&] { reinterpret_cast<void (*)(Context&)>(entry)(*this); });
}

std::vector<OpDef> Context::ops() const {
  std::vector<OpDef> defs;
  const auto registry = state_->registry();
  for (const auto& [name, entry] : registry->entries()) {
    if (!entry.is_private) defs.push_back(entry.def);
  }
  return defs;
}

std::vector<KernelDef> Context::kernels() const {
  std::vector<KernelDef> defs;
  const auto registry = state_->registry();
  for (const auto& [name, entry] : registry->entries()) {
    for (const auto& kernel : entry.kernels) defs.push_back(*kernel);
  }
  return defs;
}

Statistics Context::statistics() const {
  const auto read = [](const Tally& tally) {
    return CacheCounters{tally.hits, tally.misses, tally.evictions};
  };
  const auto seconds = [&](Phase phase) {
    return 1e-9 * static_cast<double>(state_->nanoseconds.at(static_cast<std::size_t>(phase)));
  };
  Statistics result{read(state_->plan_tally),
                    read(state_->local_tally),
                    read(state_->global_tally),
                    read(state_->disk_tally),
                    read(state_->prepared_tally),
                    state_->services.plan_tally.misses,
                    state_->captures,
                    {},
                    {seconds(Phase::setup), seconds(Phase::inference), seconds(Phase::choice),
                     seconds(Phase::tuning), seconds(Phase::solver)}};
  const std::scoped_lock lock(state_->mutex);
  for (const auto& [kernel, count] : state_->launches) {
    if (count != 0) result.launches[kernel] = count;
  }
  return result;
}

std::size_t Context::allocated_bytes() const { return *state_->allocated_bytes; }

void Context::reset_statistics() {
  for (Tally* tally :
       {&state_->plan_tally, &state_->local_tally, &state_->global_tally, &state_->disk_tally,
        &state_->prepared_tally, &state_->services.plan_tally}) {
    tally->hits = tally->misses = tally->evictions = 0;
  }
  state_->captures = 0;
  for (Counter& phase : state_->nanoseconds) phase = 0;
  const std::scoped_lock lock(state_->mutex);
  for (auto& [kernel, count] : state_->launches) count = 0;
}

}  // namespace runner
