#include "cli/jobs.h"
#include "harness/base/console.h"
#include "harness/base/errors.h"
#include "harness/fixture/fixture.h"
#include "harness/report/destinations.h"
#include "harness/run/dump.h"

namespace warpgauge::cli {

int gen(const Operators& operators, const RunRequest& request, const std::string& output) {
  const Selection& selection = request.selection;
  if (selection.ops.size() != 1) refuse("gen needs one operator");
  const Operator& op = find_operator(operators, selection.ops.front());
  require_known_axes({&op}, selection);
  claim_destinations({{"-o", output, Destination::Kind::fixture}}, request.sources.plugins);
  if (holds_data(output) && !names_an_operator(output))
    refuse("cannot write {}: it holds HDF5 data with no op attribute, which -o would replace", output);
  const std::filesystem::path path = std::filesystem::absolute(output);
  const std::vector<Point> points = requested_points(op, selection);
  if (points.size() != 1) refuse("a fixture holds one case, so each axis and --dtype take one value");
  const Case problem = make_case(op, points.front().axes, points.front().dtype, selection.seed);
  const char* library = op.has_example ? "PyTorch" : "NumPy";
  save_case(path, host_backend(), problem, Draw::own,
            fmt::format("warpgauge gen, {} seed={}; outputs from the {} reference", problem.label, problem.seed,
                        op.declared_at.empty() ? "Eigen" : library),
            op.has_example);
  warn("wrote {}: {} {} {}\n", output, op.name, problem.label, name_of(problem.dtype));
  return kFine;
}

}  // namespace warpgauge::cli
