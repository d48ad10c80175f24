// Large random models, written in pieces so that making them takes little time and memory.
import fs from 'node:fs';
import path from 'node:path';
import { fileURLToPath } from 'node:url';
import { qwen35Moe } from '../conformance/models.js';
import { script } from '../conformance/reference.js';
import { HUB_CACHE, LLAMA_SOURCE, python } from '../conformance/tools.js';
import { convert } from '../dist/index.js';
import { llamaConfig, llamaShapes, valueCount, writeTokenizer } from '../examples/sample/model.js';
import { floatBytes, normalSource } from '../examples/sample/random.js';
import { writeJson, writeShards } from '../examples/sample/safetensors.js';
import { DEEPSEEK_V3, deepseekShapes } from '../test/support/deepseek.js';
import { ggufMatrix, importanceEntries } from '../test/support/imatrix.js';
import { scratchFolder, scratchPath } from '../test/support/scratch.js';
import { writeSparseShards } from '../test/support/sparse.js';

/** A prime, so that no block of a tensor repeats another. */
const POOL_VALUES = 16_777_259;
const SHARD_BYTES = 2e9;

const pool = floatBytes(normalSource(1)(new Float32Array(POOL_VALUES), 0.02), 'BF16');
let position = 0;

function* piecesOf(bytes) {
  for (let left = bytes; left > 0; ) {
    const piece = pool.subarray(position, position + left);
    position = (position + piece.length) % pool.length;
    left -= piece.length;
    yield piece;
  }
}

function writeRandom(folder, config, shapes) {
  const tensors = shapes.map(([name, shape]) => {
    const bytes = 2 * valueCount(shape);
    return { name, dtype: 'BF16', shape, bytes, pieces: piecesOf(bytes) };
  });
  const bytes = tensors.reduce((sum, tensor) => sum + tensor.bytes, 0);
  writeJson(folder, 'config.json', config);
  writeShards(folder, tensors, Math.min(Math.ceil(bytes / SHARD_BYTES), tensors.length));
  return { folder, parameters: bytes / 2 };
}

/** With Llama 2's tokenizer of 32,000 tokens, or Llama 3's of 128,256. */
function folderWithTokenizer(tokenizer) {
  const root = scratchFolder();
  python(script('tokenizer_folders.py'), LLAMA_SOURCE, HUB_CACHE, root, tokenizer);
  return path.join(root, tokenizer);
}

/** A BF16 Llama with a real tokenizer. */
export function randomLlama(sizes, tokenizer = 'llama2') {
  const folder = folderWithTokenizer(tokenizer);
  const config = llamaConfig({
    vocab_size: JSON.parse(fs.readFileSync(path.join(folder, 'config.json'))).vocab_size,
    ...sizes,
  });
  return writeRandom(folder, config, llamaShapes(config));
}

/** DeepSeek V3 at its full size in FP8, all zero, with Llama 3's tokenizer. */
export function sparseDeepseek() {
  const folder = folderWithTokenizer('llama3');
  const inBlocks = ([name, shape]) => [
    [name, shape, 'F8_E4M3'],
    [`${name}_scale_inv`, shape.map((size) => Math.ceil(size / 128)), 'F32'],
  ];
  const isQuantized = ([name]) => /\.(self_attn|mlp)\..*proj/.test(name);
  const shapes = deepseekShapes(DEEPSEEK_V3).flatMap((entry) => (isQuantized(entry) ? inBlocks(entry) : [entry]));
  const quantization_config = { quant_method: 'fp8', fmt: 'e4m3', weight_block_size: [128, 128] };
  writeJson(folder, 'config.json', { ...DEEPSEEK_V3, quantization_config });
  writeSparseShards(folder, shapes, 163);
  return { folder, tensors: shapes.length };
}

/** A BF16 Qwen3.5 mixture of experts, with a tokenizer of 300 tokens. */
export function randomExperts(sizes) {
  const folder = scratchFolder();
  const config = { ...qwen35Moe(sizes), dtype: 'bfloat16' };
  const shapes = python(fileURLToPath(new URL('shapes.py', import.meta.url)), JSON.stringify(config));
  writeTokenizer(folder);
  return writeRandom(folder, config, JSON.parse(shapes));
}

/** An importance matrix for a folder, which covers its layers and its head. */
export async function randomImportance(folder) {
  const { files } = await convert(folder, scratchPath('planned.gguf'), { dryRun: true });
  return ggufMatrix(importanceEntries(files[0].tensors, /^(blk|output)\./));
}
