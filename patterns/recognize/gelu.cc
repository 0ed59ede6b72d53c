// x * (1 + f(p(x))) / 2, in any order of the factors, where f is erf or tanh
// and p is the polynomial that goes with it, however that is spelt.

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <optional>
#include <vector>

#include "ops/op_builder.h"
#include "patterns/recognize/rules.h"

namespace benday::recognize {
namespace {

constexpr int kMaxDepth = 6;

// The coefficients of 1, x, x^2 and x^3.
using Cubic = std::array<double, 4>;

constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr Cubic kErfArgument = {0, 1 / std::numbers::sqrt2, 0, 0};
constexpr Cubic kTanhArgument = {0, kSlope, 0, 0.044715 * kSlope};

std::optional<Cubic> Times(const Cubic& p, const Cubic& q) {
  Cubic product = {};
  for (size_t i = 0; i < p.size(); ++i) {
    for (size_t j = 0; j < q.size(); ++j) {
      if (p[i] * q[j] == 0) continue;
      if (i + j >= product.size()) return std::nullopt;
      product[i + j] += p[i] * q[j];
    }
  }
  return product;
}

// An input of `user` as a polynomial in `x`.
std::optional<Cubic> AsCubic(const Node& user, int input, Value x, int depth) {
  const Value value = user.input(input);
  if (value == x) return Cubic{0, 1};
  if (const std::optional<double> number = value.scalar())
    return Cubic{*number};
  const Node* node = LocalProducer(user, input);
  if (node == nullptr || depth == 0 ||
      !(node->is(op::kAdd) || node->is(op::kMul) || AsScaling(*node))) {
    return std::nullopt;
  }
  std::optional<Cubic> p = AsCubic(*node, 0, x, depth - 1);
  const std::optional<Cubic> q = AsCubic(*node, 1, x, depth - 1);
  if (!p || !q) return std::nullopt;
  if (node->is(op::kMul)) return Times(*p, *q);
  if (node->is(op::kDiv)) return Times(*p, {1 / (*q)[0]});
  for (size_t i = 0; i < q->size(); ++i) (*p)[i] += (*q)[i];
  return p;
}

// Files hold these constants in f32.
bool IsClose(double actual, double expected) {
  return std::abs(actual - expected) <= 3e-7 * std::abs(expected);
}

struct Product {
  struct Factor {
    Value value;
    const Node* producer;  // Or null.
  };

  double constant = 1;
  std::vector<Factor> factors;
};

void Flatten(const Node& mul, int depth, Product& product) {
  for (int i = 0; i < 2; ++i) {
    const Value factor = mul.input(i);
    const Node* inner = LocalProducer(mul, i);
    if (const std::optional<double> number = factor.scalar()) {
      product.constant *= mul.is(op::kDiv) && i == 1 ? 1 / *number : *number;
    } else if (inner != nullptr && factor.has_one_use() && depth > 0 &&
               (inner->is(op::kMul) || AsScaling(*inner))) {
      Flatten(*inner, depth - 1, product);
    } else {
      product.factors.push_back({factor, inner});
    }
  }
}

// If `gate` is 1 + f(p(x)): whether f is tanh.
std::optional<bool> GateKind(const Node* gate, Value x) {
  if (gate == nullptr || !gate->is(op::kAdd)) return std::nullopt;
  const int side = gate->input(0).scalar() == 1 ? 1 : 0;
  const Node* f = LocalProducer(*gate, side);
  if (gate->input(1 - side).scalar() != 1 || f == nullptr ||
      !(f->is(op::kErf) || f->is(op::kTanh))) {
    return std::nullopt;
  }
  const bool by_tanh = f->is(op::kTanh);
  const std::optional<Cubic> p = AsCubic(*f, 0, x, kMaxDepth);
  if (!p || !std::ranges::equal(*p, by_tanh ? kTanhArgument : kErfArgument,
                                IsClose)) {
    return std::nullopt;
  }
  return by_tanh;
}

}  // namespace

Value Gelu(OpBuilder b, const Node& mul) {
  Product product;
  Flatten(mul, 2, product);
  if (product.constant != 0.5 || product.factors.size() != 2) return {};
  for (const int side : {0, 1}) {
    const Value x = product.factors[side].value;
    const std::optional<bool> by_tanh =
        GateKind(product.factors[1 - side].producer, x);
    if (!by_tanh || x.type() != mul.output().type()) continue;
    return b.Emit(op::kGelu, x,
                  *by_tanh ? Attributes{{"tanh", 1}} : Attributes());
  }
  return {};
}

}  // namespace benday::recognize
