#include "tools/command.h"

// NVIDIA's libraries, when they are missing, incomplete or too old.
namespace runner::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

/// The environment in which the loader finds an empty file for each of these libraries.
std::string without(const Command& command, std::initializer_list<const char*> sonames) {
  for (const char* soname : sonames) command.folder.write(fs::path("broken") / soname, "");
  return text("LD_LIBRARY_PATH='{}':$LD_LIBRARY_PATH", command.folder / "broken");
}

constexpr const char* block =
    "run configs/transformer_block.json --dim tokens=300 --random 1 --check";

TEST(MissingLibraries, TheCommandRunsWithNoneAtAll) {
  const Command command;
  const std::string environment =
      without(command, {"libcuda.so.1", "libcublasLt.so.12", "libcublasLt.so.13", "libcudnn.so.9",
                        "libcurand.so.10", "libnvrtc.so.12", "libnvrtc.so.13"});
  EXPECT_THAT(command.expect(0, "info", environment).out, HasSubstr("cuBLASLt"));
  command.expect(0, "run configs/mlp.json --dim tokens=1 --random 1", environment);
  const Outcome refused = command(std::string(block) + " --device cuda", environment);
  EXPECT_NE(refused.status, 0);
  EXPECT_THAT(refused.err,
              HasSubstr(build_info().cuda_version.empty() ? "no CUDA support" : "libcuda.so.1"));
}

TEST(MissingLibraries, WithoutNvrtcAChainRunsApartToTheSameBits) {
  SKIP_WITHOUT_GPU();
  const Command command;
  command.folder.write(
      "g.json",
      R"({"format": 1, "inputs": [{"name": "x", "dtype": "bf16", "shape": [999]}], "nodes": [
      {"op": "tanh", "name": "a", "inputs": ["x"]}, {"op": "mul", "name": "y", "inputs": ["a", 3]}], "outputs": ["y"]})");
  const std::string run = "run g.json --random 1 --cache-dir cache --out ";
  EXPECT_THAT(command.expect(0, run + "compiled", "OPSRUNNER_LOG=trace").err,
              HasSubstr("nvrtc.chain"));
  EXPECT_FALSE(fs::is_empty(command.folder / "cache"));
  EXPECT_THAT(command.expect(0, run + "stored").err, Not(HasSubstr("warning")));
  const std::string log =
      command.expect(0, run + "apart", without(command, {"libnvrtc.so.12", "libnvrtc.so.13"})).err;
  EXPECT_THAT(log, HasSubstr("NVRTC (libnvrtc.so."));
  EXPECT_THAT(log, HasSubstr("the unfused kernels serve instead"));
  for (const char* other : {"stored", "apart"})
    EXPECT_TRUE(read_file(command.folder / other) == read_file(command.folder / "compiled"))
        << other;
}

TEST(MissingLibraries, CublasLtIsNamed) {
  SKIP_WITHOUT_GPU();
  const Command command;
  // In f32, for which there is no product of our own.
  EXPECT_THAT(command
                  .expect(1, text("{} --dtype f32", block),
                          without(command, {"libcublasLt.so.12", "libcublasLt.so.13"}))
                  .err,
              HasSubstr("cuBLASLt (libcublasLt.so."));
}

TEST(MissingLibraries, CudnnIsReplaced) {
  SKIP_WITHOUT_GPU();
  if (!build_info().cudnn) GTEST_SKIP() << "needs cuDNN";
  const Command command;
  // With TF32, cuDNN is the first choice for this on any GPU.
  command.folder.write("g.json", R"({"format": 1, "outputs": ["y"],
    "inputs": [{"name": "x", "dtype": "f32", "shape": [8, 16, 3, 3]}],
    "nodes": [{"op": "conv2d", "params": {"padding": 1}, "inputs": ["x", "x"], "outputs": ["y"]}]})");
  const std::string environment = "OPSRUNNER_TF32=on " + without(command, {"libcudnn.so.9"});
  EXPECT_THAT(command.expect(0, "run g.json --random 1 --check", environment).err,
              HasSubstr("cuda.conv_general serves instead"));
}

TEST(OldLibraries, AreNamedWithTheVersionThatIsNeeded) {
  if (build_info().cuda_version.empty()) GTEST_SKIP() << "needs a build with CUDA";
  const Command command;
  const std::string environment =
      without(command, {"libcuda.so.1", "libcudnn.so.9", "libcudnn_graph.so.9"});
  for (const fs::path& file : fs::directory_iterator(command.folder / "broken"))
    fs::copy(lib_dir() / "old_library_plugin.so", file, fs::copy_options::overwrite_existing);
  const std::string info = command.expect(0, "info", environment).out;
  EXPECT_THAT(info, HasSubstr("libcudnn.so.9 is 9.0.0, but 9.14 or newer is needed"));
  EXPECT_THAT(info, HasSubstr("libcuda.so.1 is 11.4, but 1"));
  EXPECT_THAT(command.expect(1, text("{} --device cuda", block), environment).err,
              HasSubstr("libcuda.so.1 is 11.4"));

  // The CPU is not taken in silence for a GPU that is there.
  const std::string small = "run configs/mlp.json --dim tokens=1 --random 1";
  EXPECT_THAT(command.expect(1, small, environment + " CUDA_VISIBLE_DEVICES=0").err,
              HasSubstr("libcuda.so.1 is 11.4"));
  command.expect(0, small + " --device cpu", environment);
  command.expect(0, small, environment + " CUDA_VISIBLE_DEVICES=");
}

TEST(MissingLibraries, ACudnnWithoutItsCoreDoesNotAbort) {
  const LibraryInfo cudnn = library_info(Library::cudnn);
  if (!cudnn.available) GTEST_SKIP() << "needs cuDNN";
  const Command command;
  const std::string environment = without(command, {"libcudnn_graph.so.9", "libcudnn_graph.so"});
  fs::copy(fs::canonical(cudnn.path), command.folder / "broken/libcudnn.so.9");
  EXPECT_THAT(command.expect(0, "info", environment).out, HasSubstr("is incomplete: its core"));
}

}  // namespace
}  // namespace runner::test
