// What the WebAssembly kernels ask of a search. Each side declares the same fields in the same order, and theirs
// describes them.
#pragma once

#include <stdint.h>

enum { AFFINE, AFFINE_ABSOLUTE, STRETCH, DESCENT, UNEVEN, UNSIGNED, METHOD_COUNT };
enum { SQUARE, MAGNITUDE, MAGNITUDE_AND_SPREAD, WEIGHING_COUNT };
enum { REFIT_EVERY, REFIT_STRAYS, REFIT_EVERY_IF_ANY_STRAY };

enum {
  // Searched together, in several vectors.
  SUB_BLOCK_GRANULE = 32,
  LONGEST_SUB_BLOCK = 32,
  GRID_TABLE_BYTES = 16,
  SUPER_BLOCK_VALUES = 256,
  MOST_TRIALS = 32,
  LIST_LENGTH_BITS = 9,
};

// kernels/ggml/search/index.ts
typedef struct {
  uint32_t method;
  uint32_t sub_blocks;
  uint32_t length;
  float highest_level;
  float first_stretch;
  float stretch_step;
  int32_t trials;
  uint32_t weighing;

  // Offsets into the kernels' memory, with no alignment.
  uint32_t values;
  uint32_t weights;
  uint32_t grid;
  uint32_t scales;
  uint32_t depths;
  uint32_t codes;
} Request;

// kernels/ggml/lattice/odd-levels.ts
typedef struct {
  uint32_t length;
  uint32_t steps;
  float step;
  uint32_t refit;
  uint32_t cell_values;

  // Offsets into the kernels' memory, aligned to four bytes.
  uint32_t values;
  uint32_t weights;
  uint32_t neighbour_weights;
  uint32_t peaks;
  uint32_t blanks;
  uint32_t directory;
  uint32_t lists;
  uint32_t scales;
  uint32_t points;
} LatticeRequest;

typedef void ScaleSearch(uint8_t *memory, const Request *request);
typedef void LatticeSearch(uint8_t *memory, const LatticeRequest *request);

// The searches are compiled once for each width.
ScaleSearch search_scales_avx2, search_scales_avx512;
LatticeSearch search_lattice_avx2, search_lattice_avx512;
