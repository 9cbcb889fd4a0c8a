#include "cli/jobs.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "harness/base/console.h"
#include "harness/base/errors.h"
#include "harness/base/files.h"
#include "harness/base/text.h"
#include "harness/fixture/fixture.h"
#include "harness/report/csv.h"

namespace warpgauge::cli {
namespace fs = std::filesystem;
namespace {

std::vector<Element> parse_dtypes(const Selection& selection, bool takes_any = false) {
  std::vector<Element> types;
  for (const std::string& name : selection.dtypes) {
    const std::optional<Element> type = takes_any ? element_named(name) : parse_case_type(name);
    if (!type) refuse("unknown dtype '{}'; choose from bf16, fp16, fp32", name);
    types.push_back(*type);
  }
  return types;
}

// "4,096" can only be one number with a thousands separator. "32,768" may be two, so it gets a note.
void question_separators(const Selection& selection) {
  for (const auto& [name, values] : selection.axes) {
    const auto is_group = [](const std::string& text) {
      return text.size() == 3 && text.find_first_not_of("0123456789") == std::string::npos;
    };
    const std::string reading =
        fmt::format("--{} {} was read as {} values, {}", name, fmt::join(values, ","),
                    values.size() == 2 ? "two" : std::to_string(values.size()), fmt::join(values, " and "));
    for (size_t at = 1; at < values.size(); ++at) {
      if (is_group(values[at]) && values[at].front() == '0')
        refuse("{}; write numbers without thousands separators", reading);
    }
    if (values.size() != 2 || values[0].size() > 3 || !is_group(values[1])) continue;
    const double whole = parse_number(values[0] + values[1]).value_or(1);
    if (std::fmod(whole, 1024) == 0) warn("note: {}; for one, write {}\n", reading, whole);
  }
}

// Crosses the points with each axis and type that was given, and drops the repeats that this makes.
std::vector<Point> overridden(std::vector<Point> points, const Operator& op, const Selection& selection) {
  const auto cross = [&](const auto& values, const auto& apply) {
    if (values.empty()) return;
    std::vector<Point> crossed;
    for (Point point : points) {
      for (const auto& value : values) {
        apply(point, value);
        if (std::ranges::count(crossed, point) == 0) crossed.push_back(point);
      }
    }
    points = std::move(crossed);
  };
  for (const Axis& axis : op.axes) {
    if (selection.axes.contains(axis.name)) {
      cross(selection.axes.at(axis.name),
            [&](Point& point, const std::string& text) { point.axes[axis.name] = axis.parse(text, op.name); });
    }
  }
  if (op.takes_dtype())
    cross(parse_dtypes(selection, op.has_example), [](Point& point, Element type) { point.dtype = type; });
  return points;
}

bool has_axis(const Operator& op, const std::string& name) { return Operator::declares(op.axes, name); }

bool takes_all_axes(const Operator& op, const Selection& selection) {
  return std::ranges::all_of(selection.axes,
                             [&](const auto& axis) { return axis.second.empty() || has_axis(op, axis.first); });
}

bool sets_a_size(const Operator& op, const Selection& selection) {
  return std::ranges::any_of(op.axes, [&](const Axis& axis) {
    return axis.fallback && selection.axes.contains(axis.name) && !selection.axes.at(axis.name).empty();
  });
}

std::vector<Point> swept_points(const Operator& op, const RunRequest& request) {
  Random random(request.selection.seed);
  if (!request.options.trial.timed) return op.sweep(random);
  std::vector<Point> points;
  for (int drawn = 0; drawn < request.selection.count; ++drawn) {
    const Point point = op.realistic(random);
    if (std::ranges::count(points, point) == 0) points.push_back(point);
  }
  return points;
}

std::string replay_command(const RunRequest& request, const Operator& op, const Point& point) {
  std::string command =
      fmt::format("{} {} {}{} --seed {}", request.program, request.options.trial.timed ? "bench" : "validate --op",
                  op.name, op.takes_dtype() ? " --dtype " + name_of(point.dtype) : "", request.selection.seed);
  for (const Axis& axis : op.axes) {
    if (point.axes.contains(axis.name)) {
      const std::string value = shell_quoted(axis.text(point.axes.at(axis.name)));
      command +=
          fmt::format(" {}{}{}", request.selection.flags.at(axis.name), value.starts_with('-') ? '=' : ' ', value);
    }
  }
  if (request.options.tolerance) command += fmt::format(" --tolerance {}", *request.options.tolerance);
  if (request.options.allow != Allowances{}) command += " --allow " + request.options.allow.names();
  if (!request.options.as_device.empty()) command += " --as-device " + request.options.as_device;
  for (const std::string& path : request.sources.plugins) command += " --plugin " + shell_quoted(path);
  for (const std::string& path : request.sources.problems) command += " --problem " + shell_quoted(path);
  for (const std::string& path : request.sources.solutions) command += " --solution " + shell_quoted(path);
  return command;
}

Job generated_job(const RunRequest& request, const Operator& op, const Point& point) {
  const std::string label = case_label(op, point.axes);
  return {
      .title = trimmed(op.name + " " + label),
      .load = [&op, point, seed = request.selection.seed,
               is_swept = request.selection.sweep] { return make_case(op, point.axes, point.dtype, seed, is_swept); },
      .replay = replay_command(request, op, point),
      .identity = {op.name, label, op.takes_dtype() ? name_of(point.dtype) : ""},
      .runs_an_example = op.has_example,
      .is_isolated = op.is_problem};
}

Point point_of(const Operator& op, const Result& row) {
  Point point{parse_label(op, row.label)};
  if (op.takes_dtype()) point.dtype = parse_dtypes({.dtypes = {row.dtype}}, op.has_example).front();
  return point;
}

std::vector<Point> points_for(const Operator& op, const RunRequest& request) {
  const Selection& selection = request.selection;
  if (selection.sweep) return overridden(swept_points(op, request), op, selection);
  if (selection.small && op.shrunk) return overridden({op.shrunk()}, op, selection);
  if (sets_a_size(op, selection)) return requested_points(op, selection);
  const bool only_checks = !request.options.trial.timed && !op.checked_cases.empty();
  return overridden(only_checks ? op.checked_cases : op.standard_cases, op, selection);
}

std::vector<fs::path> fixtures_under(const fs::path& folder) {
  std::vector<fs::path> found;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    const std::string extension = extension_of(entry.path());
    const bool resource_fork = entry.path().filename().string().starts_with("._");
    if (!entry.is_directory() && !resource_fork && (extension == ".h5" || extension == ".hdf5" || extension == ".hdf"))
      found.push_back(entry.path());
  }
  std::ranges::sort(found);
  return found;
}

}  // namespace

std::vector<std::string> problem_names(const Operators& operators) {
  std::vector<std::string> names;
  for (const Operator& op : operators) {
    if (op.is_problem) names.push_back(op.name);
  }
  return names;
}

bool has_axes(const Selection& selection) {
  return std::ranges::any_of(selection.axes, [](const auto& axis) { return !axis.second.empty(); });
}

std::vector<Point> requested_points(const Operator& op, const Selection& selection) {
  return overridden({op.has_example ? op.checked_cases.front() : Point{}}, op, selection);
}

void require_known_axes(const std::vector<const Operator*>& ops, const Selection& selection) {
  question_separators(selection);
  if (std::ranges::any_of(ops, [&](const Operator* op) { return takes_all_axes(*op, selection); })) return;
  for (const auto& [name, values] : selection.axes) {
    // Each problem of a folder takes the axes that it has.
    const auto takes_it = [&axis = name](const Operator* op) { return op->is_problem && has_axis(*op, axis); };
    if (!values.empty() && !has_axis(*ops.front(), name) && std::ranges::none_of(ops, takes_it))
      refuse("{0} has no axis --{1}; see `warpgauge list {0}`", ops.front()->name, name);
  }
}

std::vector<Job> file_jobs(const Operators& operators, const Selection& selection) {
  if (has_axes(selection) || selection.sweep)
    refuse("files set their own sizes, so they cannot be combined with axes or --sweep");
  if (selection.ops.size() > 1 || selection.dtypes.size() > 1)
    refuse("with files, --op and --dtype take one value each");
  FixtureHints hints{.folder = fs::current_path()};
  if (!selection.ops.empty()) hints.op = find_operator(operators, selection.ops.front()).name;
  if (!selection.dtypes.empty()) hints.dtype = parse_dtypes(selection).front();
  std::vector<Job> jobs;
  for (const std::string& path : selection.paths) {
    const std::vector<fs::path> files = fs::is_directory(path) ? fixtures_under(path) : std::vector<fs::path>{path};
    if (files.empty()) jobs.push_back({path, []() -> Case { refuse("the folder holds no .h5 or .hdf5 file"); }});
    for (const fs::path& file : files)
      jobs.push_back({file.string(), [&operators, file, hints] { return read_fixture(file, operators, hints); }});
  }
  return jobs;
}

std::vector<Job> reported_jobs(const Operators& operators, const RunRequest& request) {
  const Selection& selection = request.selection;
  if (has_axes(selection) || selection.sweep || !selection.paths.empty() || !selection.dtypes.empty())
    refuse("--cases sets sizes and types, so it cannot be combined with axes, --dtype, --sweep or --fixture");
  const std::vector<const Operator*> ops = select_operators(operators, selection.ops);
  std::vector<Job> jobs;
  std::set<std::string> seen;
  for (const Result& row : read_csv(selection.report).results) {
    if (!selection.ops.empty() && std::ranges::count(ops, row.op, &Operator::name) == 0) continue;
    try {
      const Operator& op = find_operator(operators, row.op);
      Job job = generated_job(request, op, point_of(op, row));
      if (seen.insert(job.identity.key()).second) jobs.push_back(std::move(job));
    } catch (const InputError& error) {
      refuse("{}, line {}: {}", selection.report, row.line, error.what());
    }
  }
  if (jobs.empty()) refuse("{} has no case to run", selection.report);
  return jobs;
}

std::vector<Job> generated_jobs(const Operators& operators, const RunRequest& request) {
  const Selection& selection = request.selection;
  const std::vector<const Operator*> ops = select_operators(operators, selection.ops);
  require_known_axes(ops, selection);
  std::vector<Job> jobs;
  for (const Operator* op : ops) {
    if (!op->is_problem && !takes_all_axes(*op, selection)) {
      if (std::ranges::count(selection.ops, op->name) > 0)
        warn("note: {} is left out, as it lacks an axis that was given\n", op->name);
      continue;
    }
    try {
      for (const Point& point : points_for(*op, request)) jobs.push_back(generated_job(request, *op, point));
    } catch (const InputError& error) {
      if (!op->is_problem || ops.size() == 1) throw;
      jobs.push_back(
          {.title = op->name, .load = [error]() -> Case { throw error; }, .identity = {op->name}, .is_isolated = true});
    }
  }
  return jobs;
}

}  // namespace warpgauge::cli
