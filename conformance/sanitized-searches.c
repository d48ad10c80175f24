// Runs every native search that this processor can, on a memory in which all but the requested regions is poisoned.
// It is built with AddressSanitizer, so any access outside a region, or outside an array on the stack, ends it.
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "request.h"

enum { MEMORY_BYTES = 1 << 20, GAP_BYTES = 256, NEIGHBOURS = 5 };
enum { SMALL, ZERO, ANY_BITS, KINDS };

static uint8_t *memory;
static uint32_t used;

static void clear_memory(void) {
  ASAN_POISON_MEMORY_REGION(memory, MEMORY_BYTES);
  used = 0;
}

static uint32_t region(uint32_t bytes) {
  uint32_t offset = (used + GAP_BYTES) / 8 * 8;
  used = offset + bytes;
  ASAN_UNPOISON_MEMORY_REGION(memory + offset, bytes);
  memset(memory + offset, 0, bytes);
  return offset;
}

// Any bits include infinities and NaN.
static uint32_t floats(uint32_t count, int kind, float lowest) {
  uint32_t offset = region(4 * count);
  for (uint32_t at = 0; at < 4 * count && kind != ZERO; at += 4) {
    float small = lowest + (float)rand() / (float)RAND_MAX;
    uint32_t bits = (uint32_t)rand() << 16 ^ (uint32_t)rand();
    memcpy(memory + offset + at, kind == SMALL ? (void *)&small : (void *)&bits, 4);
  }
  return offset;
}

// Past the last weighing, it gives weights.
static void try_scales(ScaleSearch *search, uint32_t method, uint32_t length, int kind, uint32_t weighing) {
  clear_memory();
  uint32_t sub_blocks = 2 * SUB_BLOCK_GRANULE, count = sub_blocks * length;
  Request request = {method, sub_blocks, length, 15, -1, 0.1f, 21, weighing, 0, 0, 0, 0, 0, 0};
  request.values = floats(count, kind, -0.5f);
  request.weights = weighing == WEIGHING_COUNT ? floats(count, kind, 0) : 0;
  request.grid = region(2 * GRID_TABLE_BYTES);
  request.scales = region(4 * sub_blocks);
  request.depths = region(4 * sub_blocks);
  request.codes = region(count);
  search(memory, &request);
}

// Two points in three are off this made-up grid, and share one list.
static void make_grid(LatticeRequest *request) {
  uint32_t highest = request->cell_values == 8 ? 0xaaaa : 07777;
  request->directory = region(4 * (highest + 1));
  request->lists = region(2 * NEIGHBOURS);
  uint32_t *directory = (uint32_t *)(memory + request->directory);
  for (uint32_t point = 0; point <= highest; point++) directory[point] = point % 3 ? NEIGHBOURS : 1 << LIST_LENGTH_BITS;
  ((uint16_t *)(memory + request->lists))[NEIGHBOURS - 1] = (uint16_t)highest;
}

static void try_lattice(LatticeSearch *search, uint32_t cell_values, uint32_t length, int kind, uint32_t refit) {
  clear_memory();
  LatticeRequest request = {.length = length, .steps = 15, .step = 0.2f, .refit = refit, .cell_values = cell_values};
  uint32_t sub_blocks = SUPER_BLOCK_VALUES / length;
  request.values = floats(SUPER_BLOCK_VALUES, kind, 0);
  request.weights = floats(SUPER_BLOCK_VALUES, kind, 0);
  request.neighbour_weights = floats(SUPER_BLOCK_VALUES, kind, 0);
  request.peaks = floats(sub_blocks, kind, 0.5f);
  request.blanks = region(4 * sub_blocks);
  request.scales = floats(sub_blocks, kind, 0);
  request.points = region(2 * SUPER_BLOCK_VALUES / cell_values);
  make_grid(&request);
  search(memory, &request);
}

static void try_all(const char *name, ScaleSearch *scales, LatticeSearch *lattice) {
  for (int kind = 0; kind < KINDS; kind++) {
    for (uint32_t length = 8; length <= LONGEST_SUB_BLOCK; length *= 2) {
      for (uint32_t method = 0; method < METHOD_COUNT; method++) {
        for (uint32_t weighing = 0; weighing <= WEIGHING_COUNT; weighing++) {
          try_scales(scales, method, length, kind, weighing);
        }
      }
      for (uint32_t refit = 0; refit <= REFIT_EVERY_IF_ANY_STRAY && length > 8; refit++) {
        try_lattice(lattice, 4, length, kind, refit);
        try_lattice(lattice, 8, length, kind, refit);
      }
    }
  }
  puts(name);
}

// With an argument, it makes a request that is too long for its regions, to show that such a fault would be caught.
int main(int argc, char **argv) {
  (void)argv;
  memory = malloc(MEMORY_BYTES);
  if (argc > 1) {
    clear_memory();
    Request request = {STRETCH, 32, 32, 7, 0, 0, 0, SQUARE, floats(1023, SMALL, 0), 0, 0, region(128), 0, region(1024)};
    search_scales_avx2(memory, &request);
  }
  if (__builtin_cpu_supports("avx512f")) try_all("avx512", search_scales_avx512, search_lattice_avx512);
  if (__builtin_cpu_supports("avx2")) try_all("avx2", search_scales_avx2, search_lattice_avx2);
  free(memory);
}
