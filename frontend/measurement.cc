#include "frontend/measurement.h"

#include <algorithm>
#include <cstdint>
#include <optional>

namespace benday {
namespace {

double Share(int64_t part, int64_t whole) {
  return static_cast<double>(part) /
         static_cast<double>(std::max<int64_t>(whole, 1));
}

}  // namespace

void Measurement::Add(const Measurement& more) {
  const int64_t all = count + more.count;
  loss = loss * Share(count, all) + more.loss * Share(more.count, all);
  count = all;
  if (more.correct) correct = correct.value_or(0) + *more.correct;
  judged += more.judged;
  if (more.found) found = found.value_or(0) + *more.found;
  positives += more.positives;
  rows += more.rows;
}

std::optional<double> Measurement::accuracy() const {
  if (!correct) return std::nullopt;
  return Share(*correct, judged);
}

std::optional<double> Measurement::f1() const {
  if (!found || (count <= rows && count == judged)) return std::nullopt;
  return Share(2 * *found, positives);
}

}  // namespace benday
