// The affine search of kernels/ggml/search/affine.ts, which explains it. searches.c says why it gives the same bits.
//
// Rounding, fitting and measuring have a loop each. In one loop, the processor would wait on a long chain of results.
#include "team.h"

// Up to this magnitude, `nearest` and `wrapped_nearest` give the same.
static const float WRAP_LIMIT = 4194303;

// level = (value − origin) × factor, rounded, and the weighted least-squares line through those levels.
typedef struct {
  Floats origin, factor, determinant, scale, offset, error;
} Line;

typedef struct {
  Floats minimum, maximum, sum_of_weights, sum_of_values;
} Totals;

// How far a line throws its values. The nearer, the fewer steps it takes to round them.
typedef enum { UP_TO_HIGHEST, PAST_HIGHEST, PAST_WRAP_LIMIT } Reach;

INLINE void total_up(const Group *team, int length, Totals *totals) {
  FOR_TEAM(g) totals[g] = (Totals){team[g].values[0], team[g].values[0], ZEROS, ZEROS};
  for (int at = 0; at < length; at++) FOR_TEAM(g) {
    totals[g].minimum = lesser(totals[g].minimum, team[g].values[at]);
    totals[g].maximum = greater(totals[g].maximum, team[g].values[at]);
  }
  for (int at = 0; at < length; at++) FOR_TEAM(g) {
    totals[g].sum_of_weights += team[g].weights[at];
    totals[g].sum_of_values += team[g].weights[at] * team[g].values[at];
  }
  FOR_TEAM(g) totals[g].minimum = lesser(totals[g].minimum, ZEROS);
}

// A line keeps the values in order, so the ends of their range tell. An infinite factor counts as wrapping.
INLINE Reach reach_of(const Line *lines, const Totals *totals, Floats highest) {
  Ints passes = {0}, wraps = {0};
  FOR_TEAM(g) {
    Floats low = lines[g].factor * (totals[g].minimum - lines[g].origin);
    Floats high = lines[g].factor * (totals[g].maximum - lines[g].origin);
    passes |= greater(low, high) >= highest + 0.5f;
    wraps |= ~(magnitude(low) + magnitude(high) <= WRAP_LIMIT);
  }
  if (any(wraps)) return PAST_WRAP_LIMIT;
  return any(passes) ? PAST_HIGHEST : UP_TO_HIGHEST;
}

INLINE Floats level_of(Floats exact, Floats highest, Reach reach) {
  if (reach == PAST_WRAP_LIMIT) return clamp_unsigned(wrapped_nearest(exact), highest);
  if (reach == PAST_HIGHEST) return nearest(clamp_unsigned(exact, highest));
  return nearest((Floats)at_least_zero((Ints)exact));
}

INLINE void round_within(Reach reach, Group *team, int length, const Line *lines, Floats highest) {
  for (int at = 0; at < length; at++) FOR_TEAM(g) {
    team[g].levels[at] = level_of(lines[g].factor * (team[g].values[at] - lines[g].origin), highest, reach);
  }
}

// Each reach gets a loop of its own.
INLINE void round_to_lines(Group *team, int length, const Line *lines, const Totals *totals, Floats highest) {
  Reach reach = reach_of(lines, totals, highest);
  if (reach == UP_TO_HIGHEST) round_within(UP_TO_HIGHEST, team, length, lines, highest);
  else if (reach == PAST_HIGHEST) round_within(PAST_HIGHEST, team, length, lines, highest);
  else round_within(PAST_WRAP_LIMIT, team, length, lines, highest);
}

INLINE void solve_line(Line *line, const Totals *totals, Floats levels, Floats squares, Floats products) {
  line->determinant = totals->sum_of_weights * squares - levels * levels;
  line->scale = (totals->sum_of_weights * products - totals->sum_of_values * levels) / line->determinant;
  line->offset = (squares * totals->sum_of_values - levels * products) / line->determinant;
  Ints is_pinned = line->offset > 0;
  if (__builtin_expect(!any(is_pinned), true)) return;

  line->scale = where(is_pinned, products / squares, line->scale);
  line->offset = or_zero(~is_pinned, line->offset);
}

INLINE void fit_lines(const Group *team, int length, Line *lines, const Totals *totals) {
  Floats levels[TEAM] = {0}, squares[TEAM] = {0}, products[TEAM] = {0};
#pragma GCC unroll 2
  for (int at = 0; at < length; at++) FOR_TEAM(g) {
    Floats weighted = team[g].weights[at] * team[g].levels[at];
    levels[g] += weighted;
    squares[g] += weighted * team[g].levels[at];
    products[g] += weighted * team[g].values[at];
  }
  FOR_TEAM(g) solve_line(&lines[g], &totals[g], levels[g], squares[g], products[g]);
}

INLINE void measure_lines(const Group *team, int length, Line *lines, bool is_absolute) {
  Floats errors[TEAM] = {0};
  for (int at = 0; at < length; at++) FOR_TEAM(g) {
    Floats miss = lines[g].scale * team[g].levels[at] + lines[g].offset - team[g].values[at];
    errors[g] += team[g].weights[at] * (is_absolute ? magnitude(miss) : miss * miss);
  }
  FOR_TEAM(g) lines[g].error = errors[g];
}

INLINE void keep_if_better(Line *best, const Line *trial) {
  Ints is_better = (trial->determinant > 0) & (trial->error < best->error);
  best->origin = where(is_better, trial->origin, best->origin);
  best->factor = where(is_better, trial->factor, best->factor);
  best->scale = where(is_better, trial->scale, best->scale);
  best->offset = where(is_better, trial->offset, best->offset);
  best->error = where(is_better, trial->error, best->error);
}

INLINE void search_lines(Group *team, const Request *request, bool is_absolute) {
  int length = (int)request->length;
  Floats highest = splat(request->highest_level);
  Totals totals[TEAM];
  Line best[TEAM], trials[TEAM];
  total_up(team, length, totals);
  FOR_TEAM(g) {
    Floats factor = highest / (totals[g].maximum - totals[g].minimum);
    best[g] = (Line){.origin = totals[g].minimum, .factor = factor, .scale = 1 / factor, .offset = totals[g].minimum};
  }
  round_to_lines(team, length, best, totals, highest);
  measure_lines(team, length, best, is_absolute);

  for (int trial = 0; trial < request->trials; trial++) {
    float spread = request->first_stretch + request->stretch_step * (float)trial + request->highest_level;
    FOR_TEAM(g) {
      trials[g].origin = best[g].offset;
      trials[g].factor = spread / (totals[g].maximum - trials[g].origin);
    }
    round_to_lines(team, length, trials, totals, highest);
    fit_lines(team, length, trials, totals);
    measure_lines(team, length, trials, is_absolute);
    FOR_TEAM(g) keep_if_better(&best[g], &trials[g]);
  }

  round_to_lines(team, length, best, totals, highest);
  FOR_TEAM(g) {
    team[g].scale = best[g].scale;
    team[g].depth = -best[g].offset;
  }
}

void OF_THIS_WIDTH(search_affine)(Group *team, const Request *request) {
  if (request->method == AFFINE_ABSOLUTE) search_lines(team, request, true);
  else search_lines(team, request, false);
}
