// The Node-API module. For each instruction set that this processor has, it exports a function of that name:
//
//   avx2(memory, request)     runs the request that lies at that offset of an ArrayBuffer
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

static bool run_request(napi_env env, napi_callback_info call) {
  size_t count = 2, size;
  napi_value arguments[2];
  void *search, *memory;
  uint32_t offset;
  if (napi_get_cb_info(env, call, &count, arguments, NULL, &search) != napi_ok) return false;
  if (napi_get_arraybuffer_info(env, arguments[0], &memory, &size) != napi_ok) return false;
  if (napi_get_value_uint32(env, arguments[1], &offset) != napi_ok) return false;
  if (!lies_within(size, offset, sizeof(Request))) return false;

  Request request;
  memcpy(&request, (uint8_t *)memory + offset, sizeof request);
  if (!is_sound(&request, size)) return false;
  ((Search *)search)(memory, &request);
  return true;
}

static napi_value on_call(napi_env env, napi_callback_info call) {
  if (!run_request(env, call)) napi_throw_range_error(env, NULL, "The search does not lie within the kernels' memory.");
  return NULL;
}

static void export_search(napi_env env, napi_value exports, const char *name, Search *search) {
  napi_value function;
  if (napi_create_function(env, name, NAPI_AUTO_LENGTH, on_call, (void *)search, &function) != napi_ok) return;
  napi_set_named_property(env, exports, name, function);
}

NAPI_MODULE_INIT() {
  // These also ask whether the operating system saves the wide registers.
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2")) export_search(env, exports, "avx2", search_avx2);
  if (__builtin_cpu_supports("avx512f")) export_search(env, exports, "avx512", search_avx512);
  return exports;
}
