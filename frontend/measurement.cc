#include "frontend/measurement.h"

#include <optional>

namespace benday {
namespace {

template <typename Number>
double Share(Number part, Number whole) {
  return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
}

}  // namespace

void Measurement::Add(const Measurement& more) {
  const double all = count + more.count;
  loss = loss * Share(count, all) + more.loss * Share(more.count, all);
  count = all;
  if (more.correct) correct = correct.value_or(0) + *more.correct;
  judged += more.judged;
  if (more.found) found = found.value_or(0) + *more.found;
  positives += more.positives;
  rows += more.rows;
}

std::optional<double> Measurement::accuracy() const {
  if (!correct || judged == 0) return std::nullopt;
  return Share(*correct, judged);
}

std::optional<double> Measurement::f1() const {
  const bool one_label_each =
      judged <= rows && count == static_cast<double>(judged);
  if (!found || one_label_each) return std::nullopt;
  return Share(2 * *found, positives);
}

}  // namespace benday
