// Published encoders, straight from the Hub, in llama.cpp v0.9.0 against transformers and sentence-transformers.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { jsonIn, toFolder } from '../test/support/mlx.js';
import { toGguf } from '../test/support/models.js';
import { askSentenceJudges } from './families.js';
import { MINILM, MODERNBERT, MS_MARCO, XLM_ROBERTA } from './models.js';
import { llamaLogits, script } from './reference.js';
import { HUB_CACHE, llamaInFull, newLlama, python } from './tools.js';

const TEXTS = [
  'A naïve café owner from Besançon crossed the Øresund.',
  'Семь барж проплыли мимо мельницы. 七艘驳船漂过磨坊。水車小屋のそばを通った。',
];
/** Longer than ModernBERT's window of 128 tokens. */
const LONG_TEXT = Array.from({ length: 14 }, (_, day) => `On day ${day + 1}, ${day * 7} barges passed the mill.`).join(
  ' ',
);
const QUERY = 'How many people live in Berlin?';
const PAIRS = [
  'Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers.',
  'Berlin is well known for its museums.',
  'Knead the dough for ten minutes, and leave it to rise.',
].map((passage) => [QUERY, passage]);

const [miniLm, xlmRoberta, modernBert, msMarco] = JSON.parse(
  python(script('download.py'), HUB_CACHE, MINILM, XLM_ROBERTA, MODERNBERT, MS_MARCO),
);

const MEAN = ['--pooling', 'mean'];
const embedders = [
  { name: 'all-MiniLM-L6-v2', folder: miniLm, task: 'sentence_vectors', texts: TEXTS, flags: [] },
  { name: 'xlm-roberta-base', folder: xlmRoberta, task: 'mean_vectors', texts: TEXTS, flags: MEAN },
  { name: 'ModernBERT-base', folder: modernBert, task: 'mean_vectors', texts: [...TEXTS, LONG_TEXT], flags: MEAN },
];
for (const model of embedders) {
  model.gguf = (await toGguf(model.folder, { type: 'f32' })).file;
  model.back = (await toFolder(model.gguf, { to: 'hf' })).folder;
}
const reranker = await toGguf(msMarco, { type: 'f32' });
const rerankerBack = (await toFolder(reranker.file, { to: 'hf' })).folder;

const [[scores, scoresOfBack], ...vectors] = askSentenceJudges([
  [msMarco, rerankerBack].map((folder) => ({ task: 'pair_scores', folder, pairs: PAIRS })),
  ...embedders.map(({ task, texts, folder, back }) => [folder, back].map((each) => ({ task, texts, folder: each }))),
]);

function cosine(a, b) {
  const product = a.reduce((sum, value, place) => sum + value * b[place], 0);
  return product / (Math.hypot(...a) * Math.hypot(...b));
}

function assertAlike(context, actual, expected, least) {
  assert.deepEqual(actual.ids, expected.ids);
  const found = cosine(actual.logits, expected.logits);
  context.diagnostic(`${actual.ids.length} tokens, 1 - cosine = ${(1 - found).toExponential(1)}`);
  assert.ok(found > least, `cosine ${found}`);
}

for (const [index, { name, folder, gguf, back, texts, flags }] of embedders.entries()) {
  const [expected, ofBack] = vectors[index];

  test(`${name}: llama.cpp gives the model's token ids and vectors`, (context) => {
    for (const [at, text] of texts.entries()) {
      assertAlike(context, llamaLogits(gguf, text, newLlama, '--embedding', ...flags), expected()[at], 0.9999);
    }
  });

  test(`${name}: so does the folder that its GGUF becomes`, (context) => {
    assert.equal(jsonIn(back, 'config.json').model_type, jsonIn(folder, 'config.json').model_type);
    for (const at of texts.keys()) assertAlike(context, ofBack()[at], expected()[at], 0.999999);
  });
}

/** From b9222, since v0.9.0's libraries come without this program. */
function llamaScores(gguf, pairs) {
  const prompt = pairs.map((pair) => pair.join('\t')).join('\n');
  const words = ['-m', gguf, '-p', prompt, '--embd-normalize', -1, '-t', 1, '-fa', 'off'];
  const { stdout } = llamaInFull('llama-embedding', ...words);
  return [...stdout.matchAll(/^rerank score \d+: +(\S+)/gm)].map(([, score]) => Number(score));
}

test('ms-marco-MiniLM-L6-v2: llama.cpp gives its scores but for the token types, of which a warning tells', (context) => {
  const actual = llamaScores(reranker.file, PAIRS);
  assert.equal(actual.length, PAIRS.length);
  for (const [at, { typed, untyped }] of scores().entries()) {
    context.diagnostic(`llama.cpp ${actual[at]}, transformers ${untyped.toFixed(3)}, with types ${typed.toFixed(3)}`);
    assert.ok(Math.abs(actual[at] - untyped) < 0.02);
    // Once llama.cpp applies token types, the warning and docs/reference/embeddings.md must change.
    assert.ok(Math.abs(actual[at] - typed) > 1);
  }
  assert.match(reranker.warnings.find(({ code }) => code === 'setting-ignored').message, /type 0/);
});

test('ms-marco-MiniLM-L6-v2: the folder that its GGUF becomes gives its scores, token types and all', () => {
  assert.deepEqual(scoresOfBack(), scores());
});
