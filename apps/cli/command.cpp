#include "cli/command.h"

#include <CLI/CLI.hpp>

#include "build_info.h"
#include "cli/jobs.h"
#include "cli/run.h"
#include "harness/base/console.h"
#include "harness/base/errors.h"
#include "harness/base/interruption.h"
#include "harness/base/text.h"
#include "harness/report/columns.h"
#include "harness/run/plugins.h"
#include "operators/operators.h"

namespace warpgauge::cli {
namespace {

// A comma-separated list that does not swallow the positional arguments after it.
CLI::Option* add_list(CLI::App& verb, const std::string& flag, std::vector<std::string>& values,
                      const std::string& help) {
  return verb.add_option(flag, values, help)->delimiter(',')->allow_extra_args(false)->type_name("A,B");
}

void add_case_options(CLI::App& verb, Selection& selection) {
  add_list(verb, "--dtype", selection.dtypes,
           "bf16, fp16 or fp32. For files: the type of bare 16-bit integers, or of values saved as fp32");
  verb.add_option("--seed", selection.seed, "Seed of generated inputs and of the sweep")->capture_default_str();
}

// Comes last, so that an axis which is named like another flag of any verb can be --axis-NAME on all.
void add_axis_options(const std::vector<CLI::App*>& verbs, const Operators& operators, Selection& selection) {
  for (const Operator& op : operators) {
    for (const Axis& axis : op.axes) {
      if (selection.flags.contains(axis.name)) continue;
      std::string dashed = axis.name;
      std::ranges::replace(dashed, '_', '-');
      const bool is_taken = std::ranges::any_of(verbs, [&](const CLI::App* verb) {
        return verb->get_option_no_throw("--" + dashed) != nullptr || verb->get_option_no_throw(axis.name) != nullptr;
      });
      const std::string prefix = is_taken ? "--axis-" : "--";
      const std::string flag = selection.flags[axis.name] = prefix + axis.name;
      for (CLI::App* verb : verbs) {
        add_list(*verb, fmt::format("{}{}{}", prefix, dashed, dashed == axis.name ? "" : "," + flag),
                 selection.axes[axis.name], axis.help)
            ->group("Axes (`warpgauge list OP` shows which apply)");
      }
    }
  }
}

void add_source_options(CLI::App& verb, Sources& sources) {
  const auto add = [&](const char* flag, std::vector<std::string>& paths, const char* help) {
    return verb.add_option(flag, paths, help)->allow_extra_args(false)->type_name("PATH");
  };
  add("--plugin", sources.plugins,
      "A Python file or shared library with kernels or operators of your own; may be repeated");
  CLI::Option* problem = add("--problem", sources.problems, "A KernelBench or GPU MODE problem, or a folder of them");
  add("--solution", sources.solutions, "A solution, or a folder of them named like their problems")->needs(problem);
}

// They add flags, so they are found before the command line is parsed.
Sources sources_named(int argc, char** argv) {
  Sources sources;
  const std::map<std::string, std::vector<std::string>*> lists{
      {"--plugin", &sources.plugins}, {"--problem", &sources.problems}, {"--solution", &sources.solutions}};
  for (int at = 1; at < argc && std::string_view(argv[at]) != "--"; ++at) {
    const std::string word = argv[at];
    const size_t equals = word.find('=');
    const auto list = lists.find(word.substr(0, equals));
    if (list == lists.end()) continue;
    if (equals != std::string::npos)
      list->second->push_back(word.substr(equals + 1));
    else if (at + 1 < argc)
      list->second->emplace_back(argv[++at]);
  }
  return sources;
}

// CLI11's range check lets NaN through.
CLI::Validator number_between(double low, double high) {
  return {[=](const std::string& text) {
            const double value = parse_number(text).value_or(NAN);
            return value >= low && value <= high
                       ? ""
                       : fmt::format("must be a number from {} to {}, not '{}'", low, high, text);
          },
          ""};
}

void add_gate_options(CLI::App& verb, GateRequest& request) {
  verb.add_option("--threshold", request.threshold_pct, "The slowdown to allow, in percent")
      ->check(number_between(0, HUGE_VAL))
      ->capture_default_str();
  add_list(verb, "--impl", request.implementations, "Look at these implementations only");
}

void add_run_options(CLI::App& verb, RunRequest& request) {
  RunOptions& options = request.options;
  add_source_options(verb, request.sources);
  add_list(verb, "--impl", options.implementations, "Implementations to run (default: all)");
  add_list(verb, "--variant", options.variants, "Entries of a kernel's tuning table, or `all`");
  CLI::Option* csv = verb.add_option("--csv", request.csv, "Write the rows to this file")->type_name("FILE");
  verb.add_flag("--merge", request.merge, "Keep the rows of the CSV file that were not rerun")->needs(csv);
  verb.add_flag("--resume", request.resume,
                "Merge, save as the run goes, and leave out the cases that the CSV file has")
      ->needs(csv);
  verb.add_option("--json", request.json, "Write the rows to this file, with numbers as numbers")->type_name("FILE");
  verb.add_option_function<std::string>(
          "--shard",
          [&](const std::string& text) {
            request.shard = parse_shard(text);
            if (!request.shard) refuse("--shard must be I/N with I from 1 to N, such as 2/4, not '{}'", text);
          },
          "Run every Nth case, from the Ith on")
      ->type_name("I/N");
  verb.add_option("--as-device", options.as_device,
                  "Choose kernels as for this architecture, such as sm_86, and run them here")
      ->type_name("NAME")
      ->each(operators::plan_as);
  verb.add_flag("--require-gpu", request.require_gpu, "Exit with 3 if there is no usable GPU");
  verb.add_option("--dump", request.dump_folder, "Save each failing case in this folder as a fixture")
      ->type_name("DIR");
  verb.add_option_function<double>(
      "--tolerance",
      [&](double value) {
        if (!std::isfinite(value) || value <= 0) refuse("--tolerance must be a number above 0");
        options.tolerance = value;
      },
      "Relative tolerance in place of the type's own");
  verb.add_option("--timeout", options.timeout_seconds, "Seconds that one step of checking or timing may take")
      ->check(number_between(0.1, 86400))
      ->capture_default_str();
  verb.add_option_function<std::vector<std::string>>(
          "--allow",
          [&](const std::vector<std::string>& names) {
            for (const std::string& name : names) options.allow.add(name);
          },
          "Admit right kernels that are unlike ours: nondeterminism, ties, order, tf32")
      ->allow_extra_args(false)
      ->type_name("A,B");
  verb.add_flag("--sample", options.trial.sampled,
                "Hold only a few parts of a large case against the reference, and flag the row");
  add_list(verb, "--sample-impl", options.sampled_implementations, "The same for these implementations only");
  verb.add_flag("--once", options.trial.once, "Launch each kernel a single time, for a profiler or a sanitizer");
  verb.add_flag_callback(
      "--no-guards", [&] { options.trial.guarded = false; },
      "Allocate exact sizes, so that a sanitizer sees over-reads");
  verb.add_flag("--small", request.selection.small,
                "Shrink KernelBench problems until they are quick to check, and take one test of GPU MODE's");
  add_case_options(verb, request.selection);
}

int run_command(int argc, char** argv, const PythonHost& host) {
  Operators operators = operators::all_operators();
  load_plugins(operators, sources_named(argc, argv), host);
  RunRequest request{.program = shell_quoted(argv[0])};
  Selection& selection = request.selection;
  std::string output;

  CLI::App app("Is a GPU kernel right, how close is it to the hardware's limit, and did it get slower?", "warpgauge");
  app.footer("Exit status: 0 fine, 1 wrong result or regression, 2 bad input or usage, 3 no usable GPU.");
  app.set_version_flag("--version", std::string("warpgauge ") + version() + " (" + commit() + ")");
  app.require_subcommand(0, 1);

  CLI::App& list_verb = *app.add_subcommand("list", "Show the operators, or one operator's tensors, axes and cases");
  list_verb.add_option("op", selection.ops, "Operators or families")->delimiter(',');
  add_source_options(list_verb, request.sources);

  CLI::App& validate_verb =
      *app.add_subcommand("validate", "Check implementations against fixtures or generated cases");
  validate_verb.footer("Examples:\n  warpgauge validate data\n  warpgauge validate --sweep --op softmax");
  validate_verb.add_option("path", selection.paths, "HDF5 fixtures, or folders of them");
  validate_verb.add_flag("--sweep", selection.sweep, "Check generated edge cases against the reference");
  add_list(validate_verb, "--op", selection.ops,
           "Operators or families to generate cases for, or the op of files that name none");
  validate_verb.add_option("--junit", request.junit, "Write the results as JUnit XML")->type_name("FILE");
  add_run_options(validate_verb, request);

  CLI::App& bench_verb = *app.add_subcommand("bench", "Check and time implementations");
  bench_verb.footer(
      "Examples:\n  warpgauge bench softmax --csv report.csv\n  warpgauge bench softmax_fwd --rows 8192 --cols "
      "1024,32768 --dtype bf16,fp32\n  warpgauge bench --sweep softmax --seed 2");
  bench_verb
      .add_option("op", selection.ops, "Operators or families (default: all). Without sizes, their standard cases run")
      ->delimiter(',');
  bench_verb.add_option("--fixture", selection.paths, "Time the case in this file or folder")
      ->allow_extra_args(false)
      ->type_name("PATH");
  bench_verb.add_option("--cases", selection.report, "Time the generated cases of this report again")
      ->type_name("FILE");
  CLI::Option* sweep =
      bench_verb.add_flag("--sweep", selection.sweep, "Time random shapes of realistic size, and list the slowest");
  bench_verb.add_option("--count", selection.count, "Shapes of each operator in the sweep")
      ->check(CLI::Range(1, 10000))
      ->capture_default_str()
      ->needs(sweep);
  add_run_options(bench_verb, request);

  CLI::App& gen_verb = *app.add_subcommand("gen", "Write a fixture with random inputs and the reference's outputs");
  gen_verb.add_option("op", selection.ops, "The operator")->expected(1);
  gen_verb.add_option("-o,--output", output, "The file to write")->required()->type_name("FILE");
  add_source_options(gen_verb, request.sources);
  add_case_options(gen_verb, selection);

  CompareRequest comparison;
  CLI::App& compare_verb =
      *app.add_subcommand("compare", "Fail if a report has wrong, missing or slower rows against an earlier one");
  compare_verb
      .add_option("csv", comparison.paths, "The baseline and then the new run: each a report, its shards or a folder")
      ->required();
  add_gate_options(compare_verb, comparison);
  compare_verb.add_option("--json", comparison.json, "Also write every row's verdict as JSON")->type_name("FILE");
  compare_verb.add_option("--markdown", comparison.markdown, "Also write the outcome as Markdown")->type_name("FILE");
  compare_verb.add_flag("--all", comparison.all_rows, "List unchanged rows too");

  ReportRequest page;
  CLI::App& report_verb = *app.add_subcommand("report", "Turn CSV reports into one self-contained HTML page");
  report_verb.add_option("csv", page.paths, "Reports of bench or validate, or folders of them. A baseline comes first")
      ->required();
  add_gate_options(report_verb, page);
  report_verb.add_option("-o,--output", page.output, "The page to write, or an .svg file for one chart")
      ->required()
      ->type_name("FILE");
  report_verb.add_option("--op", page.op, "Report this operator only");
  report_verb.add_flag("--roofline", page.roofline, "Draw the roofline in an .svg file, in place of the throughput");

  add_axis_options({&validate_verb, &bench_verb, &gen_verb}, operators, selection);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::ostringstream help;
    const int status = app.exit(error, help);
    say("{}", help.str());
    return status == 0 ? kFine : kBadUsage;
  }
  if (compare_verb.parsed()) return compare(comparison);
  if (report_verb.parsed()) return report(page);
  request.merge = request.merge || request.resume;
  if (selection.ops.empty() && selection.paths.empty()) selection.ops = problem_names(operators);
  if (list_verb.parsed()) return list(operators, selection);
  if (validate_verb.parsed()) return validate(operators, request);
  if (bench_verb.parsed()) return bench(operators, request);
  if (gen_verb.parsed()) return gen(operators, request, output);
  warn("{}", app.help());
  return kBadUsage;
}

int report_error(const std::exception& error, int status) {
  warn("error: {}\n", printable_lines(error.what()));
  return status;
}

int exit_status(int argc, char** argv, const PythonHost& host) {
  try {
    const int status = run_command(argc, argv, host);
    require_all_said();
    return status;
  } catch (const GpuRequired& error) {
    return report_error(error, kNoGpu);
  } catch (const std::exception& error) {
    return report_error(error, kBadUsage);
  }
}

}  // namespace
}  // namespace warpgauge::cli

int warpgauge_main(int argc, char** argv, const warpgauge::harness::PythonHost* host) {
  const int status =
      warpgauge::cli::exit_status(argc, argv, host == nullptr ? warpgauge::harness::PythonHost{} : *host);
  warpgauge::harness::die_if_interrupted();
  return status;
}
