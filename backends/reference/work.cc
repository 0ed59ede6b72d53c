#include "backends/reference/work.h"

#include <algorithm>
#include <cstdint>

#include "ops/convolution/vocabulary.h"
#include "ops/convolution/window.h"
#include "ops/vocabulary.h"

namespace benday::reference {
namespace {

// Steps are counted in doubles, since nested loops would overflow an integer.
constexpr double kStepsPerNode = 128;
constexpr double kMaxSteps = 1 << 25;
constexpr double kMaxStepsPerElement = 32;

double Product(const Ints& factors) {
  double product = 1;
  for (int64_t factor : factors) product *= static_cast<double>(factor);
  return product;
}

double Elements(const Node& node) {
  double count = 0;
  for (Value input : node.inputs()) count += Product(input.shape());
  for (Value output : node.outputs()) count += Product(output.shape());
  return count;
}

// Those of the ops that read an element more than once.
double Products(const Node& node) {
  const double results = Product(node.output().shape());
  if (node.is(op::kMatMul)) {
    const int axis = node.attrs().GetBool("transpose_a") ? -2 : -1;
    return results * static_cast<double>(node.input().dim(axis));
  }
  if (node.is(op::kWindowArgMax)) {
    return results * std::min(Product(node.attrs().GetInts("kernel")),
                              Product(node.input().shape()));
  }
  if (node.is(op::kConv) || node.is(op::kConvInputGrad) ||
      node.is(op::kConvFilterGrad)) {
    Shape filter = ConvShapesOf(node).w;
    filter.erase(filter.begin());
    const Value dy = node.input(node.is(op::kConvFilterGrad) ? 1 : 0);
    return (node.is(op::kConv) ? results : Product(dy.shape())) *
           Product(filter);
  }
  return 0;
}

double Steps(const Node& node) {
  double inside = 0;
  for (const Region& region : node.regions()) {
    inside += kStepsPerNode;
    for (const Node* inner : region->nodes()) inside += Steps(*inner);
  }
  if (node.is(op::kLoop)) {
    const auto count = static_cast<double>(node.attrs().GetInt("count"));
    inside = count > 0 ? inside * count : 0;
  }
  return kStepsPerNode + Elements(node) + Products(node) + inside;
}

}  // namespace

bool IsLaborious(const Node& node) {
  return Steps(node) > kMaxSteps + (kMaxStepsPerElement * Elements(node));
}

}  // namespace benday::reference
