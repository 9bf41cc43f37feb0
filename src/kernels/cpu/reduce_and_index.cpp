#include "src/kernels/common/addressing.h"

#include <algorithm>
#include <utility>

#include "src/kernels/common/elementwise_math.h"
#include "src/kernels/cpu/cpu.h"

// Reductions, scans, sorts, indexing and selection.
namespace runner::cpu {
namespace {

using std::int64_t;

template <class Number>
Number input_at(const Arguments& arguments, std::size_t input, int64_t offset) {
  return load_element<Number>(arguments.inputs[input], arguments.problem.inputs[input].dtype,
                              offset);
}

template <class Number>
void put(const Arguments& arguments, std::size_t output, int64_t offset, Number value) {
  store_element(arguments.outputs[output], arguments.problem.outputs[output].dtype, offset, value);
}

/// An accumulator that uses double precision for floats, and wraps for integers.
struct Total {
  double real = 0;
  int64_t whole = 0;

  float add(float value) { return narrow_to_float(real += value); }
  int64_t add(int64_t value) { return whole = math::multiply_add(value, 1, whole); }
  float multiply(float value) { return narrow_to_float(real *= value); }
  int64_t multiply(int64_t value) { return whole = math::multiply_add(value, whole, 0); }
};

template <class Number>
void reduce(const Arguments& arguments) {
  const auto& shape = arguments.data<Reduction>();
  for_each(arguments, shape.kept.count, 8 * shape.reduced.count, [&](int64_t row, int /*worker*/) {
    const int64_t start = shape.kept.offsets(row)[0];
    Total total;
    Number result{};
    int64_t place = 0;
    for (int64_t i = 0; i < shape.reduced.count; ++i) {
      const auto value = input_at<Number>(arguments, 0, start + shape.reduced.offsets(i)[0]);
      if (shape.adds()) {
        result = total.add(value);
      } else if (i == 0 || shape.beats(value, result)) {
        result = value;
        place = i;
      }
    }
    if (shape.kind == Reduction::Kind::mean) {
      put(arguments, 0, row,
          narrow_to_float(total.real / static_cast<double>(shape.reduced.count)));
    } else {
      put(arguments, 0, row, result);
    }
    if (arguments.outputs.size() > 1) put(arguments, 1, row, place);
  });
}

template <class Number>
void multiply(const Arguments& arguments) {
  const auto& shape = arguments.data<Reduction>();
  for_each(arguments, shape.kept.count, 8 * shape.reduced.count, [&](int64_t row, int /*worker*/) {
    const int64_t start = shape.kept.offsets(row)[0];
    Total product{1, 1};
    Number result = 1;
    for (int64_t i = 0; i < shape.reduced.count; ++i)
      result =
          product.multiply(input_at<Number>(arguments, 0, start + shape.reduced.offsets(i)[0]));
    put(arguments, 0, row, result);
  });
}

void measure_spread(const Arguments& arguments, Stream /*stream*/) {
  const auto& shape = arguments.data<Reduction>();
  for_each(arguments, shape.kept.count, 8 * shape.reduced.count, [&](int64_t row, int /*worker*/) {
    const int64_t start = shape.kept.offsets(row)[0];
    double first = 0;
    double sum = 0;
    double squares = 0;
    for (int64_t i = 0; i < shape.reduced.count; ++i) {
      const double value = input_at<float>(arguments, 0, start + shape.reduced.offsets(i)[0]);
      if (i == 0) first = value;
      sum += value - first;
      squares += (value - first) * (value - first);
    }
    put(arguments, 0, row, narrow_to_float(shape.spread(sum, squares)));
  });
}

template <class Number>
void cumsum(const Arguments& arguments) {
  const auto& lines = arguments.data<Lines>();
  for_each(arguments, lines.starts.count, 8 * lines.length, [&](int64_t line, int /*worker*/) {
    const auto start = lines.starts.offsets(line);
    Total total;
    for (int64_t i = 0; i < lines.length; ++i) {
      put(arguments, 0, start[1] + i * lines.output_stride,
          total.add(input_at<Number>(arguments, 0, start[0] + i * lines.input_stride)));
    }
  });
}

/// A key and an index, so that equal values keep their order.
using SortEntry = std::pair<std::uint64_t, int64_t>;

Prepared prepare_sort(const Case& problem, const Choice& /*choice*/) {
  const Lines lines(problem);
  return Prepared::of(lines, ThreadPool::workers() * lines.length * sizeof(SortEntry));
}

template <class Number>
void sort(const Arguments& arguments) {
  const auto& lines = arguments.data<Lines>();
  for_each(arguments, lines.starts.count, 64 * lines.length, [&](int64_t line, int worker) {
    const auto start = lines.starts.offsets(line);
    const auto value = [&](int64_t i) {
      return input_at<Number>(arguments, 0, start[0] + i * lines.input_stride);
    };
    SortEntry* entries = static_cast<SortEntry*>(arguments.scratch) + worker * lines.length;
    for (int64_t i = 0; i < lines.length; ++i) {
      entries[i] = {lines.descending ? ~sort_key(value(i)) : sort_key(value(i)), i};
    }
    std::partial_sort(entries, entries + lines.output_length, entries + lines.length);
    for (int64_t i = 0; i < lines.output_length; ++i) {
      put(arguments, 0, start[1] + i * lines.output_stride, value(entries[i].second));
      put(arguments, 1, start[1] + i * lines.output_stride, entries[i].second);
    }
  });
}

void indexed_copy(const Arguments& arguments, Stream /*stream*/) {
  const auto& shape = arguments.data<IndexedCopy>();
  const std::size_t bytes = size_of(arguments.problem.outputs[0].dtype);
  for (int64_t i = 0; i < shape.loop.count; ++i) {
    const auto [direct, place, start] = shape.loop.offsets(i);
    const int64_t index = integer(arguments, 1, place);
    if (index < 0 || index >= shape.limit) {
      arguments.fault.report(index);
      if (!shape.scatters) put(arguments, 0, direct, int64_t{0});
      continue;
    }
    const int64_t indexed = start + index * shape.indexed_stride;
    copy_elements(arguments.outputs[0], shape.scatters ? indexed : direct, 1,
                  arguments.inputs[shape.scatters ? 2 : 0], shape.scatters ? direct : indexed, 1, 1,
                  bytes);
  }
}

void progression(const Arguments& arguments, Stream /*stream*/) {
  const auto& values = arguments.data<Progression>();
  for_each(arguments, arguments.problem.outputs[0].numel(), 8, [&](int64_t i, int /*worker*/) {
    values.is_real ? put(arguments, 0, i, values.real) : put(arguments, 0, i, values.at(i));
  });
}

template <class Number>
void ternary(const Arguments& arguments) {
  const auto& select = arguments.data<Ternary>();
  for_each(arguments, select.loop.count, 32, [&](int64_t i, int /*worker*/) {
    const auto at = select.loop.offsets(i);
    const auto operand = [&](std::size_t which) {
      return input_at<Number>(arguments, select.operands.at(which), at.at(which + 1));
    };
    put(arguments, 0, at[0], select(operand(0), operand(1), operand(2)));
  });
}

template <class Shape>
Prepared prepare_as(const Case& problem, const Choice& /*choice*/) {
  return Prepared::of(Shape(problem));
}

/// A launch that computes in floats or in integers, by the type of the first output.
auto by_type(void (*in_floats)(const Arguments&), void (*in_integers)(const Arguments&)) {
  return [=](const Arguments& arguments, Stream /*stream*/) {
    (is_floating(arguments.problem.outputs[0].dtype) ? in_floats : in_integers)(arguments);
  };
}

}  // namespace

void add_reduce_and_index_kernels(KernelDefs& defs) {
  for (const auto op : {ops::Sum::name, ops::Mean::name, ops::Amax::name, ops::Amin::name,
                        ops::Max::name, ops::Min::name}) {
    defs.push_back(reference(
        op, {.prepare = prepare_as<Reduction>, .launch = by_type(reduce<float>, reduce<int64_t>)}));
  }
  defs.push_back(reference(
      ops::Prod::name,
      {.prepare = prepare_as<Reduction>, .launch = by_type(multiply<float>, multiply<int64_t>)}));
  for (const auto op : {ops::Var::name, ops::Std::name})
    defs.push_back(reference(op, {.prepare = prepare_as<Reduction>, .launch = measure_spread}));
  defs.push_back(reference(ops::Cumsum::name, {.prepare = prepare_as<Lines>,
                                               .launch = by_type(cumsum<float>, cumsum<int64_t>)}));
  for (const auto op : {ops::Sort::name, ops::Topk::name}) {
    defs.push_back(
        reference(op, {.prepare = prepare_sort, .launch = by_type(sort<float>, sort<int64_t>)}));
  }
  for (const auto op : {ops::Full::name, ops::Arange::name}) {
    defs.push_back(reference(op, {.prepare = prepare_as<Progression>, .launch = progression}));
  }
  for (const auto op : {ops::Where::name, ops::Clamp::name}) {
    defs.push_back(reference(op, {.prepare = prepare_as<Ternary>,
                                  .launch = by_type(ternary<float>, ternary<int64_t>),
                                  .in_place = true}));
  }
  const KernelDef indexed{.prepare = prepare_as<IndexedCopy>,
                          .launch = indexed_copy,
                          .describe_fault = describe_index_fault};
  for (const auto op : {ops::Gather::name, ops::IndexSelect::name})
    defs.push_back(reference(op, indexed));
  add_copying_kernels(defs, reference(ops::Scatter::name, indexed));
}

}  // namespace runner::cpu
