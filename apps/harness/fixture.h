// The fixture format of docs/fixtures.md.
#pragma once

#include <filesystem>

#include "harness/operator.h"

namespace warpgauge::harness {

inline constexpr int kFixtureFormatVersion = 1;

struct FixtureHints {
  std::string op;                // For files that name none.
  std::optional<Element> dtype;  // For bare 16-bit integers, and for 16-bit values saved as fp32.
};

Case read_fixture(const std::filesystem::path& path, const Operators& operators, const FixtureHints& hints);

// Saves the case's inputs, which must all be given, with the reference's outputs.
void write_fixture(const std::filesystem::path& path, const Case& problem, const std::string& source);

}  // namespace warpgauge::harness
