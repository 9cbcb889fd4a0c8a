// Turns Ctrl-C, SIGTERM, a hang-up and a closed pipe into a request to stop, so that finished work can be saved.
#pragma once

namespace warpgauge::harness {

// Signals that the caller has chosen to ignore, as nohup does, stay ignored.
void catch_interruptions();
// For workers: a terminal signals them too, but only their parent decides.
void ignore_interruptions();
// The signal that was caught, or 0.
int interruption();
// Ends the process by the signal that was caught, if any, so that a calling shell stops too.
void die_if_interrupted();

}  // namespace warpgauge::harness
