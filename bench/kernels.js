// Encoding speed on one core, beside llama.cpp's on the same values. Each figure is the fastest of many passes.
import { fileURLToPath } from 'node:url';
import { PYTHON, run } from '../conformance/tools.js';
import { Kernels } from '../dist/encodings/kernels.js';
import { sampleImportance, sampleValues } from '../test/vectors/kernels/inputs.js';

const UNWEIGHTED_TYPES = ['F16', 'BF16', 'Q8_0', 'MXFP4'];
const WEIGHTED_TYPES = ['Q4_0', 'Q4_1', 'Q5_0', 'Q5_1', 'Q2_K', 'Q3_K', 'Q4_K', 'Q5_K', 'Q6_K', 'IQ4_NL', 'IQ4_XS'];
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
  return fastestRate(() => kernels.encode(type, at.source, at.output, ROWS, COLUMNS, importanceAt));
}

function llamaCppRate(type, values, importance) {
  const input = Buffer.concat([Buffer.from(values.buffer), Buffer.from(importance.buffer)]);
  return Number(run(PYTHON, [RATE_SCRIPT, type, SECONDS_EACH, importance.length], { input }));
}

/** Rows of { type, ours, llamaCpp }, in million weights a second on one core. */
export async function kernelRates() {
  const values = sampleValues('bf16 precision', ROWS * COLUMNS);
  const rates = (type, importance) => ({
    type: importance.length > 0 ? `${type} with importance` : type,
    ours: ourRate(type, values, importance),
    llamaCpp: llamaCppRate(type, values, importance),
  });
  return [
    ...[...UNWEIGHTED_TYPES, ...WEIGHTED_TYPES].map((type) => rates(type, new Float32Array(0))),
    ...WEIGHTED_TYPES.map((type) => rates(type, sampleImportance('realistic', COLUMNS))),
  ];
}

/** Rows of { type, encode, decode }, in million weights a second on one core. */
export function affineRates() {
  const values = sampleValues('bf16 precision', ROWS * COLUMNS);
  const kernels = new Kernels();
  const at = kernels.reserve({ source: values.byteLength, blocks: values.byteLength, decoded: values.byteLength });
  kernels.floats(at.source, values.length).set(values);
  return AFFINE_TYPES.map((type) => ({
    type,
    encode: fastestRate(() => kernels.encode(type, at.source, at.blocks, ROWS, COLUMNS)),
    decode: fastestRate(() => kernels.decode(type, at.blocks, at.decoded, values.length)),
  }));
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const printRow = (type, ...cells) => console.log(type.padEnd(22) + cells.map((cell) => cell.padStart(10)).join(''));
  console.log('Million weights encoded a second, on one core');
  printRow('type', 'ours', 'llama.cpp', 'ratio');
  for (const { type, ours, llamaCpp } of await kernelRates()) {
    printRow(type, ours.toFixed(1), llamaCpp.toFixed(1), (ours / llamaCpp).toFixed(1));
  }
  console.log();
  printRow('type', 'encode', 'decode');
  for (const { type, encode, decode } of affineRates()) printRow(type, encode.toFixed(1), decode.toFixed(1));
}
