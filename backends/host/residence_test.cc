#include "backends/host/residence.h"

#include <string>
#include <string_view>

#include "core/testing/testing.h"

namespace benday::host {
namespace {

// Plans the graph as it stands, so that no pass adds the copies.
absl::StatusOr<Residence> ResidenceOf(std::string_view text, Program& program) {
  program = {Parse(text)};
  const Registry& registry = TestRegistry();
  const auto backend =
      *(*registry.GetBackend("reference"))->create(registry, {});
  ABSL_RETURN_IF_ERROR((*registry.GetPass("plan_buffers"))
                           ->run(program, {registry, *backend})
                           .status());
  return FindResidence(program);
}

TEST(ResidenceTest, RefusesAReadFromAnotherMemory) {
  Program program;
  EXPECT_TRUE(FailsWith(
      ResidenceOf(R"(graph(x: f32[4]) {
    a = exp(x) {source="A" device=0}
    b = neg(a) {device=1}
    return b })",
                  program),
      "neg on device 1 reads 'A', which is in the memory of device 0"));
  EXPECT_TRUE(FailsWith(ResidenceOf(R"(graph(variable w: f32[4]) {
    a = exp(w) {device=1}
    b = neg(w) {device=0}
    return a, b })",
                                    program),
                        "reads 'w', which is in the memory of device 1"));
  EXPECT_TRUE(FailsWith(ResidenceOf(R"(graph(variable w: f32[4]@streaming) {
    a = exp(w)
    return a })",
                                    program),
                        "streaming memory and was never copied or loaded"));
}

TEST(ResidenceTest, FollowsCopiesViewsAndWritesInPlace) {
  Program program;
  const auto found = ResidenceOf(R"(graph(x: f32[4], variable w: f32[2,2]) {
    a = exp(x) {device=0}
    b = copy(a) {device=1}
    c = reshape(b) shape=[2,2] {device=1}
    d = neg(c) {device=1}
    e = add(w, d) {device=1}
    return e into w })",
                                 program);
  ASSERT_TRUE(IsOk(found));
  std::string lives;
  for (const Residence::Buffer& buffer : found->buffers) {
    absl::StrAppend(&lives, buffer.name, "@", buffer.memory, ":", buffer.first,
                    "-", buffer.last, " ");
  }
  EXPECT_EQ(lives, "x@0:0-0 w@1:0-3 exp@0:0-1 copy@1:1-3 ");
  EXPECT_EQ(found->devices, 2);
}

}  // namespace
}  // namespace benday::host
