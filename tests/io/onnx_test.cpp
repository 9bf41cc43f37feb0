#include "runner/onnx.h"

#include <protozero/pbf_writer.hpp>

#include "runner/ops_runner.h"
#include "src/base/format.h"
#include "support/support.h"

// tests/python has ONNX's own cases and real models. These also run under the sanitizers.
namespace runner::test {
namespace {

/// A protobuf message of numbered fields.
class Message {
 public:
  Message& with(unsigned number, const std::string& bytes) {
    protozero::pbf_writer(bytes_).add_bytes(number, bytes);
    return *this;
  }
  Message& with(unsigned number, const Message& inner) { return with(number, inner.bytes_); }
  Message& with(unsigned number, int value) {
    protozero::pbf_writer(bytes_).add_int64(number, value);
    return *this;
  }
  [[nodiscard]] const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

Message node(const std::string& op, const std::vector<std::string>& inputs,
             const std::string& output) {
  Message message;
  for (const std::string& input : inputs) message.with(1, input);
  return message.with(2, output).with(4, op);
}

/// y = reshape(x + w, [size of x]), for x of [n, 2].
std::string small_model() {
  const Message shape = Message().with(1, Message().with(2, "n")).with(1, Message().with(1, 2));
  const Message type = Message().with(1, Message().with(1, 7).with(2, shape));
  const Message graph =
      Message()
          .with(1, node("Add", {"x", "w"}, "h"))
          .with(1, node("Shape", {"x"}, "s"))
          .with(1, node("ReduceProd", {"s"}, "p"))
          .with(1, node("Reshape", {"h", "p"}, "y"))
          .with(5, Message().with(1, 2).with(2, 7).with(7, 10).with(7, -20).with(8, "w"))
          .with(11, Message().with(1, "x").with(2, type))
          .with(12, Message().with(1, "y"));
  return Message().with(7, graph).with(8, Message().with(2, 18)).bytes();
}

TEST(Onnx, AModelRunsAtADynamicSize) {
  const Context context({.device = Device::cpu()});
  const TempDir folder;
  folder.write("m.onnx", small_model());
  const OpsRunner runner(context, load_onnx(context, folder / "m.onnx"));
  const Tensor x = Tensor::from<std::int64_t>({2, 2}, {1, 2, 3, 4});
  EXPECT_THAT(runner.run({x}).at("y").to_vector<std::int64_t>(),
              testing::ElementsAre(11, -18, 13, -16));
}

TEST(Onnx, AChangeToAnyByteGivesAGraphOrAnError) {
  const Context context({.device = Device::cpu()});
  const TempDir folder;
  const std::string whole = small_model();
  std::size_t refused = 0;
  for (std::size_t place = 0; place < whole.size(); ++place) {
    for (const int byte : {0x00, 0x0a, 0x7f, 0xff}) {
      std::string changed = whole;
      changed[place] = static_cast<char>(byte);
      folder.write("m.onnx", changed);
      try {
        static_cast<void>(load_onnx(context, folder / "m.onnx"));
      } catch (const Error& error) {
        EXPECT_NE(error.code(), Code::internal) << error.what();
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, whole.size());
}

TEST(Onnx, GraphsThatNestTooDeeplyAreRefused) {
  Message graph;
  for (int depth = 0; depth < 1000; ++depth)
    graph = Message().with(1, node("If", {"c"}, "y").with(5, Message().with(6, graph)));
  const TempDir folder;
  folder.write("m.onnx", Message().with(7, graph).bytes());
  EXPECT_THAT(
      [&] { load_onnx(Context({.device = Device::cpu()}), folder / "m.onnx"); },
      testing::ThrowsMessage<Error>(testing::HasSubstr("nest deeper than the limit of 32")));
}

}  // namespace
}  // namespace runner::test
