#include "backends/ipu_sim/model/estimate.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/substitute.h"
#include "core/testing/testing.h"

namespace benday::ipu_sim {
namespace {

using host::Report;

// Of the graph as it stands.
absl::StatusOr<Report> TryReport(std::string_view text,
                                 const EstimateOptions& options = {}) {
  const Registry& registry = TestRegistry();
  ABSL_ASSIGN_OR_RETURN(const BackendDef* def,
                        registry.GetBackend("reference"));
  ABSL_ASSIGN_OR_RETURN(const auto backend, def->create(registry, {}));
  ABSL_ASSIGN_OR_RETURN(const PassDef* plan, registry.GetPass("plan_buffers"));
  Program program = {Parse(text)};
  ABSL_RETURN_IF_ERROR(plan->run(program, {registry, *backend}).status());
  ABSL_ASSIGN_OR_RETURN(const host::Residence residence,
                        host::FindResidence(program));
  ABSL_ASSIGN_OR_RETURN(const Device device, FindDevice("mk2"));
  return Estimate(registry, program, residence, device, options);
}

Report ReportOf(std::string_view text, const EstimateOptions& options = {}) {
  const absl::StatusOr<Report> report = TryReport(text, options);
  EXPECT_TRUE(IsOk(report));
  return report.value_or(Report());
}

Report::Tiled TiledOf(const Report& report) {
  return report.tiled.value_or(Report::Tiled());
}

double Cycles(std::string_view text, const EstimateOptions& options = {}) {
  return TiledOf(ReportOf(text, options)).cycles;
}

constexpr char kProduct[] = R"(graph(a: f16[2048,2048], b: f16[2048,2048]) {
  y = matmul(a, b)
  return y })";

TEST(EstimateTest, RefusesBadOptions) {
  EXPECT_TRUE(FailsWith(FindDevice("mk3"), "mk1, mk2 and bow"));
  EXPECT_TRUE(FailsWith(TryReport(kProduct, {.memory_proportion = 1.5}),
                        "from 0 to 1"));
  EXPECT_TRUE(FailsWith(TryReport(kProduct, {.io_tiles = 1472}), "I/O tiles"));
}

TEST(EstimateTest, OptionsTradeTimeAndMemory) {
  const Report::Tiled usual = TiledOf(ReportOf(kProduct));
  const Report::Tiled tight =
      TiledOf(ReportOf(kProduct, {.memory_proportion = 0.05}));
  EXPECT_LT(tight.fullest_tile_bytes, usual.fullest_tile_bytes / 2);
  EXPECT_GT(tight.cycles, usual.cycles);
  EXPECT_LT(Cycles(kProduct, {.half_partials = true}), 0.8 * usual.cycles);
  EXPECT_EQ(Cycles(kProduct, {.half_convolution_partials = true}),
            usual.cycles);
  EXPECT_EQ(ReportOf(kProduct, {.memory_proportion = 0}).notes.size(), 1);
}

TEST(EstimateTest, APointwiseConvolutionIsAProduct) {
  EXPECT_EQ(Cycles(R"(graph(x: f16[4,256,14,14], w: f16[512,256,1,1]) {
    y = conv(x, w) groups=1 strides=[1,1] dilations=[1,1] pads_before=[0,0] pads_after=[0,0]
    return y })"),
            Cycles(R"(graph(x: f16[4,196,256], w: f16[256,512]) {
    y = matmul(x, w)
    return y })"));
}

TEST(EstimateTest, MoreRowsNeverCostFewerCycles) {
  for (const char* op : {"softmax(x)", "reduce_sum(x) axes=[1]"}) {
    double cycles = 0;
    for (const int rows : {1, 100, 1000, 1400, 1472, 3000}) {
      const double next = Cycles(absl::Substitute(
          "graph(x: f16[$0,256]) { y = $1 return y }", rows, op));
      EXPECT_GE(next, cycles) << op << rows;
      cycles = next;
    }
  }
}

TEST(EstimateTest, ACompositeIsCheaperThanItsParts) {
  const double whole = Cycles(R"(graph(x: f32[4096,512]) {
    y = softmax(x)
    return y })");
  EXPECT_GT(whole, Cycles("graph(x: f32[4096,512]) { y = exp(x) return y }"));
  EXPECT_LT(whole, Cycles(R"(graph(x: f32[4096,512]) {
    m = reduce_max(x) axes=[1]
    d = sub(x, m)
    e = exp(d)
    s = reduce_sum(e) axes=[1]
    y = div(e, s)
    return y })"));
}

TEST(EstimateTest, LongIntegersTakeFourBytes) {
  const auto peak = [](std::string_view type) {
    return ReportOf(absl::Substitute(
                        "graph(x: $0[1000000]) { y = neg(x) return y }", type))
        .devices.at(0)
        .peak_bytes;
  };
  EXPECT_EQ(peak("i64"), peak("i32"));
  EXPECT_NEAR(peak("i32") - peak("i16"), 4e6, 4e4);
}

TEST(EstimateTest, ExplainsAnOverflow) {
  const Report report = ReportOf(R"(
    graph(x: f32[4], variable table: f32[250000000]) {
      a = neg(x) {device=0}
      b = reduce_sum(table) axes=[0] {source="Total" device=1}
      return a, b })");
  EXPECT_FALSE(TiledOf(report).fits);
  const std::string text = ExplainOverflow(report, {});
  for (const char* part : {"on IPU 1", "reduce_sum of Total",
                           "table: f32[250000000]", "execution phases"}) {
    EXPECT_NE(text.find(part), std::string::npos) << part << " in " << text;
  }
  EXPECT_EQ(text.find("recomputation"), std::string::npos) << text;
}

TEST(EstimateTest, DevicesOverlapUnlessOneWaitsForTheOther) {
  const double one = Cycles("graph(x: f32[999999]) { y = exp(x) return y }");
  EXPECT_EQ(Cycles(R"(graph(x: f32[999999], z: f32[999999]) {
    a = exp(x) {device=0}
    b = exp(z) {device=1}
    return a, b })"),
            one);
  const double link = (633e-9 + (4e6 / 55e9)) * 1.33e9;
  EXPECT_NEAR(Cycles(R"(graph(x: f32[999999]) {
    a = exp(x) {device=0}
    b = copy(a) {device=1}
    c = exp(b) {device=1}
    return c })"),
              (2 * one) + link, 3);
}

TEST(EstimateTest, IoTilesHideALoad) {
  constexpr char kText[] = R"(
    graph(a: f16[2048,2048], variable w: f16[500000]@streaming) {
      v = load(w)
      y = matmul(a, a)
      z = neg(v)
      return y, z })";
  const double load = 1e6 / 5e9 * 1.33e9;
  EXPECT_EQ(ReportOf(kText).streaming_bytes, 1'000'000);
  EXPECT_NEAR(Cycles(kText) - Cycles(kText, {.io_tiles = 32}), load, load / 5);
}

TEST(EstimateTest, ARingSendsAllButOnePieceTwice) {
  const double sent = 2 * 0.75 * 4e7 / 55e9 * 1.33e9;
  EXPECT_NEAR(Cycles(R"(graph(x: f32[10000000]) {
    y = all_reduce(x) replicas=4
    return y })"),
              sent, sent / 20);
}

TEST(EstimateTest, ALongLoopIsAbridgedButCounted) {
  constexpr char kText[] = R"(graph(x: f32[4096]) {
    y = loop(x) count=$0 graph(i: i64[], p: f32[4096]) {
      q = exp(p)
      return q into p }
    return y })";
  const Report report = ReportOf(absl::Substitute(kText, 1'000'000));
  EXPECT_EQ(TiledOf(report).cycles, 1e6 * Cycles(absl::Substitute(kText, 1)));
  EXPECT_EQ(report.steps.at(1).calls, 1'000'000);
  EXPECT_LT(report.timeline.size(), 4000);
  EXPECT_EQ(report.notes.size(), 1);
}

// Three equal stages, each on its own device.
std::string Pipeline(int64_t parts) {
  std::string stages;
  for (const int s : {0, 1, 2}) {
    absl::SubstituteAndAppend(&stages, R"(
      part$0 = sub(cycle, i64[]{$0})
      q$0 = stage(p$0, part$0) count=$1 graph(i: i64[], p: f32[9999999]) {
        q = exp(p) {device=$0 period=$0}
        return q into p } {device=$0 period=$0})",
                              s, parts);
  }
  return absl::Substitute(R"(graph() {
    a = zeros() to="f32" shape=[9999999] {device=0}
    b = zeros() to="f32" shape=[9999999] {device=1}
    c = zeros() to="f32" shape=[9999999] {device=2}
    x, y, z = loop(a, b, c) count=$0 graph(cycle: i64[], p0: f32[9999999], p1: f32[9999999], p2: f32[9999999]) { $1
      return q0 into p0, q1 into p1, q2 into p2 }
    return x as "x", y as "y", z as "z" })",
                          parts + 2, stages);
}

TEST(EstimateTest, APipelineFillsAndDrains) {
  for (const int64_t parts : {1, 3, 16, 100'000}) {
    const Report report = ReportOf(Pipeline(parts));
    EXPECT_NEAR(report.pipeline_utilisation.value_or(0), parts / (parts + 2.0),
                0.01);
    EXPECT_LT(report.timeline.size(), 4000);
    const auto last = std::ranges::find_if(report.timeline, [&](const auto& s) {
      return s.stage == 2 && s.part == parts - 1;
    });
    ASSERT_NE(last, report.timeline.end());
    EXPECT_EQ(last->device, 2);
  }
}

}  // namespace
}  // namespace benday::ipu_sim
