#include <algorithm>
#include <array>
#include <bit>

#include "measure/tables.h"
#include "src/base/format.h"
#include "tools/drawings.h"

namespace runner::tools {
namespace {

constexpr double left = 80;
constexpr double right = 24;
constexpr double top = 58;
constexpr double height = 380;
constexpr double least_width = 760;
constexpr double least_column = 18;
constexpr double letter_width = 6.7;  ///< Of 11-pixel monospace.
constexpr double line_height = 13;
constexpr std::size_t axis_letters = 40;
constexpr std::array fills{"#a6cee3", "#b2df8a", "#fdbf6f", "#cab2d6",
                           "#fb9a99", "#ffed8a", "#8dd3c7", "#d9c3a5"};

std::string escaped(std::string_view name) {
  std::string result;
  // XML cannot hold most control characters, even as entities.
  for (const char letter : label_text(name)) {
    if (std::string_view("<>&\"'").find(letter) != std::string_view::npos) {
      result += text("&#{};", static_cast<int>(letter));
    } else {
      result += letter;
    }
  }
  return result;
}

/// The end of a path says the most.
std::string shortened(std::string_view name, std::size_t letters) {
  if (name.size() <= letters) return std::string(name);
  name.remove_prefix(name.size() - letters + 1);
  const auto within_letter = [](unsigned char byte) { return (byte & 0xC0U) == 0x80; };
  while (!name.empty() && within_letter(name.front())) name.remove_prefix(1);
  return text("\u2026{}", name);
}

std::string label(double x, double y, std::string_view anchor, std::string_view words,
                  double angle = 0) {
  return text(
      "<text transform=\"translate({:.1f} {:.1f}) rotate({})\" dy=\"4\" "
      "text-anchor=\"{}\">{}</text>\n",
      x, y, angle, anchor, escaped(words));
}

struct Frame {
  double column = 0;  ///< The width of one kernel.
  double width = 0;
  std::size_t bytes = 0;

  [[nodiscard]] double x(double kernel) const { return left + kernel * column; }
  [[nodiscard]] double y(std::size_t offset) const {
    return top + height * (1 - static_cast<double>(offset) / static_cast<double>(bytes));
  }
  [[nodiscard]] std::string level(std::size_t offset, std::string_view style) const {
    return text("<path d=\"M{} {:.1f}h{:.1f}\" {}/>\n", left, y(offset), width, style);
  }
};

std::string draw_buffer(const Frame& frame, const BufferInfo& buffer, std::string_view fill) {
  const double x = frame.x(static_cast<double>(buffer.lower));
  const double y = frame.y(buffer.offset + buffer.size);
  const double wide = frame.x(static_cast<double>(buffer.upper)) - x;
  const double tall = frame.y(buffer.offset) - y;
  std::string svg = text(
      "<rect x=\"{:.1f}\" y=\"{:.1f}\" width=\"{:.1f}\" height=\"{:.1f}\" fill=\"{}\" "
      "stroke=\"#444\" stroke-width=\"0.6\"><title>{}: {} at {}</title></rect>\n",
      x, y, wide, tall, fill, escaped(buffer.name), format_bytes(buffer.size), buffer.offset);
  const auto letters = [](double room) {
    return static_cast<std::size_t>(std::max(0.0, room - 4) / letter_width);
  };
  const bool upright = letters(wide) < buffer.name.size() && tall > wide;
  const std::size_t room = letters(upright ? tall : wide);
  if (room < 3 || (upright ? wide : tall) < line_height) return svg;
  const bool with_size = !upright && tall >= 2.5 * line_height && room >= 9;
  const double middle = y + tall / 2 - (with_size ? line_height / 2 : 0);
  svg += label(x + wide / 2, middle, "middle", shortened(buffer.name, room), upright ? -90 : 0);
  if (with_size) {
    svg += label(x + wide / 2, middle + line_height, "middle", format_bytes(buffer.size));
  }
  return svg;
}

}  // namespace

std::string arena_svg(const Plan& plan, std::string_view title) {
  const std::vector<KernelNodeInfo> kernels = plan.kernels();
  const auto count = static_cast<double>(std::max<std::size_t>(kernels.size(), 1));
  const double column = std::max(least_column, least_width / count);
  const Frame frame{column, column * count, std::max<std::size_t>(plan.workspace_bytes(), 1)};

  std::string body;
  const std::size_t tick = std::bit_ceil(frame.bytes / 8 + 1);
  for (std::size_t offset = 0; offset <= frame.bytes; offset += tick) {
    body += frame.level(offset, R"(stroke="#ddd")");
    body += label(left - 6, frame.y(offset), "end", format_bytes(offset));
  }
  std::size_t drawn = 0;
  for (const BufferInfo& buffer : plan.buffers()) {
    body += draw_buffer(frame, buffer, fills.at(drawn++ % fills.size()));
  }
  body += frame.level(plan.lower_bound_bytes(), R"(stroke="#c00" stroke-dasharray="6 4")");
  std::size_t longest = 0;
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    body += label(frame.x(static_cast<double>(i) + 0.5), top + height + 8, "end",
                  shortened(kernels[i].path, axis_letters), -90);
    longest = std::max(longest, std::min(kernels[i].path.size(), axis_letters));
  }
  const double bottom = top + height + 30 + letter_width * static_cast<double>(longest);
  body += label(left + frame.width / 2, bottom, "middle", "kernels, in order");
  body += label(12, top + height / 2, "middle", "offset", -90);
  body += label(left, 18, "start", title);
  body += label(left, 36, "start",
                text("workspace {}; lower bound {} (dashed)", format_bytes(plan.workspace_bytes()),
                     format_bytes(plan.lower_bound_bytes())));
  return text(
      "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{0:.0f}\" height=\"{1:.0f}\" "
      "viewBox=\"0 0 {0:.0f} {1:.0f}\" font-family=\"monospace\" font-size=\"11\">\n"
      "<rect width=\"{0:.0f}\" height=\"{1:.0f}\" fill=\"white\"/>\n{2}</svg>\n",
      left + frame.width + right, bottom + 16, body);
}

}  // namespace runner::tools
