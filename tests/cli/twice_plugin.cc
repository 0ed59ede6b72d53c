// An op that is not built in, for the tests of --plugin.

#include "core/plugin/plugin.h"
#include "ops/op_builder.h"

namespace benday {
namespace {

Values Twice(OpBuilder b, const Node& node) {
  return {b.Add(node.input(0), node.input(0))};
}

}  // namespace

BENDAY_PLUGIN(registry) {
  registry.AddOp({.key = "example.Twice", .inputs = {1}, .decompose = Twice});
}

}  // namespace benday
