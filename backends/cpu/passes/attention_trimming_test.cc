// Attention that skips the queries which nothing reads gives the same results.

#include <string>

#include "absl/strings/str_replace.h"
#include "backends/cpu/testing/matching.h"
#include "core/ir/text.h"
#include "core/testing/test_program.h"
#include "core/testing/testing.h"

namespace benday {
namespace {

// Three sequences of 110 tokens. With heads of 64, the probabilities are kept.
std::string Step(const std::string& width, const std::string& tokens,
                 const std::string& attributes, const std::string& more = "") {
  return absl::StrReplaceAll(
      R"(graph(q: f32[3,110,2,W], k: f32[3,110,2,W], v: f32[3,110,2,W],
               m: f32[1,1,ROWS,110], d: f32[4,2,W]) {
        y = attention(q, k, v, m, i64[]{3}) scale=0.2 ATTRIBUTES
        rows = reshape(y) shape=[330,2,W]
        read = gather(rows, i64[4]{TOKENS}) axis=0
        zeros = broadcast(f32[]{0}) shape=[330,2,W]
        spread = scatter(zeros, i64[4]{TOKENS}, d) axis=0 combine="add"
        dy = reshape(spread) shape=[3,110,2,W]
        dq, dk, dv = attention_grad(q, k, v, m, i64[]{3}, dy) scale=0.2 ATTRIBUTES
        return read, dq, dk, dv MORE })",
      {{"W", width},
       {"ROWS", attributes.ends_with("]") ? "3" : "1"},
       {"TOKENS", tokens},
       {"ATTRIBUTES", attributes},
       {"MORE", more}});
}

bool IsTrimmed(const std::string& text) {
  TestProgram program;
  EXPECT_TRUE(IsOk(program.Compile(Parse(text), {.device = "cpu"})));
  return PrintGraph(program.graph()).find("reads=1") != std::string::npos;
}

TEST(AttentionTrimmingTest, ResultsAndGradientsMatch) {
  for (const char* width : {"5", "64"}) {
    // Some sequences are not read at all, and some tokens do not exist.
    for (const char* tokens : {"7,49,157,329", "-111,330,-331,3", "0,0,0,0"}) {
      for (const char* attributes :
           {"trims=1 ratio=0.2", "trims=1 band=[-110,0]"}) {
        const std::string text = Step(width, tokens, attributes);
        EXPECT_TRUE(IsTrimmed(text)) << text;
        ExpectCpuMatches(text, 5e-5, {{.threads = 1}, {.threads = 3}});
      }
    }
  }
}

TEST(AttentionTrimmingTest, NeedsTheFlagAndNoOtherReader) {
  EXPECT_FALSE(IsTrimmed(Step("64", "1,2,3,4", "")));
  EXPECT_FALSE(IsTrimmed(Step("64", "1,2,3,4", "trims=1", ", rows")));
}

}  // namespace
}  // namespace benday
