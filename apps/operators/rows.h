// What top-k and the router share: rows that may be padding, logits, and indices into them.
#pragma once

#include "operators/selection.h"

namespace warpgauge::operators {

// The rows that are not padding.
int64_t valid_rows(const Case& problem);
Matrix valid_part(const Part& problem, const std::string& name);
// Pads a matrix of the valid rows to the case's rows.
Tensor with_padding(const Case& problem, const Matrix& valid, double filler = 0);
Tensor table_of(const std::vector<Index>& entries);

// Makes the operator's rows independent, with a parameter n_rows and the axes that vary it.
void declare_padding_rows(Operator& op);
void vary_padding_rows(Random& random, Point& point);
// Copies those of the axes that the case has to parameters of the same names.
void set_parameters(Case& problem, const Names& axes);
// No input of a padding row is needed, and of x only `x_elements`.
double bytes_reading(const Case& problem, int64_t x_elements);

enum Logits { kNormal, kTies, kBitsApart, kMasked, kSomeNan, kSorted, kLarge, kZipf, kMostlyMasked };
Axis logits_axis();
void generate_logits(Case& problem);
std::vector<Axis> index_axes();
void generate_indices(Case& problem, const std::string& name, bool ascending);
void vary_indices(Random& random, Point& point);
// Refuses given indices that are neither a column nor -1.
void check_indices(const Case& problem, const std::string& name);
// Sets `cols` and `entries` of a sort by column.
void check_sort(Case& problem, const std::string& indices);

// A batch of tokens to be sorted by expert.
Point realistic_sort(Random& random);

}  // namespace warpgauge::operators
