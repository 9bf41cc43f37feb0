#include "base/suggest.h"

#include <algorithm>
#include <cctype>
#include <numeric>

#include "base/format.h"

namespace runner {
namespace {

// Only this much of a word is compared, which bounds the cost for hostile input.
constexpr std::size_t compared_letters = 64;
constexpr std::size_t listed_words = 16;

bool same_letter(unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); }

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replace = diagonal + (same_letter(letter, b[j - 1]) ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replace, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string suggest(std::string_view word, const std::vector<std::string>& known) {
  word = word.substr(0, compared_letters);
  const std::string* nearest = nullptr;
  std::size_t least = std::max<std::size_t>(2, word.size() / 2) + 1;
  for (const std::string& candidate : known) {
    const auto distance =
        edit_distance(word, std::string_view(candidate).substr(0, compared_letters));
    if (distance < least) {
      least = distance;
      nearest = &candidate;
    }
  }
  if (nearest != nullptr) return text("; did you mean '{}'?", *nearest);
  if (known.empty() || known.size() > listed_words) return "";
  return "; known: " + join(known);
}

}  // namespace runner
