#include "backends/cpu/simd/codes.h"

#include <algorithm>
#include <cstdint>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/codes.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// Must follow foreach_target.h.
#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace benday::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToSigned<Tag> kInts;

// Each lane fetches the byte that has its code, and shifts that into place.
template <int kBits>
void DecodeBits(const CodeRun& run, float* values) {
  constexpr int kPerByte = 8 / kBits;
  constexpr int kMask = (1 << kBits) - 1;
  const int sign = run.is_signed ? 1 << (kBits - 1) : 0;
  const int flip = run.high_first ? kPerByte - 1 : 0;
  const auto decode_one = [&](int64_t i) {
    const int64_t at = run.first + i;
    const int code =
        (run.bytes[at / kPerByte] >> (((at % kPerByte) ^ flip) * kBits)) &
        kMask;
    values[i] = run.table != nullptr ? run.table[code]
                                     : static_cast<float>((code ^ sign) - sign);
  };
  int64_t i = 0;
  for (; i < run.count && (run.first + i) % kPerByte != 0; ++i) decode_one(i);

  const hn::Rebind<uint8_t, Tag> bytes;
  const auto lanes = hn::Iota(kInts, 0);
  const auto sources =
      hn::TruncateTo(bytes, hn::BitCast(hn::RebindToUnsigned<Tag>(),
                                        hn::ShiftRight<kPerByte / 2>(lanes)));
  const auto places = hn::Xor(hn::And(lanes, hn::Set(kInts, kPerByte - 1)),
                              hn::Set(kInts, flip));
  const auto shifts = hn::Mul(places, hn::Set(kInts, kBits));
  const auto signs = hn::Set(kInts, sign);
  for (; i + kLanes <= run.count; i += kLanes) {
    auto fetched = hn::Zero(bytes);
    hwy::CopyBytes<kLanes / kPerByte>(run.bytes + ((run.first + i) / kPerByte),
                                      &fetched.raw);
    if constexpr (kPerByte > 1)
      fetched = hn::TableLookupBytes(fetched, sources);
    auto codes = hn::PromoteTo(kInts, fetched);
    if constexpr (kPerByte > 1)
      codes = hn::And(hn::Shr(codes, shifts), hn::Set(kInts, kMask));
    Whole::Store(
        run.table != nullptr
            ? hn::GatherIndex(kTag, run.table, codes)
            : hn::ConvertTo(kTag, hn::Sub(hn::Xor(codes, signs), signs)),
        values + i);
  }
  for (; i < run.count; ++i) decode_one(i);
}

void Decode(const CodeRun& run, float* values) {
  if (run.bits == 8) return DecodeBits<8>(run, values);
  run.bits == 4 ? DecodeBits<4>(run, values) : DecodeBits<2>(run, values);
}

void Rescale(float* x, int64_t count, const float* zeros, const float* scales,
             int64_t block, int64_t skipped) {
  if (block == 1) {
    return ForEachVector(count, [=](int64_t i, auto part) HWY_ATTR {
      part.Store(
          (part.Load(x + i) - part.Load(zeros + i)) * part.Load(scales + i),
          x + i);
    });
  }
  for (int64_t size = block - skipped; count > 0;
       x += size, count -= size, size = block) {
    ForEachVector(std::min(size, count),
                  [x, zero = Splat(*zeros++), scale = Splat(*scales++)](
                      int64_t i, auto part) HWY_ATTR {
                    part.Store((part.Load(x + i) - zero) * scale, x + i);
                  });
  }
}

}  // namespace

CodeRoutines MakeCodeRoutines() { return {Decode, Rescale}; }

}  // namespace benday::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace benday::cpu {

HWY_EXPORT(MakeCodeRoutines);

CodeRoutines GetCodeRoutines() {
  return HWY_DYNAMIC_DISPATCH(MakeCodeRoutines)();
}

}  // namespace benday::cpu
#endif
