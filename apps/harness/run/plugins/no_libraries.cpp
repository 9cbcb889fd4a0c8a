#include "harness/base/errors.h"
#include "harness/run/plugins/sources.h"

namespace warpgauge::harness {

void load_library(Operators& /*operators*/, const std::string& /*path*/) {
  refuse("this build takes no shared libraries; install the DLPack header (libdlpack-dev) and build again");
}

}  // namespace warpgauge::harness
