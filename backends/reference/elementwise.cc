// Kernels in which each output element depends only on its own position.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <string_view>
#include <type_traits>
#include <vector>

#include "backends/host/random.h"
#include "backends/host/strided.h"
#include "backends/reference/kernels.h"
#include "backends/reference/wide.h"
#include "core/base/dtype.h"
#include "core/base/status.h"
#include "ops/vocabulary.h"

namespace benday::reference {
namespace {

constexpr int kMaxOperands = 3;

template <typename T>
using Blocks = std::array<Block<T>, kMaxOperands>;

// Leaves its results in the first operand's block.
template <typename T>
using BlockFunction = void (*)(Blocks<T>&, int64_t count);

// A block is read in full before it is written, so outputs may be inputs.
template <typename T>
Kernel PrepareMap(const Node& node, BlockFunction<T> function) {
  struct Operand {
    DType dtype;
    host::Strided map;
  };
  const Value output = node.output();
  std::vector<Operand> operands;
  for (Value input : node.inputs()) {
    operands.push_back({input.dtype(), host::Strided::Broadcast(
                                           input.shape(), output.shape())});
  }
  return {[operands, function, dtype = output.dtype(),
           size = output.size()](const KernelArgs& args) {
    Blocks<T> blocks;
    for (int64_t first = 0; first < size; first += kBlockSize) {
      const int64_t count = std::min(kBlockSize, size - first);
      for (size_t i = 0; i < operands.size(); ++i) {
        LoadBlock(operands[i].dtype, args.inputs[i], operands[i].map, first,
                  count, blocks[i]);
      }
      function(blocks, count);
      Store(blocks[0].data(), dtype, args.outputs[0], first, count);
    }
    return absl::OkStatus();
  }};
}

template <typename T, typename Formula>
void Apply(Blocks<T>& x, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (std::is_invocable_v<Formula, T>) {
      x[0][i] = static_cast<T>(Formula()(x[0][i]));
    } else if constexpr (std::is_invocable_v<Formula, T, T>) {
      x[0][i] = static_cast<T>(Formula()(x[0][i], x[1][i]));
    } else {
      x[0][i] = static_cast<T>(Formula()(x[0][i], x[1][i], x[2][i]));
    }
  }
}

// For a formula on one wide type, which every operand is converted to.
template <typename T, typename Formula>
void AddOn(Registry& registry, std::string_view op, Formula /*formula*/) {
  AddKernel(registry, op, [](const Node& node) {
    return PrepareMap<T>(node, Apply<T, Formula>);
  });
}

// For a formula on the wide type of the last operand.
template <typename Formula>
void AddGeneric(Registry& registry, std::string_view op, Formula /*formula*/) {
  AddKernel(registry, op, [](const Node& node) {
    return VisitWide(node.inputs().back().dtype(), [&]<typename T>(T) {
      return PrepareMap<T>(node, Apply<T, Formula>);
    });
  });
}

template <typename T>
T Neg(T x) {
  if constexpr (std::is_integral_v<T>) return Sub(T{0}, x);
  return -x;
}

template <typename T>
T Abs(T x) {
  return std::signbit(x) ? Neg(x) : x;
}

template <typename T>
T Sign(T x) {
  if (std::isnan(x) || x == 0) return x;
  return std::signbit(x) ? Neg(T{1}) : T{1};
}

double Div(double x, double y) { return x / y; }
uint64_t Div(uint64_t x, uint64_t y) { return y == 0 ? 0 : x / y; }
int64_t Div(int64_t x, int64_t y) {
  if (y == -1) return Neg(x);
  return y == 0 ? 0 : x / y;
}

double Rem(double x, double y) { return std::fmod(x, y); }
uint64_t Rem(uint64_t x, uint64_t y) { return y == 0 ? 0 : x % y; }
int64_t Rem(int64_t x, int64_t y) { return y == 0 || y == -1 ? 0 : x % y; }

double Pow(double x, double y) { return std::pow(x, y); }
uint64_t Pow(uint64_t x, uint64_t y) {
  uint64_t power = 1;
  for (; y > 0; y /= 2, x *= x) {
    if (y % 2 == 1) power *= x;
  }
  return power;
}
int64_t Pow(int64_t x, int64_t y) {
  // Other bases give a fraction, or a division by zero.
  if (y < 0 && x != 1 && x != -1) return 0;
  return static_cast<int64_t>(
      Pow(static_cast<uint64_t>(x), static_cast<uint64_t>(y)));
}

double Sigmoid(double x) {
  const double small = std::exp(-std::abs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

Kernel PrepareNot(const Node& node) {
  const auto logical = [](uint64_t x) { return x == 0; };
  const auto bitwise = [](uint64_t x) { return ~x; };
  return PrepareMap<uint64_t>(node, node.input().dtype() == DType::kBool
                                        ? Apply<uint64_t, decltype(logical)>
                                        : Apply<uint64_t, decltype(bitwise)>);
}

// Goes through a block, because the output may be the input.
Kernel PrepareCast(const Node& node) {
  return {[from = node.input().dtype(), to = node.output().dtype(),
           size = node.output().size()](const KernelArgs& args) {
    Block<uint64_t> block;
    for (int64_t first = 0; first < size; first += kBlockSize) {
      const int64_t count = std::min(kBlockSize, size - first);
      CastElements(from, host::Advance(args.inputs[0], first * ByteWidth(from)),
                   to, block.data(), count);
      std::memcpy(host::Advance(args.outputs[0], first * ByteWidth(to)),
                  block.data(), count * ByteWidth(to));
    }
    return absl::OkStatus();
  }};
}

Kernel PrepareIota(const Node& node) {
  return {[size = node.output().size()](const KernelArgs& args) {
    std::iota(args.out<int64_t>(), args.out<int64_t>() + size, int64_t{0});
    return absl::OkStatus();
  }};
}

Kernel PrepareRandom(const Node& node) {
  return {[stream = node.attrs().GetInt("stream"),
           offset = node.attrs().GetInt("offset"),
           size = node.output().size()](const KernelArgs& args) {
    host::RandomStream(*args.in<int64_t>(), stream)
        .Fill(offset, size, args.out<float>());
    return absl::OkStatus();
  }};
}

void AddFloatKernels(Registry& r) {
  AddOn<double>(r, op::kExp, [](double x) { return std::exp(x); });
  AddOn<double>(r, op::kExpm1, [](double x) { return std::expm1(x); });
  AddOn<double>(r, op::kLog, [](double x) { return std::log(x); });
  AddOn<double>(r, op::kLog1p, [](double x) { return std::log1p(x); });
  AddOn<double>(r, op::kSqrt, [](double x) { return std::sqrt(x); });
  AddOn<double>(r, op::kTanh, [](double x) { return std::tanh(x); });
  AddOn<double>(r, op::kSigmoid, [](double x) { return Sigmoid(x); });
  AddOn<double>(r, op::kErf, [](double x) { return std::erf(x); });
  AddOn<double>(r, op::kSin, [](double x) { return std::sin(x); });
  AddOn<double>(r, op::kCos, [](double x) { return std::cos(x); });
  AddOn<double>(r, op::kFloor, [](double x) { return std::floor(x); });
  AddOn<double>(r, op::kRound, [](double x) { return std::nearbyint(x); });
  AddOn<double>(r, op::kAtan2,
                [](double y, double x) { return std::atan2(y, x); });
}

void AddBitKernels(Registry& r) {
  using Bits = uint64_t;
  AddKernel(r, op::kNot, PrepareNot);
  AddOn<Bits>(r, op::kAnd, [](Bits x, Bits y) { return x & y; });
  AddOn<Bits>(r, op::kOr, [](Bits x, Bits y) { return x | y; });
  AddOn<Bits>(r, op::kXor, [](Bits x, Bits y) { return x ^ y; });
  AddOn<Bits>(r, op::kShiftLeft,
              [](Bits x, Bits y) { return y < 64 ? x << y : 0; });
  AddOn<Bits>(r, op::kShiftRight,
              [](Bits x, Bits y) { return y < 64 ? x >> y : 0; });
}

void AddGenericKernels(Registry& r) {
  AddGeneric(r, op::kNeg, [](auto x) { return Neg(x); });
  AddGeneric(r, op::kAbs, [](auto x) { return Abs(x); });
  AddGeneric(r, op::kSign, [](auto x) { return Sign(x); });
  AddGeneric(r, op::kAdd, [](auto x, auto y) { return Add(x, y); });
  AddGeneric(r, op::kSub, [](auto x, auto y) { return Sub(x, y); });
  AddGeneric(r, op::kMul, [](auto x, auto y) { return Mul(x, y); });
  AddGeneric(r, op::kDiv, [](auto x, auto y) { return Div(x, y); });
  AddGeneric(r, op::kRem, [](auto x, auto y) { return Rem(x, y); });
  AddGeneric(r, op::kPow, [](auto x, auto y) { return Pow(x, y); });
  AddGeneric(r, op::kMax, [](auto x, auto y) { return Max(x, y); });
  AddGeneric(r, op::kMin, [](auto x, auto y) { return Min(x, y); });
  AddGeneric(r, op::kEqual, [](auto x, auto y) { return x == y; });
  AddGeneric(r, op::kLess, [](auto x, auto y) { return x < y; });
  AddGeneric(r, op::kLessEqual, [](auto x, auto y) { return x <= y; });
  AddGeneric(r, op::kSelect,
             [](auto is, auto x, auto y) { return is != 0 ? x : y; });
}

}  // namespace

void AddElementwiseKernels(Registry& registry) {
  AddFloatKernels(registry);
  AddBitKernels(registry);
  AddGenericKernels(registry);
  AddKernel(registry, op::kCast, PrepareCast);
  AddKernel(registry, op::kIota, PrepareIota);
  AddKernel(registry, op::kRandom, PrepareRandom);
}

}  // namespace benday::reference
