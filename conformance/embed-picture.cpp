// embed-picture MODEL.gguf MMPROJ.gguf IN.rgb SIDE LEAST_TOKENS OUT.f32
// Writes the embeddings that libmtmd makes of a square RGB picture.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "llama.h"
#include "mtmd.h"

int main(int argc, char **argv) {
  if (argc != 7) return 2;
  ggml_backend_load_all();
  llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
  if (!model) return 3;

  mtmd_context_params params = mtmd_context_params_default();
  params.use_gpu = false;
  params.warmup = false;
  params.n_threads = 1;
  params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  params.image_min_tokens = atoi(argv[5]);
  mtmd_context *context = mtmd_init_from_file(argv[2], model, params);
  if (!context) return 4;

  const int side = atoi(argv[4]);
  std::vector<unsigned char> pixels(3 * side * side);
  FILE *input = fopen(argv[3], "rb");
  if (!input || fread(pixels.data(), 1, pixels.size(), input) != pixels.size()) return 5;
  const mtmd_bitmap *bitmap = mtmd_bitmap_init(side, side, pixels.data());

  mtmd_input_text text{};
  text.text = mtmd_default_marker();
  text.text_len = strlen(text.text);
  text.parse_special = true;
  mtmd_input_chunks *chunks = mtmd_input_chunks_init();
  if (mtmd_tokenize(context, chunks, &text, &bitmap, 1)) return 6;

  FILE *output = fopen(argv[6], "wb");
  for (size_t index = 0; index < mtmd_input_chunks_size(chunks); index++) {
    const mtmd_input_chunk *chunk = mtmd_input_chunks_get(chunks, index);
    if (mtmd_input_chunk_get_type(chunk) != MTMD_INPUT_CHUNK_TYPE_IMAGE) continue;
    if (mtmd_encode_chunk(context, chunk)) return 7;
    const size_t values = mtmd_input_chunk_get_n_tokens(chunk) * llama_model_n_embd_inp(model);
    fwrite(mtmd_get_output_embd(context), sizeof(float), values, output);
  }
  return fclose(output);
}
