// The library's half of benchmarks/agreement.py: runs a checkpoint on the tensors of one file.
#include <iostream>
#include <string>
#include <vector>

#include "runner/models/bert.h"
#include "runner/models/decoder.h"
#include "runner/models/family.h"
#include "runner/models/resnet.h"
#include "runner/runner.h"
#include "src/base/format.h"

namespace runner {
namespace {

TensorMap encode(const models::Bert& model, const TensorMap& inputs) {
  const OpsRunner runner(model.context(),
                         model.graph({.attention_mask = true, .token_type_ids = true}));
  return {{"last_hidden_state", runner.run(inputs)[0]}};
}

/// Each tensor is a batch of images, and gives its name to their logits.
TensorMap classify(const models::ResNet& model, const TensorMap& batches) {
  const OpsRunner runner(model.context(), model.graph());
  TensorMap results;
  for (const auto& [name, images] : batches) results.emplace(name, runner.run({images})[0]);
  return results;
}

/// A case has `CASE.prompt.B` for each sequence and `CASE.forced` [batch, steps]. Its result is
/// `CASE.logits.S` [batch, vocabulary], after the prompts (S = 0) and after each forced token.
void decode_case(const models::Llama& model, const SafetensorsFile& file, const std::string& name,
                 TensorMap& results) {
  const Tensor forced = file.at(name + ".forced");
  const std::int64_t batch = forced.shape()[0];
  const std::int64_t steps = forced.shape()[1];
  const models::TokenIds forced_ids = forced.to_vector<std::int64_t>();
  std::vector<models::TokenIds> tokens;
  std::int64_t longest = 0;
  for (std::int64_t b = 0; b < batch; ++b) {
    tokens.push_back(file.at(text("{}.prompt.{}", name, b)).to_vector<std::int64_t>());
    longest = std::max(longest, std::ssize(tokens.back()));
  }

  models::Decoder decoder(model, batch, longest + steps);
  for (std::int64_t step = 0; step <= steps; ++step) {
    decoder.step(tokens);
    const Tensor logits = decoder.logits();
    const Tensor kept = Tensor::host(logits.dtype(), logits.shape());
    copy(kept, logits);
    results.emplace(text("{}.logits.{}", name, step), kept);
    for (std::int64_t b = 0; b < batch && step < steps; ++b) {
      tokens[b] = {forced_ids[b * steps + step]};
    }
  }
}

TensorMap decode(const models::Llama& model, const SafetensorsFile& file) {
  TensorMap results;
  for (const std::string& name : file.names()) {
    if (name.ends_with(".forced")) {
      decode_case(model, file, name.substr(0, name.rfind('.')), results);
    }
  }
  return results;
}

}  // namespace
}  // namespace runner

int main(int count, char** words) {
  using namespace runner;
  if (count != 6) {
    std::cerr << "Usage: opsrunner_agreement_bench FOLDER DEVICE DTYPE IN OUT\n"
                 "benchmarks/agreement.py runs this.\n";
    return 2;
  }
  try {
    const std::filesystem::path folder = words[1];
    const Context context({.device = Device::parse(words[2])});
    const DType dtype = parse_dtype(words[3]);
    if (models::read_family(folder) == models::Family::resnet) {
      save_safetensors(words[5], classify(models::ResNet(context, folder, dtype),
                                          load_safetensors(context, words[4])));
      return 0;
    }
    save_safetensors(
        words[5],
        models::read_family(folder) == models::Family::bert
            ? encode(models::Bert(context, folder, dtype), load_safetensors(context, words[4]))
            : decode(models::Llama(context, folder, dtype), SafetensorsFile(words[4])));
  } catch (const Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
