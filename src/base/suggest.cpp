#include "src/base/suggest.h"

#include <algorithm>
#include <cctype>
#include <numeric>

#include "src/base/format.h"

namespace runner {
namespace {

// Only this much of a word is compared, which bounds the cost for hostile input.
constexpr std::size_t compared_letters = 64;
constexpr std::size_t listed_words = 16;

bool same_letter(unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); }

/// Swapping two neighbours is one edit.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<std::size_t> above = row;
  std::vector<std::size_t> two_above = row;
  for (std::size_t i = 1; i <= a.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min(
          {above[j - 1] + (same_letter(a[i - 1], b[j - 1]) ? 0 : 1), above[j] + 1, row[j - 1] + 1});
      if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) && same_letter(a[i - 2], b[j - 1])) {
        row[j] = std::min(row[j], two_above[j - 2] + 1);
      }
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
    // Of two that are as near, the one that starts alike: people seldom miss the first letter.
    const auto starts_alike = [&](const std::string& own) {
      return !word.empty() && same_letter(own[0], word[0]);
    };
    if (distance < least || (distance == least && nearest != nullptr && starts_alike(candidate) &&
                             !starts_alike(*nearest))) {
      least = distance;
      nearest = &candidate;
    }
  }
  if (nearest != nullptr) return text("; did you mean '{}'?", *nearest);
  if (known.empty() || known.size() > listed_words) return "";
  return "; known: " + join(known);
}

}  // namespace runner
