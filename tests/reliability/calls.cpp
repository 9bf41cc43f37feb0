// Libraries that load at run time are seen through their stubs. The CUDA runtime is linked, and
// cudnn-frontend looks up its own functions, so the linker wraps those: cmake/tests.cmake asks it
// to for each function that is wrapped here.
#include "reliability/calls.h"

#if RUNNER_WITH_CUDA

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <array>
#include <mutex>
#include <set>
#include <tuple>
#include <utility>

#include "src/device/cuda/stubs.h"

#if RUNNER_WITH_CUDNN
#include <cudnn.h>
#endif

namespace runner::test {
namespace {

struct Handle {
  std::string kind;
  int change;
};

/// What a call that succeeds makes or destroys.
Handle handle_of(const std::string& name) {
  static const std::map<std::string, Handle> irregular{
      {"cudaMalloc", {"memory", 1}},
      {"cudaFree", {"memory", -1}},
      {"cudaHostAlloc", {"pinned memory", 1}},
      {"cudaFreeHost", {"pinned memory", -1}},
      {"cudaStreamCreateWithFlags", {"cudaStream", 1}},
      {"cudaStreamEndCapture", {"cudaGraph", 1}},
      {"cudaGraphInstantiate", {"cudaGraphExec", 1}},
      {"cuLibraryLoadData", {"cuLibrary", 1}},
      {"cuLibraryUnload", {"cuLibrary", -1}},
      {"ncclCommInitRankConfig", {"ncclComm", 1}},
      {"ncclCommAbort", {"ncclComm", -1}}};
  if (irregular.contains(name)) return irregular.at(name);
  for (const auto& [word, change] : {Handle{"Create", 1}, Handle{"Destroy", -1}}) {
    if (const std::size_t at = name.find(word); at != std::string::npos) {
      return {std::string(name).erase(at, word.size()), change};
    }
  }
  return {"", 0};
}

struct Ledger {
  std::mutex mutex;  // A communicator is aborted on a thread of its own.
  std::function<bool(const std::string&)> may_fail;
  std::int64_t countdown = -1;
  std::string failed;
  std::set<std::string> polled;
  std::map<std::string, std::int64_t> open;
};

Ledger& ledger() {
  // Never destroyed: the wrappers are called at exit too.
  static Ledger& own = *new Ledger;
  return own;
}

/// Whether this call is the one to fail.
bool fails(const std::string& name) {
  Ledger& calls = ledger();
  const std::scoped_lock lock(calls.mutex);
  if (!calls.may_fail) return false;
  const Handle handle = handle_of(name);
  // These clean up, report another's failure, or put back what was.
  const bool exempt =
      handle.change < 0 || name.find("GetError") != std::string::npos || name.starts_with("cuCtx");
  // How often a loop polls is a matter of timing, so only its first turn counts.
  const bool polls = name == "ncclCommGetAsyncError" || name == "cudaStreamQuery";
  if (!polls) calls.polled.clear();
  const bool repeats = polls && !calls.polled.insert(name).second;
  if (!exempt && !repeats && calls.may_fail(name) && calls.countdown-- == 0) {
    calls.failed = name;
    return true;
  }
  calls.open[handle.kind] += handle.change;
  return false;
}

int intercept(Library library, const char* function) {
  // The stubs get these from the wrapped dlsym, and so would count them twice.
  if (std::string_view(function).starts_with("cudnnBackend")) return 0;
  // Each library's internal error, in Library's order.
  constexpr std::array statuses{999, 14, 4000, 999, 11, 3};
  return fails(function) ? statuses.at(static_cast<std::size_t>(library)) : 0;
}

#if RUNNER_WITH_CUDNN
template <int id, class Function>
struct BackendCall;

template <int id, class... Parameters>
struct BackendCall<id, cudnnStatus_t(Parameters...)> {
  static void* wrap(const char* function, void* address) {
    static const std::string name = function;
    static const auto real = reinterpret_cast<cudnnStatus_t (*)(Parameters...)>(address);
    return reinterpret_cast<void*>(+[](Parameters... arguments) {
      // cudnn-frontend also destroys the descriptors that it failed to make.
      if constexpr (sizeof...(arguments) == 1) {
        if (((arguments == nullptr) && ...)) return real(arguments...);
      }
      // It also ignores the status of a query for the number of an engine's notes, and then
      // crashes.
      if constexpr (sizeof...(arguments) == 6) {
        const std::tuple given{arguments...};
        const bool of_notes = std::get<1>(given) == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE ||
                              std::get<1>(given) == CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE;
        if (of_notes && std::get<5>(given) == nullptr) return real(arguments...);
      }
      return fails(name) ? CUDNN_STATUS_INTERNAL_ERROR : real(arguments...);
    });
  }
};
#endif

}  // namespace

Calls::Calls(std::function<bool(const std::string&)> may_fail) {
  const std::scoped_lock lock(ledger().mutex);
  ledger().may_fail = std::move(may_fail);
  stub_interceptor = intercept;
}

Calls::~Calls() {
  const std::scoped_lock lock(ledger().mutex);
  ledger().may_fail = nullptr;
  stub_interceptor = nullptr;
}

void Calls::fail_after(std::int64_t successes) {
  const std::scoped_lock lock(ledger().mutex);
  ledger().countdown = successes;
  ledger().open.clear();
}

std::string Calls::failed() {
  const std::scoped_lock lock(ledger().mutex);
  ledger().countdown = -1;
  return std::exchange(ledger().failed, "");
}

std::map<std::string, std::int64_t> Calls::open_handles() {
  const std::scoped_lock lock(ledger().mutex);
  std::erase_if(ledger().open, [](const auto& kind) { return kind.second == 0; });
  return ledger().open;
}

}  // namespace runner::test

using runner::test::fails;

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses,readability-identifier-naming)
#define WRAP(function, parameters, arguments)                                 \
  extern "C" cudaError_t __real_##function parameters;                        \
  extern "C" cudaError_t __wrap_##function parameters {                       \
    return fails(#function) ? cudaErrorUnknown : __real_##function arguments; \
  }

WRAP(cudaMalloc, (void** data, size_t bytes), (data, bytes))
WRAP(cudaFree, (void* data), (data))
WRAP(cudaHostAlloc, (void** data, size_t bytes, unsigned flags), (data, bytes, flags))
WRAP(cudaFreeHost, (void* data), (data))
WRAP(cudaPointerGetAttributes, (cudaPointerAttributes * found, const void* data), (found, data))
WRAP(cudaMemcpyAsync,
     (void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream),
     (to, from, bytes, kind, stream))
WRAP(cudaMemsetAsync, (void* data, int value, size_t bytes, cudaStream_t stream),
     (data, value, bytes, stream))
WRAP(cudaSetDevice, (int index), (index))
WRAP(cudaFuncGetAttributes, (cudaFuncAttributes * found, const void* kernel), (found, kernel))
WRAP(cudaFuncSetAttribute, (const void* kernel, cudaFuncAttribute attribute, int value),
     (kernel, attribute, value))
WRAP(cudaLaunchKernelExC, (const cudaLaunchConfig_t* config, const void* kernel, void** arguments),
     (config, kernel, arguments))
WRAP(cudaStreamCreateWithFlags, (cudaStream_t * stream, unsigned flags), (stream, flags))
WRAP(cudaStreamDestroy, (cudaStream_t stream), (stream))
WRAP(cudaStreamSynchronize, (cudaStream_t stream), (stream))
WRAP(cudaStreamQuery, (cudaStream_t stream), (stream))
WRAP(cudaStreamIsCapturing, (cudaStream_t stream, cudaStreamCaptureStatus* status),
     (stream, status))
WRAP(cudaStreamBeginCapture, (cudaStream_t stream, cudaStreamCaptureMode mode), (stream, mode))
WRAP(cudaGraphInstantiate, (cudaGraphExec_t * replay, cudaGraph_t graph, unsigned long long flags),
     (replay, graph, flags))
WRAP(cudaGraphLaunch, (cudaGraphExec_t replay, cudaStream_t stream), (replay, stream))
WRAP(cudaGraphDestroy, (cudaGraph_t graph), (graph))
WRAP(cudaGraphExecDestroy, (cudaGraphExec_t replay), (replay))
WRAP(cudaEventCreate, (cudaEvent_t * event), (event))
WRAP(cudaEventDestroy, (cudaEvent_t event), (event))
WRAP(cudaEventRecordWithFlags, (cudaEvent_t event, cudaStream_t stream, unsigned flags),
     (event, stream, flags))
WRAP(cudaEventElapsedTime, (float* time, cudaEvent_t start, cudaEvent_t stop), (time, start, stop))

extern "C" decltype(cudaStreamEndCapture) __real_cudaStreamEndCapture;
/// A capture ends even when this fails.
extern "C" cudaError_t __wrap_cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const cudaError_t status = __real_cudaStreamEndCapture(stream, graph);
  if (status != cudaSuccess || !fails("cudaStreamEndCapture")) return status;
  __real_cudaGraphDestroy(std::exchange(*graph, nullptr));
  return cudaErrorStreamCaptureInvalidated;
}

extern "C" void* __real_dlsym(void* library, const char* name);
extern "C" void* __wrap_dlsym(void* library, const char* name) {
  void* address = __real_dlsym(library, name);
#if RUNNER_WITH_CUDNN
#define SEE(function)                                            \
  if (address != nullptr && std::string_view(name) == #function) \
  return runner::test::BackendCall<__LINE__, decltype(function)>::wrap(name, address)
  SEE(cudnnBackendCreateDescriptor);
  SEE(cudnnBackendDestroyDescriptor);
  SEE(cudnnBackendSetAttribute);
  SEE(cudnnBackendGetAttribute);
  SEE(cudnnBackendFinalize);
  SEE(cudnnBackendExecute);
#endif
  return address;
}
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses,readability-identifier-naming)

#endif
