// Attributes by which a model's node asks passes for something. Import moves
// them to the notes of the Origin.

#ifndef BENDAY_PATTERNS_STRATEGY_NOTES_H_
#define BENDAY_PATTERNS_STRATEGY_NOTES_H_

#include <cstdint>

namespace benday {

// Ints, from which the pass `place` makes a node's Placement.
inline constexpr char kDeviceNote[] = "__ipu_number";
inline constexpr char kStageNote[] = "__pipeline_stage";
inline constexpr char kPhaseNote[] = "__execution_phase";

// An int: kKeep or kRecompute.
inline constexpr char kRecomputeNote[] = "__recompute_output_in_backward_pass";
inline constexpr int64_t kKeep = 1;
inline constexpr int64_t kRecompute = 2;

// Ints, of which the first says whether the output is kept off chip.
inline constexpr char kLocationNote[] = "__output_tensor_location";

// A float. Of the nodes that could run next, the highest goes first.
inline constexpr char kPriorityNote[] = "__schedule_priority";

// Strings: keys and values in turn. Outlining keeps apart nodes that differ.
inline constexpr char kOutlineNote[] = "__outline_attributes";

// On a MatMul: the axis to cut ("input_channels", "reducing_dim" or
// "output_channels"), into how many slices, and whether to sum halves in f32.
inline constexpr char kSliceModeNote[] = "__serialize_matmul_mode";
inline constexpr char kSliceCountNote[] = "__serialize_matmul_factor";
inline constexpr char kSlicePrecisionNote[] = "__serialize_matmul_precision";

// On a product or convolution: the share of a tile that it may use, as a float,
// and the type of its partial sums ("HALF" or "FLOAT").
inline constexpr char kProportionNote[] = "__available_memory_proportion";
inline constexpr char kPartialsNote[] = "__partials_type";

}  // namespace benday

#endif  // BENDAY_PATTERNS_STRATEGY_NOTES_H_
