// A vector of 8 or 16 floats, and the few operations that C has no operator for. Only this file knows the width.
#pragma once

#include <immintrin.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

#if LANES == 16
#define OF_THIS_WIDTH(name) name##_avx512
#define WIDE(operation) _mm512_##operation
typedef __m512i Bits;
#else
#define OF_THIS_WIDTH(name) name##_avx2
#define WIDE(operation) _mm256_##operation
typedef __m256i Bits;
#endif

typedef float Floats __attribute__((vector_size(4 * LANES)));
// A comparison gives -1 in the lanes where it holds, and 0 in the rest. A cast between the two types keeps the bits.
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));

INLINE __m128 load_four(const uint8_t *floats) { return _mm_castsi128_ps(_mm_loadu_si128((const void *)floats)); }

#if LANES == 16

INLINE Floats nearest(Floats exact) { return _mm512_roundscale_ps(exact, _MM_FROUND_TO_NEAREST_INT); }
INLINE Floats round_down(Floats exact) { return _mm512_roundscale_ps(exact, _MM_FROUND_TO_NEG_INF); }
INLINE uint32_t lane_bits(Ints mask) { return _mm512_test_epi32_mask((Bits)mask, (Bits)mask); }

INLINE Ints load_table(const uint8_t *bytes) {
  return (Ints)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)bytes));
}

INLINE Ints look_up(Ints table, Ints indices) { return (Ints)_mm512_permutexvar_epi32((Bits)indices, (Bits)table); }

INLINE Floats load_quarters(const uint8_t *floats, size_t step) {
  __m512 quarters = _mm512_castps128_ps512(load_four(floats));
  quarters = _mm512_insertf32x4(quarters, load_four(floats + step), 1);
  quarters = _mm512_insertf32x4(quarters, load_four(floats + 2 * step), 2);
  return _mm512_insertf32x4(quarters, load_four(floats + 3 * step), 3);
}

#else

INLINE Floats nearest(Floats exact) { return _mm256_round_ps(exact, _MM_FROUND_TO_NEAREST_INT); }
INLINE Floats round_down(Floats exact) { return _mm256_round_ps(exact, _MM_FROUND_TO_NEG_INF); }
INLINE uint32_t lane_bits(Ints mask) { return (uint32_t)_mm256_movemask_ps((Floats)mask); }

// Sixteen unsigned bytes.
INLINE Ints load_table(const uint8_t *bytes) {
  return (Ints)_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)bytes));
}

// Indices go from 0 to 15. One with its top bit set looks up 0, which clears each lane's three high bytes.
INLINE Ints look_up(Ints table, Ints indices) {
  return (Ints)_mm256_shuffle_epi8((Bits)table, (Bits)(indices | (int32_t)0x80808000));
}

// Runs of four floats, which lie `step` bytes apart.
INLINE Floats load_quarters(const uint8_t *floats, size_t step) {
  return _mm256_insertf128_ps(_mm256_castps128_ps256(load_four(floats)), load_four(floats + step), 1);
}

#endif

INLINE Ints load_lanes(const void *from) {
  Ints lanes;
  memcpy(&lanes, from, sizeof lanes);
  return lanes;
}

INLINE void store_lanes(void *to, Ints lanes) { memcpy(to, &lanes, sizeof lanes); }
INLINE bool any(Ints mask) { return lane_bits(mask) != 0; }
INLINE Floats splat(float value) { return WIDE(set1_ps)(value); }
INLINE Floats square_root(Floats values) { return WIDE(sqrt_ps)(values); }
INLINE Floats to_floats(Ints whole) { return __builtin_convertvector(whole, Floats); }
INLINE Ints to_ints(Floats whole) { return (Ints)WIDE(cvttps_epi32)(whole); }
INLINE Floats magnitude(Floats values) { return (Floats)((Ints)values & INT32_MAX); }

INLINE Floats where(Ints mask, Floats chosen, Floats otherwise) {
  return (Floats)((mask & (Ints)chosen) | (~mask & (Ints)otherwise));
}

INLINE Floats or_zero(Ints mask, Floats chosen) { return (Floats)(mask & (Ints)chosen); }

// These keep `held` unless `other` is strictly beyond it, so they ignore a NaN there and keep the sign of a zero.
INLINE Floats lesser(Floats held, Floats other) { return WIDE(min_ps)(other, held); }
INLINE Floats greater(Floats held, Floats other) { return WIDE(max_ps)(other, held); }

// llama.cpp rounds by adding 1.5 × 2^23 and reading the mantissa, which wraps beyond 2^22. See rounding.ts.
INLINE Ints low_bits(Floats exact) { return (Ints)(exact + 12582912.0f); }
INLINE Ints wrapped_integer(Floats exact) { return (low_bits(exact) & 0x7fffff) - 0x400000; }
INLINE Floats wrapped_nearest(Floats exact) { return to_floats(wrapped_integer(exact)); }

INLINE Ints lesser_integer(Ints first, Ints second) { return (Ints)WIDE(min_epi32)((Bits)first, (Bits)second); }
INLINE Ints at_least_zero(Ints whole) { return (Ints)WIDE(max_epi32)((Bits)whole, (Bits)(Ints){0}); }

// Floats of one sign sort as their bits do, and integer comparisons leave the multipliers' ports free.
INLINE Floats at_most(Floats levels, Floats highest) { return (Floats)lesser_integer((Ints)levels, (Ints)highest); }

INLINE Floats clamp_unsigned(Floats levels, Floats highest) {
  return at_most((Floats)at_least_zero((Ints)levels), highest);
}

INLINE Floats clamp_signed(Floats levels, Floats lowest, Floats highest) {
  return at_most((Floats)WIDE(min_epu32)((Bits)levels, (Bits)lowest), highest);
}

// Reads `length` floats from each of LANES consecutive sub-blocks, so that each lane holds one sub-block.
INLINE void gather(Floats *lanes, const uint8_t *floats, size_t length) {
  size_t span = length * sizeof(float);
  for (size_t at = 0; at < length; at += 4, floats += 4 * sizeof(float)) {
    Floats first = load_quarters(floats, 4 * span);
    Floats second = load_quarters(floats + span, 4 * span);
    Floats third = load_quarters(floats + 2 * span, 4 * span);
    Floats fourth = load_quarters(floats + 3 * span, 4 * span);
    Floats upper_left = WIDE(unpacklo_ps)(first, second);
    Floats upper_right = WIDE(unpackhi_ps)(first, second);
    Floats lower_left = WIDE(unpacklo_ps)(third, fourth);
    Floats lower_right = WIDE(unpackhi_ps)(third, fourth);
    lanes[at] = WIDE(shuffle_ps)(upper_left, lower_left, _MM_SHUFFLE(1, 0, 1, 0));
    lanes[at + 1] = WIDE(shuffle_ps)(upper_left, lower_left, _MM_SHUFFLE(3, 2, 3, 2));
    lanes[at + 2] = WIDE(shuffle_ps)(upper_right, lower_right, _MM_SHUFFLE(1, 0, 1, 0));
    lanes[at + 3] = WIDE(shuffle_ps)(upper_right, lower_right, _MM_SHUFFLE(3, 2, 3, 2));
  }
}
