#include "backends/cpu/onednn/interface.h"

#include "backends/cpu/onednn/call.h"
#include "backends/cpu/onednn/convolution.h"
#include "backends/cpu/onednn/matmul.h"
#include "backends/cpu/onednn/threads.h"

namespace benday::cpu {
namespace {

// Each instruction set has the bits of those that it includes.
bool HasAmx() {
  constexpr auto kBits = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_amx);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & kBits) ==
         kBits;
}

}  // namespace

const OneDnnRoutines* BendayOneDnnRoutines(LentTeam team) {
  static constexpr OneDnnRoutines kRoutines = {
      HasAmx, HasOneDnnMatMul, PrepareOneDnnMatMul, HasOneDnnConvolution,
      PrepareOneDnnConvolution};
  OneDnnThreads::Borrow(team);
  return &kRoutines;
}

}  // namespace benday::cpu
