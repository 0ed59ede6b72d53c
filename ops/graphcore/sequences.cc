// Ops on sequences that lie as runs of rows in one tensor.

#include <algorithm>
#include <cstdint>

#include "core/base/rounding.h"
#include "ops/graphcore/families.h"

namespace benday::graphcore {
namespace {

// Where some runs start and how long they are, as i64 columns.
struct Runs {
  Value offsets;
  Value lengths;
};

// The run fails unless each is within `rows`, and at most `longest`.
Runs RunsOf(OpBuilder b, Value offsets, Value lengths, int64_t rows,
            int64_t longest) {
  if (!Require(
          b,
          IsInteger(offsets.dtype()) && IsInteger(lengths.dtype()) &&
              offsets.rank() == 1 && offsets.shape() == lengths.shape(),
          "offsets and lengths must be equally long vectors of integers")) {
    return {};
  }
  const auto checked = [&](Value x, int64_t most, const char* what) {
    return b.Emit(op::kCheckRange, x,
                  {{"low", 0}, {"high", most + 1}, {"what", what}});
  };
  const auto column = [&](Value x) {
    return b.Reshape(b.Cast(x, DType::kI64), {x.size(), 1});
  };
  const Value counts = checked(column(lengths), longest, "length");
  // The offset of an empty run means nothing.
  const Value starts =
      checked(b.Select(b.Equal(counts, 0), 0, column(offsets)), rows, "offset");
  const Value ends = checked(b.Add(starts, counts), rows, "end of a sequence");
  return {b.Sub(ends, counts), counts};
}

// [runs, longest]: the rows of each, and then `beyond`.
Value RowsOf(OpBuilder b, const Runs& runs, int64_t longest, int64_t beyond) {
  const Value steps = b.Iota(longest);
  return b.Select(b.Less(steps, runs.lengths), b.Add(runs.offsets, steps),
                  b.IntScalar(beyond));
}

Value SequenceSlice(OpBuilder b, const Node& node) {
  const Value source = node.input(0);
  const Value target = node.input(1);
  if (!Require(b, source.rank() > 0 && target.rank() > 0,
               "the source and the destination must have rows")) {
    return {};
  }
  const int64_t rows = source.dim(0);
  const Runs from = RunsOf(b, node.input(3), node.input(2), rows, rows);
  const Runs to = RunsOf(b, node.input(4), node.input(2), target.dim(0), rows);
  // For each row of the destination: the source's that it takes, or -1.
  const Value read = b.Scatter(b.Full({DType::kI64, {target.dim(0)}}, -1),
                               RowsOf(b, to, rows, target.dim(0)),
                               RowsOf(b, from, rows, rows), 0, "assign");
  Shape column(target.rank(), 1);
  column[0] = target.dim(0);
  const Value copied = b.Gather(source, read, 0);
  Require(b, copied.type() == target.type(),
          "the rows of the source and the destination must have one type and "
          "shape");
  return b.Select(b.Reshape(b.Less(read, 0), column),
                  node.attrs().GetBool("zeroUnused") ? Operand(0) : target,
                  copied);
}

Value PackedDataBlock(OpBuilder b, const Node& node) {
  const Ints longest = node.attrs().GetInts("maxSequenceLengths");
  const int64_t operands = std::ssize(longest);
  const int64_t batch = node.attrs().GetInt("callbackBatchSize");
  const int64_t rows = node.attrs().GetInt("resultSize");
  if (!Require(b, node.input_count() == (3 * operands) + 2, "with ", operands,
               " maximum lengths, it takes ", (3 * operands) + 2, " inputs") ||
      !Require(b, batch > 0 && rows >= 0 && std::ranges::min(longest) > 0,
               "its sizes must be positive")) {
    return {};
  }
  const int64_t count = node.input(1).size();
  const int64_t calls = CeilDiv(count, batch);
  // Empty sequences fill up the last call.
  const auto in_calls = [&](Value offsets, Value lengths, int64_t size,
                            int64_t most) {
    Require(b, lengths.size() == count, "each operand must have ", count,
            " sequences");
    Runs runs = RunsOf(b, offsets, lengths, size, most);
    for (Value* each : {&runs.offsets, &runs.lengths}) {
      *each = b.Unslice(*each, {0, 0}, {calls * batch, 1});
    }
    return b.Reshape(RowsOf(b, runs, most, size), {calls, batch, most});
  };
  Values padded;
  for (int i = 0; i < operands; ++i) {
    const Value data = node.input(3 * i);
    padded.push_back(
        b.Gather(data,
                 in_calls(node.input((3 * i) + 1), node.input((3 * i) + 2),
                          data.dim(0), longest[i]),
                 0));
  }
  const Values results = b.EmitAll("onnx.Scan", padded,
                                   {{"body", *node.attrs().Find("callback")},
                                    {"num_scan_inputs", operands},
                                    {kOpsetAttribute, 11}});
  const Value y = results.Get(0);
  if (!Require(b, results.size() == 1 && y.rank() >= 3 && y.dim(1) == batch,
               "the callback must give one tensor, of ", batch, " sequences")) {
    return {};
  }
  Shape shape(y.shape().begin() + 2, y.shape().end());
  shape[0] = rows;
  const int last = node.input_count() - 1;
  return b.Scatter(
      b.Full({y.dtype(), shape}, 0),
      in_calls(node.input(last - 1), node.input(last), rows, y.dim(2)), y, 0,
      "assign");
}

}  // namespace

void AddSequenceOps(Registry& registry) {
  AddMacro(registry, "SequenceSlice", {5}, "zeroUnused:int?", SequenceSlice);
  AddMacro(registry, "PackedDataBlock", {5, kVariadic},
           "callback:graph callbackBatchSize:int maxSequenceLengths:ints "
           "resultSize:int",
           PackedDataBlock);
}

}  // namespace benday::graphcore
