// The command line's grammar. CLI11 is slow to compile, so no other file includes it.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <iostream>
#include <map>
#include <new>

#include "runner/device.h"
#include "src/base/escape.h"
#include "src/base/format.h"
#include "src/base/suggest.h"
#include "tools/commands.h"
#include "tools/overwrites.h"
#include "tools/words.h"

namespace runner::tools {
namespace {

using Command = int (*)(const Flags&);

/// One subcommand, with the few kinds of flag that are used.
struct Grammar {
  CLI::App* app;

  void positional(const char* name, std::string& value, const char* help) const {
    app->add_option(name, value, help)->required()->type_name("");
  }
  void flag(const char* name, bool& value, const char* help) const {
    app->add_flag(name, value, help);
  }
  void word(const char* name, const char* kind, std::string& value, const char* help) const {
    app->add_option(name, value, help)->type_name(kind);
  }
  void words(const char* name, const char* kind, std::vector<std::string>& values,
             const char* help) const {
    app->add_option(name, values, help)->type_name(kind)->allow_extra_args(false);
  }
  /// CLI11's own conversion would read "010" as octal and let an overflow pass.
  template <class T>
  void integer(const char* name, const char* kind, T& value, std::int64_t least,
               const char* help) const {
    const auto take = [=, &value](const std::string& digits) {
      value = parse_integer(digits, name, least);
    };
    app->add_option_function<std::string>(name, take, help)->type_name(kind);
  }
  void number(const char* name, const char* kind, std::optional<double>& value,
              const char* help) const {
    const auto take = [=, &value](const std::string& digits) {
      value = parse_number(digits, name);
    };
    app->add_option_function<std::string>(name, take, help)->type_name(kind);
  }
};

/// The Python package's command never gets here.
int export_command(const Flags& /*flags*/) {
  fail(Code::argument,
       "export needs PyTorch; run the `opsrunner` of the Python package, or "
       "`python -m opsrunner export`");
}

class CommandLine {
 public:
  CommandLine() : app_("Runs graphs of tensor operations on NVIDIA GPUs.", "opsrunner") {
    app_.set_version_flag("--version", "opsrunner " + build_info().version);
    app_.require_subcommand(0, 1);
    app_.failure_message([](const CLI::App* app, const CLI::Error& error) {
      return escape_controls(CLI::FailureMessage::simple(app, error), "\n");
    });
    app_.footer(
        "Example:\n"
        "  opsrunner run configs/transformer_block.json --dim tokens=128 --random 1 --check\n\n"
        "Exit status: 0 for success, 1 for a failed run or check, 2 for bad usage or input.");
    add_run();
    add_generate();
    add(export_command, "export", "Make a transformers model into a folder for the other commands",
        "export Qwen3-0.6B exported")
        .app->allow_extras();
    add_plan();
    add_bench();
    add_tune();
    add_diff();
    add_solve();
    add_ops();
    add(info_command, "info", "Show the version, the build, the GPUs and NVIDIA's libraries",
        "info --json");
  }

  int run(int count, char** words) {
    if (count > 1 && words[1][0] != '-' && !commands_.contains(words[1])) {
      std::vector<std::string> known;
      known.reserve(commands_.size());
      for (const auto& entry : commands_) known.push_back(entry.first);
      fail(Code::argument, "unknown command '{}'{}", words[1], suggest(words[1], known));
    }
    try {
      app_.parse(count, words);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? succeeded : bad_input;
    }
    if (app_.get_subcommands().empty()) {
      std::cerr << app_.help();
      return bad_input;
    }
    refuse_overwrites(flags_);
    return commands_.at(app_.get_subcommands().front()->get_name())(flags_);
  }

 private:
  Grammar add(Command command, const char* name, const char* summary, const char* example) {
    commands_.emplace(name, command);
    const Grammar grammar{app_.add_subcommand(name, summary)};
    grammar.app->footer(text("Example:\n  opsrunner {}", example));
    grammar.flag("--json", flags_.json, "Print the result as JSON");
    return grammar;
  }

  void add_loading(const Grammar& grammar) {
    grammar.word("--device", "D", flags_.device,
                 "cpu or cuda[:N] (default: a GPU if there is one)");
    grammar.word("--dtype", "T", flags_.dtype, "Convert floating tensors to f32, f16 or bf16");
    grammar.word("--quantize", "Q", flags_.quantize, "Convert linear layers to fp8, int8 or int4");
    grammar.words("--weights", "F", flags_.weights, "A safetensors file of constants; may repeat");
    grammar.integer("--random", "SEED", flags_.seed, 0, "Fill the tensors that were not given");
    grammar.words("--plugin", "LIB", flags_.plugins, "A library of ops and kernels; may repeat");
    grammar.word("--cache-dir", "DIR", flags_.cache_dir,
                 "The folder of measured choices and compiled kernels");
  }

  void add_model(const Grammar& grammar, const char* dim_help = "A dimension's size; may repeat") {
    grammar.positional("MODEL", flags_.model,
                       "A graph file, an ONNX file or a Hugging Face folder");
    add_loading(grammar);
    grammar.words("--inputs", "F", flags_.inputs,
                  "A safetensors file of inputs and states; may repeat");
    grammar.words("--dim", "NAME=N", flags_.dims, dim_help);
    grammar.flag("--step", flags_.step, "Of a generating model, take the step over KV caches");
  }

  void add_run() {
    const Grammar grammar =
        add(run_command, "run", "Run a model once",
            "run configs/transformer_block.json --dim tokens=128 --random 1 --check");
    add_model(grammar);
    grammar.word("--out", "F", flags_.out, "Save the outputs and states as safetensors");
    grammar.word("--keep", "DIR", flags_.keep,
                 "Save weights.safetensors and inputs.safetensors, to repeat the run elsewhere");
    grammar.flag("--check", flags_.check, "Compare with the CPU reference: f32, unfused");
    grammar.number("--tolerance", "X", flags_.tolerance,
                   "The relative error that --check allows (default: by dtype)");
  }

  void add_generate() {
    const Grammar grammar =
        add(generate_command, "generate", "Continue token ids",
            "generate SmolLM2-135M-Instruct --ids 504,3575,282 --max-new 16\n\n"
            "The Python package's command also takes text, with --prompt or --chat.");
    grammar.positional(
        "FOLDER", flags_.model,
        "A Hugging Face folder of the Llama family, or a folder of `opsrunner export`");
    grammar.words("--ids", "1,2,3", flags_.prompts, "A prompt; repeat it for a batch");
    grammar.words("--inputs", "F", flags_.inputs,
                  "A safetensors file with the input of an encoder, for all prompts");
    grammar.integer("--max-new", "N", flags_.max_new, 0, "The most new tokens (default: 32)");
    grammar.flag("--ignore-eos", flags_.ignore_eos, "Go on after an end-of-sequence token");
    grammar.flag("--no-logit-rules", flags_.no_logit_rules,
                 "Ignore the penalties and bans of the folder's generation config");
    grammar.number("--temperature", "T", flags_.temperature,
                   "Sample (default: 0, greedy; or 1 with any of the next three)");
    grammar.integer("--top-k", "K", flags_.top_k, 0, "Only from the K likeliest (default: 0, all)");
    grammar.number("--top-p", "P", flags_.top_p, "Only from the likeliest that make up P, 0 to 1");
    grammar.integer("--seed", "N", flags_.sampling_seed, 0, "Fixes the draws (default: 0)");
    grammar.flag("--tensor-parallel", flags_.tensor_parallel,
                 "Spread the model over the processes that mpirun started");
    grammar.number("--timeout", "SECONDS", flags_.timeout,
                   "How long one of them waits for another (default: 300)");
    grammar.app->get_option("--timeout")->needs("--tensor-parallel");
    add_loading(grammar);
  }

  void add_plan() {
    const Grammar grammar =
        add(plan_command, "plan", "Show the kernels and the workspace; needs no weights",
            "plan configs/transformer_block.json --dim tokens=128 --svg arena.svg");
    add_model(grammar);
    grammar.word("--svg", "F", flags_.svg, "Draw the workspace: offset against time");
    grammar.word("--dot", "F", flags_.dot, "Write the kernel graph for Graphviz");
    grammar.flag("--candidates", flags_.candidates, "List what OPSRUNNER_FORCE can choose");
  }

  void add_bench() {
    const Grammar grammar = add(bench_command, "bench", "Time a model, in total and by kernel",
                                "bench configs/mlp.json --dim tokens=128 --random 1");
    add_model(grammar);
    grammar.integer("--launches", "N", flags_.launches, 1,
                    "Launches in each timed batch (default: 20 on a GPU, 1 on the CPU)");
    grammar.word("--choices", "NODE", flags_.choices,
                 "Instead, compare all choices of the kernel nodes that match this pattern");
  }

  void add_tune() {
    const Grammar grammar =
        add(tune_command, "tune", "Measure candidate kernels into the disk cache; needs no weights",
            "tune configs/mlp.json --dim tokens=1..4096 --cache-dir tuned");
    add_model(grammar, "A dimension's size, or its range as in tokens=1..4096; may repeat");
  }

  void add_diff() {
    const Grammar grammar =
        add(diff_command, "diff", "Compare two dumps, and name the first node where they part",
            "diff gpu-dump cpu-dump");
    grammar.positional("A", flags_.first_dump,
                       "A folder of OPSRUNNER_DUMP, or a process, runner or run in it");
    grammar.positional("B", flags_.second_dump, "Another");
    grammar.number("--tolerance", "X", flags_.tolerance,
                   "The relative error that is allowed (default: by dtype)");
  }

  void add_solve() {
    const Grammar grammar =
        add(solve_command, "solve", "Place buffers with the memory solver alone",
            "solve buffers.csv --capacity 1048576 --out placed.csv");
    grammar.positional("IN.csv", flags_.problem, "Rows of id,lower,upper,size");
    grammar.word("--out", "F", flags_.out,
                 "Where the rows go with their offsets (default: stdout)");
    grammar.integer("--capacity", "N", flags_.capacity, 0, "The greatest acceptable height");
    grammar.integer("--alignment", "N", flags_.alignment, 1, "Of every offset (default: 1)");
    grammar.word("--strategy", "S", flags_.strategy,
                 "auto (default), none, first-fit, greedy or exact");
    grammar.number("--time-limit", "SECONDS", flags_.time_limit, "For the search (default: 30)");
  }

  void add_ops() {
    const Grammar grammar =
        add(ops_command, "ops", "List the ops, with operands and parameters", "ops linear gelu");
    grammar.words("NAME", "", flags_.op_names, "The ops to list (default: all)");
    grammar.app->get_option("NAME")->allow_extra_args();
    grammar.words("--plugin", "LIB", flags_.plugins, "A library of ops and kernels; may repeat");
    grammar.flag("--markdown", flags_.markdown, "Print a Markdown table");
    grammar.flag("--onnx", flags_.onnx, "Print a table of the ONNX ops that can be read instead");
  }

  CLI::App app_;
  Flags flags_;
  std::map<std::string, Command> commands_;
};

int exit_status(Code code) {
  const bool run_failed = code == Code::library || code == Code::device || code == Code::memory ||
                          code == Code::internal || code == Code::probe || code == Code::rank;
  return run_failed ? failed : bad_input;
}

}  // namespace
}  // namespace runner::tools

int main(int count, char** words) {
  using namespace runner;
  try {
    const int status = tools::CommandLine().run(count, words);
    if (std::cout.flush()) return status;
    std::cerr << "opsrunner: cannot write to stdout\n";
  } catch (const Error& error) {
    std::cerr << "opsrunner: " << error.what() << '\n';
    return tools::exit_status(error.code());
  } catch (const std::bad_alloc&) {
    std::cerr << "opsrunner: out of memory\n";
  } catch (const std::exception& error) {
    std::cerr << "opsrunner: " << escape_controls(error.what()) << '\n';
  }
  return tools::failed;
}
