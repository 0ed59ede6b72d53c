// Computes nothing for padding, nor for other tokens that no result depends on.

#include "core/plugin/plugin.h"

#include "patterns/padding/padding.h"

BENDAY_PLUGIN(registry) {
  benday::padding::AddRowOps(registry);
  // An IPU's program is fixed, and `reference` is to compute what is written.
  registry.AddPass({.name = "skip_padding",
                    .section = benday::Section::kForward,
                    .after = {"hoist_slices?"},
                    .run = benday::padding::SkipPadding,
                    .backend = "cpu",
                    .summary = "Packs the tokens that can reach a result, and "
                               "leaves out the rest"});
}
