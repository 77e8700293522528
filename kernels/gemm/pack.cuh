// Copies an operand into the form that tensor cores need: contiguous lines, 16-byte aligned and
// padded with zeros. On the way it can widen the elements, or split a float32 into three parts.
//
// Each thread writes 16 bytes. When the source is contiguous across lines rather than along them,
// neighbouring threads take kInterleave different lines, so that the reads coalesce too.
#pragma once

#include "core/ptx/control.cuh"
#include "fusion/output.cuh"
#include "gemm/verdict.cuh"

namespace tc::gemm {

template <class Config>
struct Packing {
  Matrix<const typename Config::Source, Config::kRank> source;  // a row is a line
  Matrix<typename Config::Target, Config::kRank> target;
  i64 part_stride;
  i64 lines, length, padded_length;  // the lengths count elements of the source and the target
  i64 threads, line_groups, runs_per_line;
  Axes<Config::kRank> batches;
  Verdict* verdict;   // for splitting a float32
  i64 most_exponent;  // of those that can be split
};

TC_DEVICE float power_of_two(int exponent) { return bit_cast<float>((exponent + 127) << 23); }

// Within this range, no product of two parts overflows or underflows. A lift by 2^23 makes every
// part of a normal number normal, and what underflows then is far below float32's least.
template <int kLiftBits>
TC_DEVICE bool can_split(float x, int most_exponent) {
  const bool is_too_small = kLiftBits == 0 && x != 0 && fn::abs(x) < 0x1p-50f;
  return !is_too_small && fn::abs(x) <= power_of_two(most_exponent);
}

// Each part is what the earlier ones have left over.
template <int kParts, class Part, int kCount>
TC_DEVICE void store_parts(Part* target, i64 part_stride, Vector<float, kCount> items) {
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    const Vector<Part, kCount> values = convert_vector<Part>(items);
    store_global(target + part * part_stride, values);
#pragma unroll
    for (int i = 0; i < kCount; ++i) items[i] -= widen(values[i]);
  }
}

template <class Target, class Source>
TC_DEVICE Target unpack(Source x, int index) {
  if constexpr (kSame<Source, Int4x2> && kSame<Target, i8>) {
    return i8(x.bits << (4 - 4 * index)) >> 4;
  } else if constexpr (kSame<Source, UInt4x2> && kSame<Target, u8>) {
    return x.bits >> 4 * index & 15;
  } else {
    return convert<Target>(x);
  }
}

template <class Config>
TC_DEVICE void pack(const Packing<Config>& p) {
  using Source = typename Config::Source;
  using Target = typename Config::Target;
  constexpr int kVector = 16 / sizeof(Target);
  constexpr int kSpread = kIsPacked<Source> && !kSame<Source, Target> ? 2 : 1;
  // Interleaved threads come in pairs along a line, to fill 32-byte sectors.
  constexpr u32 kLines = Config::kInterleave, kRun = kLines > 1 ? 2 : 1;

  const u64 thread = u64(blockIdx.x) * blockDim.x + threadIdx.x;
  const u64 run = thread / (kLines * kRun), group = run / p.runs_per_line;
  const auto batch = unflatten(group / p.line_groups, p.batches);
  const i64 line = group % p.line_groups * kLines + thread / kRun % kLines;
  const i64 place = (run % p.runs_per_line * kRun + thread % kRun) * kVector;
  ptx::await_earlier_kernels();
  if (Config::kIsSecondAttempt && !p.verdict->is_beyond_float16()) return;
  if (thread >= p.threads || line >= p.lines || place >= p.padded_length) return;

  const Source* source = p.source.at(batch, line, place / kSpread);
  const int count = lesser<i64>(p.length - place / kSpread, kVector);
  Vector<Source, kVector / kSpread> items;
#pragma unroll
  for (int i = 0; i < kVector / kSpread; ++i) {
    items[i] = i < count ? source[i * p.source.col_stride] : Source{};
  }

  Target* target = p.target.at(batch, line, place);
  if constexpr (Config::kParts == 1) {
    Vector<Target, kVector> values;
#pragma unroll
    for (int i = 0; i < kVector; ++i) values[i] = unpack<Target>(items[i / kSpread], i % kSpread);
    store_global(target, values);
  } else {
    bool in_range = true;
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      in_range &= can_split<Config::kLiftBits>(items[i], p.most_exponent);
      items[i] *= 1 << Config::kLiftBits;
    }
    if (!in_range) p.verdict->is_beyond_bfloat16 = 1;
    store_parts<Config::kParts>(target, p.part_stride, items);  // three times 8 bits hold all 24
  }
}

}  // namespace tc::gemm
