// Recovers the names that weights had before an exporter made up others.

#ifndef BENDAY_FRONTEND_WEIGHTS_MODULE_PATHS_H_
#define BENDAY_FRONTEND_WEIGHTS_MODULE_PATHS_H_

#include <map>
#include <string>
#include <string_view>

#include "core/model/model.h"
#include "frontend/weights/initializer_uses.h"

namespace benday {

// The module that the node ran in, such as "encoder.layer.0.output.dense", if
// PyTorch's newer exporter has recorded it. Otherwise empty.
std::string RecordedModule(const ModelNode& node);

// "weight" or "bias".
std::string_view ParameterName(const InitializerUse& use);

class ModulePaths {
 public:
  // The graph must outlive this.
  explicit ModulePaths(const ModelGraph& graph);

  // Such as "encoder.layer.0.output.dense.weight", or empty.
  std::string Of(const InitializerUse& use) const;

 private:
  // By a product, the module of the bias that is added to it.
  std::map<std::string_view, std::string_view> of_products_;
};

}  // namespace benday

#endif  // BENDAY_FRONTEND_WEIGHTS_MODULE_PATHS_H_
