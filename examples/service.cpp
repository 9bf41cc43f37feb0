// A service in which threads share one runner. The service owns the streams and the memory.
#include <runner/runner.h>

#include <atomic>
#include <cstdlib>
#include <future>
#include <iostream>

#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
#endif

using namespace runner;

namespace {

constexpr std::int64_t width = 256;
constexpr std::int64_t most_tokens = 64;
constexpr int workers = 4;
constexpr int requests_each = 25;

/// Stands for a service's own memory pool. All tensors of the context come from it.
class Pool : public Allocator {
 public:
  explicit Pool(Device device) : device_(device) {}

  void* allocate(std::size_t bytes) override {
    void* data = nullptr;
#ifdef WITH_CUDA
    if (device_.is_cuda() && cudaMalloc(&data, bytes) != cudaSuccess) return nullptr;
#endif
    if (!device_.is_cuda() && posix_memalign(&data, 256, bytes) != 0) return nullptr;
    held += bytes;
    return data;
  }

  void release(void* data, std::size_t bytes) noexcept override {
#ifdef WITH_CUDA
    if (device_.is_cuda()) cudaFree(data);
#endif
    if (!device_.is_cuda()) std::free(data);
    held -= bytes;
  }

  std::atomic<std::size_t> held = 0;

 private:
  Device device_;
};

/// The CPU has only the null stream.
std::shared_ptr<CUstream_st> own_stream([[maybe_unused]] Device device) {
#ifdef WITH_CUDA
  cudaStream_t stream = nullptr;
  if (device.is_cuda() && cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) != cudaSuccess)
    throw std::runtime_error("no stream could be made");
  if (stream != nullptr) return {stream, cudaStreamDestroy};
#endif
  return nullptr;
}

/// One thread's stream and buffers, which are large enough for any request.
class Worker {
 public:
  Worker(const OpsRunner& model, std::size_t workspace_bytes)
      : model_(model),
        stream_(own_stream(model.context().device())),
        input_(model.context().empty(DType::f32, {most_tokens, width})),
        output_(model.context().empty(DType::f32, {most_tokens, width})),
        workspace_(model.context().allocate(workspace_bytes)) {}

  [[nodiscard]] Tensor serve(const Tensor& request) const {
    const Tensor input = input_.view(request.desc());
    const Plan plan = model_.setup({input});
    const Tensor output = output_.view(plan.outputs()[0]);
    const Tensor reply = Tensor::host(output.dtype(), output.shape());

    copy(input, request, stream_.get());
    const Enqueued work = model_.execute(
        plan, {.inputs = {input}, .outputs = {output}, .workspace = workspace_}, stream_.get());
    copy(reply, output, stream_.get());
    work.check();
    return reply;
  }

 private:
  OpsRunner model_;
  std::shared_ptr<CUstream_st> stream_;
  Tensor input_;
  Tensor output_;
  Tensor workspace_;
};

Graph block(const Context& context) {
  Graph graph("block");
  const auto weight = [&](const char* name, const Shape& shape) {
    const Tensor tensor = context.empty(DType::f32, shape);
    random_fill(tensor, shape[0], {.deviation = 0.05F});
    return graph.constant(name, tensor);
  };
  const Value x = graph.input("x", DType::f32, {"tokens", width});
  const Value up = graph.add(ops::Linear{}, {x, weight("up.weight", {2 * width, width})}, "up");
  const Value act = graph.add(ops::Gelu{}, {up}, "act");
  const Value down =
      graph.add(ops::Linear{}, {act, weight("down.weight", {width, 2 * width})}, "down");
  graph.output("y", graph.add(ops::Add{}, {x, down}, "residual"));
  return graph;
}

/// Serves made-up requests, and counts the replies that equal those of a plain `run`.
int serve_all(const Context& context) {
  const OpsRunner model(context, block(context));
  const std::size_t workspace_bytes = model.prepare({{"tokens", {1, most_tokens}}});

  const auto work = [&](int first) {
    const Worker worker(model, workspace_bytes);
    int right = 0;
    for (int id = first; id < first + requests_each; ++id) {
      const Tensor request = Tensor::host(DType::f32, {1 + id * 37 % most_tokens, width});
      random_fill(request, id);
      right += relative_error(worker.serve(request), model.run({request})[0]) == 0 ? 1 : 0;
    }
    return right;
  };
  std::vector<std::future<int>> threads(workers);
  for (int i = 0; i < workers; ++i)
    threads[i] = std::async(std::launch::async, work, i * requests_each);
  int right = 0;
  for (auto& thread : threads) right += thread.get();
  return right;
}

}  // namespace

int main() try {
  const Device device = Device::best();
  const auto pool = std::make_shared<Pool>(device);
  const int right = serve_all(Context({.device = device, .allocator = pool}));
  std::cout << right << " of " << workers * requests_each << " replies are right on "
            << to_string(device) << ", and " << pool->held << " bytes are still held\n";
  return right == workers * requests_each && pool->held == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
