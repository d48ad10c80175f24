// What the scale searches work on: sub-blocks side by side in the lanes of a vector, and several such groups at once.
#pragma once

#include "lanes.h"
#include "request.h"

// A vector of sub-blocks, and what a search finds for them: value ≈ scale × level − depth.
typedef struct {
  Floats values[LONGEST_SUB_BLOCK];
  Floats weights[LONGEST_SUB_BLOCK];
  Floats levels[LONGEST_SUB_BLOCK];
  Floats scale;
  Floats depth;
} Group;

// Groups go in teams, which share each hot loop and fill each other's waits. Unrolled, their sums stay in registers.
enum { TEAM = SUB_BLOCK_GRANULE / LANES };
#define FOR_TEAM(g) _Pragma("GCC unroll 4") for (int g = 0; g < TEAM; g++)

static const Floats ZEROS = {0};

void OF_THIS_WIDTH(search_affine)(Group *team, const Request *request);
