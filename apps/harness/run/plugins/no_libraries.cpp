#include "harness/base/errors.h"
#include "harness/run/plugins.h"

namespace warpgauge::harness {

void load_plugin(Operators& /*operators*/, const std::string& path) {
  refuse("{}: this build takes no plug-ins; install the DLPack header (libdlpack-dev) and build again", path);
}

}  // namespace warpgauge::harness
