// The program is a library with this one entry. `main` calls it, and so does Python when it hosts a plug-in.
#pragma once

namespace warpgauge::harness {
struct PythonHost;
}

// `host` is null without Python. Returns the exit status.
extern "C" __attribute__((visibility("default"))) int warpgauge_main(int argc, char** argv,
                                                                     const warpgauge::harness::PythonHost* host);
