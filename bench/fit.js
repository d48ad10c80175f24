// `fit` against llama.cpp's presets, by KL divergence at no more than their size. The figures do not depend on load.
import assert from 'node:assert/strict';
import { GPT2, SMOL } from '../conformance/models.js';
import { groupDigits } from '../dist/text/phrases.js';
import { printTable } from './compare.js';
import { Subject } from './fit-subject.js';

const PRESETS = ['Q3_K_M', 'Q4_K_M'];

function rowsFor(subject, preset) {
  const theirs = subject.judge('--type', preset);
  const fitted = (measure) => subject.judge('--recipe', subject.fit(theirs.bytes, { measure }).output);
  const routes = [
    [preset, theirs],
    ['fit', fitted(false)],
    ['fit --measure', fitted(true)],
  ];
  return routes.map(([name, { bytes, divergence, error }]) => {
    assert.ok(bytes <= theirs.bytes, `${name} is larger than ${preset}`);
    const percent = Math.round(100 * (divergence / theirs.divergence - 1));
    const change = name === preset ? '' : `${percent > 0 ? '+' : ''}${percent}%`;
    return [subject.name, name, groupDigits(bytes), `${divergence.toFixed(4)} ± ${error.toFixed(4)}`, change];
  });
}

export function fit() {
  const rows = [SMOL, GPT2].flatMap((model) => {
    const subject = new Subject(model);
    return PRESETS.flatMap((preset) => rowsFor(subject, preset));
  });
  const columns = ['Model', 'Types from', 'Bytes', 'Mean KL divergence', 'Change'];
  printTable('fit, calibrated on prose and judged on C++', columns, rows);
}
