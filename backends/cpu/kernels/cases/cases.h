// The graphs on which kernels_test.cc tries the kernels.

#ifndef BENDAY_BACKENDS_CPU_KERNELS_CASES_CASES_H_
#define BENDAY_BACKENDS_CPU_KERNELS_CASES_CASES_H_

#include <string>
#include <vector>

#include "core/base/tensor_type.h"

namespace benday::cases {

// Each is the text of a graph.
using Cases = std::vector<std::string>;

std::string GraphOf(const std::string& parameters, const std::string& nodes,
                    const std::string& results = "y");

// A case for each of `sizes`, which stand for $0, $1 and so on.
void Expand(Cases& cases, const std::string& text,
            const std::vector<Ints>& sizes);

// The last is enough work for threads.
std::vector<Ints> Matrices();

Cases Elementwise();
Cases Movement();
Cases Rows();
Cases Updates();

Cases Products();
Cases GeluDerivatives();
Cases ProductUpdates();
Cases Codes();

Cases Attention();
Cases RoundedAttention();

Cases Windows();
Cases UnusualWindows();
Cases Winograd();

Cases RoundedFilterGradients(const std::vector<Ints>& sizes);
Cases RoundedConvolutions();
Cases NarrowedProducts();
Cases RoundedProducts();
Cases Halves(const char* type);

}  // namespace benday::cases

#endif  // BENDAY_BACKENDS_CPU_KERNELS_CASES_CASES_H_
