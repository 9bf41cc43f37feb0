#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <initializer_list>
#include <string_view>

#include "runner/error.h"

namespace runner::test {

testing::AssertionResult throws(const std::function<void()>& action, Code code,
                                std::initializer_list<std::string_view> words);

}  // namespace runner::test

/// Expects a runner::Error with this code, whose message holds each of the strings that follow:
///
///     EXPECT_ERROR(runner.setup({x}), Code::shape, "layer.3/attn", "7 KV heads");
///
/// An expression with a comma outside parentheses needs parentheses of its own.
#define EXPECT_ERROR(expression, code, ...) \
  EXPECT_TRUE(::runner::test::throws([&] { static_cast<void>(expression); }, code, {__VA_ARGS__}))
