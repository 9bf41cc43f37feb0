#include <unistd.h>

#include "runner/io.h"
#include "tools/command.h"

// The command neither harms its users' files, nor lets what they hold act on a terminal.
namespace runner::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

constexpr const char* small_graph = R"({"format": 1, "outputs": ["y"],
  "inputs": [{"name": "x", "dtype": "f32", "shape": [2]}],
  "constants": [{"name": "w", "dtype": "f32", "shape": [2]}],
  "nodes": [{"op": "add", "name": "y", "inputs": ["x", "w"]}]})";

class UserFiles : public testing::Test {
 protected:
  void SetUp() override {
    command.folder.write("g.json", small_graph);
    command.expect(0, "run g.json --device cpu --random 1 --keep kept");
  }

  /// `file` must stay as it is, or stay absent.
  void expect_kept(const std::string& file, const std::string& arguments,
                   const std::string& environment = "") const {
    const auto contents = [&] {
      return fs::exists(command.folder / file) ? read_file(command.folder / file) : "absent";
    };
    const std::string before = contents();
    EXPECT_THAT(command.expect(2, arguments, environment).err, HasSubstr("write")) << arguments;
    EXPECT_TRUE(contents() == before) << arguments;
  }

  Command command;
};

TEST_F(UserFiles, NoOutputReplacesAnInput) {
  const std::string run = "run g.json --random 1 ";
  fs::create_symlink("g.json", command.folder / "soft");
  fs::create_hard_link(command.folder / "g.json", command.folder / "hard");
  for (const char* path : {"g.json", "./kept/../g.json", "soft", "hard", "\"$PWD\"/g.json"}) {
    expect_kept("g.json", run + "--out " + path);
    expect_kept("g.json", text("plan g.json --svg {}", path));
    expect_kept("g.json", text("plan g.json --dot {}", path));
    expect_kept("g.json", "bench g.json --random 1", text("OPSRUNNER_TRACE={}", path));
    expect_kept("g.json", "plan g.json", text("OPSRUNNER_LOG_FILE={}", path));
  }
  expect_kept("g.json", run + "--keep new --out new/../g.json");
  for (const std::string kind : {"inputs", "weights"}) {
    const std::string file = text("kept/{}.safetensors", kind);
    expect_kept(file, text("{0}--{1} {2} --out {2}", run, kind, file));
    expect_kept(file, text("{}--{} {} --keep kept", run, kind, file));
  }
  fs::copy(lib_dir() / "rough_plugin.so", command.folder / "p.so");
  expect_kept("p.so", run + "--plugin p.so --out p.so");
  command.folder.write("s.json", R"({"trace": "soft"})");
  expect_kept("g.json", run, "OPSRUNNER_CONFIG=s.json");
  expect_kept("s.json", run + "--out s.json", "OPSRUNNER_CONFIG=s.json OPSRUNNER_TRACE=t.json");
  command.folder.write("b.csv", "id,lower,upper,size,note\na,0,1,8,mine\n");
  expect_kept("b.csv", "solve b.csv --out b.csv");
}

TEST_F(UserFiles, NoOutputReplacesAFileOfACheckpoint) {
  command.folder.write("m/config.json", R"({"model_type": "llama", "vocab_size": 8,
    "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1})");
  const std::string run = "run m --device cpu --random 1 --dim tokens=1 --out m/";
  // Other results may be kept there, and replaced.
  for (int i = 0; i < 2; ++i) command.expect(0, run + "logits");
  command.folder.write("m/model.safetensors.index.json", R"({"weight_map": {"a": "part"}})");
  command.folder.write("m/part", "weights");
  command.folder.write("m/tokenizer.json", "{}");
  for (const std::string file : {"config.json", "part", "tokenizer.json", "model.safetensors"}) {
    expect_kept("m/" + file, run + file);
  }
}

TEST_F(UserFiles, AHeadAmongTheWeightsIsUsedThoughTheConfigTiesIt) {
  command.folder.write("m/config.json", R"({"model_type": "llama", "tie_word_embeddings": true,
    "vocab_size": 2, "hidden_size": 2, "num_hidden_layers": 1, "num_attention_heads": 1})");
  save_safetensors(command.folder / "w",
                   {{"model.embed_tokens.weight", Tensor::from<float>({2, 2}, {1, 2, 3, 4})},
                    {"lm_head.weight", Tensor::from<float>({2, 2}, {0, 0, 0, 0})}});
  command.expect(0, "run m --weights w --random 1 --dim tokens=1 --out out");
  EXPECT_THAT(SafetensorsFile(command.folder / "out").at("logits").to_vector<float>(),
              testing::ElementsAre(0, 0));
}

TEST_F(UserFiles, AWriteProtectedFileIsNotReplaced) {
  if (geteuid() == 0) GTEST_SKIP() << "root may write any file";
  fs::permissions(command.folder.write("old", "mine"), fs::perms::owner_read);
  expect_kept("old", "run g.json --random 1 --out old");
}

TEST_F(UserFiles, KeepReplacesOnlyTheWeightsThatItKept) {
  command.expect(0, "run g.json --device cpu --random 2 --keep kept");
  command.folder.write("model/weights.safetensors", "trained");
  expect_kept("model/weights.safetensors", "run g.json --random 1 --keep model");
  command.folder.write("kept/graph.json", small_graph);
  expect_kept("kept/weights.safetensors", "run kept/graph.json --random 3 --keep kept");
}

TEST_F(UserFiles, TwoOutputsDoNotShareAFile) {
  fs::create_symlink("a", command.folder / "dangling");
  expect_kept("a", "plan g.json --svg a --dot ./a");
  expect_kept("a", "plan g.json --svg a --dot dangling");
  expect_kept("a", "run g.json --random 1 --out a", "OPSRUNNER_TRACE=a");
  expect_kept("d/inputs.safetensors", "run g.json --random 1 --keep d --out d/inputs.safetensors");
  command.expect(0, "plan g.json --svg /dev/null --dot /dev/null");
}

TEST_F(UserFiles, EveryOutputAndStateIsSaved) {
  command.folder.write("s.json", R"({"format": 1, "outputs": ["a", "state:a"],
    "states": [{"name": "a", "dtype": "f32", "shape": [2]}],
    "nodes": [{"op": "neg", "name": "state:a", "inputs": ["a"]}]})");
  command.expect(0, "run s.json --random 1 --out out");
  EXPECT_THAT(SafetensorsFile(command.folder / "out").names(),
              testing::ElementsAre("a", "state:a", "state:state:a"));
}

TEST_F(UserFiles, AnInputBeyondTheRangeOfTheDtypeIsRefused) {
  save_safetensors(command.folder / "x", {{"x", Tensor::from<float>({2}, {1, 1e5})}});
  const std::string run = "run g.json --random 1 --inputs x --dtype ";
  EXPECT_THAT(command.expect(2, run + "f16").err, HasSubstr("'x' holds 100000"));
  command.expect(0, run + "bf16");
}

TEST_F(UserFiles, DumpsArePrivateAndCachesAreNotOpenToEveryonesWrites) {
  command.expect(0, "run g.json --random 1", "umask 0 && OPSRUNNER_DUMP=dump");
  EXPECT_EQ(fs::directory_iterator(command.folder / "dump")->status().permissions(),
            fs::perms::owner_all);
  command.expect(0, "tune configs/mlp.json --dim tokens=1 --cache-dir cache", "umask 0 &&");
  EXPECT_EQ(fs::status(command.folder / "cache").permissions(), fs::perms{0775});
}

/// Whether all of it is plain lines, of which none starts with what a name tried to forge.
bool is_plain(const std::string& printed) {
  return std::ranges::all_of(printed, [](char c) { return c == '\n' || (c >= ' ' && c <= '~'); }) &&
         printed.find("\nforged") == std::string::npos;
}

TEST_F(UserFiles, NamesStayText) {
  // An escape, a bell, a delete, an 8-bit escape, a right-to-left override and two line ends.
  const std::string odd = R"(\u001b[2J\u0007\u007f\u009b\u202e\r\nforged)";
  const auto graph = [&](const std::string& op) {
    return text(R"({{"format": 1, "name": "g{0}", "outputs": ["y{0}"],
      "inputs": [{{"name": "x{0}", "dtype": "f32", "shape": [2]}}],
      "constants": [{{"name": "w{0}", "dtype": "f32", "shape": [2]}}],
      "nodes": [{{"op": "{1}", "name": "h{0}", "inputs": ["x{0}", "w{0}"]}},
                {{"op": "softmax", "name": "y{0}", "inputs": ["h{0}"]}}]}})",
                odd, op);
  };
  command.folder.write("odd.json", graph("add"));
  command.folder.write("bad.json", graph("add" + odd));
  command.folder.write("m/config.json", text(R"({{"model_type": "{}"}})", odd));
  command.folder.write("b.csv", "id,lower,upper,size,\033[2J\n\033[2J,0,1,8,0\n");
  const std::string model = "odd.json --device cpu --random 1";
  const auto expect_plain = [&](int status, const std::string& arguments,
                                const std::string& environment = "") {
    const Outcome outcome = command.expect(status, arguments, environment);
    const std::string printed = outcome.out + outcome.err;
    EXPECT_TRUE(is_plain(printed)) << arguments;
    EXPECT_THAT(printed, HasSubstr("1b[2J")) << arguments;
    return outcome;
  };
  expect_plain(0, "run --check --keep odd " + model, "OPSRUNNER_LOG=trace OPSRUNNER_DUMP=a");
  expect_plain(0, "run odd.json --device cpu --random 2", "OPSRUNNER_DUMP=b");
  expect_plain(0, "run g.json --random 1 --inputs odd/inputs.safetensors");
  expect_plain(0, "run --weights kept/weights.safetensors " + model);
  expect_plain(0, "diff a a");
  expect_plain(1, "diff a b");
  expect_plain(0, "bench --choices '*' " + model);
  expect_plain(0, "tune --cache-dir cache " + model);
  expect_plain(0, "solve b.csv");
  expect_plain(2, "plan bad.json");
  expect_plain(2, "plan m");
  expect_plain(2, "plan g.json '\033[2J'");
  expect_plain(0, "plan --svg p.svg --dot p.dot " + model);
  EXPECT_TRUE(is_plain(read_file(command.folder / "p.dot")));
  EXPECT_EQ(read_file(command.folder / "p.svg").find_first_of("\033\a\177\r"), std::string::npos);
  // JSON escapes the name in its own way, and so still gives it exactly.
  EXPECT_EQ(expect_plain(0, "plan --json " + model).field("graph").string("graph"),
            parse_json(text("\"g{}\"", odd)).string("name"));
}

}  // namespace
}  // namespace runner::test
