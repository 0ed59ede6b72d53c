// Each op here squares its input, and all but two have one fault.

#include "core/testing/op_check.h"

#include <cstdint>
#include <functional>
#include <string>

#include "core/testing/testing.h"
#include "ops/op_builder.h"
#include "ops/type_rules.h"

namespace benday {
namespace {

struct Square {
  double slope = 2;
  bool decomposes = true;
  std::string backend = "cpu";
  std::function<void(const float& x, float& y)> element =
      [](const float& x, float& y) { y = x * x; };
  std::function<bool(const Node&)> supports = [](const Node& node) {
    return node.input().dtype() == DType::kF32;
  };
};

void AddSquare(Registry& registry, const std::string& key,
               const Square& square) {
  OpDef def = {.key = key,
               .infer = [](const Node& n) { return Types{n.input().type()}; },
               .gradient =
                   [=](OpBuilder b, const Node& n, const Cotangents& c) {
                     return b.Mul(b.Mul(n.input(), square.slope), c.dy[0]);
                   },
               .may_overwrite = OverwritesFirstInput};
  if (square.decomposes) {
    def.decompose = [](OpBuilder b, const Node& n) {
      return b.Square(n.input());
    };
  }
  registry.AddOp(def);
  const auto prepare = [=](const Node& node, const KernelContext&) {
    return Kernel{[=, size = node.input().size()](const KernelArgs& args) {
      for (int64_t i = 0; i < size; ++i) {
        square.element(args.in<float>()[i], args.out<float>()[i]);
      }
      return absl::OkStatus();
    }};
  };
  registry.AddKernel({square.backend, key, prepare, square.supports});
}

// Empty if the op passes.
std::string Complaint(const Square& square) {
  static int count = 0;
  const std::string key = absl::StrCat("square", ++count);
  EXPECT_TRUE(IsOk(TestRegistry().AddPlugin(
      key, [&](Registry& registry) { AddSquare(registry, key, square); })));
  const testing::AssertionResult result = OpIsConsistent(key, {{2, 5}});
  return result ? "" : result.message();
}

void ExpectComplaint(const Square& square, const std::string& part) {
  const std::string complaint = Complaint(square);
  EXPECT_NE(complaint.find(part), std::string::npos) << complaint;
}

TEST(OpCheckTest, PassesSoundOps) {
  EXPECT_EQ(Complaint({}), "");
  EXPECT_EQ(Complaint({.decomposes = false}), "");
  EXPECT_TRUE(OpIsConsistent("softmax", {{3, 5}}));
  EXPECT_TRUE(OpIsConsistent(
      "gather", {{3, 2}, Tensor::Of<int64_t>({2}, {2, 0})}, {{"axis", 0}}));
  EXPECT_TRUE(OpIsConsistent("less", {{3}, {}}, {}, {.differentiable = false}));
}

TEST(OpCheckTest, FindsAWrongGradient) {
  ExpectComplaint({.slope = 2.01}, "the gradient by input 0");
  ExpectComplaint({.slope = 3, .decomposes = false}, "the gradient by input 0");
}

TEST(OpCheckTest, FindsAWrongKernel) {
  const auto cube = [](const float& x, float& y) { y = x * x * x; };
  ExpectComplaint({.element = cube}, "on cpu in f32: output 0");
  ExpectComplaint({.backend = "reference", .element = cube},
                  "on reference in f32: output 0");
  ExpectComplaint({.supports = nullptr}, "on cpu in f64: output 0");
}

TEST(OpCheckTest, FindsAKernelThatCannotWorkInPlace) {
  const auto clears_first = [](const float& x, float& y) {
    y = 0;
    y += x * x;
  };
  ExpectComplaint({.element = clears_first}, "in place on cpu in f32");
}

TEST(OpCheckTest, RefusesToPassWithoutTesting) {
  ExpectComplaint({.supports = [](const Node&) { return false; }},
                  "does not support these inputs");
  ExpectComplaint({.backend = "absent"}, "add that backend");
  ExpectComplaint({.decomposes = false, .backend = "absent"}, "no backend");
  EXPECT_FALSE(OpIsConsistent("absent", {{1}}));
  EXPECT_FALSE(OpIsConsistent("add", {{2}, {3}}));
  EXPECT_FALSE(OpIsConsistent("log", {{9}}));
  EXPECT_TRUE(OpIsConsistent("log", {{9}}, {}, {.low = 0.5, .high = 2}));
}

}  // namespace
}  // namespace benday
