// Finds the tensors that make a model a quantised one.

#ifndef BENDAY_FRONTEND_WEIGHTS_QUANTIZATION_H_
#define BENDAY_FRONTEND_WEIGHTS_QUANTIZATION_H_

#include <functional>
#include <map>
#include <set>
#include <string>

#include "core/model/model.h"
#include "core/plugin/registry.h"

namespace benday {

struct Quantization {
  Quantization(const Registry& registry, const ModelGraph& graph);

  // Codes, scales and zero points, each with what it is. None of them trains.
  std::map<std::string, std::string, std::less<>> fixed;

  // Where a float bias has been cast to join the integer sums.
  std::set<std::string, std::less<>> cast_biases;
};

}  // namespace benday

#endif  // BENDAY_FRONTEND_WEIGHTS_QUANTIZATION_H_
