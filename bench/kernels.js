// Encoding speed on one core, beside llama.cpp's on the same values. Each figure is the fastest of many passes.
import { fileURLToPath } from 'node:url';
import { PYTHON, run } from '../conformance/tools.js';
import { Kernels } from '../dist/encodings/kernels.js';
import { sampleValues } from '../test/vectors/kernels/inputs.js';

const TYPES = ['F16', 'BF16', 'Q8_0', 'Q4_0', 'Q4_1', 'Q5_0', 'Q5_1', 'Q2_K', 'Q3_K', 'Q4_K', 'Q5_K', 'Q6_K'];
const RATE_SCRIPT = fileURLToPath(new URL('../conformance/python/ggml_rate.py', import.meta.url));
const ROWS = 64;
const COLUMNS = 4096;
const SECONDS_EACH = 0.3;

function ourRate(type, values) {
  const kernels = new Kernels();
  const { source, destination } = kernels.reserve({ source: values.byteLength, destination: values.byteLength });
  kernels.floats(source, values.length).set(values);
  const deadline = performance.now() + 1000 * SECONDS_EACH;
  let fastest = Infinity;
  for (let start = performance.now(); start < deadline; start = performance.now()) {
    kernels.encode(type, source, destination, ROWS, COLUMNS);
    fastest = Math.min(fastest, performance.now() - start);
  }
  return values.length / fastest / 1000;
}

function llamaCppRate(type, values) {
  return Number(run(PYTHON, [RATE_SCRIPT, type, SECONDS_EACH], { input: Buffer.from(values.buffer) }));
}

/** Rows of { type, ours, llamaCpp }, in million weights a second on one core. */
export async function kernelRates() {
  const values = sampleValues('bf16 precision', ROWS * COLUMNS);
  return TYPES.map((type) => ({ type, ours: ourRate(type, values), llamaCpp: llamaCppRate(type, values) }));
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const printRow = (...cells) => console.log(cells.map((cell) => cell.padStart(10)).join(''));
  console.log('Million weights encoded a second, on one core');
  printRow('type', 'ours', 'llama.cpp', 'ratio');
  for (const { type, ours, llamaCpp } of await kernelRates()) {
    printRow(type, ours.toFixed(1), llamaCpp.toFixed(1), (ours / llamaCpp).toFixed(1));
  }
}
