#include "src/kernels/builtin.h"
#include "src/kernels/common/image_math.h"
#include "src/kernels/cpu/cpu.h"
#include "src/ops/fused/convolution.h"

// Pooling, interpolation, padding, and the norms over channels.
namespace runner::cpu {
namespace {

/// The rough cost of one output element, in multiply-adds.
constexpr std::int64_t element_cost = 64;

template <class T>
Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  return Prepared::of(T(problem));
}

float read(const Arguments& arguments, std::int64_t offset) {
  return load_element<float>(arguments.inputs[0], arguments.problem.inputs[0].dtype, offset);
}

void write(const Arguments& arguments, std::int64_t offset, float value) {
  store_element(arguments.outputs[0], arguments.problem.outputs[0].dtype, offset, value);
}

void pool(const Arguments& arguments, Stream /*stream*/) {
  const auto& op = arguments.data<Pooling>();
  for_each(arguments, op.output.count(), element_cost, [&](std::int64_t index, int) {
    const Image::Place at = op.output.place(index);
    const Pooling::Span rows = op.y.span(at.y);
    const Pooling::Span columns = op.x.span(at.x);
    // Reducing row by row keeps the rounding errors of a large window small.
    float result = op.identity();
    for (std::int64_t r = 0; r < rows.count; ++r) {
      float row = op.identity();
      for (std::int64_t s = 0; s < columns.count; ++s) {
        const Image::Place tap{at.n, at.c, rows.first + r * op.y.dilation,
                               columns.first + s * op.x.dilation};
        row = op.combine(row, read(arguments, op.input.offset(tap)));
      }
      result = op.combine(result, row);
    }
    write(arguments, op.output.offset(at), result / op.divisor(rows, columns));
  });
}

void interpolate(const Arguments& arguments, Stream /*stream*/) {
  const auto& op = arguments.data<Interpolation>();
  for_each(arguments, op.output.count(), element_cost, [&](std::int64_t index, int) {
    const Image::Place at = op.output.place(index);
    float sum = -0.F;
    op.for_each_tap(
        at, [&](std::int64_t offset, float weight) { sum += weight * read(arguments, offset); });
    write(arguments, op.output.offset(at), sum);
  });
}

void pad(const Arguments& arguments, Stream /*stream*/) {
  const auto& op = arguments.data<Padding>();
  for_each(arguments, op.count, element_cost, [&](std::int64_t index, int) {
    const std::int64_t source = op.source(index);
    copy_elements(arguments.outputs[0], index, 1,
                  source < 0 ? op.filling.data() : arguments.inputs[0],
                  std::max<std::int64_t>(source, 0), 1, 1, op.element_bytes);
  });
}

/// An operand's value for a channel.
float of_channel(const Arguments& arguments, std::size_t input, std::int64_t channel,
                 float absent) {
  if (!arguments.problem.has(input)) return absent;
  const TensorDesc& desc = arguments.problem.inputs[input];
  return load_element<float>(arguments.inputs[input], desc.dtype, channel * desc.strides[0]);
}

/// The scratch holds each channel's mean, scale and shift.
Prepared prepare_batch_norm(const Case& problem, const Choice& /*choice*/) {
  return Prepared::of(ChannelNorm(problem), 3 * problem.inputs[0].shape[1] * sizeof(float));
}

void batch_norm(const Arguments& arguments, Stream /*stream*/) {
  const auto& op = arguments.data<ChannelNorm>();
  auto* terms = static_cast<std::array<float, 3>*>(arguments.scratch);
  for (std::int64_t c = 0; c < arguments.problem.inputs[0].shape[1]; ++c) {
    const float deviation = std::sqrt(of_channel(arguments, 2, c, 1) + op.eps);
    terms[c] = {of_channel(arguments, 1, c, 0), of_channel(arguments, 3, c, 1) / deviation,
                of_channel(arguments, 4, c, 0)};
  }
  for_each(arguments, op.within.count, element_cost, [&](std::int64_t index, int) {
    const auto [to, from, channel] = op.within.offsets(index);
    const auto [mean, scale, shift] = terms[channel];
    write(arguments, to, (read(arguments, from) - mean) * scale + shift);
  });
}

void group_norm(const Arguments& arguments, Stream /*stream*/) {
  const auto& op = arguments.data<ChannelNorm>();
  const std::int64_t count = op.within.count;
  for_each(arguments, op.groups.count, count * element_cost, [&](std::int64_t group, int) {
    const auto start = op.groups.offsets(group);
    const auto value = [&](std::int64_t i) -> double {
      return read(arguments, start[1] + op.within.offsets(i)[1]);
    };
    double sum = 0;
    for (std::int64_t i = 0; i < count; ++i) sum += value(i);
    const double mean = sum / static_cast<double>(count);
    double squares = 0;
    for (std::int64_t i = 0; i < count; ++i) squares += std::pow(value(i) - mean, 2);
    const double scale = 1 / std::sqrt(squares / static_cast<double>(count) + op.eps);
    for (std::int64_t i = 0; i < count; ++i) {
      const auto own = op.within.offsets(i);
      const std::int64_t channel = start[2] + own[2];
      write(arguments, start[0] + own[0],
            static_cast<float>((value(i) - mean) * scale) * of_channel(arguments, 1, channel, 1) +
                of_channel(arguments, 2, channel, 0));
    }
  });
}

}  // namespace

void add_image_kernels(KernelDefs& defs) {
  for (const std::string_view op : pooling_ops) {
    defs.push_back(reference(op, {.prepare = prepare<Pooling>, .launch = pool}));
  }
  defs.push_back(reference(ops::Interpolate::name,
                           {.prepare = prepare<Interpolation>, .launch = interpolate}));
  defs.push_back(reference(ops::Pad::name, {.prepare = prepare<Padding>, .launch = pad}));
  defs.push_back(
      reference(ops::BatchNorm::name, {.prepare = prepare_batch_norm, .launch = batch_norm}));
  defs.push_back(
      reference(ops::GroupNorm::name, {.prepare = prepare<ChannelNorm>, .launch = group_norm}));
}

}  // namespace runner::cpu
