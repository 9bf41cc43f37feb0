#include "src/context/case_key.h"

#include <gtest/gtest.h>

#include "runner/ops.h"

namespace runner::test {
namespace {

TEST(CaseKey, OfAttentionWithoutASoftCapIsThatOfFormat1) {
  Op stored = ops::Attention{.is_causal = true};
  std::erase_if(stored.params, [](const Param& param) { return param.name == "softcap"; });
  const auto key_of = [](const Op& op) { return case_key({op, {}, {}}); };
  EXPECT_EQ(key_of(ops::Attention{.is_causal = true}), key_of(stored));
  EXPECT_NE(key_of(ops::Attention{.is_causal = true, .softcap = 30}), key_of(stored));
}

}  // namespace
}  // namespace runner::test
