// The parts of the plugin, which registers the ops of vocabulary.h.

#ifndef BENDAY_OPS_LOSSES_FAMILIES_H_
#define BENDAY_OPS_LOSSES_FAMILIES_H_

#include <string_view>

#include "core/plugin/registry.h"
#include "ops/losses/vocabulary.h"
#include "ops/op_builder.h"

namespace benday::loss_op {

inline void AddMacro(Registry& registry, std::string_view op_type, Arity inputs,
                     Values (*rule)(OpBuilder, const Node&),
                     const char* attributes = "") {
  registry.AddOp({.key = absl::StrCat(kDomain, ".", op_type),
                  .inputs = inputs,
                  .attributes = attributes,
                  .decompose = rule});
}

void AddDecoderInputs(Registry& registry);
void AddStockLosses(Registry& registry);
void AddSums(Registry& registry);

}  // namespace benday::loss_op

#endif  // BENDAY_OPS_LOSSES_FAMILIES_H_
