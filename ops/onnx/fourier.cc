// Fourier transforms, as matrix products.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "ops/onnx/rule.h"

namespace benday::onnx_ops {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// Longer transforms are split into shorter ones.
constexpr int64_t kMaxDirectLength = 1024;

struct Fourier {
  int64_t length;
  bool inverse;
  bool onesided;
};

// 0, 1, ..., size - 1 as f64, along one axis.
Value Count(OpBuilder b, int64_t size, int64_t axis, int rank) {
  return Along(b, b.Cast(b.Iota(size), DType::kF64), axis, rank);
}

// The cosine of a number of turns, which is exactly zero at odd quarters.
Value Cosine(OpBuilder b, Value turns, DType dtype) {
  Value cosine = b.Cos(b.Mul(turns, kTurn));
  return b.Cast(b.Select(b.Less(b.Abs(cosine), 1e-12), 0, cosine), dtype);
}

// The first `bins` frequencies of x: [rows, samples, 1 or 2], unscaled, by one
// product with a table [sample, part, bin, part]. An imaginary part is a
// quarter turn ahead on the way in, and is read a quarter turn behind on the
// way out.
Value ByTable(OpBuilder b, Value x, int64_t length, int64_t bins,
              bool inverse) {
  if (!RequireExtent(b, x.dim(1) * bins, 0,
                     "samples times frequencies, for a prime length,")) {
    return {};
  }
  const auto period = static_cast<double>(length);
  Value steps = b.Mul(Count(b, x.dim(1), 0, 4), Count(b, bins, 2, 4));
  Value turns = b.Div(b.Rem(steps, period), inverse ? period : -period);
  Value quarters = b.Sub(Count(b, x.dim(2), 1, 4), Count(b, 2, 3, 4));
  Value table = Cosine(b, b.Add(turns, b.Div(quarters, 4)), x.dtype());
  return b.Reshape(b.MatMul(ToMatrix(b, x, 1), ToMatrix(b, table, 2)),
                   {x.dim(0), bins, 2});
}

// As ByTable(). A long signal is folded into a matrix, whose columns and then
// rows are transformed, with a rotation in between (Cooley and Tukey).
Value Spectrum(OpBuilder b, Value x, int64_t length, int64_t bins,
               bool inverse) {
  auto height = static_cast<int64_t>(std::sqrt(length));
  while (length % height != 0) --height;
  if (length <= kMaxDirectLength || height == 1) {
    return ByTable(b, x, length, bins, inverse);
  }
  const int64_t rows = x.dim(0);
  const int64_t width = length / height;
  // From [rows, size, others, parts] to [rows, others, size, 2].
  const auto columns = [&](Value y, int64_t size, int64_t others) {
    y = b.Reshape(b.MoveAxis(y, 1, 2), {rows * others, size, y.dim(3)});
    return b.Reshape(Spectrum(b, y, size, size, inverse),
                     {rows, others, size, 2});
  };
  x = b.Unslice(x, {0, 0, 0}, WithDim(x.shape(), 1, length));
  Value y =
      columns(b.Reshape(x, {rows, height, width, x.dim(2)}), height, width);
  Value turns = b.Div(b.Mul(Count(b, width, 0, 3), Count(b, height, 1, 3)),
                      static_cast<double>(inverse ? length : -length));
  Value quarters = FloatVector(b, {0.25, -0.25}, DType::kF64);
  Value kept = b.Mul(y, Cosine(b, turns, y.dtype()));
  Value crossed =
      b.Mul(Flip(b, y, 3), Cosine(b, b.Add(turns, quarters), y.dtype()));
  y = b.MoveAxis(columns(b.Add(kept, crossed), width, height), 1, 2);
  return b.SliceAxis(b.Reshape(y, {rows, length, 2}), 1, 0, bins);
}

// Transforms x: [.., samples, 1 or 2]. Samples past the length are dropped, and
// missing ones are zero.
Value Transform(OpBuilder b, Value x, const Fourier& fourier) {
  const auto [length, inverse, onesided] = fourier;
  const int64_t parts = x.dim(-1);
  const bool to_real = inverse && onesided;
  if (!RequireFloat(b, x, "the signal") ||
      !RequireExtent(b, length, 1, "the length of the transform") ||
      !Require(b, parts == 2 || (parts == 1 && !to_real),
               "the last axis must hold a real and an imaginary part, or for "
               "a real signal one value, not ",
               parts)) {
    return {};
  }
  const int64_t half = (length / 2) + 1;
  const int64_t samples = std::min(x.dim(-2), to_real ? half : length);
  const int64_t bins = onesided && !inverse ? half : length;
  const auto period = static_cast<double>(length);
  const int axis = x.rank() - 2;
  const Shape batch = Dims(x, 0, axis);
  Value y = b.Reshape(b.Widen(b.SliceAxis(x, axis, 0, samples)),
                      {ElementCount(batch), samples, parts});
  if (to_real) {  // The other frequencies stand for their mirror images too.
    Value unpaired =
        b.Equal(b.Rem(b.Mul(Count(b, samples, 0, 2), 2), period), 0);
    y = b.Select(unpaired, y, b.Mul(y, 2));
  }
  y = Spectrum(b, y, length, bins, inverse);
  if (to_real) y = b.SliceAxis(y, 2, 0, 1);
  if (inverse) y = b.Div(y, period);
  return b.Cast(b.Reshape(y, Join({batch, Dims(y, 1)})), x.dtype());
}

Value DFT(OpBuilder b, const Node& node) {
  Value x = node.input();
  const int64_t axis =
      InputOr(b, node, 2, "axis")
          ? Axis(b, KnownInt(b, node.input(2), "the axis"), x.rank())
          : AxisOf(b, node, Opset(node) < 20 ? 1 : -2);
  Require(b, axis < x.rank() - 1, "the last axis is not one of the signal's");
  Fourier fourier = {x.dim(axis), node.attrs().GetBool("inverse"),
                     node.attrs().GetBool("onesided")};
  if (node.input(1)) {
    fourier.length = KnownInt(b, node.input(1), "dft_length");
  } else if (fourier.inverse && fourier.onesided) {
    fourier.length = 2 * (fourier.length - 1);
  }
  const int64_t inner = x.rank() - 2;
  return b.MoveAxis(Transform(b, b.MoveAxis(x, axis, inner), fourier), inner,
                    axis);
}

Value STFT(OpBuilder b, const Node& node) {
  Value signal = node.input();
  Value window = node.input(2);
  // PyTorch leaves out the last axis of a real signal.
  if (signal.rank() == 2) {
    signal = b.Reshape(signal, Join({signal.shape(), {1}}));
  }
  const int64_t step = KnownInt(b, node.input(1), "frame_step");
  int64_t length = window ? window.size() : signal.dim(1);
  if (node.input(3)) length = KnownInt(b, node.input(3), "frame_length");
  if (!RequireRank(b, signal, 3, 3, "the signal") ||
      !RequireExtent(b, step, 1, "frame_step") ||
      !RequireShape(b, window, {length}, "the window") ||
      !Require(b, length >= 1 && length <= signal.dim(1), "a frame of ", length,
               " samples does not fit a signal of ", signal.dim(1))) {
    return {};
  }
  Value starts =
      b.Mul(b.Iota(((signal.dim(1) - length) / step) + 1), b.IntScalar(step));
  Value frames =
      b.Gather(signal, b.Add(Along(b, starts, 0, 2), b.Iota(length)), 1);
  if (window) frames = b.Mul(frames, Along(b, window, 0, 2));
  return Transform(b, frames,
                   {length, false, node.attrs().GetBool("onesided", true)});
}

}  // namespace

OnnxOps FourierOps() {
  return {
      {"DFT", {1, 3}, "axis:int? inverse:int? onesided:int?", DFT},
      {"STFT", {2, 4}, "onesided:int?", STFT},
  };
}

}  // namespace benday::onnx_ops
