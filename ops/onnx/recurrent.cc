// RNN, GRU and LSTM. The inputs of all steps are projected by one product, and
// only the recurrence runs in a loop.

#include <algorithm>
#include <array>
#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "ops/onnx/rule.h"

namespace benday::onnx_ops {
namespace {

// The inputs that the three ops share, and those that only LSTM has.
enum Input : uint8_t { kX, kW, kR, kB, kLengths, kInitialH, kInitialC, kP };

struct Activation {
  std::string_view name;
  int parameter_count;  // Of alpha and beta, in that order.
  Attributes parameters;
};

// Each activation takes the next alpha and beta, if it has a use for them.
std::vector<Activation> ActivationsOf(OpBuilder b, const Node& node,
                                      const std::vector<std::string>& names) {
  const std::array<Activation, 11> known = {{{"Relu", 0},
                                             {"Tanh", 0},
                                             {"Sigmoid", 0},
                                             {"Softsign", 0},
                                             {"Softplus", 0},
                                             {"LeakyRelu", 1},
                                             {"ThresholdedRelu", 1},
                                             {"Elu", 1},
                                             {"HardSigmoid", 2},
                                             {"Affine", 2},
                                             {"ScaledTanh", 2}}};
  std::array<std::vector<double>, 2> pending = {
      node.attrs().GetFloats("activation_alpha"),
      node.attrs().GetFloats("activation_beta")};
  std::vector<Activation> activations;
  for (const std::string& name : names) {
    const auto* found = std::ranges::find_if(known, [&](const Activation& one) {
      return absl::EqualsIgnoreCase(one.name, name);
    });
    if (!Require(b, found != known.end(), "unknown activation '", name, "'")) {
      return {};
    }
    Activation& activation = activations.emplace_back(*found);
    for (int i = 0; i < found->parameter_count; ++i) {
      if (pending[i].empty()) continue;
      activation.parameters.Set(i == 0 ? "alpha" : "beta", pending[i].front());
      pending[i].erase(pending[i].begin());
    }
  }
  return activations;
}

Value Activate(OpBuilder b, const Activation& activation, Value x) {
  const double alpha = activation.parameters.GetFloat("alpha", 1);
  if (activation.name == "Affine") {
    return b.Add(b.Mul(x, alpha), activation.parameters.GetFloat("beta"));
  }
  if (activation.name == "ScaledTanh") {
    const double beta = activation.parameters.GetFloat("beta", 1);
    return b.Mul(b.Tanh(b.Mul(x, beta)), alpha);
  }
  return b.Emit(absl::StrCat("onnx.", activation.name), {x},
                activation.parameters);
}

// What one direction of a node knows at every step.
struct Cell {
  const Node& node;
  int64_t hidden;
  const Activation* activations;
  Value recurrence;   // [gates * hidden, hidden], of the gates that read h.
  Value after_reset;  // The candidate's rows, if it reads h after the reset.
  Value late_bias;    // The recurrent bias, if it is not among the inputs' own.
  Value peepholes;

  // `count` gates from `first` on, along the last axis.
  Value Gates(OpBuilder b, Value x, int64_t first, int64_t count = 1) const {
    return b.SliceAxis(x, x.rank() - 1, first * hidden, count * hidden);
  }

  Value Recurrent(OpBuilder b, Value h) const {
    return b.MatMul(h, recurrence, false, true);
  }

  Value Fire(OpBuilder b, int activation, Value x) const {
    if (node.attrs().Has("clip")) {
      const double limit = node.attrs().GetFloat("clip");
      x = Clamp(b, x, -limit, limit);
    }
    return Activate(b, activations[activation], x);
  }
};

// A step takes the projected input and the state, whose first part is h.

Values RnnStep(OpBuilder b, const Cell& cell, Value x, const Values& state) {
  return cell.Fire(b, 0, b.Add(x, cell.Recurrent(b, state[0])));
}

// The gates are update, reset and candidate.
Values GruStep(OpBuilder b, const Cell& cell, Value x, const Values& state) {
  Value h = state[0];
  Value recurrent = cell.Recurrent(b, h);
  if (cell.late_bias) recurrent = b.Add(recurrent, cell.late_bias);
  Value inputs = cell.Gates(b, x, 0, 2);
  Value gates = cell.Fire(b, 0, b.Add(inputs, cell.Gates(b, recurrent, 0, 2)));
  Value reset = cell.Gates(b, gates, 1);
  Value memory = cell.after_reset
                     ? b.MatMul(b.Mul(reset, h), cell.after_reset, false, true)
                     : b.Mul(reset, cell.Gates(b, recurrent, 2));
  Value candidate = cell.Fire(b, 1, b.Add(cell.Gates(b, x, 2), memory));
  Value update = cell.Gates(b, gates, 0);
  return b.Add(candidate, b.Mul(update, b.Sub(h, candidate)));
}

// The gates are input, output, forget and candidate.
Values LstmStep(OpBuilder b, const Cell& cell, Value x, const Values& state) {
  Value sums = b.Add(x, cell.Recurrent(b, state[0]));
  const auto gate = [&](int64_t index, Value seen) {
    Value sum = cell.Gates(b, sums, index);
    if (cell.peepholes) {
      sum = b.Add(sum, b.Mul(cell.Gates(b, cell.peepholes, index), seen));
    }
    return cell.Fire(b, 0, sum);
  };
  Value input = gate(0, state[1]);
  Value forget = cell.node.attrs().GetBool("input_forget") ? b.Sub(1, input)
                                                           : gate(2, state[1]);
  Value added = b.Mul(input, cell.Fire(b, 1, cell.Gates(b, sums, 3)));
  Value c = b.Add(b.Mul(forget, state[1]), added);
  Value output = gate(1, c);
  return {b.Mul(output, Activate(b, cell.activations[2], c)), c};
}

struct Kind {
  int64_t gates;
  int states;
  std::vector<std::string> activations;  // The defaults, for one direction.
  Values (*step)(OpBuilder, const Cell&, Value, const Values&);
};

// The node's inputs in at least f32, with time or direction as the first axis.
Values CheckedInputs(OpBuilder b, const Node& node, const Kind& kind,
                     int64_t directions) {
  Values inputs = node.inputs();
  inputs.resize(kP + 1);
  for (Value& input : inputs) input = b.Widen(input);
  if (node.attrs().GetBool("layout")) {
    for (const Input i : {kX, kInitialH, kInitialC}) {
      if (inputs[i]) inputs[i] = b.MoveAxis(inputs[i], 1, 0);
    }
  }
  Value x = inputs[kX];
  const int64_t hidden = node.attrs().GetInt("hidden_size", inputs[kR].dim(2));
  if (!RequireFloat(b, x, "X") || !RequireRank(b, x, 3, 3, "X") ||
      !RequireExtent(b, hidden, 1, "hidden_size")) {
    return {};
  }
  const int64_t width = kind.gates * hidden;
  const Shape state = {directions, x.dim(1), hidden};
  RequireShape(b, inputs[kW], {directions, width, x.dim(2)}, "W");
  RequireShape(b, inputs[kR], {directions, width, hidden}, "R");
  RequireShape(b, inputs[kB], {directions, 2 * width}, "B");
  RequireShape(b, inputs[kLengths], {x.dim(1)}, "sequence_lens");
  RequireShape(b, inputs[kP], {directions, 3 * hidden}, "P");
  for (const Input i : {kInitialH, kInitialC}) {
    RequireShape(b, inputs[i], state, "the initial state");
    if (!inputs[i]) inputs[i] = b.Full({x.dtype(), state}, 0);
  }
  if (inputs[kLengths]) {
    inputs[kLengths] = Along(
        b, CheckRange(b, inputs[kLengths], 0, x.dim(0) + 1, "sequence length"),
        0, 2);
  }
  return inputs;
}

// Returns the last state, and then the h of every step. Past the end of its
// sequence, an item keeps its state and gives zeros.
Values RunDirection(OpBuilder b, const Node& node, const Kind& kind,
                    const Values& inputs, const Activation* activations,
                    int64_t direction, bool backwards) {
  const auto own = [&](int input) {
    if (!inputs[input]) return Value();
    return DropAxes(b, b.SliceAxis(inputs[input], 0, direction, 1), {0});
  };
  Cell cell = {node, inputs[kR].dim(2), activations, own(kR), {}, {}, own(kP)};
  if (kind.step == GruStep && !node.attrs().GetBool("linear_before_reset")) {
    // Within the loop, each turn would copy them.
    cell.after_reset =
        b.SliceAxis(cell.recurrence, 0, 2 * cell.hidden, cell.hidden);
    cell.recurrence = b.SliceAxis(cell.recurrence, 0, 0, 2 * cell.hidden);
  }
  Value projected = b.MatMul(inputs[kX], own(kW), false, true);
  if (Value both = own(kB)) {
    Value bias = cell.Gates(b, both, 0, kind.gates);
    Value second = cell.Gates(b, both, kind.gates, kind.gates);
    if (node.attrs().GetBool("linear_before_reset")) {
      cell.late_bias = second;
    } else {
      bias = b.Add(bias, second);
    }
    projected = b.Add(projected, bias);
  }
  Values initial;
  for (int i = 0; i < kind.states; ++i) initial.push_back(own(kInitialH + i));
  const int64_t steps = inputs[kX].dim(0);
  const auto step = [&](OpBuilder in, Value index, const Values& state) {
    Value time = backwards ? in.Sub(in.IntScalar(steps - 1), index) : index;
    Values next = kind.step(in, cell, in.Gather(projected, time, 0), state);
    next.push_back(next[0]);
    if (!inputs[kLengths]) return next;
    Value running = in.Less(time, inputs[kLengths]);
    for (int i = 0; i < kind.states; ++i) {
      next[i] = in.Select(running, next[i], state[i]);
    }
    next.back() = in.Select(running, next.back(), 0);
    return next;
  };
  Values results = Recur(b, steps, initial, step);
  if (backwards && b.ok()) results.back() = Flip(b, results.back(), 0);
  return results;
}

Values Recurrence(OpBuilder b, const Node& node, const Kind& kind) {
  const std::string order =
      Choice(b, node, "direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = order == "bidirectional" ? 2 : 1;
  const int64_t each = std::ssize(kind.activations);
  std::vector<std::string> names = node.attrs().GetStrings("activations");
  if (names.empty()) {
    for (int64_t i = 0; i < directions * each; ++i) {
      names.push_back(kind.activations[i % each]);
    }
  }
  const std::vector<Activation> activations = ActivationsOf(b, node, names);
  const Values inputs = CheckedInputs(b, node, kind, directions);
  if (!Require(b, std::ssize(names) >= directions * each, "needs ",
               directions * each, " activations, not ", names.size())) {
    return {};
  }
  std::vector<Values> runs;
  for (int64_t i = 0; i < directions; ++i) {
    runs.push_back(RunDirection(b, node, kind, inputs, &activations[i * each],
                                i, i == 1 || order == "reverse"));
  }
  // The direction's axis goes before the batch's, unless that must come first.
  const auto join = [&](int result) {
    Values parts;
    for (const Values& run : runs) {
      Value part = run.Get(result);
      const int batch = part.rank() - 2;
      parts.push_back(b.Reshape(
          part, Join({Dims(part, 0, batch), {1}, Dims(part, batch)})));
    }
    Value y = b.Concat(parts, parts[0].rank() - 3);
    if (node.attrs().GetBool("layout")) y = b.MoveAxis(y, y.rank() - 2, 0);
    return b.Cast(y, node.input().dtype());
  };
  Values outputs = join(kind.states);
  for (int i = 0; i < kind.states; ++i) outputs.push_back(join(i));
  return outputs;
}

Values RNN(OpBuilder b, const Node& node) {
  return Recurrence(b, node, {1, 1, {"Tanh"}, RnnStep});
}

Values GRU(OpBuilder b, const Node& node) {
  return Recurrence(b, node, {3, 1, {"Sigmoid", "Tanh"}, GruStep});
}

Values LSTM(OpBuilder b, const Node& node) {
  return Recurrence(b, node, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, LstmStep});
}

}  // namespace

OnnxOps RecurrentOps() {
  // `output_sequence` only says whether the first output may be left out.
  const std::string shared =
      "activation_alpha:floats? activation_beta:floats? activations:strings? "
      "clip:float? direction:string? hidden_size:int? layout:int? "
      "output_sequence:int?";
  return {
      {"GRU", {3, 6}, shared + " linear_before_reset:int?", GRU},
      {"LSTM", {3, 8}, shared + " input_forget:int?", LSTM},
      {"RNN", {3, 6}, shared, RNN},
  };
}

}  // namespace benday::onnx_ops
