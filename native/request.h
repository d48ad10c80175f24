// What the WebAssembly kernels ask of a search. kernels/ggml/search/index.ts describes these fields, in the same order.
#pragma once

#include <stdint.h>

enum { AFFINE, AFFINE_ABSOLUTE, STRETCH, DESCENT, UNEVEN, UNSIGNED, METHOD_COUNT };

enum {
  // Two vectors of the widest kind.
  SUB_BLOCK_GRANULE = 32,
  LONGEST_SUB_BLOCK = 32,
  GRID_TABLE_BYTES = 16,
};

typedef struct {
  uint32_t method;
  uint32_t sub_blocks;
  uint32_t length;
  float highest_level;
  float first_stretch;
  float stretch_step;
  int32_t trials;

  // Offsets into the kernels' memory, with no alignment.
  uint32_t values;
  uint32_t weights;
  uint32_t grid;
  uint32_t scales;
  uint32_t depths;
  uint32_t codes;
} Request;

typedef void Search(uint8_t *memory, const Request *request);

// searches.c is compiled once for each.
Search search_avx2, search_avx512;
