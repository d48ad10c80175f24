// The search of the IQ2 and IQ3 types, for wider vectors. In kernels/ggml/lattice/, odd-levels.ts, odd-trials.ts and
// cells.ts explain it. Here a lane is a trial, and every product is again in llama.cpp's order.
#include <float.h>
#include <string.h>

#include "lanes.h"
#include "request.h"

enum { MOST_CELLS = 8, MOST_LEVELS = 8, OCTET = 8, QUARTET = 4, NO_TRIAL = -1 };
// A vector may start at the last trial.
enum { ROW = MOST_TRIALS + LANES };

typedef struct {
  const uint8_t *directory, *lists;
  int cells;
  float values[LONGEST_SUB_BLOCK], weights[LONGEST_SUB_BLOCK], neighbour_weights[LONGEST_SUB_BLOCK];

  // A row has one element for each trial.
  float factors[ROW], scales[ROW], correlations[ROW], energies[ROW];
  // Each cell's points, before and after the move to the grid.
  int32_t rounded[MOST_CELLS][ROW], points[MOST_CELLS][ROW];
} SubBlock;

// `size` is the values of a cell, and a constant once these are inlined.
INLINE int bits_of(int size) { return size == OCTET ? 2 : 3; }
INLINE int levels_of(int size) { return size == OCTET ? 3 : 8; }

INLINE void round_cell(SubBlock *sub, int size, int cell, int trials) {
  for (int trial = 0; trial < trials; trial += LANES) {
    Floats factors = (Floats)load_lanes(&sub->factors[trial]);
    Ints points = {0};
    for (int at = 0; at < size; at++) {
      Floats exact = 0.5f * (factors * sub->values[cell * size + at] - 1);
      Ints coordinates = at_least_zero(wrapped_integer(exact));
      points |= lesser_integer(coordinates, (Ints){0} + levels_of(size) - 1) << (at * bits_of(size));
    }
    store_lanes(&sub->rounded[cell][trial], points);
  }
}

// One shift and one mask give the coordinate as an offset in bytes. An index would need a second shift.
INLINE Floats term_of(const Floats *row, uint32_t point, int size, int at) {
  size_t mask = ((1 << bits_of(size)) - 1) * sizeof(Floats);
  size_t offset = ((point * sizeof(Floats)) >> (at * bits_of(size))) & mask;
  return *(const Floats *)((const uint8_t *)row + offset);
}

// The earliest wins a tie.
INLINE Ints best_neighbours(const SubBlock *sub, int size, int cell, uint32_t list, Floats scales) {
  Floats terms[OCTET][MOST_LEVELS];
  for (int coordinate = 0; coordinate < levels_of(size); coordinate++) {
    Floats scaled_level = scales * (float)(2 * coordinate + 1);
    for (int at = 0; at < size; at++) {
      Floats difference = scaled_level - sub->values[cell * size + at];
      terms[at][coordinate] = sub->neighbour_weights[cell * size + at] * difference * difference;
    }
  }

  const uint16_t *neighbour = (const uint16_t *)sub->lists + (list >> LIST_LENGTH_BITS);
  const uint16_t *end = neighbour + list % (1 << LIST_LENGTH_BITS);
  Floats best = (Floats)((Ints){0} + *neighbour), least = splat(FLT_MAX);
  for (; neighbour < end; neighbour++) {
    uint32_t point = *neighbour;
    Floats error = term_of(terms[0], point, size, 0);
    for (int at = 1; at < size; at++) error += term_of(terms[at], point, size, at);
    best = where(error < least, (Floats)((Ints){0} + (int32_t)point), best);
    least = lesser(least, error);
  }
  return (Ints)best;
}

// Trials that rounded alike move together, and the next overwrite any lanes left over.
INLINE void move_cell(SubBlock *sub, int size, int cell, int trials) {
  for (int trial = 0; trial < trials;) {
    int32_t point = sub->rounded[cell][trial];
    uint32_t list = ((const uint32_t *)sub->directory)[point];
    Ints moved = (Ints){0} + point;
    bool is_on_grid = list % (1 << LIST_LENGTH_BITS) == 0;
    if (!is_on_grid) moved = best_neighbours(sub, size, cell, list, (Floats)load_lanes(&sub->scales[trial]));
    store_lanes(&sub->points[cell][trial], moved);
    trial += __builtin_ctz(~lane_bits(load_lanes(&sub->rounded[cell][trial]) == point));
  }
}

INLINE void sum_trials(SubBlock *sub, int size, int trials) {
  for (int trial = 0; trial < trials; trial += LANES) {
    Floats correlation = {0}, energy = {0};
    for (int cell = 0; cell < sub->cells; cell++) {
      Ints points = load_lanes(&sub->points[cell][trial]);
      for (int at = 0; at < size; at++, points >>= bits_of(size)) {
        Floats level = to_floats(2 * (points & ((1 << bits_of(size)) - 1)) + 1);
        float weight = sub->weights[cell * size + at];
        correlation += weight * sub->values[cell * size + at] * level;
        energy += weight * level * level;
      }
    }
    store_lanes(&sub->correlations[trial], (Ints)correlation);
    store_lanes(&sub->energies[trial], (Ints)energy);
  }
}

// `chosen` has a bit for each cell that is to be rounded.
INLINE void run_trials(SubBlock *sub, int size, int trials, int chosen) {
  for (int cell = 0; cell < sub->cells; cell++) {
    if (chosen >> cell & 1) round_cell(sub, size, cell, trials);
  }
  for (int cell = 0; cell < sub->cells; cell++) {
    if (chosen >> cell & 1) move_cell(sub, size, cell, trials);
  }
  sum_trials(sub, size, trials);
}

static int best_trial(const SubBlock *sub, int trials) {
  int best = NO_TRIAL;
  float best_gain = 0;
  for (int trial = 0; trial < trials; trial++) {
    float correlation = sub->correlations[trial], energy = sub->energies[trial];
    if (energy > 0 && correlation * correlation > best_gain * energy) {
      best = trial;
      best_gain = correlation / energy * correlation;
    }
  }
  return best;
}

static int cells_to_refit(const SubBlock *sub, uint32_t refit, int best) {
  if (refit == REFIT_EVERY) return -1;
  if (best == NO_TRIAL) return refit == REFIT_STRAYS ? 0 : -1;
  int strays = 0;
  for (int cell = 0; cell < sub->cells; cell++) strays |= (sub->rounded[cell][best] != sub->points[cell][best]) << cell;
  return refit == REFIT_STRAYS || strays == 0 ? strays : -1;
}

// Gives the scale, which stays as it is if no trial fits, and leaves the points as those of the first trial.
INLINE float search_sub_block(SubBlock *sub, int size, const LatticeRequest *request, float peak, float scale) {
  int steps = (int)request->steps, trials = 2 * steps + 1;
  float top_level = (float)(2 * levels_of(size) - 1);
  for (int trial = 0; trial < MOST_TRIALS; trial++) {
    sub->factors[trial] = (top_level + (float)(trial - steps) * request->step) / peak;
    sub->scales[trial] = 1 / sub->factors[trial];
  }
  run_trials(sub, size, trials, -1);

  int best = best_trial(sub, trials);
  if (best != NO_TRIAL) scale = sub->correlations[best] / sub->energies[best];
  int chosen = cells_to_refit(sub, request->refit, best);
  for (int cell = 0; cell < sub->cells; cell++) sub->points[cell][0] = best == NO_TRIAL ? 0 : sub->points[cell][best];
  if (chosen == 0 || !(scale > 0)) return scale;

  store_lanes(sub->factors, (Ints)splat(1 / scale));
  store_lanes(sub->scales, (Ints)splat(scale));
  run_trials(sub, size, 1, chosen);
  return sub->energies[0] > 0 ? sub->correlations[0] / sub->energies[0] : scale;
}

// The kernels hold four sub-blocks side by side, as super-block.ts draws them.
static void read_sub_block(float *floats, const uint8_t *lanes, size_t index, size_t length) {
  const float *first = (const float *)lanes + index / 4 * 4 * length + index % 4;
  for (size_t at = 0; at < length; at++) floats[at] = first[4 * at];
}

void OF_THIS_WIDTH(search_lattice)(uint8_t *memory, const LatticeRequest *request) {
  size_t length = request->length;
  int cells = (int)(length / request->cell_values);
  SubBlock sub = {.directory = memory + request->directory, .lists = memory + request->lists, .cells = cells};
  const float *peaks = (const float *)(memory + request->peaks);
  const int32_t *blanks = (const int32_t *)(memory + request->blanks);
  float *scales = (float *)(memory + request->scales);
  uint16_t *points = (uint16_t *)(memory + request->points);

  for (size_t index = 0; index < SUPER_BLOCK_VALUES / length; index++, points += cells) {
    if (blanks[index]) continue;
    read_sub_block(sub.values, memory + request->values, index, length);
    read_sub_block(sub.weights, memory + request->weights, index, length);
    read_sub_block(sub.neighbour_weights, memory + request->neighbour_weights, index, length);
    if (request->cell_values == OCTET) scales[index] = search_sub_block(&sub, OCTET, request, peaks[index], scales[index]);
    else scales[index] = search_sub_block(&sub, QUARTET, request, peaks[index], scales[index]);
    for (int cell = 0; cell < cells; cell++) points[cell] = (uint16_t)sub.points[cell][0];
  }
}
