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

absl::Status AddPasses(Registry& registry, const std::vector<PassDef>& passes) {
  return registry.AddPlugin(passes[0].name, [&](Registry& r) {
    for (PassDef pass : passes) {
      pass.run = [](Program&, const PassContext&) { return false; };
      r.AddPass(pass);
    }
  });
}

std::string OrderOf(const Registry& registry) {
  const auto passes = registry.Passes("mine");
  if (!passes.ok()) return std::string(passes.status().message());
  std::string order;
  for (const PassDef* pass : *passes) order += pass->name;
  return order;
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

TEST(RegistryTest, OrdersPassesBySectionsAndConstraints) {
  Registry registry;
  ASSERT_TRUE(IsOk(AddPasses(
      registry,
      {{"a", Section::kPlan},
       {"b", Section::kLower, {kOtherPasses}},
       {"c", Section::kLower, {"e", "absent?"}},
       {.name = "d", .section = Section::kLower, .backend = "other"},
       {.name = "e", .section = Section::kLower, .backend = "mine"}})));
  EXPECT_EQ(OrderOf(registry), "ecba");
  ASSERT_TRUE(
      IsOk(AddPasses(registry, {{"z", Section::kLower, {}, {kOtherPasses}},
                                {"y", Section::kLower, {"e"}, {"c"}},
                                {"x", Section::kLower, {"b"}}})));
  EXPECT_EQ(OrderOf(registry), "zeycbxa");
}

TEST(RegistryTest, RefusesAPluginThatLeavesThePassesWithoutAnOrder) {
  Registry registry;
  ASSERT_TRUE(IsOk(AddPasses(
      registry, {{"a", Section::kLower}, {"b", Section::kLower, {"a"}}})));
  EXPECT_TRUE(
      FailsWith(AddPasses(registry, {{"c", Section::kLower, {"b"}, {"a"}}}),
                "cycle: 'a' must follow 'c' must follow 'b' must follow 'a'"));
  EXPECT_TRUE(FailsWith(AddPasses(registry, {{"c", Section::kPlan, {}, {"a"}}}),
                        "'c' cannot precede 'a'"));
  EXPECT_EQ(OrderOf(registry), "ab");
}

TEST(RegistryTest, APassThatIsNamedMustComeBeforeAnythingIsCompiled) {
  Registry registry;
  ASSERT_TRUE(IsOk(AddPasses(registry, {{"a", Section::kLower, {"b"}}})));
  EXPECT_TRUE(
      FailsWith(registry.Passes("mine"), "'b', which no plugin defines"));
  ASSERT_TRUE(IsOk(AddPasses(registry, {{"b", Section::kLower}})));
  EXPECT_EQ(OrderOf(registry), "ba");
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
