#pragma once

#include <string>
#include <string_view>

// Names come from users' files. Some characters are not text, but act on whatever shows them: the
// control characters, line separators, and the marks that change the direction of writing.
namespace runner {

/// Spells each of those out, as \x1b or \u202e, and likewise each byte that is not UTF-8. Those
/// among `kept` stay. Escaping the result again changes nothing.
std::string escape_controls(std::string_view words, std::string_view kept = "");

/// Gives them JSON's \u escapes, in JSON text that is valid UTF-8. Its line breaks stay.
std::string escape_controls_in_json(std::string_view json);

}  // namespace runner
