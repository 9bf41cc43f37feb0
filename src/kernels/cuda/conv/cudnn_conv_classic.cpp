#include "src/base/arithmetic.h"
#include "src/device/cuda/stubs.h"
#include "src/kernels/builtin.h"
#include "src/kernels/cuda/conv/image_copy.h"
#include "src/kernels/cuda/primitives/cudnn_descriptor.h"
#include "src/kernels/cuda/primitives/cudnn_handle.h"
#include "src/kernels/services.h"

RUNNER_STUB(cudnn, cudnnConvolutionForward)
RUNNER_STUB(cudnn, cudnnCreateConvolutionDescriptor)
RUNNER_STUB(cudnn, cudnnCreateFilterDescriptor)
RUNNER_STUB(cudnn, cudnnCreateTensorDescriptor)
RUNNER_STUB(cudnn, cudnnDestroyConvolutionDescriptor)
RUNNER_STUB(cudnn, cudnnDestroyFilterDescriptor)
RUNNER_STUB(cudnn, cudnnDestroyTensorDescriptor)
RUNNER_STUB(cudnn, cudnnGetConvolutionForwardWorkspaceSize)
RUNNER_STUB(cudnn, cudnnSetConvolution2dDescriptor)
RUNNER_STUB(cudnn, cudnnSetConvolutionGroupCount)
RUNNER_STUB(cudnn, cudnnSetConvolutionMathType)
RUNNER_STUB(cudnn, cudnnSetFilter4dDescriptor)
RUNNER_STUB(cudnn, cudnnSetTensor4dDescriptor)

// cuDNN's legacy forward algorithms, which are all deterministic. FFT and Winograd need NCHW
// tensors and lose too much precision in 16 bits, so their operands are staged in scratch as NCHW
// f32.
namespace runner::cudnn {
namespace {

/// In the order of cudnnConvolutionFwdAlgo_t.
constexpr std::array<const char*, CUDNN_CONVOLUTION_FWD_ALGO_COUNT> algorithm_names{
    "IMPLICIT_GEMM", "IMPLICIT_PRECOMP_GEMM", "GEMM", "DIRECT", "FFT", "FFT_TILING",
    "WINOGRAD",      "WINOGRAD_NONFUSED"};
constexpr std::size_t scratch_alignment = 256;

template <class Object, class Create, class Destroy>
std::shared_ptr<Object> make(const Create& create, const Destroy& destroy) {
  Object* made = nullptr;
  require(create(&made), "making a descriptor");
  return {made, [&destroy](Object* own) {
            if (!libraries_are_closing()) destroy(own);
          }};
}

class Classic {
 public:
  /// Throws Code::unsupported if cuDNN declines.
  Classic(const Case& problem, cudnnConvolutionFwdAlgo_t algorithm)
      : handles_(problem.services->resource<Handles>()),
        algorithm_(algorithm),
        staged_(algorithm >= CUDNN_CONVOLUTION_FWD_ALGO_FFT),
        dtype_(staged_ ? DType::f32 : problem.outputs[0].dtype) {
    const ConvShape shape(problem);
    if (algorithm == CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED && shape.taps() > 9 &&
        problem.outputs[0].dtype == DType::f32 && !problem.tf32) {
      fail(Code::unsupported, "beyond 3 x 3, Winograd's algorithm is only as exact as TF32");
    }
    describe(shape, problem.tf32);
    const Handle::Scope scope(handles_->building, nullptr);
    require(stub::cudnnGetConvolutionForwardWorkspaceSize(scope.get(), input_.get(), weight_.get(),
                                                          settings_.get(), output_.get(), algorithm,
                                                          &workspace_bytes_),
            "sizing its workspace");
    scratch_bytes_ = workspace_bytes_;
    const std::array images{shape.input, shape.weight, shape.output};
    for (std::size_t i = 0; staged_ && i < images.size(); ++i) {
      copies_.at(i) = {images.at(i), images.at(i).packed(false), problem.outputs[0].dtype};
      offsets_.at(i) = round_up(scratch_bytes_, scratch_alignment);
      scratch_bytes_ = offsets_.at(i) + images.at(i).count() * sizeof(float);
    }
    copies_[2] = cuda::ImageCopy::epilogue(problem, shape.output.packed(!staged_), dtype_);
    finishes_ = staged_ || problem.has(2) || problem.op.name == ops::FusedConv::name;
    cuda::ImageCopy::load();
  }

  [[nodiscard]] std::size_t scratch_bytes() const { return scratch_bytes_; }

  void launch(const Arguments& arguments, Stream stream) const {
    const auto in_scratch = [&](std::size_t i) {
      return static_cast<char*>(arguments.scratch) + offsets_.at(i);
    };
    std::array operands{arguments.inputs[0], arguments.inputs[1]};
    for (std::size_t i = 0; staged_ && i < operands.size(); ++i) {
      copies_.at(i).launch(operands.at(i), in_scratch(i), stream);
      operands.at(i) = in_scratch(i);
    }
    void* sums = staged_ ? in_scratch(2) : arguments.outputs[0];
    const float one = 1;
    const float zero = 0;
    require_launched(stub::cudnnConvolutionForward(
        Handle::Scope(handles_->launching, stream).get(), &one, input_.get(), operands[0],
        weight_.get(), operands[1], settings_.get(), algorithm_, arguments.scratch,
        workspace_bytes_, &zero, output_.get(), sums));
    if (!finishes_) return;
    copies_[2].launch(sums, arguments.outputs[0], stream, arguments.input<void>(2),
                      arguments.input<void>(3));
  }

 private:
  void describe(const ConvShape& shape, bool tf32) {
    const auto to_int = [](std::int64_t value) { return static_cast<int>(value); };
    const cudnnTensorFormat_t format = staged_ ? CUDNN_TENSOR_NCHW : CUDNN_TENSOR_NHWC;
    const auto tensor = [&](const Image& image) {
      auto made = make<cudnnTensorStruct>(stub::cudnnCreateTensorDescriptor,
                                          stub::cudnnDestroyTensorDescriptor);
      require(stub::cudnnSetTensor4dDescriptor(made.get(), format, data_type(dtype_),
                                               to_int(image.batch), to_int(image.channels),
                                               to_int(image.height), to_int(image.width)),
              "describing a tensor");
      return made;
    };
    input_ = tensor(shape.input);
    output_ = tensor(shape.output);
    const Image& weight = shape.weight;
    weight_ = make<cudnnFilterStruct>(stub::cudnnCreateFilterDescriptor,
                                      stub::cudnnDestroyFilterDescriptor);
    require(stub::cudnnSetFilter4dDescriptor(weight_.get(), data_type(dtype_), format,
                                             to_int(weight.batch), to_int(weight.channels),
                                             to_int(weight.height), to_int(weight.width)),
            "describing a weight");
    settings_ = make<cudnnConvolutionStruct>(stub::cudnnCreateConvolutionDescriptor,
                                             stub::cudnnDestroyConvolutionDescriptor);
    require(stub::cudnnSetConvolution2dDescriptor(
                settings_.get(), to_int(shape.y.padding), to_int(shape.x.padding),
                to_int(shape.y.stride), to_int(shape.x.stride), to_int(shape.y.dilation),
                to_int(shape.x.dilation), CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
            "describing a convolution");
    require(stub::cudnnSetConvolutionGroupCount(settings_.get(), to_int(shape.groups)),
            "setting the groups");
    const cudnnMathType_t math = dtype_ != DType::f32 ? CUDNN_TENSOR_OP_MATH
                                 : tf32 && !staged_   ? CUDNN_DEFAULT_MATH
                                                      : CUDNN_FMA_MATH;
    require(stub::cudnnSetConvolutionMathType(settings_.get(), math), "setting the arithmetic");
  }

  std::shared_ptr<Handles> handles_;
  cudnnConvolutionFwdAlgo_t algorithm_;
  bool staged_;
  DType dtype_;
  bool finishes_ = false;
  std::shared_ptr<cudnnTensorStruct> input_, output_;
  std::shared_ptr<cudnnFilterStruct> weight_;
  std::shared_ptr<cudnnConvolutionStruct> settings_;
  std::array<cuda::ImageCopy, 3> copies_;  ///< For the input, the weight, and the epilogue.
  std::array<std::size_t, 3> offsets_{};
  std::size_t workspace_bytes_ = 0;
  std::size_t scratch_bytes_ = 0;
};

Support supports(const Case& problem) {
  if (problem.op.region) return Support::no("it interprets no activation steps");
  if (ConvShape(problem).transposed || problem.inputs[0].numel() == 0 || !fits_32_bits(problem)) {
    return Support::no("it takes a forward convolution of 1 to 2^31 elements");
  }
  for (const std::size_t i : {0, 1}) {
    if (!is_channels_last(problem, i)) return after_channels_last_copy(problem, i);
  }
  return Support::yes();
}

std::vector<Choice> choices(const Case& problem, std::size_t most) {
  std::vector<Choice> found;
  for (int algorithm = 0; algorithm < std::ssize(algorithm_names) && found.size() < most;
       ++algorithm) {
    try {
      const Classic trial(problem, static_cast<cudnnConvolutionFwdAlgo_t>(algorithm));
      // Some algorithms ask for more workspace than they could ever be given.
      if (trial.scratch_bytes() > problem.gpu->memory_bytes / 16) continue;
      found.push_back({algorithm_names.at(algorithm), {algorithm}});
    } catch (const Error& error) {
      if (error.code() != Code::unsupported) throw;
    }
  }
  return found;
}

Prepared prepare(const Case& problem, const Choice& choice) {
  if (choice.data.size() != 1 || choice.data[0] < 0 ||
      choice.data[0] >= std::ssize(algorithm_names)) {
    fail(Code::unsupported, "the choice {} is not this kernel's", choice.name);
  }
  const auto classic = std::make_shared<const Classic>(
      problem, static_cast<cudnnConvolutionFwdAlgo_t>(choice.data[0]));
  return {classic->scratch_bytes(), classic};
}

}  // namespace

void add_classic_conv_kernel(KernelDefs& defs) {
  add_for_convolutions(
      defs,
      {.name = "cudnn.conv_classic",
       .priority = 10,
       .supports = supports,
       .choices = choices,
       .prepare = prepare,
       .launch = [](const Arguments& arguments,
                    Stream stream) { arguments.data<Classic>().launch(arguments, stream); },
       .version = [] { return library_info(Library::cudnn).version; }},
      false);
}

}  // namespace runner::cudnn
