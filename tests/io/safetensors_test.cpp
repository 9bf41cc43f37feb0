#include <gmock/gmock.h>

#include <cstring>

#include "runner/io.h"
#include "src/base/format.h"
#include "support/support.h"

namespace runner {
namespace {

using test::TempDir;
using testing::ElementsAre;

std::string file_of(const std::string& header, const std::string& data, std::uint64_t size = 0) {
  if (size == 0) size = header.size();
  std::string bytes(sizeof size, '\0');
  std::memcpy(bytes.data(), &size, sizeof size);
  return bytes + header + data;
}

std::string entry(std::string_view name, std::string_view type, std::string_view shape,
                  std::string_view offsets) {
  return text(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{}]}})", name, type, shape,
              offsets);
}

using SafetensorsOnDevice = test::OnEachDevice;
INSTANTIATE_ON_EACH_DEVICE(SafetensorsOnDevice);

TEST_P(SafetensorsOnDevice, EveryTypeComesBack) {
  const Context context({.device = device()});
  const Tensor values = Tensor::from<float>({3, 1}, {1, 0, 3});
  TensorMap tensors{{"empty", context.empty(DType::f32, {0, 4})},
                    {"a \"scalar\"\n\u00e9", Tensor::from<float>({}, {2.5F})}};
  for (int i = 0; i <= static_cast<int>(DType::boolean); ++i) {
    const auto dtype = static_cast<DType>(i);
    tensors.emplace(to_string(dtype), context.to_device(values, dtype));
  }
  const TempDir folder;
  save_safetensors(folder / "t.safetensors", tensors);
  const TensorMap loaded = load_safetensors(context, folder / "t.safetensors");
  ASSERT_EQ(loaded.size(), tensors.size());
  for (const auto& [name, tensor] : tensors) {
    EXPECT_EQ(loaded.at(name).device(), device());
    EXPECT_EQ(loaded.at(name).dtype(), tensor.dtype());
    EXPECT_EQ(loaded.at(name).shape(), tensor.shape());
    EXPECT_EQ(loaded.at(name).to_vector<float>(), tensor.to_vector<float>()) << name;
  }
}

TEST(Safetensors, WritesStridedTensorsDenselyInTheFormatsLayout) {
  const Tensor matrix = Tensor::from<std::uint8_t>({2, 2}, {'a', 'b', 'c', 'd'});
  const TempDir folder;
  save_safetensors(folder / "t", {{"t", matrix.view(TensorDesc(DType::u8, {2, 2}, {1, 2}))}});
  std::string header = R"({"__metadata__":{"format":"pt"},)"
                       R"("t":{"dtype":"U8","shape":[2,2],"data_offsets":[0,4]}})";
  header.resize(88, ' ');
  EXPECT_EQ(test::read_file(folder / "t"), file_of(header, "acbd"));
}

TEST(Safetensors, ReadsDataAtAnyOffsetAndPutsOffUnknownTypes) {
  const float value = 1.5F;
  std::string data(13, '\7');
  std::memcpy(&data[1], &value, sizeof value);
  const std::string header =
      text("{{{},{},{}}}", entry("byte", "U8", "", "0,1"), entry("real", "F32", "1", "1,5"),
           entry("wide", "F64", "1", "5,13"));
  const TempDir folder;
  for (std::size_t padding = 0; padding < 4; ++padding) {
    const SafetensorsFile file(
        folder.write("t", file_of(header + std::string(padding, ' '), data)));
    EXPECT_THAT(file.names(), ElementsAre("byte", "real", "wide"));
    EXPECT_THAT(file.at("real").to_vector<float>(), ElementsAre(value));
    EXPECT_GE(file.at("real").desc().alignment, sizeof value);
    EXPECT_ERROR(file.at("wide"), Code::unsupported, "'wide'", "F64");
    EXPECT_ERROR(file.at("reel"), Code::argument, "did you mean 'real'");
  }
}

TEST(Safetensors, ATensorOutlivesItsReaderAndANewFile) {
  const TempDir folder;
  save_safetensors(folder / "t", {{"x", Tensor::from<float>({2}, {1, 2})}});
  const Tensor x = SafetensorsFile(folder / "t").at("x");
  static_cast<float*>(x.data())[0] = 5;
  EXPECT_THAT(SafetensorsFile(folder / "t").at("x").to_vector<float>(), ElementsAre(1, 2));
  save_safetensors(folder / "t", {{"y", x}});
  EXPECT_THAT(x.to_vector<float>(), ElementsAre(5, 2));
  EXPECT_THAT(SafetensorsFile(folder / "t").at("y").to_vector<float>(), ElementsAre(5, 2));
}

TEST(Safetensors, RefusesEveryTruncation) {
  const TempDir folder;
  save_safetensors(folder / "whole", {{"x", Tensor::from<float>({3}, {1, 2, 3})}});
  const std::string whole = test::read_file(folder / "whole");
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_ERROR(SafetensorsFile(folder.write("cut", whole.substr(0, size))), Code::format, "cut",
                 "truncated")
        << size;
  }
}

TEST(Safetensors, RefusesBadHeaders) {
  const TempDir folder;
  const auto open = [&](const std::string& bytes) {
    return SafetensorsFile(folder.write("t", bytes));
  };
  const auto with = [&](const std::string& entries) {
    return open(file_of("{" + entries + "}", std::string(16, '\2')));
  };
  const std::string first = entry("a", "F32", "2", "0,8") + ",";
  EXPECT_ERROR(with(first + entry("b", "F32", "2", "4,12")), Code::format, "'a' and 'b' overlap");
  EXPECT_ERROR(with(first + entry("a", "F32", "2", "8,16")), Code::format, "'a' appears twice");
  EXPECT_ERROR(with(entry("a", "F32", "3", "0,8")), Code::format, "takes 12 bytes");
  EXPECT_ERROR(with(entry("a", "F32", "-2", "0,8")), Code::format, "negative");
  EXPECT_ERROR(with(entry("a", "F32", "2", "8,0")), Code::format, "not a range");
  EXPECT_ERROR(with(entry("a", "F32", "2", "0")), Code::format, "two data_offsets");
  EXPECT_ERROR(with(entry("a", "F32", "2", "0,18446744073709551615")), Code::format, "offset");
  EXPECT_ERROR(with(entry("a", "F32", "4294967296,4294967296", "0,0")), Code::limit, "overflows");
  EXPECT_ERROR(with(entry("a", "U8", "1,1,1,1,1,1,1,1,1", "0,1")).at("a"), Code::limit, "'a'", "8");
  EXPECT_ERROR(with(entry("a", "BOOL", "1", "0,1")).at("a"), Code::format, "neither 0 nor 1");
  EXPECT_ERROR(with(R"("a": 3)"), Code::format, "tensor 'a' must be an object");
  EXPECT_ERROR(with(R"("a": )" + std::string(100000, '[')), Code::limit, "nested");
  EXPECT_ERROR(open(file_of("{}", "", 100'000'001)), Code::limit, "100 MB");
  EXPECT_ERROR(open("version https://git-lfs.github.com/spec/v1\n"), Code::format, "Git LFS");
  EXPECT_ERROR(open("PK\3\4 and so on"), Code::format, "torch.save");
  EXPECT_ERROR(open("Some other kind of file"), Code::format, "not a safetensors file");
  EXPECT_ERROR(SafetensorsFile(folder / "absent"), Code::io, "absent");
  EXPECT_ERROR(SafetensorsFile(folder.path()), Code::io, "not a regular file");
}

TEST(Safetensors, AFailedSaveLeavesTheOldFile) {
  const TempDir folder;
  const Tensor one = Tensor::from<float>({1}, {1});
  const auto path = folder.write("t", "old");
  EXPECT_ERROR(save_safetensors(path, {{"__metadata__", one}}), Code::argument, "reserves");
  EXPECT_ERROR(save_safetensors(path, {{"\xFF", one}}), Code::format, "UTF-8");
  EXPECT_ERROR(save_safetensors(folder / "absent/t", {{"x", one}}), Code::io, "absent/t");
  EXPECT_EQ(test::read_file(path), "old");

  std::filesystem::create_symlink(path, folder / "link");
  save_safetensors(folder / "link", {{"x", one}});
  EXPECT_TRUE(SafetensorsFile(path).contains("x"));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 2);
}

}  // namespace
}  // namespace runner
