#include "src/base/json.h"

#include <gmock/gmock.h>

#include <ctime>

#include "support/errors.h"

namespace runner {
namespace {

TEST(Json, AValueKnowsItsLineAndOutlivesItsParent) {
  const JsonField list =
      parse_json("{\"a\": {\"b\": [1, {}]}, // note\n\"c\":\n[7\n,\n[], null]}").at("c", "");
  EXPECT_ERROR(list.string("c"), Code::format, "line 3: c must be a string, not a list");
  EXPECT_ERROR(list.array("").at(0).string("it"), Code::format, "line 3: ", "not 7");
  EXPECT_ERROR(list.array("").at(2).string("it"), Code::format, "line 5: ", "not null");
}

TEST(Json, KeepsOrderIntegersAndControlCharacters) {
  const std::string json =
      R"({"z":[9223372036854775807,-9223372036854775808,2.0],"a":"\n\u007f\u202eé"})";
  EXPECT_EQ(parse_json(json).dump(), json);
  EXPECT_ERROR(parse_json("9223372036854775808").integer("it"), Code::format, "64-bit integer");
}

TEST(Json, TakesAListUpToTheLimit) {
  std::string items = "0";
  for (int i = 1; i < 1'000'000; ++i) items += ",0";
  EXPECT_EQ(parse_json("[" + items + "]").array("").size(), 1'000'000);
  EXPECT_ERROR(parse_json("{\n\"a\": [" + items + ",\n0]}"), Code::limit, "line 2", "'a' exceeds");
}

TEST(Json, ManyKeysTakeAboutAsLongInOneObjectAsInMany) {
  std::vector<std::string> members(100'000);
  for (std::size_t i = 0; i < members.size(); ++i) members[i] = text(R"("{}":0)", i);
  const auto ticks_for = [](const std::string& json) {
    const std::clock_t start = std::clock();
    EXPECT_TRUE(parse_json(json).dump() == json);
    return std::clock() - start;
  };
  EXPECT_LT(ticks_for("{" + join(members, ",") + "}"),
            20 * ticks_for("[{" + join(members, "},{") + "}]"));
}

}  // namespace
}  // namespace runner
