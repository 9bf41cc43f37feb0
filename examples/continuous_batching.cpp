// Serves made-up requests as they arrive, and checks that each gets the ids that it gets alone.
//
//     example_continuous_batching SmolLM2-135M-Instruct
#include <iostream>

#include "batcher.h"

using namespace runner;

int main(int count, char** words) try {
  if (count != 2) {
    std::cerr << "Usage: example_continuous_batching FOLDER\n";
    return 2;
  }
  // In f32, since 16-bit rounding depends on the batch and may change a draw.
  const models::Llama model(Context({.device = Device::best()}), words[1], DType::f32);
  example::Batcher batcher(model, {.batch = 4, .tokens = 32, .pages = 10, .max_pages = 6});

  std::vector<example::Request> requests;
  for (std::int64_t id = 0; id < 8; ++id) {
    models::TokenIds prompt(1 + id * 29 % 60);
    for (std::int64_t i = 0; i < std::ssize(prompt); ++i) {
      prompt[i] = (500 + 37 * id + i * i) % model.config().vocab_size;
    }
    requests.push_back(
        {id, prompt, 4 + id * 5 % 9, {0.8F, 50, 0.9F, static_cast<std::uint64_t>(id)}});
  }

  bool same = true;
  for (std::size_t step = 0, arrived = 0; arrived < requests.size() || !batcher.idle(); ++step) {
    if (step % 2 == 0 && arrived < requests.size()) batcher.submit(requests[arrived++]);
    for (const auto& [id, ids] : batcher.step()) {
      const example::Request& request = requests[id];
      const auto alone = models::generate(
          model, {request.prompt},
          {.max_new_tokens = request.max_new_tokens, .sampling = request.sampling});
      same = same && ids == alone[0];
      std::cout << "step " << step << ", request " << id << ":";
      for (const std::int64_t token : ids) std::cout << ' ' << token;
      std::cout << (ids == alone[0] ? "\n" : ", but alone it gets other ids\n");
    }
  }
  return same ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
