#include "runner/dlpack.h"

#include <dlpack/dlpack.h>
#include <gmock/gmock.h>

#include <array>

#include "runner/runner.h"
#include "support/support.h"

namespace runner {
namespace {

using testing::ElementsAre;

/// A producer of f32[2, 3] that counts its deleters' calls.
class Dlpack : public testing::Test {
 protected:
  DLManagedTensor* legacy() {
    legacy_ = {tensor, &deleted, count<DLManagedTensor>};
    return &legacy_;
  }
  DLManagedTensorVersioned* versioned(std::uint64_t flags = 0, std::uint32_t major = 1) {
    versioned_ = {{major, 9}, &deleted, count<DLManagedTensorVersioned>, flags, tensor};
    return &versioned_;
  }

  alignas(256) std::array<float, 8> values{0, 1, 2, 3, 4, 5, 6, 7};
  std::array<std::int64_t, 9> shape{2, 3, 1, 1, 1, 1, 1, 1, 1};
  std::array<std::int64_t, 2> strides{1, 2};
  DLTensor tensor{values.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), nullptr, 0};
  int deleted = 0;

 private:
  template <class Managed>
  static void count(Managed* managed) {
    ++*static_cast<int*>(managed->manager_ctx);
  }

  DLManagedTensor legacy_{tensor, nullptr, nullptr};
  DLManagedTensorVersioned versioned_{{}, nullptr, nullptr, 0, tensor};
};

TEST_F(Dlpack, StridesAndOffsetsAreFollowedAndNullStridesAreRowMajor) {
  EXPECT_EQ(borrow_dlpack(tensor).desc(), TensorDesc(DType::f32, {2, 3}));
  tensor.strides = strides.data();
  tensor.byte_offset = 8;
  const Tensor view = borrow_dlpack(tensor);
  EXPECT_EQ(view.data(), &values[2]);
  EXPECT_EQ(view.desc().alignment, 8);
  EXPECT_EQ(view.owner(), nullptr);
  EXPECT_THAT(view.to_vector<float>(), ElementsAre(2, 4, 6, 3, 5, 7));
}

TEST_F(Dlpack, ScalarsAndEmptyTensorsNeedNeitherShapeNorAddress) {
  DLTensor scalar = tensor;
  scalar.ndim = 0;
  scalar.shape = nullptr;
  scalar.byte_offset = 4;
  EXPECT_THAT(borrow_dlpack(scalar).to_vector<float>(), ElementsAre(1));

  shape[0] = 0;
  strides = {-1, -1};
  tensor.strides = strides.data();
  tensor.data = nullptr;
  const Tensor empty = from_dlpack(to_dlpack(from_dlpack(legacy())));
  EXPECT_EQ(empty.shape(), Shape({0, 3}));
}

TEST_F(Dlpack, PinnedMemoryIsTheCpusAndManagedMemoryItsGpus) {
  const auto device_of = [&](DLDeviceType type) {
    tensor.device = {type, 1};
    return borrow_dlpack(tensor).device();
  };
  EXPECT_EQ(device_of(kDLCUDAHost), Device::cpu());
  EXPECT_EQ(device_of(kDLCUDA), Device::cuda(1));
  EXPECT_EQ(device_of(kDLCUDAManaged), Device::cuda(1));
  DLManagedTensor* out = to_legacy_dlpack(borrow_dlpack(tensor));
  EXPECT_EQ(out->dl_tensor.device.device_type, kDLCUDA);
  EXPECT_EQ(out->dl_tensor.device.device_id, 1);
  out->deleter(out);
}

TEST_F(Dlpack, TheDeleterRunsOnceAfterTheLastUser) {
  for (const int round : {0, 1, 2}) {
    Tensor whole = round == 0 ? from_dlpack(legacy()) : from_dlpack(versioned(round - 1));
    DLManagedTensorVersioned* part = to_dlpack(whole.view({DType::f32, {2}}, 4));
    whole = {};
    EXPECT_EQ(deleted, round);
    EXPECT_EQ(part->dl_tensor.data, &values[1]);
    part->deleter(part);
    EXPECT_EQ(deleted, round + 1);
  }
  DLManagedTensor* without_deleter = legacy();
  without_deleter->deleter = nullptr;
  EXPECT_EQ(from_dlpack(without_deleter).numel(), 6);
}

TEST_F(Dlpack, WhatIsRefusedIsNamedAndDeleted) {
  const auto expect = [&](const std::function<void()>& spoil, Code code, std::string_view words) {
    const DLTensor good = tensor;
    spoil();
    deleted = 0;
    EXPECT_ERROR(from_dlpack(legacy()), code, words);
    EXPECT_ERROR(from_dlpack(versioned()), code, words);
    EXPECT_ERROR(borrow_dlpack(tensor), code, words);
    EXPECT_EQ(deleted, 2) << words;
    tensor = good;
  };
  strides[0] = -1;
  expect([&] { tensor.dtype.bits = 64; }, Code::dtype, "float64");
  expect([&] { tensor.dtype.lanes = 4; }, Code::dtype, "4 lanes");
  expect([&] { tensor.device.device_type = kDLROCM; }, Code::unsupported, "device type 10");
  expect([&] { tensor.device = {kDLCUDA, -1}; }, Code::argument, "GPU -1");
  expect([&] { tensor.ndim = 9; }, Code::limit, "rank 9");
  expect([&] { tensor.ndim = -1; }, Code::argument, "rank -1");
  expect([&] { tensor.shape = nullptr; }, Code::argument, "no shape");
  expect([&] { tensor.strides = strides.data(); }, Code::shape, "negative");
  expect([&] { tensor.data = nullptr; }, Code::argument, "null address");

  deleted = 0;
  EXPECT_ERROR(from_dlpack(versioned(0, 2)), Code::unsupported, "DLPack 2.9");
  EXPECT_EQ(deleted, 1);
  EXPECT_ERROR(from_dlpack(static_cast<DLManagedTensor*>(nullptr)), Code::argument, "null");
  EXPECT_ERROR(to_dlpack(NamedTensor(TensorDesc(DType::f32, {1})).tensor), Code::argument,
               "only a descriptor");
}

TEST_F(Dlpack, EveryTypeGoesOutAndComesBack) {
  const std::vector<std::pair<DType, int>> codes{
      {DType::f32, 2}, {DType::f16, 2}, {DType::bf16, 4}, {DType::f8e4m3, 10}, {DType::i8, 0},
      {DType::u8, 1},  {DType::i32, 0}, {DType::i64, 0},  {DType::boolean, 6}};
  for (const auto& [dtype, code] : codes) {
    const Tensor source = Tensor::host(dtype, {6}).view({dtype, {2, 3}, {1, 2}});
    DLManagedTensorVersioned* out = to_dlpack(source);
    EXPECT_EQ(out->version.major, 1);
    EXPECT_EQ(out->flags, 0);
    EXPECT_EQ(out->dl_tensor.dtype.code, code);
    EXPECT_EQ(out->dl_tensor.dtype.bits, 8 * size_of(dtype));
    for (const Tensor& back : {from_dlpack(out), from_dlpack(to_legacy_dlpack(source))}) {
      EXPECT_EQ(back.desc(), source.desc());
      EXPECT_EQ(back.data(), source.data());
    }
    EXPECT_EQ(source.owner().use_count(), 1);
  }
}

TEST_F(Dlpack, AReadOnlyTensorIsReadAndNeverWritten) {
  const Context context({.device = Device::cpu()});
  Graph graph;
  const Value x = graph.input("x", DType::f32, {2, 3});
  graph.output("y", graph.add(ops::Neg{}, {x}));
  const OpsRunner runner(context, graph);
  const Tensor other = context.zeros(DType::f32, {2, 3});
  const Plan plan = runner.setup({other});
  const auto check = [&](const Tensor& frozen) {
    EXPECT_EQ(runner.run({frozen})[0].to_vector<float>()[5], -5);
    EXPECT_ERROR(runner.execute(plan, {.inputs = {other}, .outputs = {frozen}}), Code::argument,
                 "the output 'y'", "read-only");
    EXPECT_ERROR(to_legacy_dlpack(frozen), Code::argument, "read-only");
    DLManagedTensorVersioned* out = to_dlpack(frozen);
    EXPECT_EQ(out->flags, 1);
    out->deleter(out);
  };
  check(from_dlpack(versioned(1)));
  check(from_dlpack(versioned(2)));
  check(from_dlpack(legacy(), true));

  runner.execute(plan, {.inputs = {other}, .outputs = {from_dlpack(versioned())}}).check();
  EXPECT_EQ(values[5], 0);
}

}  // namespace
}  // namespace runner
