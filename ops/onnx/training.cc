// One update by each optimizer of ai.onnx.preview.training, as a plain formula.

#include <cstdint>
#include <iterator>
#include <string_view>

#include "ops/onnx/rule.h"
#include "ops/regions.h"

namespace benday::onnx_ops {
namespace {

struct Update {
  const Node& node;
  Value rate;
  Value count;  // Of the earlier updates.
  Value weight;
  Value gradient;  // With the regulariser's.
  Values state;
};

// After the rate and the count, a node lists all weights, all gradients, and
// then each kind of state. Its outputs are in that order, without the
// gradients.
OnnxOp Optimizer(std::string_view type, const char* attributes, int64_t states,
                 Values (*formula)(OpBuilder, const Update&)) {
  const auto rule = [=](OpBuilder b, const Node& node) {
    const Values tensors = Part(node.inputs(), 2);
    const int64_t count = std::ssize(tensors) / (2 + states);
    if (!Require(b, std::ssize(tensors) == count * (2 + states), "needs ",
                 2 + states, " inputs for each weight")) {
      return Values();
    }
    Values outputs(count * (1 + states));
    for (int64_t i = 0; i < count; ++i) {
      const Value weight = tensors[i];
      Update update = {
          node, b.Cast(node.input(0), weight.dtype()),
          b.Cast(node.input(1), weight.dtype()), weight,
          b.Add(b.Mul(weight, node.attrs().GetFloat("norm_coefficient")),
                tensors[count + i])};
      for (int64_t j = 0; j < states; ++j)
        update.state.push_back(tensors[((2 + j) * count) + i]);
      const Values next = formula(b, update);
      for (int64_t j = 0; j <= states; ++j) outputs[(j * count) + i] = next[j];
    }
    return outputs;
  };
  return {type, {3, kVariadic}, attributes, rule};
}

Value Scaled(OpBuilder b, const Update& u, Value rate, Value direction,
             Value squares) {
  const Value size =
      b.Add(b.Sqrt(squares), u.node.attrs().GetFloat("epsilon", 1e-6));
  return b.Sub(u.weight, b.Div(b.Mul(rate, direction), size));
}

Values Adagrad(OpBuilder b, const Update& u) {
  const Value rate =
      b.Div(u.rate,
            b.Add(b.Mul(u.count, u.node.attrs().GetFloat("decay_factor")), 1));
  const Value squares = b.Add(u.state[0], b.Square(u.gradient));
  return {Scaled(b, u, rate, u.gradient, squares), squares};
}

Values Adam(OpBuilder b, const Update& u) {
  const Attributes& attrs = u.node.attrs();
  const double alpha = attrs.GetFloat("alpha", 0.9F);
  const double beta = attrs.GetFloat("beta", 0.999F);
  const Value mean =
      b.Add(b.Mul(u.state[0], alpha), b.Mul(u.gradient, 1 - alpha));
  const Value squares =
      b.Add(b.Mul(u.state[1], beta), b.Mul(b.Square(u.gradient), 1 - beta));
  const Value correction = b.Div(b.Sqrt(b.Sub(1, b.Pow(beta, u.count))),
                                 b.Sub(1, b.Pow(alpha, u.count)));
  const Value rate =
      b.Mul(u.rate, b.Select(b.Greater(u.count, 0), correction, 1));
  return {b.Mul(Scaled(b, u, rate, mean, squares),
                1 - attrs.GetFloat("norm_coefficient_post")),
          mean, squares};
}

Values Momentum(OpBuilder b, const Update& u) {
  const double alpha = u.node.attrs().GetFloat("alpha");
  const Value push =
      b.Select(b.Greater(u.count, 0),
               b.Mul(u.gradient, u.node.attrs().GetFloat("beta")), u.gradient);
  const Value velocity = b.Add(b.Mul(u.state[0], alpha), push);
  const bool looks_ahead =
      Choice(b, u.node, "mode", {"standard", "nesterov"}) == "nesterov";
  const Value direction =
      looks_ahead ? b.Add(u.gradient, b.Mul(velocity, alpha)) : velocity;
  return {b.Sub(u.weight, b.Mul(u.rate, direction)), velocity};
}

}  // namespace

OnnxOps TrainingOps() {
  return {
      Optimizer("ai.onnx.preview.training.Adagrad",
                "decay_factor:float? epsilon:float? norm_coefficient:float?", 1,
                Adagrad),
      Optimizer(
          "ai.onnx.preview.training.Adam",
          "alpha:float? beta:float? epsilon:float? norm_coefficient:float? "
          "norm_coefficient_post:float?",
          2, Adam),
      Optimizer("ai.onnx.preview.training.Momentum",
                "alpha:float beta:float mode:string norm_coefficient:float", 1,
                Momentum),
  };
}

}  // namespace benday::onnx_ops
