// The Node-API module. For each instruction set that this processor has, it exports two functions:
//
//   avx2.scales(memory, request)      each runs the request that lies at that offset of an ArrayBuffer
//   avx2.lattice(memory, request)
//
// It keeps no state, so every thread may load it.
#include <node_api.h>
#include <stdbool.h>
#include <string.h>

#include "request.h"

static bool lies_within(size_t size, uint32_t offset, uint64_t bytes) { return offset + bytes <= size; }

// WebAssembly checks each access, and C does not. So every region is checked here, once.
static bool is_sound(const Request *request, size_t size) {
  bool has_known_shape = request->method < METHOD_COUNT && request->sub_blocks % SUB_BLOCK_GRANULE == 0 &&
                         request->length > 0 && request->length % 4 == 0 && request->length <= LONGEST_SUB_BLOCK;
  uint64_t sub_blocks = request->sub_blocks;
  uint64_t values = sub_blocks * request->length;
  return has_known_shape &&
         lies_within(size, request->values, values * sizeof(float)) &&
         lies_within(size, request->weights, values * sizeof(float)) &&
         lies_within(size, request->grid, 2 * GRID_TABLE_BYTES) &&
         lies_within(size, request->scales, sub_blocks * sizeof(float)) &&
         lies_within(size, request->depths, sub_blocks * sizeof(float)) &&
         lies_within(size, request->codes, values);
}

// The lists, and the directory's entries for them, are the kernels' own work and are taken on trust.
static bool is_sound_lattice(const LatticeRequest *request, size_t size) {
  bool has_known_shape = (request->length == 16 || request->length == 32) && request->steps < MOST_TRIALS / 2 &&
                         (request->cell_values == 4 || request->cell_values == 8);
  if (!has_known_shape) return false;
  uint64_t span = SUPER_BLOCK_VALUES * sizeof(float);
  uint64_t highest_point = request->cell_values == 8 ? 0xaaaa : 07777;
  return lies_within(size, request->values, span) &&
         lies_within(size, request->weights, span) &&
         lies_within(size, request->neighbour_weights, span) &&
         lies_within(size, request->peaks, span / request->length) &&
         lies_within(size, request->blanks, span / request->length) &&
         lies_within(size, request->directory, (highest_point + 1) * sizeof(uint32_t)) &&
         lies_within(size, request->lists, sizeof(uint16_t)) &&
         lies_within(size, request->scales, span / request->length) &&
         lies_within(size, request->points, SUPER_BLOCK_VALUES / request->cell_values * sizeof(uint16_t));
}

typedef struct {
  void *search;
  void *memory;
  size_t size;
} Call;

static bool read_call(napi_env env, napi_callback_info info, Call *call, void *request, size_t request_bytes) {
  size_t count = 2;
  napi_value arguments[2];
  uint32_t offset;
  if (napi_get_cb_info(env, info, &count, arguments, NULL, &call->search) != napi_ok) return false;
  if (napi_get_arraybuffer_info(env, arguments[0], &call->memory, &call->size) != napi_ok) return false;
  if (napi_get_value_uint32(env, arguments[1], &offset) != napi_ok) return false;
  if (!lies_within(call->size, offset, request_bytes)) return false;
  memcpy(request, (uint8_t *)call->memory + offset, request_bytes);
  return true;
}

static napi_value refuse(napi_env env) {
  napi_throw_range_error(env, NULL, "The search does not lie within the kernels' memory.");
  return NULL;
}

static napi_value on_scales(napi_env env, napi_callback_info info) {
  Call call;
  Request request;
  if (!read_call(env, info, &call, &request, sizeof request) || !is_sound(&request, call.size)) return refuse(env);
  ((ScaleSearch *)call.search)(call.memory, &request);
  return NULL;
}

static napi_value on_lattice(napi_env env, napi_callback_info info) {
  Call call;
  LatticeRequest request;
  bool is_read = read_call(env, info, &call, &request, sizeof request);
  if (!is_read || !is_sound_lattice(&request, call.size)) return refuse(env);
  ((LatticeSearch *)call.search)(call.memory, &request);
  return NULL;
}

static void export_set(napi_env env, napi_value exports, const char *name, ScaleSearch *scales, LatticeSearch *lattice) {
  napi_property_descriptor functions[] = {
      {.utf8name = "scales", .method = on_scales, .data = (void *)scales},
      {.utf8name = "lattice", .method = on_lattice, .data = (void *)lattice},
  };
  napi_value set;
  if (napi_create_object(env, &set) != napi_ok || napi_define_properties(env, set, 2, functions) != napi_ok) return;
  napi_set_named_property(env, exports, name, set);
}

NAPI_MODULE_INIT() {
  // These also ask whether the operating system saves the wide registers.
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2")) export_set(env, exports, "avx2", search_scales_avx2, search_lattice_avx2);
  if (__builtin_cpu_supports("avx512f")) export_set(env, exports, "avx512", search_scales_avx512, search_lattice_avx512);
  return exports;
}
