// CtcBeamSearchDecoder: a search over the prefixes of CTC's labellings.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "backends/host/host_backend.h"
#include "ops/graphcore/families.h"

namespace benday::graphcore {
namespace {

// ctc_beam_search(x: f32[T,N,C], lengths: i64[N]) blank=B beam_width=W
//     top_paths=P -> f32[N,P], lengths: u32[N,P], labels: u32[N,P,T]
constexpr op::Key kSearch = "ctc_beam_search";
constexpr char kSettings[] = "beam_width:int? blank:int? top_paths:int?";

constexpr double kNever = -std::numeric_limits<double>::infinity();

double LogAdd(double x, double y) {
  if (x < y) std::swap(x, y);
  return y == kNever ? x : x + std::log1p(std::exp(y - x));
}

// The log-probabilities of a prefix's alignments, by how they end.
struct Score {
  double total() const { return LogAdd(in_blank, in_label); }

  double in_blank = kNever;
  double in_label = kNever;
};

using Prefix = std::vector<uint32_t>;
using Beam = std::vector<std::pair<Prefix, Score>>;  // The best first.

struct Search {
  // An extension stays an index and a label until it has made the beam.
  struct Candidate {
    size_t parent;
    int64_t label;  // Or -1, for the parent itself.
    Score score;
  };

  explicit Search(const Node& node)
      : steps(node.input().dim(0)),
        items(node.input().dim(1)),
        classes(node.input().dim(2)),
        blank(node.attrs().GetInt("blank")),
        width(node.attrs().GetInt("beam_width", 100)),
        paths(node.attrs().GetInt("top_paths", 1)) {}

  std::vector<Candidate> Extend(const Beam& beam, const float* x) const {
    std::vector<Candidate> all;
    std::map<Prefix, std::map<int64_t, size_t>> children;  // In the beam.
    for (const auto& [prefix, score] : beam) {
      all.push_back({all.size(), -1, {score.total() + x[blank]}});
      if (prefix.empty()) continue;
      all.back().score.in_label = score.in_label + x[prefix.back()];
      children[{prefix.begin(), prefix.end() - 1}][prefix.back()] =
          all.size() - 1;
    }
    for (size_t i = 0; i < beam.size(); ++i) {
      const auto& [prefix, score] = beam[i];
      const std::map<int64_t, size_t>& known = children[prefix];
      for (int64_t label = 0; label < classes; ++label) {
        if (label == blank) continue;
        const bool repeats = !prefix.empty() && prefix.back() == label;
        const double added =
            (repeats ? score.in_blank : score.total()) + x[label];
        if (const auto found = known.find(label); found != known.end()) {
          double& sum = all[found->second].score.in_label;
          sum = LogAdd(sum, added);
        } else {
          all.push_back({i, label, {.in_label = added}});
        }
      }
    }
    return all;
  }

  Beam Advance(const Beam& beam, const float* x) const {
    std::vector<Candidate> all = Extend(beam, x);
    std::erase_if(
        all, [](const Candidate& c) { return !(c.score.total() > kNever); });
    const auto end = all.begin() + std::min(width, std::ssize(all));
    std::ranges::partial_sort(
        all, end, {}, [](const Candidate& c) { return -c.score.total(); });
    all.erase(end, all.end());
    Beam next;
    for (const auto& [parent, label, score] : all) {
      next.emplace_back(beam[parent].first, score);
      if (label >= 0) next.back().first.push_back(static_cast<uint32_t>(label));
    }
    return next;
  }

  absl::Status operator()(const KernelArgs& args) const {
    std::fill_n(args.out<uint32_t>(2), items * paths * steps, 0);
    for (int64_t item = 0; item < items; ++item) {
      Beam beam = {{{}, {.in_blank = 0}}};
      for (int64_t t = 0; t < std::min(steps, args.in<int64_t>(1)[item]); ++t) {
        beam =
            Advance(beam, args.in<float>() + (((t * items) + item) * classes));
      }
      beam.resize(paths);
      for (int64_t at = item * paths; const auto& [prefix, score] : beam) {
        args.out<float>(0)[at] = static_cast<float>(score.total());
        args.out<uint32_t>(1)[at] = static_cast<uint32_t>(prefix.size());
        std::ranges::copy(prefix, args.out<uint32_t>(2) + (at++ * steps));
      }
    }
    return absl::OkStatus();
  }

  int64_t steps, items, classes, blank, width, paths;
};

absl::StatusOr<Types> Infer(const Node& node) {
  const Search search(node);
  if (node.input().rank() != 3 || node.input().dtype() != DType::kF32 ||
      node.input(1).type() != TensorType{DType::kI64, {search.items}}) {
    return Invalid("it needs [time, batch, class], and a length for each item");
  }
  if (search.blank < 0 || search.blank >= search.classes) {
    return Invalid("blank must be one of the ", search.classes, " classes");
  }
  if (search.paths < 1 || search.paths > search.width) {
    return Invalid("top_paths must be from 1 to beam_width");
  }
  const Shape each = {search.items, search.paths};
  return Types{{DType::kF32, each},
               {DType::kU32, each},
               {DType::kU32, {search.items, search.paths, search.steps}}};
}

Values Decode(OpBuilder b, const Node& node) {
  const Value x = node.input();
  Require(b, IsFloat(x.dtype()) && IsInteger(node.input(1).dtype()),
          "it needs log-probabilities and integer lengths");
  const Value lengths =
      b.Emit(op::kCheckRange, b.Cast(node.input(1), DType::kI64),
             {{"low", 0}, {"high", x.dim(0) + 1}, {"what", "length"}});
  Attributes settings = node.attrs();
  for (const char* name :
       {kOpsetAttribute, kOutputCountAttribute, kNodeIndexAttribute}) {
    settings.Erase(name);
  }
  const Values found = b.EmitAll(
      kSearch, {b.StopGradient(b.Cast(x, DType::kF32)), lengths}, settings);
  return {b.StopGradient(b.Cast(found.Get(0), x.dtype())), found.Get(1),
          found.Get(2)};
}

}  // namespace

void AddBeamSearch(Registry& registry) {
  registry.AddOp({.key = std::string(kSearch),
                  .inputs = {2},
                  .attributes = kSettings,
                  .infer = Infer,
                  .effort = Effort::kProduct});
  registry.AddKernel({host::kReferenceBackend, std::string(kSearch),
                      [](const Node& node, const KernelContext&) {
                        return Kernel{Search(node)};
                      }});
  AddMacro(registry, "CtcBeamSearchDecoder", {2}, kSettings, Decode);
}

}  // namespace benday::graphcore
