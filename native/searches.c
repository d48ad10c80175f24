// The scale searches of kernels/ggml/search/, for wider vectors. The files there explain each method and its terms.
// The affine one is in affine.c.
//
// Each lane holds one sub-block, so that its sums are taken in llama.cpp's order. Every product is in llama.cpp's order
// too, and the compiler is told not to fuse any with an addition. So the results are the same to the bit.
#include <string.h>

#include "team.h"

static const float NEGLIGIBLE = 1e-15f;
static const float STRETCH_STEP = 0.1f;
static const int MOST_SWEEPS = 5;

// What the symmetric searches share: see symmetric.ts and trials.ts.

typedef struct {
  Floats correlation, energy;
} Sums;

typedef struct {
  Floats factor, scale, gain;
} Grid;

INLINE Sums with_term(Sums sums, Floats weight, Floats value, Floats level) {
  return (Sums){sums.correlation + weight * value * level, sums.energy + weight * level * level};
}

INLINE Sums without_term(Sums sums, Floats weight, Floats value, Floats level) {
  return (Sums){sums.correlation - weight * value * level, sums.energy - weight * level * level};
}

INLINE Ints improves_fit(Sums next, Sums held) {
  return next.correlation * next.correlation * held.energy > held.correlation * held.correlation * next.energy;
}

INLINE Sums sums_where(Ints mask, Sums chosen, Sums otherwise) {
  return (Sums){where(mask, chosen.correlation, otherwise.correlation), where(mask, chosen.energy, otherwise.energy)};
}

INLINE Grid grid_of(Floats factor, Sums sums, Ints fits) {
  Floats scale = or_zero(fits, sums.correlation / sums.energy);
  return (Grid){factor, scale, scale * sums.correlation};
}

INLINE Grid better_grid(Grid best, Floats factor, Sums sums) {
  Ints is_better = (sums.energy > 0) & (sums.correlation * sums.correlation > best.gain * sums.energy);
  Floats scale = sums.correlation / sums.energy;
  best.factor = where(is_better, factor, best.factor);
  best.scale = where(is_better, scale, best.scale);
  best.gain = where(is_better, scale * sums.correlation, best.gain);
  return best;
}

// The first value that lies farthest from zero, with its sign.
static Floats peak_of(const Group *group, int length) {
  Floats peak = ZEROS, farthest = ZEROS;
  for (int at = 0; at < length; at++) {
    peak = where(magnitude(group->values[at]) > farthest, group->values[at], peak);
    farthest = greater(farthest, magnitude(group->values[at]));
  }
  return peak;
}

// Negligible sub-blocks get the scale 0 and the lowest level, whatever their search found.
static void finish_group(Group *group, int length, Floats peak, Floats scale, Floats lowest) {
  Ints is_negligible = magnitude(peak) < NEGLIGIBLE;
  group->scale = or_zero(~is_negligible, scale);
  if (!any(is_negligible)) return;
  for (int at = 0; at < length; at++) group->levels[at] = where(is_negligible, lowest, group->levels[at]);
}

// Stretch: see stretch.ts.

enum { STRETCH_STEPS = 9, HALF_LEVEL_STEPS = 5 };
typedef enum { NOWHERE, AT_HIGHEST, AT_BOTH_ENDS } Clamping;

// `products` holds each weight × value.
INLINE void sum_clamped(Clamping clamping, const Group *team, Floats (*products)[LONGEST_SUB_BLOCK], int length,
                        const Floats *factors, Floats highest, Sums *sums) {
  FOR_TEAM(g) sums[g] = (Sums){ZEROS, ZEROS};
  for (int at = 0; at < length; at++) FOR_TEAM(g) {
    Floats level = nearest(factors[g] * team[g].values[at]);
    if (clamping == AT_HIGHEST) level = at_most(level, highest);
    if (clamping == AT_BOTH_ENDS) level = clamp_signed(level, -1 - highest, highest);
    sums[g].correlation += products[g][at] * level;
    sums[g].energy += team[g].weights[at] * level * level;
  }
}

// The peak lands `steps` tenths past the lowest level, and no value lands farther from zero. That tells what to clamp.
INLINE void sum_stretched(int steps, const Group *team, Floats (*products)[LONGEST_SUB_BLOCK], int length,
                          const Floats *factors, Floats highest, Sums *sums) {
  if (steps < -HALF_LEVEL_STEPS) sum_clamped(NOWHERE, team, products, length, factors, highest, sums);
  else if (steps < HALF_LEVEL_STEPS) sum_clamped(AT_HIGHEST, team, products, length, factors, highest, sums);
  else sum_clamped(AT_BOTH_ENDS, team, products, length, factors, highest, sums);
}

static void search_by_stretching(Group *team, int length, Floats highest) {
  Floats lowest = -1 - highest;
  Floats peaks[TEAM], factors[TEAM], products[TEAM][LONGEST_SUB_BLOCK];
  FOR_TEAM(g) {
    peaks[g] = peak_of(&team[g], length);
    factors[g] = lowest / peaks[g];
    for (int at = 0; at < length; at++) {
      Floats value = team[g].values[at];
      products[g][at] = team[g].weights[at] * value;
      // A value that is not finite gets the level 0.
      team[g].values[at] = or_zero(value - value == 0, value);
    }
  }

  Sums sums[TEAM];
  Grid best[TEAM];
  sum_stretched(0, team, products, length, factors, highest, sums);
  FOR_TEAM(g) best[g] = grid_of(factors[g], sums[g], sums[g].energy != 0);
  for (int steps = -STRETCH_STEPS; steps <= STRETCH_STEPS; steps++) {
    if (steps == 0) continue;
    FOR_TEAM(g) factors[g] = (lowest - STRETCH_STEP * (float)steps) / peaks[g];
    sum_stretched(steps, team, products, length, factors, highest, sums);
    FOR_TEAM(g) best[g] = better_grid(best[g], factors[g], sums[g]);
  }

  FOR_TEAM(g) {
    for (int at = 0; at < length; at++) {
      team[g].levels[at] = clamp_signed(nearest(best[g].factor * team[g].values[at]), lowest, highest);
    }
    finish_group(&team[g], length, peaks[g], best[g].scale, lowest);
  }
}

// Descent: see descent.ts.

static void search_by_descent(Group *group, int length, Floats highest) {
  Floats lowest = -1 - highest;
  Floats peak = peak_of(group, length);
  Floats factor = lowest / peak;
  Sums sums = {ZEROS, ZEROS};
  for (int at = 0; at < length; at++) {
    group->levels[at] = clamp_signed(nearest(factor * group->values[at]), lowest, highest);
    sums = with_term(sums, group->weights[at], group->values[at], group->levels[at]);
  }

  // A lane that has settled stays as it is while the others go on. So all can stop one lap after the last move.
  int settled_at = length;
  for (int sweep = 0; sweep < MOST_SWEEPS; sweep++) {
    int stop = settled_at;
    settled_at = 0;
    for (int at = 0; at < stop; at++) {
      Floats value = group->values[at], weight = group->weights[at], level = group->levels[at];
      Sums others = without_term(sums, weight, value, level);
      Floats proposal = clamp_signed(wrapped_nearest(value * others.energy / others.correlation), lowest, highest);
      Ints differs = (others.correlation > 0) & (proposal != level);
      if (!any(differs)) continue;

      Sums next = with_term(others, weight, value, proposal);
      Ints moves = differs & (next.energy > 0) & improves_fit(next, sums);
      if (!any(moves)) continue;

      group->levels[at] = where(moves, proposal, level);
      sums = sums_where(moves, next, sums);
      settled_at = at + 1;
      stop = length;
    }
  }
  finish_group(group, length, peak, or_zero(sums.energy > 0, sums.correlation / sums.energy), lowest);
}

// Uneven: see uneven.ts, and ../uneven-grid.ts for the tables.

enum { UNEVEN_STEPS = 7, LOWEST_UNEVEN_LEVEL = -127, FIRST_HALF_STEP = -242, CELL_BITS = 5, BYTE_BIAS = 128 };

// The factor puts the peak within ±134, so no value passes the last cell.
INLINE Sums sum_uneven(const Group *group, int length, Floats factor, Ints biased_levels, Ints shifts) {
  Sums sums = {ZEROS, ZEROS};
  for (int at = 0; at < length; at++) {
    Ints half_steps = at_least_zero(to_ints(round_down((factor + factor) * group->values[at])) - FIRST_HALF_STEP);
    Ints code = (half_steps + look_up(shifts, half_steps >> CELL_BITS)) >> CELL_BITS;
    Floats level = to_floats(look_up(biased_levels, code) - BYTE_BIAS);
    Floats weighted = group->weights[at] * level;
    sums.correlation += weighted * group->values[at];
    sums.energy += weighted * level;
  }
  return sums;
}

static void search_uneven(Group *group, int length, const uint8_t *grid) {
  uint8_t biased[GRID_TABLE_BYTES];
  for (int code = 0; code < GRID_TABLE_BYTES; code++) biased[code] = grid[code] ^ BYTE_BIAS;
  Ints levels = load_table(biased), shifts = load_table(grid + GRID_TABLE_BYTES);

  Floats peak = peak_of(group, length);
  Ints is_negligible = magnitude(peak) < NEGLIGIBLE;
  // Any finite factor will do where the result is dropped.
  peak = where(is_negligible, splat(1), peak);
  Floats factor = 1 / (peak / (float)-LOWEST_UNEVEN_LEVEL);
  Sums sums = sum_uneven(group, length, factor, levels, shifts);
  Grid best = grid_of(factor, sums, sums.energy > 0);
  for (int steps = -UNEVEN_STEPS; steps <= UNEVEN_STEPS; steps++) {
    factor = (float)(LOWEST_UNEVEN_LEVEL + steps) / peak;
    best = better_grid(best, factor, sum_uneven(group, length, factor, levels, shifts));
  }
  group->scale = or_zero(~is_negligible, best.scale);
}

// Unsigned: see unsigned.ts.

enum { UNSIGNED_STEPS = 4 };

INLINE Floats capped_multiple(Floats exact, Floats highest) { return lesser(wrapped_nearest(exact), highest); }
INLINE Floats as_byte(Floats multiple) { return to_floats(low_bits(multiple) & 0xff); }

static Floats grid_error(const Group *group, int length, Floats factor, Floats highest, bool wraps) {
  Floats unit = 1 / factor, error = ZEROS;
  for (int at = 0; at < length; at++) {
    Floats exact = factor * group->values[at];
    Floats miss = group->values[at] - unit * (wraps ? as_byte(exact) : capped_multiple(exact, highest));
    error += group->weights[at] * miss * miss;
  }
  return error;
}

static Floats best_unsigned_factor(const Group *group, int length, Floats largest, Floats highest) {
  Floats best = highest / largest;
  Floats best_error = grid_error(group, length, best, highest, true);
  for (int steps = -UNSIGNED_STEPS; steps <= UNSIGNED_STEPS; steps++) {
    if (steps == 0) continue;
    Floats factor = (STRETCH_STEP * (float)steps + highest) / largest;
    Floats error = grid_error(group, length, factor, highest, false);
    best = where(error < best_error, factor, best);
    best_error = lesser(best_error, error);
  }
  return best;
}

static void search_unsigned(Group *group, int length, Floats highest) {
  Floats largest = ZEROS;
  for (int at = 0; at < length; at++) largest = greater(largest, group->values[at]);
  Floats factor = best_unsigned_factor(group, length, largest, highest);
  Sums sums = {ZEROS, ZEROS};
  for (int at = 0; at < length; at++) {
    Floats multiple = capped_multiple(factor * group->values[at], highest);
    sums = with_term(sums, group->weights[at], group->values[at], multiple);
    group->levels[at] = as_byte(multiple);
  }

  bool moved = true;
  for (int sweep = 0; moved && sweep < MOST_SWEEPS; sweep++) {
    moved = false;
    for (int at = 0; at < length; at++) {
      Floats value = group->values[at], weight = group->weights[at], multiple = group->levels[at];
      Sums others = without_term(sums, weight, value, multiple);
      Floats proposal = capped_multiple(value * others.energy / others.correlation, highest);
      Sums next = with_term(others, weight, value, proposal);
      Ints moves = (others.correlation > 0) & (others.energy > 0) & (proposal != multiple) & improves_fit(next, sums);
      if (!any(moves)) continue;

      moved = true;
      sums = sums_where(moves, next, sums);
      group->levels[at] = where(moves, as_byte(proposal), multiple);
    }
  }
  finish_group(group, length, largest, or_zero(sums.energy > 0, sums.correlation / sums.energy), ZEROS);
}

// From the kernels' memory and back. `first` is the index of a group's first sub-block.

static void weigh_by_values(Group *team, int length, uint32_t weighing) {
  if (weighing == SQUARE) {
    for (int at = 0; at < length; at++) FOR_TEAM(g) team[g].weights[at] = team[g].values[at] * team[g].values[at];
    return;
  }
  Floats spreads[TEAM] = {0};
  if (weighing == MAGNITUDE_AND_SPREAD) {
    for (int at = 0; at < length; at++) FOR_TEAM(g) spreads[g] += team[g].values[at] * team[g].values[at];
    FOR_TEAM(g) spreads[g] = square_root(spreads[g] / (float)length);
  }
  for (int at = 0; at < length; at++) FOR_TEAM(g) team[g].weights[at] = spreads[g] + magnitude(team[g].values[at]);
}

static void read_team(Group *team, const uint8_t *memory, const Request *request, size_t first) {
  size_t length = request->length;
  for (int g = 0; g < TEAM; g++) {
    size_t start = (first + g * LANES) * length * sizeof(float);
    gather(team[g].values, memory + request->values + start, length);
    if (request->weights) gather(team[g].weights, memory + request->weights + start, length);
  }
  if (!request->weights) weigh_by_values(team, (int)length, request->weighing);
}

static void write_codes(uint8_t *codes, const Group *group, size_t length, float zero_code) {
  for (size_t at = 0; at < length; at += 4) {
    Ints words = {0};
    for (int byte = 0; byte < 4; byte++) words |= (low_bits(group->levels[at + byte] + zero_code) & 0xff) << (8 * byte);
    int32_t of_lane[LANES];
    store_lanes(of_lane, words);
    for (size_t lane = 0; lane < LANES; lane++) memcpy(codes + lane * length + at, &of_lane[lane], sizeof(int32_t));
  }
}

static void write_group(uint8_t *memory, const Request *request, const Group *group, size_t first) {
  uint32_t method = request->method;
  memcpy(memory + request->scales + first * sizeof(float), &group->scale, sizeof(Floats));
  if (method == AFFINE || method == AFFINE_ABSOLUTE) {
    memcpy(memory + request->depths + first * sizeof(float), &group->depth, sizeof(Floats));
  }
  if (method == UNEVEN) return;
  float zero_code = method == STRETCH || method == DESCENT ? request->highest_level + 1 : 0;
  write_codes(memory + request->codes + first * request->length, group, request->length, zero_code);
}

static void search_team(Group *team, const uint8_t *memory, const Request *request) {
  int length = (int)request->length;
  Floats highest = splat(request->highest_level);
  switch (request->method) {
    case AFFINE:
    case AFFINE_ABSOLUTE: OF_THIS_WIDTH(search_affine)(team, request); break;
    case STRETCH: search_by_stretching(team, length, highest); break;
    case DESCENT: FOR_TEAM(g) search_by_descent(&team[g], length, highest); break;
    case UNEVEN: FOR_TEAM(g) search_uneven(&team[g], length, memory + request->grid); break;
    case UNSIGNED: FOR_TEAM(g) search_unsigned(&team[g], length, highest); break;
  }
}

void OF_THIS_WIDTH(search_scales)(uint8_t *memory, const Request *request) {
  Group team[TEAM];
  for (size_t first = 0; first < request->sub_blocks; first += TEAM * LANES) {
    read_team(team, memory, request, first);
    search_team(team, memory, request);
    FOR_TEAM(g) write_group(memory, request, &team[g], first + g * LANES);
  }
}
