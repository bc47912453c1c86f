// SIMD vectors on the GCC and Clang extensions, and the few instructions that those lack.
//
// No standard or intrinsic header is included anywhere: one would take longer than the kernel.
#pragma once

#define RABBET_FUNCTION inline __attribute__((always_inline))
#define RABBET_INLINE_LAMBDA __attribute__((always_inline))

#include "common/program.h"

#if defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define RABBET_X86_VECTORS 1
#else
#define RABBET_X86_VECTORS 0
#endif

// An input of an instruction. Given the choice, Clang would always pass it through memory.
#if defined(__clang__)
#define RABBET_REGISTER_OR_MEMORY "v"
#else
#define RABBET_REGISTER_OR_MEMORY "vm"
#endif

namespace rabbet::cpu {

#if defined(__AVX512F__)
inline constexpr int vector_bytes = 64;
#elif RABBET_X86_VECTORS
inline constexpr int vector_bytes = 32;
#else
inline constexpr int vector_bytes = 16;
#endif

using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

template <class T>
inline constexpr bool is_float = is_same<T, f32> || is_same<T, f64>;

template <int bytes>
using Unsigned = typename Choose<(bytes > 2), typename Choose<bytes == 8, u64, u32>::Type,
                                 typename Choose<bytes == 2, u16, u8>::Type>::Type;

template <class T, int count>
struct VectorOf {
  typedef T Type __attribute__((vector_size(sizeof(T) * count)));
};

template <class T, int count>
using Vector = typename VectorOf<T, count>::Type;

template <class T>
T by_value(T);

template <class V>
using ElementOf = decltype(by_value(V{}[0]));

template <class V>
inline constexpr int lanes_of = sizeof(V) / sizeof(ElementOf<V>);

template <class T, class V>
using Like = Vector<T, lanes_of<V>>;

template <class V>
using BitsOf = Like<Unsigned<sizeof(ElementOf<V>)>, V>;

template <class T>
RABBET_FUNCTION T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
RABBET_FUNCTION T larger(T a, T b) {
  return b > a ? b : a;
}

// Subtracting zero keeps the sign of a zero, which adding it would not.
template <class V>
RABBET_FUNCTION V splat(ElementOf<V> value) {
  return value - V{};
}

template <class V>
RABBET_FUNCTION V read(const void* memory) {
  V value;
  __builtin_memcpy(&value, memory, sizeof(V));
  return value;
}

template <class V>
RABBET_FUNCTION void write(void* memory, V value) {
  __builtin_memcpy(memory, &value, sizeof(V));
}

// Reads the first `count` lanes; the others are zero.
template <class V>
RABBET_FUNCTION V read_first(const void* memory, int count) {
  V value{};
  __builtin_memcpy(&value, memory, count * sizeof(ElementOf<V>));
  return value;
}

template <class V>
RABBET_FUNCTION void write_first(void* memory, V value, int count) {
  __builtin_memcpy(memory, &value, count * sizeof(ElementOf<V>));
}

template <class V>
inline constexpr bool is_x86_register = RABBET_X86_VECTORS && sizeof(V) >= 16 &&
                                        sizeof(V) <= vector_bytes;

// Extends integers of one or two bytes to i32 in one instruction, where g++ would take several.
template <class V>
RABBET_FUNCTION Like<i32, V> extend_on_x86(V value) {
  // A vector of under 16 bytes enters a register as a float of the same size.
  using Short = typename Choose<sizeof(V) == sizeof(f64), f64, f32>::Type;
  const auto bits = read<typename Choose<(sizeof(V) < 16), Short, V>::Type>(&value);
  Like<i32, V> extended;
  if constexpr (is_same<ElementOf<V>, i8>) {
    asm("vpmovsxbd %1, %0" : "=v"(extended) : RABBET_REGISTER_OR_MEMORY(bits));
  } else if constexpr (is_same<ElementOf<V>, u8>) {
    asm("vpmovzxbd %1, %0" : "=v"(extended) : RABBET_REGISTER_OR_MEMORY(bits));
  } else if constexpr (is_same<ElementOf<V>, i16>) {
    asm("vpmovsxwd %1, %0" : "=v"(extended) : RABBET_REGISTER_OR_MEMORY(bits));
  } else {
    asm("vpmovzxwd %1, %0" : "=v"(extended) : RABBET_REGISTER_OR_MEMORY(bits));
  }
  return extended;
}

// Likewise extends bytes to 16 bits.
template <class V>
RABBET_FUNCTION Like<i16, V> extend_bytes_on_x86(V value) {
  const auto bits = read<typename Choose<(sizeof(V) < 16), f64, V>::Type>(&value);
  Like<i16, V> extended;
  if constexpr (is_same<ElementOf<V>, i8>) {
    asm("vpmovsxbw %1, %0" : "=v"(extended) : RABBET_REGISTER_OR_MEMORY(bits));
  } else {
    asm("vpmovzxbw %1, %0" : "=v"(extended) : RABBET_REGISTER_OR_MEMORY(bits));
  }
  return extended;
}

// Narrows four 64-bit integers in two instructions, where g++ would take five.
template <class T, class V>
RABBET_FUNCTION Vector<T, 4> low_halves_on_x86(V value) {
  Vector<T, 4> upper;
  Vector<T, 4> halves;
  asm("vextracti128 $1, %2, %1\n\tvshufps $0x88, %1, %x2, %0"
      : "=x"(halves), "=&x"(upper)
      : "x"(value));
  return halves;
}

// Converts each lane as a C cast does. Compilers vectorise only steps that at most double or halve
// the size.
template <class T, class V>
RABBET_FUNCTION Like<T, V> convert(V value) {
  using From = ElementOf<V>;
  if constexpr (is_same<T, From>) {
    return value;
  } else if constexpr (sizeof(From) < 4 && sizeof(T) >= 4 && is_x86_register<Like<i32, V>>) {
    return convert<T>(extend_on_x86(value));
  } else if constexpr (sizeof(From) == 1 && is_same<T, i16> && is_x86_register<Like<i16, V>>) {
    return extend_bytes_on_x86(value);
  } else if constexpr (sizeof(From) == 1 && sizeof(T) > 2) {
    return convert<T>(convert<i16>(value));
  } else if constexpr (sizeof(From) == 2 && (sizeof(T) > 4 || is_float<T>)) {
    return convert<T>(convert<i32>(value));
  } else if constexpr (sizeof(T) < 4 && (sizeof(From) > 4 || is_float<From>)) {
    return convert<T>(convert<i32>(value));
  } else if constexpr (sizeof(T) == 1 && sizeof(From) == 4) {
    return convert<T>(convert<i16>(value));
  } else if constexpr (RABBET_X86_VECTORS && sizeof(V) == 32 && sizeof(From) == 8 &&
                       sizeof(T) == 4 && !is_float<From> && !is_float<T>) {
    return low_halves_on_x86<T>(value);
  } else if constexpr (is_same<From, i32> && sizeof(T) == 8 && !is_float<T> && is_x86_register<V> &&
                       is_x86_register<Like<T, V>>) {
    Like<T, V> extended;
    asm("vpmovsxdq %1, %0" : "=v"(extended) : "v"(value));
    return extended;
  } else {
    return __builtin_convertvector(value, Like<T, V>);
  }
}

template <int... lane>
struct LaneList {};

#if defined(__clang__)
template <class, int... lane>
struct ClangLaneList : LaneList<lane...> {};
template <int count>
using AllLanes = __make_integer_seq<ClangLaneList, int, count>;
#else
template <int count>
using AllLanes = LaneList<__integer_pack(count)...>;
#endif

template <class V, int... lane>
RABBET_FUNCTION V lane_numbers(LaneList<lane...>) {
  return V{lane...};
}

// 0, 1, 2, ...
template <class V>
RABBET_FUNCTION V lane_numbers() {
  return lane_numbers<V>(AllLanes<lanes_of<V>>{});
}

// Lanes count through `a` and then `b`.
template <int... source, class V>
RABBET_FUNCTION V shuffle(V a, V b) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, source...);
#else
  return __builtin_shuffle(a, b, BitsOf<V>{source...});
#endif
}

template <int distance, class V, int... lane>
RABBET_FUNCTION V swap_lanes(V value, LaneList<lane...>) {
  return shuffle<(lane ^ distance)...>(value, value);
}

// Exchanges the halves of each block of 2 * distance lanes.
template <int distance, class V>
RABBET_FUNCTION V swap_lanes(V value) {
  return swap_lanes<distance>(value, AllLanes<lanes_of<V>>{});
}

template <class V, int distance = lanes_of<V> / 2>
RABBET_FUNCTION ElementOf<V> sum_lanes(V value) {
  if constexpr (distance == 0) {
    return value[0];
  } else {
    return sum_lanes<V, distance / 2>(value + swap_lanes<distance>(value));
  }
}

// Leaves the sum of the lanes of `values[j]` in lane j of the first. `count` is a power of two, and
// at most the number of lanes. The order of each sum is that of `sum_lanes`.
template <int count, int distance, class V, int... lane>
RABBET_FUNCTION void sum_lanes_of_each(V* values, LaneList<lane...> lanes) {
  constexpr int width = sizeof...(lane);
  if constexpr (distance > 0) {
#pragma GCC unroll 8
    for (int j = 0; j < (count < distance ? count : distance); ++j) {
      const V a = values[j];
      const V b = values[count > distance ? j + distance : j];
      values[j] = shuffle<((lane & distance) ? width + lane : lane)...>(a, b) +
                  shuffle<((lane & distance) ? width + lane - distance : lane + distance)...>(a, b);
    }
    sum_lanes_of_each<count, distance / 2>(values, lanes);
  }
}

// Exchanges the blocks off the diagonal of each square of 2 * distance, then does so within blocks.
template <int distance, class V, int... lane>
RABBET_FUNCTION void transpose_blocks(V* rows, LaneList<lane...> lanes) {
  constexpr int count = sizeof...(lane);
  if constexpr (distance > 0) {
#pragma GCC unroll 8
    for (int pair = 0; pair < count / 2; ++pair) {
      const int upper = pair / distance * 2 * distance + pair % distance;
      const V a = rows[upper];
      const V b = rows[upper + distance];
      rows[upper] = shuffle<((lane & distance) ? count + lane - distance : lane)...>(a, b);
      rows[upper + distance] =
          shuffle<((lane & distance) ? count + lane : lane + distance)...>(a, b);
    }
    transpose_blocks<distance / 2>(rows, lanes);
  }
}

// Transposes a square: as many rows as a row has lanes.
template <class V>
RABBET_FUNCTION void transpose(V* rows) {
  transpose_blocks<lanes_of<V> / 2>(rows, AllLanes<lanes_of<V>>{});
}

// Applies a function that has no vector form to one lane after another.
template <class V, class Function, class... Others>
RABBET_FUNCTION V each_lane(Function function, V first, Others... others) {
  for (int lane = 0; lane < lanes_of<V>; ++lane) {
    first[lane] = function(first[lane], others[lane]...);
  }
  return first;
}

template <class V>
inline constexpr bool has_f32 = is_same<ElementOf<V>, f32>;

// a * b + c, rounded once.
template <class V>
RABBET_FUNCTION V fused_multiply_add(V a, V b, V c) {
  if constexpr (is_x86_register<V> && has_f32<V>) {
    asm("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
  } else if constexpr (is_x86_register<V>) {
    asm("vfmadd231pd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
  } else if constexpr (has_f32<V>) {
    return each_lane([](f32 x, f32 y, f32 z) { return __builtin_fmaf(x, y, z); }, a, b, c);
  } else {
    return each_lane([](f64 x, f64 y, f64 z) { return __builtin_fma(x, y, z); }, a, b, c);
  }
}

// a * b + c, in whichever way is faster here.
template <class V>
RABBET_FUNCTION V multiply_add(V a, V b, V c) {
#if RABBET_X86_VECTORS || defined(__FP_FAST_FMA)
  return fused_multiply_add(a, b, c);
#else
  return a * b + c;
#endif
}

// multiply_add for a `c` that is needed again. The result takes the register of `a`.
template <class V>
RABBET_FUNCTION V horner_step(V a, V b, V c) {
  if constexpr (is_x86_register<V> && has_f32<V>) {
    asm("vfmadd213ps %2, %1, %0" : "+v"(a) : "v"(b), "v"(c));
    return a;
  } else if constexpr (is_x86_register<V>) {
    asm("vfmadd213pd %2, %1, %0" : "+v"(a) : "v"(b), "v"(c));
    return a;
  } else {
    return multiply_add(a, b, c);
  }
}

template <class V>
RABBET_FUNCTION V square_root(V value) {
  V root;
  if constexpr (is_x86_register<V> && has_f32<V>) {
    asm("vsqrtps %1, %0" : "=v"(root) : "v"(value));
  } else if constexpr (is_x86_register<V>) {
    asm("vsqrtpd %1, %0" : "=v"(root) : "v"(value));
  } else {
    root = each_lane([](f64 x) { return __builtin_sqrt(x); }, value);
  }
  return root;
}

// The rounding modes, numbered as x86's instructions take them.
enum class Rounding { nearest, down, up, toward_zero };

template <Rounding rounding>
RABBET_FUNCTION f64 round_scalar(f64 value) {
  switch (rounding) {
    case Rounding::nearest:
      return __builtin_nearbyint(value);
    case Rounding::down:
      return __builtin_floor(value);
    case Rounding::up:
      return __builtin_ceil(value);
    default:
      return __builtin_trunc(value);
  }
}

template <Rounding rounding, class V>
RABBET_FUNCTION V round_to_integer(V value) {
  constexpr int mode = static_cast<int>(rounding);
  V result;
  if constexpr (!is_x86_register<V>) {
    result = each_lane([](f64 x) { return round_scalar<rounding>(x); }, value);
  } else if constexpr (vector_bytes == 64 && has_f32<V>) {
    asm("vrndscaleps %2, %1, %0" : "=v"(result) : "v"(value), "i"(mode));
  } else if constexpr (vector_bytes == 64) {
    asm("vrndscalepd %2, %1, %0" : "=v"(result) : "v"(value), "i"(mode));
  } else if constexpr (has_f32<V>) {
    asm("vroundps %2, %1, %0" : "=v"(result) : "v"(value), "i"(mode));
  } else {
    asm("vroundpd %2, %1, %0" : "=v"(result) : "v"(value), "i"(mode));
  }
  return result;
}

template <class V>
RABBET_FUNCTION V magnitude(V value) {
  return (V)((BitsOf<V>)value & ~(BitsOf<V>)-V{});
}

// Gives `value`, which must not be negative, the sign of `sign`.
template <class V>
RABBET_FUNCTION V with_sign_of(V value, V sign) {
  return (V)((BitsOf<V>)value | ((BitsOf<V>)sign & (BitsOf<V>)-V{}));
}

}  // namespace rabbet::cpu
