// What generated programs are written in, and what they ask of a target.
//
// A program works on a *run*: `width` consecutive columns of one row, starting at a multiple of
// `width`. A value is either one scalar for the whole run or an `op::Lanes<T, width>`, and every
// `op::` function takes any mix of the two. For h = x + residual; out = h * rsqrt(sum(h * h)) :
//
//   struct Program0 {
//     static constexpr int width = 8;
//     static constexpr int sweeps = 2;
//     static constexpr Axis axis = Axis::column;  // of the groups; none without reductions
//     static constexpr int partner_distance = 0;
//     using Index = int;
//     RABBET_FUNCTION static Index batches(const Arguments& arguments) { return 1; }
//     ... and rows, columns, group_size
//
//     struct Access0 : Access<0, bf16, 1, Run::aligned, Use::load> {
//       static constexpr int sweep = 0;  // the first one that uses it
//       RABBET_FUNCTION static Index offset(const Arguments& arguments, Index batch, Index row,
//                                           Index column) { return row * 4096 + column; }
//     };
//     using Accesses = List<Access0, Access1, Access2>;
//
//     struct Carry { op::Lanes<f32, width> c0; };  // one for each run, kept from sweep to sweep
//     struct Shared { f32 v5; };                   // one for each group
//     struct Totals0 {                             // the reductions that sweep 0 feeds
//       op::Total<Reduction::sum, f32, width, axis> v4;
//       static constexpr int count = 1;
//       template <class F, class... Others>
//       RABBET_FUNCTION void each(F f, Others&... others) { f(v4, others.v4...); }
//     };
//     static Totals0 totals(Sweep<0>);             // only declared: see TotalsOf
//
//     template <class Site>
//     RABBET_FUNCTION static void run(Sweep<0>, Site& site, Carry& carry, const Carry& partner,
//                                     const Shared& shared, Totals0& totals) {
//       auto v0 = op::load<Access0>(site);
//       auto v1 = op::load<Access1>(site);
//       auto v2 = op::add(v0, v1);
//       auto v3 = op::mul(v2, v2);
//       carry.c0 = v2;
//       op::accumulate(site, totals.v4, v3);
//     }
//     template <class Site>
//     RABBET_FUNCTION static void finish(Sweep<0>, Site& site, const Totals0& totals,
//                                        Shared& shared) {
//       auto v4 = op::result(totals.v4);
//       auto v5 = op::rsqrt(v4);
//       shared.v5 = v5;
//     }
//     ... and the same four for sweep 1
//   };
//
// For each sweep in turn a skeleton calls `run` on every run of a group, merges the Totals of all
// who worked on that group, and calls `finish` for each holder of a Shared, at a site anywhere in
// the group. `finish` makes the per-group stores, which one of those callers must carry out. Along
// columns, a group's values are scalars and its accesses uniform; along rows they span the run.
// `partner` is the Carry of the run `partner_distance` columns away as the sweep before left it,
// or the run's own if that distance is below `width`. Within a sweep, stores follow all loads.
//
// A program that ends in a yield (an operand program, a link of a chain or a block mask) is printed
// in the same way, and names the type that it yields as `Yielded`. A link also names the type of
// its own product's accumulators, as `Accumulator`.
//
// The target's ops.h defines RABBET_FUNCTION, includes this file, and supplies in `op::`
//
//   Lanes<T, width>, lanes<width>(scalar)
//   each MapOp by its name, but for convert and checked_index; and fma(a, b, c). Integer div and
//     rem never trap. Nothing else may be contracted to an fma
//   cast<T>(v)             rounds to T and gives ComputeType<T>
//   infinity<T>(), nan<T>()
//   argument<T>(word)      the T in a word's low bytes, as ComputeType<T>
//   load<A>(site, indices...)          a scalar if A::run is uniform, else Lanes
//   store<A>(site, value, indices...)  likewise; rounds to A::Type. `indices` are i64 values read
//                                      from tensors, which A::offset takes after the coordinates
//   position<P>(site)      P::offset as i64; P has `run` and `offset` like an Access, no indices
//   accumulator<member>(site)          Lanes
//   partner<distance>(lanes)           swaps lanes if distance < width, else gives them unchanged
//   require<fault>(site, condition)
//   Total<kind, T, width, axis>        starts as the identity
//   accumulate(site, total, lanes)     and (site, total, lanes, i64 position lanes) for an index
//   result(total)
//
// A target that runs scans and sorts also supplies these. Their states are mutable members of
// Shared. A skeleton calls `run` on a group's runs in ascending order, and the threads of a team
// make each call together.
//
//   RunningTotal<kind, T, width, axis>  of the runs so far; starts as the identity
//   scan(site, total, lanes)           the running totals at the run, which it takes into `total`
//   Sorter<Key, descending>            the keys of one row
//   enter(site, sorter, lanes)         hands over the run's keys
//   sort(site, sorter)                 in the `finish` of that sweep
//   sorted_column(site, sorter)        i64 Lanes: where the elements that belong at the run are
//
// A target that runs operand programs, chains or block masks also supplies
//
//   masked_load<A>(site, mask, indices...)  like load, but 0 where the mask is false, and no memory
//                                      is read there. Lanes if the mask is Lanes
//   yield<T>(site, lanes)              rounds to T, and hands the run to the skeleton
//   carried<instruction>(site)         a scalar: the row's total of an online softmax, if the
//   target
//                                      leaves `Carried` in a program
//
// A target that runs column sums takes a store of `Use::store_column_sums` as a term. It adds those
// of each block of `Program::summed_rows` rows in a fixed order, and stores the sum.
//
// A target that narrows positions supplies position<P, i32>(site). One that asks for steps finds
// `step` in some scattered accesses and positions: the offset grows by that from lane to lane, in
// each run whose ends lie (width - 1) * step apart.
//
// `site.arguments` is the kernel's Arguments. The rest of a site is the skeleton's own: it knows
// the coordinates and which lanes lie inside the space, and keeps the others from touching memory,
// totals and faults.
#pragma once

namespace rabbet {

using boolean = bool;
using u8 = unsigned char;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;

// The narrow floats exist only in memory.
struct f8e4m3 {
  unsigned char bits;
};
struct f8e5m2 {
  unsigned char bits;
};
struct f16 {
  unsigned short bits;
};
struct bf16 {
  unsigned short bits;
};

template <class A, class B>
inline constexpr bool is_same = false;
template <class A>
inline constexpr bool is_same<A, A> = true;

template <class T>
inline constexpr bool is_narrow_float =
    is_same<T, f8e4m3> || is_same<T, f8e5m2> || is_same<T, f16> || is_same<T, bf16>;

template <bool condition, class IfTrue, class IfFalse>
struct Choose {
  using Type = IfTrue;
};
template <class IfTrue, class IfFalse>
struct Choose<false, IfTrue, IfFalse> {
  using Type = IfFalse;
};

template <class T>
using ComputeType = typename Choose<is_narrow_float<T>, f32, T>::Type;

// What `bit_cast` gives for an f32, an i32, an f64 or an i64.
template <class T>
using BitCast = typename Choose<sizeof(T) == 4, typename Choose<is_same<T, f32>, i32, f32>::Type,
                                typename Choose<is_same<T, f64>, i64, f64>::Type>::Type;

template <class... Items>
struct List {
  static constexpr int count = sizeof...(Items);
};

template <int number>
struct Sweep {
  static constexpr int value = number;
};

template <class Program, int sweep>
using TotalsOf = decltype(Program::totals(Sweep<sweep>{}));

enum class Axis { none, row, column };
enum class Reduction { sum, product, max, min, argmax, argmin };
enum class Scan { cumsum, cumprod, cummax, cummin, logcumsumexp };
enum class Fault { none, index_out_of_range, division_by_zero };

// A sort orders integers that hold an element's key above its column, which takes this many bits.
// So no two are equal, and equal keys keep their order.
inline constexpr int sorted_column_bits = 12;

// How an offset moves over a run. An aligned run is contiguous and starts at a multiple of its own
// size in bytes, or of 16 if it is longer.
enum class Run { uniform, contiguous, aligned, scattered };

enum class Use { load, masked_load, store, store_per_group, accumulate, store_column_sums };

template <int access_id, class Element, int address_word, Run run_kind, Use use_kind,
          Reduction kind = Reduction::sum>
struct Access {
  using Type = Element;
  static constexpr int id = access_id;       // its position in the host's list of accesses
  static constexpr int word = address_word;  // the argument that holds the buffer's address
  static constexpr Run run = run_kind;
  static constexpr Use use = use_kind;
  static constexpr Reduction accumulation = kind;  // of an access that accumulates
};

// Word 0 is the address of an int that takes the Fault, or null where a fault is to stop the
// device.
template <int count>
struct Words {
  i64 word[count];
};

}  // namespace rabbet
