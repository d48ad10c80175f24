// `fit` against llama.cpp's presets, by KL divergence at no more than their size. The figures do not depend on load.
import assert from 'node:assert/strict';
import { GPT2, SMOL } from '../conformance/models.js';
import { groupDigits } from '../dist/text/phrases.js';
import { printTable } from './compare.js';
import { JUDGES, Subject } from './fit-subject.js';

/** No part of the method was chosen with this model in view. */
const HELD_OUT = 'distilbert/distilgpt2@2290a62682d06624634c1f46a6ad5be0f47f38aa';
/** Each with the texts that it is measured on. */
const MODELS = [
  [SMOL, ['manuals']],
  [GPT2, ['manuals', 'scripts']],
  [HELD_OUT, ['manuals']],
];
const PRESETS = ['Q3_K_M', 'Q4_K_M'];

function cell({ mean, error }, baseline) {
  const figure = `${mean.toFixed(4)} ± ${error.toFixed(4)}`;
  if (!baseline) return figure;
  const percent = Math.round(100 * (mean / baseline.mean - 1));
  return `${figure} (${percent < 0 ? '−' : '+'}${Math.abs(percent)}%)`;
}

function rowsFor(subject, preset, texts) {
  const rowOf = (name, { bytes, divergences }, baselines = []) => [
    subject.name,
    name,
    groupDigits(bytes),
    ...divergences.map((divergence, kind) => cell(divergence, baselines[kind])),
  ];
  const theirs = subject.judge('--type', preset);
  const fitted = [undefined, ...texts].map((measure) => {
    const ours = subject.judge('--recipe', subject.fit(theirs.bytes, measure).output);
    assert.ok(ours.bytes <= theirs.bytes, `The fitted model is larger than ${preset}.`);
    return rowOf(measure ? `\`--measure\` on ${measure}` : 'The prior', ours, theirs.divergences);
  });
  return [rowOf(preset, theirs), ...fitted];
}

export function fit() {
  const rows = MODELS.flatMap(([model, texts]) => {
    const subject = new Subject(model);
    return PRESETS.flatMap((preset) => rowsFor(subject, preset, texts));
  });
  const columns = ['Model', 'Types from', 'Bytes', ...Object.keys(JUDGES).map((kind) => `On ${kind}`)];
  printTable('Mean KL divergence, with an importance matrix from manuals', columns, rows);
}
