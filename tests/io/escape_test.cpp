#include "src/base/escape.h"

#include <gtest/gtest.h>

#include "runner/error.h"

namespace runner {
namespace {

TEST(Escape, TextOfAnyScriptStays) {
  const std::string words = "layer.3/\\ \u00e9\u5c42\u05d0\U0001F600";
  EXPECT_EQ(escape_controls(words), words);
  EXPECT_EQ(escape_controls("a\n\tb", "\n"), "a\n\\x09b");
}

TEST(Escape, ControlsAndBytesThatAreNotUtf8AreSpelledOutOnce) {
  using namespace std::string_literals;
  // Among them are a lone 8-bit escape, an overlong escape, a surrogate and a cut character.
  const std::string odd = "\0\033\xc2\x9b\x9b\xc0\x9b\xed\xa0\x80\xef\xbf\xbf\xe5\xb1"s;
  const std::string spelled = R"(\x00\x1b\u009b\x9b\xc0\x9b\xed\xa0\x80\uffff\xe5\xb1)";
  EXPECT_EQ(escape_controls(odd), spelled);
  EXPECT_EQ(escape_controls(spelled), spelled);
  EXPECT_EQ(Error(Code::graph, odd).what(), spelled);
}

}  // namespace
}  // namespace runner
