#include "runner/dtype.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <string>
#include <vector>

#include "src/base/format.h"
#include "src/base/suggest.h"

namespace runner {
namespace {

// In the enum's order, with the project's own spelling first.
constexpr std::array<std::array<std::string_view, 5>, 9> spellings{{
    {"f32", "float32", "fp32", "float"},
    {"f16", "float16", "fp16", "half"},
    {"bf16", "bfloat16"},
    {"f8e4m3", "f8_e4m3", "float8_e4m3fn", "fp8", "e4m3"},
    {"i8", "int8"},
    {"u8", "uint8"},
    {"i32", "int32", "int"},
    {"i64", "int64", "long"},
    {"bool", "boolean"},
}};

}  // namespace

std::string_view to_string(DType dtype) { return spellings.at(static_cast<std::size_t>(dtype))[0]; }

DType parse_dtype(std::string_view name) {
  std::string word(name);
  for (char& c : word) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  word.erase(0, word.find_first_not_of(' '));
  word.erase(word.find_last_not_of(' ') + 1);
  if (word.starts_with("torch.")) word.erase(0, word.find('.') + 1);

  std::vector<std::string> known;
  for (std::size_t i = 0; i < spellings.size(); ++i) {
    const auto& row = spellings[i];
    if (!word.empty() && std::find(row.begin(), row.end(), word) != row.end()) {
      return static_cast<DType>(i);
    }
    known.emplace_back(row[0]);
  }
  fail(Code::dtype, "unknown dtype '{}'{}", name, suggest(word, known));
}

DType promote(DType a, DType b) {
  if (a == b || b == DType::boolean) return a;
  if (a == DType::boolean) return b;
  if (is_floating(a) != is_floating(b)) return is_floating(a) ? a : b;
  if (size_of(a) != size_of(b)) return size_of(a) > size_of(b) ? a : b;
  // PyTorch gives int16 for i8 with u8; i32 is the narrowest type here that holds both.
  return is_floating(a) ? DType::f32 : DType::i32;
}

}  // namespace runner
