#include "src/kernels/cuda/conv/image_copy.h"

#include "src/kernels/cuda/conv/conv.cuh"
#include "src/kernels/cuda/primitives/any_dtype.cuh"

namespace runner::cuda {
namespace {

constexpr int threads = 256;

struct CopyParams : ConvAddresses {
  ImageCopy copy;
};

__global__ void __launch_bounds__(threads) copy_image(const __grid_constant__ CopyParams p) {
  const ImageCopy& copy = p.copy;
  for (int64_t index = global_thread(); index < copy.to.count(); index += grid_threads()) {
    const Image::Place at = copy.to.place(index);
    float value = load_any<float>(p.input, copy.from_type, copy.from.offset(at));
    if (p.bias != nullptr) value += load_any<float>(p.bias, copy.to_type, at.c * copy.bias_stride);
    if (p.residual != nullptr) {
      value += load_any<float>(p.residual, copy.to_type, copy.residual.offset(at));
    }
    store_any(p.output, copy.to_type, copy.to.offset(at), activated(copy.activation, value));
  }
}

/// A vectorised, in-place `copy_image`, for dense channels-last tensors of one type.
template <class T>
__global__ void __launch_bounds__(threads) finish_image(const __grid_constant__ CopyParams p) {
  constexpr int width = vector_width<T>;
  const int64_t first = global_thread() * width;
  if (first >= p.copy.to.count()) return;
  const auto vector_at = [](const void* data, int64_t offset) {
    // Adding -0 changes no value, not even the sign of a zero.
    return data != nullptr ? load_pack<width>(static_cast<const T*>(data) + offset)
                           : Pack<T, width>::filled(-0.F);
  };
  Pack<T, width> values = vector_at(p.input, first);
  const auto residual = vector_at(p.residual, first);
  const auto bias = vector_at(
      p.bias, static_cast<std::uint32_t>(first) % static_cast<std::uint32_t>(p.copy.to.channels));
#pragma unroll
  for (int e = 0; e < width; ++e) {
    values.set(e, activated(p.copy.activation, values[e] + bias[e] + residual[e]));
  }
  store_pack(static_cast<T*>(p.output) + first, values);
}

auto finish_kernel(DType dtype) {
  return with_float_type(dtype, []<class T>(T) { return &finish_image<T>; });
}

bool finishes_in_vectors(const CopyParams& p, int64_t width) {
  const Image& to = p.copy.to;
  const auto lies_alike = [&](const Image& other) {
    return other.c_stride == 1 && (to.width == 1 || other.x_stride == to.x_stride) &&
           (to.height == 1 || other.y_stride == to.y_stride) &&
           (to.batch == 1 || other.n_stride == to.n_stride);
  };
  const auto aligned = [](const void* data) {
    return reinterpret_cast<std::uintptr_t>(data) % vector_bytes == 0;
  };
  return p.input == p.output && p.copy.from_type == p.copy.to_type && to.count() <= INT32_MAX &&
         to.has_vectors_of(width) && lies_alike(p.copy.from) && aligned(p.output) &&
         (p.bias == nullptr || (p.copy.bias_stride == 1 && aligned(p.bias))) &&
         (p.residual == nullptr || (lies_alike(p.copy.residual) && aligned(p.residual)));
}

}  // namespace

ImageCopy ImageCopy::epilogue(const Case& problem, const Image& sums, DType type) {
  const ConvShape shape(problem);
  return {sums,
          shape.output,
          type,
          problem.outputs[0].dtype,
          shape.residual,
          shape.bias_stride,
          shape.activation};
}

void ImageCopy::load() {
  Launcher<CopyParams>{copy_image, 1, threads}.load();
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    Launcher<CopyParams>{finish_kernel(dtype), 1, threads}.load();
  }
}

void ImageCopy::launch(const void* source, void* target, Stream stream, const void* bias,
                       const void* residual_data) const {
  const CopyParams params{{source, nullptr, bias, residual_data, target}, *this};
  const auto width = static_cast<int64_t>(vector_bytes / size_of(to_type));
  const bool vectors = finishes_in_vectors(params, width);
  const Launcher<CopyParams> launcher{vectors ? finish_kernel(to_type) : copy_image,
                                      blocks_for(to.count(), vectors ? threads * width : threads),
                                      threads};
  launcher.launch(params, false, stream);
}

}  // namespace runner::cuda
