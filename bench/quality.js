// Our searches against the reference tools, by KL divergence from the unquantized model. Both sides of a comparison have
// the same importance matrix or none, and are judged on a text that calibrated nothing.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { fileURLToPath } from 'node:url';
import { GPT2, GRANITE, SMOL } from '../conformance/models.js';
import { MLX_PYTHON, newPython } from '../conformance/tools.js';
import { withError } from '../dist/llama-cpp/figures.js';
import { scratchFolder } from '../test/support/scratch.js';
import { LLAMA_QUANTIZE, measure, printHeading, printRow, THREADS, weightsmith } from './compare.js';
import { Subject, WITH_LLAMA_CPP } from './subject.js';

/** No search, weight or prior was chosen with this model in view. */
const HELD_OUT = 'HuggingFaceTB/SmolLM2-360M-Instruct@a10cc1512eabd3dde888204e902eca88bddb4951';
/** SmolLM2's rows fit no K type, so its presets are mostly fallbacks, which `fit` beats too easily. */
const MODELS = [
  { model: SMOL, mlx: true, fit: false, served: true },
  { model: HELD_OUT, mlx: true, fit: false },
  { model: GRANITE, mlx: true, fit: true, served: true },
  { model: GPT2, mlx: false, fit: true },
];
const PRESETS = ['Q2_K', 'Q3_K_M', 'Q4_K_M'];
const FITTED_PRESETS = ['Q3_K_M', 'Q4_K_M'];
const MLX_BITS = [3, 4];
const EVALUATION_TEXT = fileURLToPath(new URL('../texts/evaluation.txt', import.meta.url));

/** Runs a command that writes `output`. */
const made = (output, command) => ({ output, seconds: measure(...command).seconds });

function refinedPairs(subject, folder, fits) {
  const original = path.join(folder, 'original.gguf');
  subject.weightsmith('convert', subject.source, original);
  const weighted = ['--imatrix', subject.imatrix];
  return PRESETS.flatMap((preset) => {
    const [stock, refined, fitted] = ['stock', 'refined', 'fitted'].map((kind) =>
      path.join(folder, `${kind}-${preset}.gguf`),
    );
    const theirs = made(stock, [LLAMA_QUANTIZE, ...weighted, original, stock, preset, THREADS]);
    const ours = made(refined, weightsmith('quantize', '--refine', ...weighted, original, refined, preset, THREADS));
    const pairs = [{ kind: '`--refine`', type: preset, theirs, ours }];
    if (!fits || !FITTED_PRESETS.includes(preset)) return pairs;
    const { size } = fs.statSync(stock);
    subject.weightsmith('convert', original, fitted, '--fit', size, '--refine', ...weighted);
    assert.ok(fs.statSync(fitted).size <= size, `The fitted model is larger than ${preset}.`);
    return [...pairs, { kind: '`fit --refine`', type: preset, theirs, ours: { output: fitted } }];
  });
}

function mlxPairs({ source, imatrix }, folder) {
  return MLX_BITS.map((bits) => {
    const [plain, searched] = ['plain', 'searched'].map((kind) => path.join(folder, `${kind}-${bits}`));
    const theirWords = ['--hf-path', source, '--mlx-path', plain, '-q', '--q-bits', bits];
    const ourWords = ['--type', `mlx-${bits}bit`, '--imatrix', imatrix, '--threads', THREADS];
    return {
      kind: 'MLX `--imatrix`',
      type: `${bits} bits`,
      theirs: made(plain, [MLX_PYTHON, '-m', 'mlx_lm', 'convert', ...theirWords]),
      ours: made(searched, weightsmith('convert', source, searched, ...ourWords)),
    };
  });
}

/** Without a search, our tensors are llm-compressor's. */
function servedPairs(subject, folder) {
  function converted(type, ...flags) {
    const output = path.join(folder, [type, flags[0]].join(''));
    subject.weightsmith('convert', subject.source, output, '--type', type, ...flags);
    return { output };
  }
  return ['w4a16-g64', 'nvfp4a16', 'mxfp4a16'].flatMap((type) => {
    const theirs = converted(type);
    const weighted = { kind: 'Served `--imatrix`', type, theirs, ours: converted(type, '--imatrix', subject.imatrix) };
    if (type.startsWith('w4')) return [weighted];
    return [{ kind: 'Served `--refine`', type, theirs, ours: converted(type, '--refine') }, weighted];
  });
}

const percent = (change) => `${change < 0 ? '−' : '+'}${Math.abs(100 * change).toFixed(1)}%`;

/** Prints a row for each pair, and gives its change in divergence. */
function judge(subject, pairs) {
  const outputs = [...new Set(pairs.flatMap(({ theirs, ours }) => [theirs.output, ours.output]))];
  const { models } = subject.weightsmith('eval', subject.source, ...outputs, ...WITH_LLAMA_CPP);
  return pairs.map(({ kind, type, theirs, ours }) => {
    const [before, after] = [theirs, ours].map(({ output }) => models[outputs.indexOf(output)].divergence);
    const change = after.value / before.value - 1;
    const speedUp = ours.seconds ? (theirs.seconds / ours.seconds).toFixed(1) : '';
    printRow([subject.name, kind, type, withError(before), withError(after), percent(change), speedUp]);
    return { kind, change };
  });
}

function inMlxLm({ name, source }, { type, theirs, ours }) {
  const script = fileURLToPath(new URL('mlx_divergence.py', import.meta.url));
  const [before, after] = JSON.parse(newPython(script, EVALUATION_TEXT, source, theirs.output, ours.output));
  printRow([
    name,
    'The same, run by mlx-lm',
    type,
    before.toFixed(3),
    after.toFixed(3),
    percent(after / before - 1),
    '',
  ]);
}

export function quality() {
  const columns = ['Model', 'Method', 'Type', "The reference tool's", 'Ours', 'Change', 'Speed-up'];
  printHeading('Mean KL divergence', columns);
  const changes = MODELS.flatMap(({ model, mlx, fit, served }) => {
    const subject = new Subject(model);
    const folder = scratchFolder();
    const pairs = [...refinedPairs(subject, folder, fit), ...(mlx ? mlxPairs(subject, folder) : [])];
    const judged = judge(subject, [...pairs, ...(served ? servedPairs(subject, folder) : [])]);
    if (model === SMOL) inMlxLm(subject, pairs.at(-1));
    fs.rmSync(folder, { recursive: true });
    return judged;
  });
  console.log();
  for (const kind of new Set(changes.map((each) => each.kind))) {
    const own = changes.filter((each) => each.kind === kind);
    console.log(`${kind}: ${percent(own.reduce((sum, { change }) => sum + change, 0) / own.length)} on average.`);
  }
}
