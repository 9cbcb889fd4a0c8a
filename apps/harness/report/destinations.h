// Checks the files that a command is to write, before it does any work.
#pragma once

#include <string>
#include <vector>

namespace warpgauge::harness {

struct Destination {
  enum class Holds { report, fixture, other_text };
  std::string flag;
  std::string path;  // Empty if the flag was not given.
  Holds holds = Holds::other_text;
};

// Refuses a destination that cannot be written, is an input or another destination, or holds data of another kind.
// If one is standard output, the text for people moves to standard error.
void claim_destinations(const std::vector<Destination>& destinations, const std::vector<std::string>& inputs);

}  // namespace warpgauge::harness
