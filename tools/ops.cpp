#include <algorithm>
#include <iostream>
#include <map>

#include "runner/onnx.h"
#include "runner/op_def.h"
#include "src/base/escape.h"
#include "src/base/format.h"
#include "src/base/suggest.h"
#include "tools/commands.h"
#include "tools/contexts.h"
#include "tools/json_reports.h"

namespace runner::tools {
namespace {

using Words = std::vector<std::string>;

std::vector<OpDef> chosen_ops(const Flags& flags) {
  Flags on_cpu = flags;
  on_cpu.device = "cpu";
  std::vector<OpDef> all = make_context(on_cpu).ops();
  if (flags.op_names.empty()) return all;
  Words known;
  for (const OpDef& op : all) known.push_back(op.name);
  std::vector<OpDef> chosen;
  for (const std::string& name : flags.op_names) {
    const auto found = std::ranges::find(all, name, &OpDef::name);
    if (found == all.end()) fail(Code::argument, "unknown op '{}'{}", name, suggest(name, known));
    chosen.push_back(*found);
  }
  return chosen;
}

/// Such as "alpha=1", or "dim?" for one that is left out by default.
Words params_of(const OpDef& op, std::string_view quote) {
  Words words;
  for (const ParamDef& param : op.params) {
    const std::string value = param.initial.index() == 0 ? "?" : "=" + to_string(param.initial);
    words.push_back(text("{0}{1}{2}{0}", quote, param.name, value));
  }
  return words;
}

std::string table_cell(std::string_view words) {
  std::string cell;
  for (const char letter : words) {
    if (letter == '|') cell += '\\';
    cell += letter == '\n' ? ' ' : letter;
  }
  return cell.empty() ? " |" : text(" {} |", cell);
}

std::string as_markdown(const std::vector<OpDef>& ops) {
  std::string table = "| op | operands | parameters | summary |\n| --- | --- | --- | --- |\n";
  for (const OpDef& op : ops) {
    table += text("| `{}` |{}{}{}\n", op.name, table_cell(join(op.inputs)),
                  table_cell(join(params_of(op, "`"))), table_cell(op.summary));
  }
  return table;
}

std::string as_text(const std::vector<OpDef>& ops) {
  std::string list;
  for (const OpDef& op : ops) {
    const std::string_view between = op.inputs.empty() || op.params.empty() ? "" : "; ";
    list += text("{}({}{}{})\n", op.name, join(op.inputs), between, join(params_of(op, "")));
    if (!op.summary.empty()) list += text("    {}\n", op.summary);
  }
  return list;
}

/// A row for each initial letter of the default domain, and one for each other domain.
std::string onnx_table() {
  std::map<std::string, Words> rows;
  for (const std::string& op : onnx_ops()) {
    const std::size_t dot = op.rfind('.');
    const bool has_domain = dot != std::string::npos;
    rows[op.substr(0, has_domain ? dot : 1)].push_back(op.substr(has_domain ? dot + 1 : 0));
  }
  std::string table = "| | ops |\n| --- | --- |\n";
  for (const auto& [key, ops] : rows) table += text("| {} | {} |\n", key, join(ops));
  return table;
}

}  // namespace

int ops_command(const Flags& flags) {
  if (flags.json && flags.markdown) fail(Code::argument, "give --json or --markdown, not both");
  if (flags.onnx) {
    if (flags.json || !flags.op_names.empty())
      fail(Code::argument, "--onnx takes neither --json nor names");
    std::cout << onnx_table();
    return succeeded;
  }
  const std::vector<OpDef> ops = chosen_ops(flags);
  std::cout << (flags.json
                    ? ops_json(ops)
                    : escape_controls(flags.markdown ? as_markdown(ops) : as_text(ops), "\n"));
  return succeeded;
}

}  // namespace runner::tools
