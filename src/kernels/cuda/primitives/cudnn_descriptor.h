#pragma once

#include <cudnn.h>

#include <cstdint>
#include <memory>
#include <type_traits>
#include <vector>

#include "runner/dtype.h"

namespace runner::cudnn {

cudnnDataType_t data_type(DType dtype);

/// Throws Code::unsupported, which declines a case, unless the call succeeded.
void require(cudnnStatus_t status, const char* doing);
/// Throws Code::device unless the launch succeeded.
void require_launched(cudnnStatus_t status);

/// A descriptor of cuDNN's backend API. Copies share one handle, which keeps alive the descriptors
/// that were set as its attributes.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                  const std::vector<T>& values) {
    return set(name, type, values.data(), values.size());
  }
  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    return set(name, type, &value, 1);
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& parts);
  /// Throws Code::unsupported if cuDNN rejects the attributes.
  Descriptor& finalize();

  /// Reads up to `most` values of an attribute.
  template <class T>
  [[nodiscard]] std::vector<T> get(cudnnBackendAttributeName_t name,
                                   cudnnBackendAttributeType_t type, std::size_t most = 1) const {
    std::vector<T> values(most);
    values.resize(get(name, type, values.data(), most));
    return values;
  }
  /// Reads up to `most` descriptors of the type `kind` from an attribute.
  [[nodiscard]] std::vector<Descriptor> parts(cudnnBackendAttributeName_t name,
                                              cudnnBackendDescriptorType_t kind,
                                              std::size_t most) const;

  [[nodiscard]] cudnnBackendDescriptor_t raw() const { return handle_.get(); }

 private:
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                  const void* values, std::size_t count);
  std::size_t get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, void* values,
                  std::size_t most) const;

  std::vector<std::shared_ptr<const Descriptor>> children_;
  std::shared_ptr<std::remove_pointer_t<cudnnBackendDescriptor_t>> handle_;
};

}  // namespace runner::cudnn
