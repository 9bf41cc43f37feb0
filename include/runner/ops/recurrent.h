#pragma once

#include <optional>
#include <string>
#include <string_view>

// One layer of a recurrent network, after the linear on its input. Each op takes
// (gates [steps, batch, directions, gates * size], weight [directions, gates * size, size],
// bias [directions, gates * size]?, hidden [directions, batch, size]?, lengths [batch]?), and gives
// the outputs [steps, batch, directions, size] and the last hidden state.
namespace runner::ops {

struct Rnn {
  static constexpr std::string_view name = "rnn";
  bool reverse = false;  ///< The first direction runs backwards. A second runs against the first.
  std::optional<double> clip{};       ///< Bounds each gate's sum on both sides.
  std::string nonlinearity = "tanh";  ///< Or "relu".
  void fields(auto&& field) {
    field("reverse", reverse);
    field("clip", clip);
    field("nonlinearity", nonlinearity);
  }
};

/// The gates are reset, update and new.
struct Gru {
  static constexpr std::string_view name = "gru";
  bool reverse = false;
  std::optional<double> clip{};
  bool reset_first = false;  ///< The reset gate scales the state before the product, not after it.
  void fields(auto&& field) {
    field("reverse", reverse);
    field("clip", clip);
    field("reset_first", reset_first);
  }
};

/// The gates are input, forget, cell and output. It also takes cell [directions, batch, size]? and
/// peephole [directions, 3 * size]?, for input, forget and output, and also gives the last cell.
struct Lstm {
  static constexpr std::string_view name = "lstm";
  bool reverse = false;
  std::optional<double> clip{};
  void fields(auto&& field) {
    field("reverse", reverse);
    field("clip", clip);
  }
};

}  // namespace runner::ops
