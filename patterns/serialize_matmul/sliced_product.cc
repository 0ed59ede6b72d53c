#include "patterns/serialize_matmul/sliced_product.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "patterns/cut.h"
#include "patterns/matchers.h"
#include "patterns/serialize_matmul/vocabulary.h"
#include "patterns/strategy/notes.h"

namespace benday {
namespace {

constexpr const char* kTransposeFlags[] = {"transpose_a", "transpose_b"};

// One of the three sizes of a product.
struct Dimension {
  std::string_view cut;
  std::string_view mode;  // As kSliceModeNote names it.
  std::string_view description;

  // Its place in each operand, from the end and after any transposition, or 0.
  int64_t axes[2];

  // What it is to the products that give the gradients of the operands.
  const char* cut_of_left_gradient;
  const char* cut_of_right_gradient;
};

constexpr Dimension kDimensions[] = {
    {"m", "input_channels", "input channels", {-2, 0}, "m", "k"},
    {"k", "reducing_dim", "reducing dimension", {-1, -2}, "n", "m"},
    {"n", "output_channels", "output channels", {0, -1}, "k", "n"}};

const Dimension* Find(std::string_view Dimension::* field,
                      std::string_view name) {
  const Dimension* found = std::ranges::find(kDimensions, name, field);
  return found != std::end(kDimensions) ? found : nullptr;
}

const Dimension* DimensionOf(const Node& product) {
  return Find(&Dimension::cut, product.attrs().GetString("cut"));
}

bool IsTransposed(const Node& product, int side) {
  return product.attrs().GetBool(kTransposeFlags[side]);
}

// Where an operand stores what is at `axis` (-1 or -2) once it is transposed.
int64_t StoredAxis(const Node& product, int side, int64_t axis) {
  return product.input(side).rank() +
         (IsTransposed(product, side) ? -3 - axis : axis);
}

int64_t Extent(const Node& product, int side, int64_t axis) {
  return product.input(side).dim(StoredAxis(product, side, axis));
}

absl::Status CheckSlices(const Node& product, const Dimension& dimension,
                         int64_t slices) {
  constexpr int64_t kMaxSlices = 1 << 12;  // Each becomes several nodes.
  if (slices > kMaxSlices) {
    return Invalid("a product can have ", kMaxSlices, " slices at most, not ",
                   slices);
  }
  const int side = dimension.axes[0] != 0 ? 0 : 1;
  const int64_t extent = Extent(product, side, dimension.axes[side]);
  if (slices > 0 && extent % slices == 0) return absl::OkStatus();
  return Invalid("cannot cut the ", dimension.description, " (", extent,
                 ") into ", slices, " equal slices");
}

absl::StatusOr<Types> Infer(const Node& node) {
  const Value x = node.input(0);
  const Value w = node.input(1);
  if (x.rank() < 2 || w.rank() < 2) return Invalid("it needs matrices");
  std::optional<Shape> shape =
      BroadcastShapes({x.shape().begin(), x.shape().end() - 2},
                      {w.shape().begin(), w.shape().end() - 2});
  if (!shape || Extent(node, 0, -1) != Extent(node, 1, -2) ||
      x.dtype() != w.dtype()) {
    return Invalid("cannot multiply ", x.type().ToString(), " by ",
                   w.type().ToString());
  }
  const Dimension* dimension = DimensionOf(node);
  if (dimension == nullptr) return Invalid("cut must be m, k or n");
  ABSL_RETURN_IF_ERROR(
      CheckSlices(node, *dimension, node.attrs().GetInt("slices")));
  shape->push_back(Extent(node, 0, -2));
  shape->push_back(Extent(node, 1, -1));
  return Types{{x.dtype(), *shape}};
}

Value Expand(OpBuilder b, const Node& node) {
  const std::optional<int64_t> axis = JoinedAxis(node);
  Values parts;
  for (int64_t i = 0; i < node.attrs().GetInt("slices"); ++i) {
    const Value part = EmitProductSlice(b, node, i);
    if (axis || parts.empty()) {
      parts.push_back(part);
    } else {
      // The mark keeps a backend from fusing all additions into the last.
      parts[0] = b.Add(i > 1 ? b.Emit(op::kMark, parts[0]) : parts[0], part);
    }
  }
  return axis ? b.Concat(parts, *axis)
              : b.Cast(parts[0], node.output().dtype());
}

// The matrix of all rows of x.
Value Rows(OpBuilder b, Value x) {
  const Shape leading(x.shape().begin(), x.shape().end() - 1);
  return b.Reshape(x, {ElementCount(leading), x.dim(-1)});
}

Values Gradient(OpBuilder b, const Node& node, const Cotangents& c) {
  const Dimension& dimension = *DimensionOf(node);
  const Value x = node.input(0);
  const Value w = node.input(1);
  const Value dy = c.dy[0];
  const bool tx = IsTransposed(node, 0);
  const bool tw = IsTransposed(node, 1);
  const auto attrs = [&](const char* cut, bool transpose_a, bool transpose_b) {
    return Attributes{{"cut", cut},
                      {"slices", node.attrs().GetInt("slices")},
                      {"wide", node.attrs().GetInt("wide")},
                      {"transpose_a", int64_t{transpose_a}},
                      {"transpose_b", int64_t{transpose_b}}};
  };
  // With a shared matrix, one product also sums over the batch.
  const bool shared = w.rank() == 2 && !tx;
  Value dw = b.Emit(op::kSlicedMatMul,
                    {shared ? Rows(b, x) : x, shared ? Rows(b, dy) : dy},
                    attrs(dimension.cut_of_right_gradient, !tx, false)
                        .Set("right_gradient", 1));
  if (tw) dw = b.Transpose(dw, SwapLastTwo(dw.rank()));
  Value dx = b.Emit(op::kSlicedMatMul, {dy, w},
                    attrs(dimension.cut_of_left_gradient, false, !tw));
  if (tx) dx = b.Transpose(dx, SwapLastTwo(dx.rank()));
  return {dx, dw};
}

}  // namespace

OpDef SlicedMatMulOp() {
  return {.key = std::string(op::kSlicedMatMul),
          .inputs = {2},
          .attributes =
              "cut:string slices:int transpose_a:int? transpose_b:int? "
              "wide:int? right_gradient:int?",
          .infer = Infer,
          .decompose = Expand,
          .gradient = Gradient};
}

std::optional<int64_t> JoinedAxis(const Node& product) {
  const auto [left, right] = DimensionOf(product)->axes;
  if (left != 0 && right != 0) return std::nullopt;
  return product.output().rank() + left + right;
}

Value EmitProductSlice(OpBuilder b, const Node& product, int64_t index) {
  // The note keeps the simplifier from sharing slices between products.
  const int64_t count = product.attrs().GetInt("slices");
  Origin origin = product.origin();
  origin.notes.Set(kSliceCountNote, count);
  b.builder().set_origin(std::move(origin));
  Values operands = product.inputs();
  for (const int side : {0, 1}) {
    const int64_t axis = DimensionOf(product)->axes[side];
    if (axis == 0) continue;
    operands[side] = SliceOf(b, operands[side], StoredAxis(product, side, axis),
                             {index, count});
  }
  if (product.attrs().GetBool("wide") && !JoinedAxis(product)) {
    for (Value& operand : operands) operand = b.Widen(operand);
  }
  return b.MatMul(operands[0], operands[1], IsTransposed(product, 0),
                  IsTransposed(product, 1));
}

Value SliceAsNoted(OpBuilder b, const Node& matmul) {
  const Attributes& notes = matmul.origin().notes;
  const std::string mode = notes.GetString(kSliceModeNote, "none");
  const int64_t slices = notes.GetInt(kSliceCountNote);
  if (mode == "none") return {};
  const Dimension* dimension = Find(&Dimension::mode, mode);
  if (dimension == nullptr) {
    return b.Fail("a product can be cut along input_channels, reducing_dim or ",
                  "output_channels, not '", mode, "'");
  }
  if (slices == 0 || slices == 1) return {};
  if (const absl::Status status = CheckSlices(matmul, *dimension, slices);
      !status.ok()) {
    return b.builder().FailWith(status);
  }
  Attributes attrs = matmul.attrs();
  attrs.Set("cut", std::string(dimension->cut)).Set("slices", slices);
  if (notes.GetBool(kSlicePrecisionNote) &&
      !absl::EqualsIgnoreCase(notes.GetString(kPartialsNote), "half")) {
    attrs.Set("wide", 1);
  }
  // A transposed weight is sliced where it is, and never copied whole.
  Values operands = matmul.inputs();
  for (const int side : {0, 1}) {
    const Node* transpose = matmul.ProducerOf(side, op::kTranspose);
    if (transpose == nullptr || transpose->attrs().GetInts("perm") !=
                                    SwapLastTwo(operands[side].rank())) {
      continue;
    }
    operands[side] = transpose->input();
    attrs.Set(kTransposeFlags[side], int64_t{!IsTransposed(matmul, side)});
  }
  return b.Emit(op::kSlicedMatMul, operands, attrs);
}

}  // namespace benday
