// The reference route to a GGUF, and the reference readings of one.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { fileURLToPath } from 'node:url';
import { writeTokenizer } from '../examples/sample/model.js';
import { toGguf } from '../test/support/models.js';
import { scratchFolder, scratchPath } from '../test/support/scratch.js';
import { LLAMA_SOURCE, llama, NEW_LLAMA_BIN, newLlama, python } from './tools.js';

export const script = (name) => fileURLToPath(new URL(`python/${name}`, import.meta.url));

/** Each job is `{ folder, outtype }`, with `pre` for a sample vocabulary. Gives the GGUF files. */
export function referenceConvert(jobs) {
  const withOutputs = jobs.map((job) => ({ ...job, gguf: scratchPath('converted.gguf') }));
  python(script('convert.py'), LLAMA_SOURCE, JSON.stringify(withOutputs));
  return withOutputs.map(({ gguf }) => gguf);
}

/** From b9222, whose encoders ours follow, unless it lacks the preset. */
export function referenceQuantize(gguf, type, ...flags) {
  const output = scratchPath(`${type}.gguf`);
  const call = type.toUpperCase() === 'Q2_0' ? newLlama : llama;
  call('llama-quantize', ...flags, gguf, output, type, 2);
  return output;
}

/** What v0.9.0's `llama-quantize --dry-run` tells: each tensor's type, and whether a real run needs a matrix. */
export function referencePlan(gguf, type, ...flags) {
  const words = ['--dry-run', ...flags, gguf, type];
  const { status, stderr } = spawnSync(path.join(NEW_LLAMA_BIN, 'llama-quantize'), words, { encoding: 'utf8' });
  assert.equal(status, 0, stderr);
  const lines = stderr.matchAll(/^\[ *\d+\/ *\d+\] (\S+) .*type = +(\w+), .*MiB(?: \((\w+)\))?$/gm);
  return {
    types: [...lines].map(([, name, before, after = before]) => [name, after.toUpperCase()]),
    needsMatrix: stderr.includes('will require an imatrix'),
  };
}

/** Asserts that a dry run of ours tells the same as llama-quantize's. */
export async function assertSamePlan(gguf, type, imatrix) {
  const { files, warnings } = await toGguf(gguf, { type, imatrix, dryRun: true });
  const theirs = referencePlan(gguf, type, ...(imatrix ? ['--imatrix', imatrix] : []));
  assert.deepEqual(
    files[0].tensors.map(({ name, dtype }) => [name, dtype]),
    theirs.types,
  );
  // llama-quantize says so even when it has one.
  if (!imatrix)
    assert.equal(
      warnings.some(({ code }) => code === 'imatrix-required'),
      theirs.needsMatrix,
    );
}

export const describeGgufs = (files) => JSON.parse(python(script('describe_gguf.py'), ...files));

/** The token ids of a text, and the logits after its last token, with attention and its cache in f32. */
export function llamaLogits(gguf, text, runProgram = llama, ...more) {
  const folder = scratchFolder();
  const flags = '--save-logits -ctk f32 -ctv f32 -fa off -c 256 -t 1 --no-warmup -fit off --tensor-filter nothing';
  runProgram('llama-debug', '-m', gguf, '-p', text, '--logits-output-dir', folder, ...flags.split(' '), ...more);
  const read = (Type, isWanted) => {
    const name = fs.readdirSync(folder).find((each) => each.endsWith('.bin') && isWanted(each));
    return [...new Type(new Uint8Array(fs.readFileSync(path.join(folder, name))).buffer)];
  };
  const holdsTokens = (name) => name.endsWith('-tokens.bin');
  return { ids: read(Int32Array, holdsTokens), logits: read(Float32Array, (name) => !holdsTokens(name)) };
}

export function relativeError(actual, expected) {
  const norm = (values) => Math.sqrt(values.reduce((sum, value) => sum + value * value, 0));
  return norm(expected.map((value, index) => value - actual[index])) / norm(expected);
}

/** Each job is `{ folder, text }`. */
export const transformersLogits = (jobs) => JSON.parse(python(script('logits.py'), JSON.stringify(jobs)));

/** Asserts that llama.cpp reads a text as transformers does, and predicts the same within a relative error. */
export function assertSameLogits(context, gguf, text, expected, tolerance) {
  assertSamePrediction(context, llamaLogits(gguf, text), expected, tolerance);
}

export function assertSamePrediction(context, { ids, logits }, expected, tolerance) {
  assert.deepEqual(ids, expected.ids);
  assert.equal(logits.length, expected.logits.length);
  const error = relativeError(logits, expected.logits);
  context.diagnostic(`relative error ${error.toExponential(1)}`);
  assert.ok(error < tolerance, `relative error ${error}`);
}

/** Asserts that gguf-py finds the same tensors, in the same order, and the same model settings in both files. */
export function assertSameGguf(ours, theirs) {
  const [actual, expected] = describeGgufs([ours, theirs]);
  assert.deepEqual(Object.entries(actual.tensors), Object.entries(expected.tensors));
  const settings = ({ metadata }) =>
    Object.entries(metadata).filter(([key]) => !/^general\.(?!architecture|file_type|quantization_version)/.test(key));
  assert.deepEqual(Object.fromEntries(settings(actual)), Object.fromEntries(settings(expected)));
}

/** Each job is `{ config, dtype, save }`. Gives folders made by transformers, with the sample tokenizer. */
export function randomModels(jobs) {
  const withFolders = jobs.map((job) => ({ ...job, folder: scratchFolder() }));
  for (const { folder } of withFolders) writeTokenizer(folder);
  python(script('random_models.py'), JSON.stringify(withFolders));
  return withFolders.map(({ folder }) => folder);
}
