// ONNX Runtime's own ops, which its optimizers and quantisers write. They come
// apart into the ops that plain exports do, and so train as fast.

#include "core/plugin/plugin.h"

#include "ops/microsoft/families.h"

namespace benday::onnx_ops::microsoft {
namespace {

void AddAll(Registry& registry) {
  AddAttention(registry);
  AddGroupedAttention(registry);
  AddLayers(registry);
  AddNorms(registry);
  AddPackedWeights(registry);
  AddQuantizedOps(registry);
  for (const char* type :
       {"AveragePool", "Conv", "GlobalAveragePool", "GlobalMaxPool", "MaxPool",
        "ReorderInput", "ReorderOutput", "Upsample"}) {
    registry.AddOp({.key = Key(absl::StrCat("nchwc.", type)),
                    .refusal = "nchwc is the layout of one processor, so have "
                               "ONNX Runtime save the "
                               "model at its extended level of optimisation"});
  }
}

}  // namespace

}  // namespace benday::onnx_ops::microsoft

BENDAY_PLUGIN(registry) { benday::onnx_ops::microsoft::AddAll(registry); }
