#include "python/native/convert.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/model/import.h"

namespace benday::python {
namespace {

// The rare cases are easier to handle in Python.
nb::object Helper(const char* name) {
  return nb::module_::import_("benday._arrays").attr(name);
}

// From a code of Python's `struct` module.
std::optional<DType> DTypeOfFormat(std::string_view format, int64_t bytes) {
  if (format.size() != 1) return std::nullopt;
  if (format == "?") return DType::kBool;
  if (format == "f") return DType::kF32;
  if (format == "l" && bytes == 8) return DType::kI64;
  for (const auto& [prefix, codes] :
       {std::pair{"f", "efd"}, {"i", "bhilq"}, {"u", "BHILQ"}}) {
    if (std::string_view(codes).find(format) != std::string_view::npos) {
      return DTypeFromName(absl::StrCat(prefix, 8 * bytes));
    }
  }
  return std::nullopt;
}

// Asking for an attribute that is not there is slow.
bool IsMasked(nb::handle array) {
  static nb::handle plain;  // The interpreter's lock guards it.
  if (!plain.is_valid()) {
    plain = nb::getattr(nb::module_::import_("numpy"), "ndarray").release();
  }
  return !array.type().is(plain) && nb::hasattr(array, "mask");
}

// The type of an array from the package ml_dtypes, if it is storage-only.
std::optional<DType> StorageTypeOf(nb::handle array) {
  const nb::object type = nb::getattr(array, "dtype", nb::none());
  std::string name;
  if (!nb::try_cast(nb::getattr(type, "name", nb::none()), name)) return {};
  const std::optional<DType> dtype = DTypeFromLongName(name);
  return dtype && IsStorageOnly(*dtype) ? dtype : std::nullopt;
}

// Null if the package ml_dtypes is not installed.
nb::object ExtendedType(DType dtype) {
  const auto package = nb::steal(PyImport_ImportModule("ml_dtypes"));
  if (!package.is_valid()) {
    PyErr_Clear();
    return {};
  }
  return nb::getattr(package, ToText(LongDTypeName(dtype)), nb::handle());
}

// The bits of the types that NumPy lacks travel as unsigned integers.
nb::dlpack::dtype NumpyType(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  Code code = Code::Int;
  if (dtype == DType::kBool) {
    code = Code::Bool;
  } else if (IsUnsigned(dtype) || dtype == DType::kBF16 ||
             IsStorageOnly(dtype)) {
    code = Code::UInt;
  } else if (IsFloat(dtype)) {
    code = Code::Float;
  }
  return {static_cast<uint8_t>(code),
          static_cast<uint8_t>(8 * ByteWidth(dtype)), 1};
}

// From the shape and the UTF-8 texts that as_texts() gives.
Tensor ToStrings(nb::handle texts) {
  Shape shape;
  for (const nb::handle size : texts[0])
    shape.push_back(nb::cast<int64_t>(size));
  std::vector<std::string> elements;
  for (const nb::handle text : texts[1])
    elements.push_back(ToString(nb::cast<nb::bytes>(text)));
  return Tensor::OfStrings(std::move(shape), std::move(elements));
}

nb::object ToObjectArray(const Tensor& strings) {
  nb::list shape;
  for (const int64_t size : strings.shape()) shape.append(size);
  nb::list texts;
  for (int64_t i = 0; i < strings.size(); ++i)
    texts.append(ToText(strings.StringAt(i)));
  return nb::module_::import_("numpy")
      .attr("array")(texts, "object")
      .attr("reshape")(shape);
}

}  // namespace

void Check(const absl::Status& status) {
  if (status.ok()) return;
  const nb::object error = nb::module_::import_("benday").attr("Error");
  PyErr_SetObject(error.ptr(), ToText(status.message()).ptr());
  nb::raise_python_error();
}

nb::str ToText(std::string_view text) {
  PyObject* decoded =
      PyUnicode_DecodeUTF8(text.data(), text.size(), "backslashreplace");
  if (decoded == nullptr) nb::raise_python_error();
  return nb::steal<nb::str>(decoded);
}

bool BorrowedTensors::Buffer::Open(nb::handle array, Tensor& tensor) {
  if (PyObject_GetBuffer(array.ptr(), &view_,
                         PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
    PyErr_Clear();
    return false;
  }
  const std::optional<DType> dtype =
      DTypeOfFormat(view_.format, view_.itemsize);
  if (!dtype || reinterpret_cast<uintptr_t>(view_.buf) % view_.itemsize != 0) {
    return false;
  }
  tensor = Tensor::Borrow(
      {*dtype, Shape(view_.shape, view_.shape + view_.ndim)}, view_.buf);
  return true;
}

BorrowedTensors::BorrowedTensors(nb::handle mapping) {
  // A copy, since converting an array runs code that could change the original.
  const auto arrays =
      nb::steal<nb::dict>(PyDict_CheckExact(mapping.ptr())
                              ? PyDict_Copy(mapping.ptr())
                              : Helper("as_dict")(mapping).release().ptr());
  if (!arrays.is_valid()) nb::raise_python_error();
  for (const auto& [key, array] : arrays) {
    std::string name;
    if (!nb::try_cast(key, name)) {
      Check(Invalid("inputs are named by strings, not by ",
                    nb::repr(key).c_str()));
    }
    Tensor& tensor = tensors_[name];
    // The buffer of a masked array has the values that it hides.
    if (!IsMasked(array) && buffers_.emplace_front().Open(array, tensor)) {
      continue;
    }
    if (const nb::object texts = Helper("as_texts")(key, array);
        !texts.is_none()) {
      tensor = ToStrings(texts);
      continue;
    }
    const std::optional<DType> stored = StorageTypeOf(array);
    const nb::object dense = Helper("as_dense")(
        key, stored ? array.attr("view")("uint8") : nb::borrow(array));
    if (!buffers_.emplace_front().Open(dense, tensor)) {
      Check(Invalid("input '", name, "' has a type that Benday does not have"));
    }
    if (stored) {
      tensor = Tensor::Borrow({*stored, tensor.shape()}, tensor.data());
    }
  }
}

Tensor ToTensor(const std::string& name, nb::handle array) {
  nb::dict named;
  named[ToText(name)] = array;
  const BorrowedTensors given(named);
  return Check(given.tensors().begin()->second.Clone());
}

nb::object ToArray(Tensor tensor) {
  if (tensor.dtype() == DType::kString) return ToObjectArray(tensor);
  nb::object extended;
  if (IsStorageOnly(tensor.dtype())) {
    extended = ExtendedType(tensor.dtype());
    if (!extended.is_valid()) tensor = Check(tensor.Cast(DType::kF32));
  }
  auto* kept = new Tensor(std::move(tensor));
  const nb::capsule owner(kept, [](void* pointer) noexcept {
    delete static_cast<Tensor*>(pointer);
  });
  const std::vector<size_t> shape(kept->shape().begin(), kept->shape().end());
  const nb::object array =
      nb::ndarray<nb::numpy>(kept->mutable_data(), shape.size(), shape.data(),
                             owner, nullptr, NumpyType(kept->dtype()))
          .cast();
  if (extended.is_valid()) return array.attr("view")(extended);
  return kept->dtype() == DType::kBF16 ? Helper("as_bfloat16")(array) : array;
}

nb::object TakeOutput(TensorMap& tensors, const std::string& name) {
  if (auto found = tensors.extract(name))
    return ToArray(std::move(found.mapped()));
  if (tensors.contains(ContainerName(name, kNothingKind))) return nb::none();
  const bool are_maps = tensors.contains(ContainerName(name, kMapsKind));
  if (!are_maps && !tensors.contains(ContainerName(name, kSequenceKind)))
    return {};
  nb::list parts;
  while (auto part = tensors.extract(
             PartName(name, static_cast<int64_t>(parts.size())))) {
    parts.append(ToArray(std::move(part.mapped())));
  }
  return are_maps ? Helper("as_maps")(*parts) : nb::object(parts);
}

nb::object WithoutContainers(nb::handle mapping,
                             const std::vector<ValueInfo>& inputs) {
  const auto is_container = [](const ValueInfo& input) {
    return input.is_sequence || input.is_optional;
  };
  if (std::ranges::none_of(inputs, is_container)) return nb::borrow(mapping);
  auto arrays = nb::cast<nb::dict>(Helper("as_dict")(mapping));
  for (const ValueInfo& input : inputs) {
    const nb::str name = ToText(input.name);
    if (!arrays.contains(name)) continue;
    const nb::object value = arrays[name];
    const bool is_list =
        nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value);
    if ((input.is_optional && value.is_none()) ||
        (input.is_sequence && is_list))
      nb::del(arrays[name]);
    if (!input.is_sequence || !is_list) continue;
    arrays[ToText(ContainerName(input.name, kSequenceKind))] = true;
    for (int64_t part = 0; const nb::handle each : value)
      arrays[ToText(PartName(input.name, part++))] = each;
  }
  return arrays;
}

}  // namespace benday::python
