#include "harness/base/interruption.h"

#include <csignal>

namespace warpgauge::harness {
namespace {

constexpr int kSignals[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
volatile std::sig_atomic_t caught = 0;

}  // namespace

void catch_interruptions() {
  for (const int number : kSignals) {
    if (std::signal(number, [](int signal) { caught = signal; }) == SIG_IGN) std::signal(number, SIG_IGN);
  }
}

void ignore_interruptions() {
  for (const int number : kSignals) std::signal(number, SIG_IGN);
}

int interruption() { return caught; }

void die_if_interrupted() {
  if (caught == 0) return;
  std::signal(caught, SIG_DFL);
  std::raise(caught);
}

}  // namespace warpgauge::harness
