#include "cli/jobs.h"
#include "harness/base/console.h"
#include "harness/base/errors.h"
#include "harness/fixture/fixture.h"
#include "harness/report/destinations.h"

namespace warpgauge::cli {

int gen(const Operators& operators, const RunRequest& request, const std::string& output) {
  const Selection& selection = request.selection;
  const Operator& op = find_operator(operators, selection.ops.front());
  require_known_axes({&op}, selection);
  claim_destinations({{"-o", output, Destination::Holds::fixture}}, request.plugins);
  const std::vector<Point> points = requested_points(op, selection);
  if (points.size() != 1) refuse("a fixture holds one case, so each axis and --dtype take one value");
  const Part problem = generated_part(make_case(op, points.front().axes, points.front().dtype, selection.seed));
  write_fixture(output, problem,
                fmt::format("warpgauge gen, {} seed={}; outputs from the {} reference", problem.label, problem.seed,
                            op.declared_at.empty() ? "Eigen" : "NumPy"));
  warn("wrote {}: {} {} {}\n", output, op.name, problem.label, name_of(problem.dtype));
  return kFine;
}

}  // namespace warpgauge::cli
