#pragma once

#include <cstdint>

// How DLPack 1.x lays its structs out in memory. The names are our own, so that they cannot clash
// with a dlpack.h in the same program.
namespace runner::dl {

inline constexpr std::uint32_t major_version = 1;
inline constexpr std::uint32_t minor_version = 1;  // The first with 8-bit floats.

inline constexpr std::uint64_t flag_read_only = 1;
inline constexpr std::uint64_t flag_copied = 2;

enum class Memory : std::int32_t { cpu = 1, cuda = 2, cuda_pinned = 3, cuda_managed = 13 };

enum class Number : std::uint8_t {
  signed_integer = 0,
  unsigned_integer = 1,
  ieee_float = 2,
  bfloat = 4,
  complex = 5,
  boolean = 6,
  float8_e4m3fn = 10,
};

struct Element {
  Number number;
  std::uint8_t bits;
  std::uint16_t lanes = 1;

  friend bool operator==(Element, Element) = default;
};

struct Array {
  void* data;
  Memory memory = Memory::cpu;
  std::int32_t device_index;
  std::int32_t rank;
  Element element;
  const std::int64_t* shape;
  const std::int64_t* strides;  ///< In elements. Null means row-major.
  std::uint64_t byte_offset;
};

struct Legacy {
  Array array;
  void* context;
  void (*deleter)(Legacy*);
};

/// Every version keeps the members up to the deleter in place.
struct Versioned {
  std::uint32_t major;
  std::uint32_t minor;
  void* context;
  void (*deleter)(Versioned*);
  std::uint64_t flags;
  Array array;
};

}  // namespace runner::dl
