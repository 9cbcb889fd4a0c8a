// What the charts are drawn with.
#pragma once

#include "harness/report/series.h"

namespace warpgauge::harness::svg {

inline constexpr double kWidth = 960;
inline constexpr double kBar = 11;

std::string text(double x, double y, const std::string& content, const char* attributes = "");
std::string bar(double x, double y, double width, const std::string& colour);
// Draws from `y` on, and moves it below what it drew.
std::string legend(const std::vector<const Entry*>& entries, double& y);
std::string picture(const std::string& title, double height, const std::string& body);

}  // namespace warpgauge::harness::svg
