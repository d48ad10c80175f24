// Every encoder, embedding model and reranker, to GGUF and back, must give the vectors of sentence-transformers or the
// scores of transformers. The judge is llama.cpp v0.9.0.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { convert, diff, verify } from '../dist/index.js';
import { keysUnder } from '../test/support/described.js';
import { fingerprints, toGguf } from '../test/support/models.js';
import { scratchPath } from '../test/support/scratch.js';
import { askJudges, askSentenceJudges, ENCODERS, ENCODERS_WITH_PEER, plannedModel, WIDE_ENCODERS } from './families.js';
import { assertSamePrediction, llamaLogits } from './reference.js';
import { newLlama } from './tools.js';

const text = 'Seven barges drifted past';
const TOLERANCE = 5e-3;
const EUCLIDEAN = 2;

const hasPeer = ({ name }) => ENCODERS_WITH_PEER.includes(name);
const models = ENCODERS.map((name) => plannedModel(name));
const wideModels = WIDE_ENCODERS.map((name) => plannedModel(name, 'bf16'));
const prepared = askJudges([
  ...models.map((model) => (hasPeer(model) ? [model.build, model.convert] : [model.build])),
  ...wideModels.map((model) => [model.build, model.convert]),
]);

/** A failure is kept for the test that needs the output. */
async function converted(source, name, options) {
  const output = scratchPath(name);
  const { warnings, error } = await convert(source, output, options).catch((error) => ({ error }));
  return { output, warnings, error };
}

function outputOf({ output, error }) {
  if (error) throw error;
  return output;
}

for (const model of models) {
  model.gguf = await converted(model.folder, 'model.gguf', { type: 'f32' });
  model.back = await converted(model.gguf.output, 'back', { to: 'hf' });
  model.fromPeer = hasPeer(model) ? await converted(model.converted, 'back', { to: 'hf' }) : undefined;
}

function jobsOf({ folder, back, fromPeer }) {
  const job = fs.existsSync(path.join(folder, 'modules.json'))
    ? { task: 'sentence_vectors', texts: [text] }
    : { task: 'scores', text };
  return [folder, back.output, ...(fromPeer ? [fromPeer.output] : [])].map((each) => ({ ...job, folder: each }));
}

const answers = askSentenceJudges(models.map(jobsOf));

function normalized({ ids, logits }) {
  const length = Math.hypot(...logits);
  return { ids, logits: logits.map((value) => value / length) };
}

for (const [index, model] of models.entries()) {
  const { name, folder, gguf, back, fromPeer } = model;
  const [expected, ofBack, ofPeer] = answers[index].map((answer) => () => answer()[0]);

  test(`${name}: llama.cpp runs our GGUF`, async (context) => {
    prepared[index][0]();
    const keys = await keysUnder('', outputOf(gguf));
    const norm = keys[`${keys['general.architecture']}.normalize_embeddings`] ? EUCLIDEAN : -1;
    const answer = llamaLogits(gguf.output, text, newLlama, '--embedding', '--embd-normalize', norm);
    // After a head's scores, llama-debug saves whatever follows them in memory.
    const logits = answer.logits.slice(0, expected().logits.length);
    assertSamePrediction(context, { ...answer, logits }, expected(), TOLERANCE);
  });

  test(`${name}: our GGUF comes back as a folder that computes the same`, async (context) => {
    outputOf(back);
    // RoBERTa's padding id is that of an ordinary token in the sample tokenizer.
    assert.deepEqual(
      back.warnings.filter(({ code }) => code !== 'special-token'),
      [],
    );
    assertSamePrediction(context, ofBack(), expected(), 1e-5);
    for (const output of [gguf.output, back.output]) {
      assert.deepEqual((await verify(output)).findings, []);
      const { differs, config, tokenizer } = await diff(folder, output);
      assert.equal(differs, false, JSON.stringify([config, tokenizer]));
    }
  });

  if (!fromPeer) continue;
  test(`${name}: so does the converter's, which does not say whether to normalize`, async (context) => {
    prepared[index][1]();
    outputOf(fromPeer);
    const isPooled = fs.existsSync(path.join(folder, 'modules.json'));
    const [actual, wanted] = [ofPeer(), expected()].map((answer) => (isPooled ? normalized(answer) : answer));
    assertSamePrediction(context, actual, wanted, 1e-5);
    assert.deepEqual(
      fromPeer.warnings.filter(({ code }) => code.startsWith('setting-')),
      [],
    );
    const { config } = await diff(folder, model.converted);
    assert.deepEqual(
      config.filter(({ matters }) => matters),
      [],
    );
  });
}

for (const [index, model] of wideModels.entries()) {
  test(`${model.name}: Q4_K_M and Q8_0 have the tensors of the converter and llama-quantize`, async () => {
    for (const job of prepared[models.length + index]) job();
    for (const type of ['q4_k_m', 'q8_0']) {
      const theirs = scratchPath('theirs.gguf');
      newLlama('llama-quantize', model.converted, theirs, type, 1);
      const { file } = await toGguf(model.folder, { type });
      assert.deepEqual(await fingerprints(file), await fingerprints(theirs));
    }
  });
}
