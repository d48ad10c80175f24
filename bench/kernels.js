// Encoding speed on one core, beside llama.cpp's on the same values. Each figure is the fastest of many passes.
import path from 'node:path';
import { fileURLToPath } from 'node:url';
import { NEW_LLAMA_BIN, PYTHON, run } from '../conformance/tools.js';
import { availableBackEnds } from '../dist/kernels/back-end.js';
import { Kernels } from '../dist/kernels/kernels.js';
import '../dist/quant/index.js';
import { encodingOf } from '../dist/tensor/encoding.js';
import { onBackEnd } from '../test/support/back-ends.js';
import { sampleImportance, sampleValues } from '../test/vectors/kernels/inputs.js';
import { printHeading, printRow } from './compare.js';

const UNWEIGHTED_TYPES = ['F16', 'BF16', 'Q8_0', 'MXFP4', 'TQ1_0', 'TQ2_0', 'Q1_0'];
const WEIGHTED_TYPES = ['Q4_0', 'Q4_1', 'Q5_0', 'Q5_1', 'Q2_K', 'Q3_K', 'Q4_K', 'Q5_K', 'Q6_K', 'IQ4_NL', 'IQ4_XS'];
const LATTICE_TYPES = ['IQ3_S', 'IQ3_XXS', 'IQ2_S', 'IQ2_XS', 'IQ2_XXS', 'IQ1_S', 'IQ1_M'];
const AFFINE_TYPES = [
  'MLX4_G64_BF16',
  'MLX4_G64_F16',
  'MLX4_G64_F32',
  'MLX3_G32_BF16',
  'MLX8_G128_BF16',
  'FLASH4_G64_BF16',
  'FLASH2_G64_BF16',
];
const RATE_SCRIPT = fileURLToPath(new URL('../conformance/python/ggml_rate.py', import.meta.url));
const ROWS = 64;
const COLUMNS = 4096;
const SECONDS_EACH = 0.3;

/** In million weights a second, for a pass over ROWS × COLUMNS of them. */
function fastestRate(pass) {
  // The first pass builds tables.
  pass();
  const deadline = performance.now() + 1000 * SECONDS_EACH;
  let fastest = Infinity;
  for (let start = performance.now(); start < deadline; start = performance.now()) {
    pass();
    fastest = Math.min(fastest, performance.now() - start);
  }
  return (ROWS * COLUMNS) / fastest / 1000;
}

function ourRate(type, values, importance) {
  const kernels = new Kernels();
  const at = kernels.reserve({
    source: values.byteLength,
    output: values.byteLength,
    importance: importance.byteLength,
  });
  kernels.floats(at.source, values.length).set(values);
  kernels.floats(at.importance, importance.length).set(importance);
  const importanceAt = importance.length > 0 ? at.importance : 0;
  return fastestRate(() => kernels.encode(encodingOf(type), at.source, at.output, ROWS, COLUMNS, importanceAt));
}

function llamaCppRate(type, values, importance) {
  const input = Buffer.concat([Buffer.from(values.buffer), Buffer.from(importance.buffer)]);
  const library = `GGML_BASE_LIBRARY=${path.join(NEW_LLAMA_BIN, 'libggml-base.so')}`;
  return Number(run('env', [library, PYTHON, RATE_SCRIPT, type, SECONDS_EACH, importance.length], { input }));
}

const rateCell = (rate) => rate.toFixed(rate < 20 ? 1 : 0);

export async function kernels() {
  const values = sampleValues('bf16 precision', ROWS * COLUMNS);
  const backEnds = availableBackEnds().toReversed();
  const printRates = async (type, importance) => {
    const theirs = llamaCppRate(type, values, importance);
    const cells = [importance.length > 0 ? `${type}, imatrix` : type, rateCell(theirs)];
    for (const backEnd of backEnds) {
      const ours = await onBackEnd(backEnd, () => ourRate(type, values, importance));
      cells.push(rateCell(ours), (ours / theirs).toFixed(1));
    }
    printRow(cells);
  };
  const ourColumns = backEnds.flatMap((backEnd) => [backEnd, 'Speed-up']);
  printHeading('Encoders, million weights a second on one core', ['Type', 'llama.cpp', ...ourColumns]);
  for (const type of [...UNWEIGHTED_TYPES, ...WEIGHTED_TYPES]) await printRates(type, new Float32Array(0));
  for (const type of [...WEIGHTED_TYPES, ...LATTICE_TYPES])
    await printRates(type, sampleImportance('realistic', COLUMNS));
}

function affineKernels() {
  const values = sampleValues('bf16 precision', ROWS * COLUMNS);
  const ours = new Kernels();
  const at = ours.reserve({ source: values.byteLength, blocks: values.byteLength, decoded: values.byteLength });
  ours.floats(at.source, values.length).set(values);
  printHeading('Affine kernels, million weights a second on one core', ['Type', 'Encode', 'Decode']);
  for (const type of AFFINE_TYPES) {
    const encode = fastestRate(() => ours.encode(encodingOf(type), at.source, at.blocks, ROWS, COLUMNS));
    const decode = fastestRate(() => ours.decode(encodingOf(type), at.blocks, at.decoded, values.length));
    printRow([type, rateCell(encode), rateCell(decode)]);
  }
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  await kernels();
  affineKernels();
}
