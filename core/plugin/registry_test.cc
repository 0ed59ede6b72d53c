#include "core/plugin/registry.h"

#include <string>
#include <vector>

#include "core/plugin/loader.h"
#include "core/testing/testing.h"

namespace benday {
namespace {

OpDef SomeOp(const std::string& key) {
  return {.key = key, .infer = [](const Node& node) -> absl::StatusOr<Types> {
            return Types{node.input().type()};
          }};
}

PassDef SomePass(const std::string& name, Stage stage, int order,
                 const std::string& backend = "") {
  return {name, stage, order,
          [](Program&, const PassContext&) { return false; }, backend};
}

TEST(RegistryTest, ADuplicateLeavesOutTheWholePlugin) {
  Registry registry;
  ASSERT_TRUE(IsOk(
      registry.AddPlugin("first", [](Registry& r) { r.AddOp(SomeOp("a")); })));
  const absl::Status status = registry.AddPlugin("second", [](Registry& r) {
    r.AddOp(SomeOp("b"));
    r.AddOp(SomeOp("a"));
  });
  EXPECT_TRUE(FailsWith(status, "the op 'a' is already defined by 'first'"));
  EXPECT_EQ(registry.FindOp("b"), nullptr);
  EXPECT_FALSE(registry.HasPlugin("second"));
}

TEST(RegistryTest, RefusesMalformedDefinitions) {
  Registry registry;
  EXPECT_TRUE(FailsWith(
      registry.AddPlugin("p", [](Registry& r) { r.AddOp({.key = "a"}); }),
      "neither shape inference nor a decomposition"));
  EXPECT_TRUE(FailsWith(
      registry.AddPlugin("p", [](Registry& r) { r.AddBackend({"b"}); }),
      "lacks a name or a function"));
  EXPECT_TRUE(FailsWith(
      registry.AddPlugin("p",
                         [](Registry& r) {
                           r.AddBackend({"a:b", [](const Registry&,
                                                   const BackendOptions&) {
                                           return Invalid("unused");
                                         }});
                         }),
      "has a colon in its name"));
  EXPECT_TRUE(registry.Entries().empty());
}

TEST(RegistryTest, OrdersPassesByStageThenOrderThenName) {
  Registry registry;
  ASSERT_TRUE(IsOk(registry.AddPlugin("p", [](Registry& r) {
    r.AddPass(SomePass("a", Stage::kPlan, -5));
    r.AddPass(SomePass("b", Stage::kLower, 1));
    r.AddPass(SomePass("d", Stage::kLower, 0, "mine"));
    r.AddPass(SomePass("c", Stage::kLower, 0));
    r.AddPass(SomePass("e", Stage::kLower, 0, "other"));
  })));
  std::string order;
  for (const PassDef* pass : registry.Passes("mine")) order += pass->name;
  EXPECT_EQ(order, "cdba");
}

TEST(LoaderTest, LoadsALibraryOnce) {
  Registry registry;
  EXPECT_TRUE(FailsWith(registry.GetOptimizer("sgd"), "no optimizer named"));
  for (int i = 0; i < 2; ++i) {
    ASSERT_TRUE(IsOk(LoadPlugin("optimizers/sgd/libbenday_sgd.so", registry)));
  }
  EXPECT_TRUE(IsOk(registry.GetOptimizer("sgd")));
  EXPECT_TRUE(FailsWith(registry.GetOptimizer("sdg"), "sgd"));
}

TEST(LoaderTest, RefusesWhatIsNoPlugin) {
  Registry registry;
  EXPECT_TRUE(FailsWith(LoadPlugin("absent.so", registry), "'absent.so'"));
  EXPECT_TRUE(FailsWith(LoadPlugin("core/libbenday.so", registry),
                        "has no BENDAY_PLUGIN"));
  EXPECT_TRUE(registry.Entries().empty());
}

}  // namespace
}  // namespace benday
