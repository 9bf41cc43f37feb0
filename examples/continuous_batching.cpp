// Serves made-up requests together, and checks that each gets the ids that it gets alone.
//
//     example_continuous_batching SmolLM2-135M-Instruct
#include <runner/engine.h>
#include <runner/models/llama.h>

#include <iostream>

using namespace runner;

int main(int count, char** words) try {
  if (count != 2) {
    std::cerr << "Usage: example_continuous_batching FOLDER\n";
    return 2;
  }
  // In f32, since 16-bit rounding depends on the batch and may change a draw.
  const models::Llama model(Context({.device = Device::best()}), words[1], DType::f32);
  Engine engine(model.step_model(), {.max_batch = 4, .step_tokens = 32, .cache_tokens = 160});

  std::vector<Request> requests;
  std::vector<Generation> generations;
  for (std::int64_t id = 0; id < 8; ++id) {
    Request request{.max_new_tokens = 4 + id * 5 % 9, .temperature = 0.8F, .top_p = 0.9F};
    for (std::int64_t i = 0; i <= id * 29 % 60; ++i)
      request.prompt.push_back((500 + 37 * id + i * i) % model.config().vocab_size);
    generations.push_back(engine.submit(request));
    request.seed = generations.back().seed();
    requests.push_back(request);
  }

  for (std::size_t id = 0; id < generations.size(); ++id) {
    std::cout << "request " << id << ":";
    while (const std::optional<Token> token = generations[id].next()) std::cout << ' ' << token->id;
    std::cout << '\n';
  }
  for (std::size_t id = 0; id < requests.size(); ++id) {
    if (engine.submit(requests[id]).wait() == generations[id].wait()) continue;
    std::cerr << "alone, request " << id << " gets other ids\n";
    return 1;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
