// Prints the table of src/fit/prior.ts: what the trials of `fit --measure` find on one real model.
import assert from 'node:assert/strict';
import { SMOL } from '../conformance/models.js';
import { groupOf, outlineOf, PER_LOGIT_VARIANCE, priorOf } from '../dist/fit/prior.js';
import { correctionsFrom } from '../dist/fit/sensitivity.js';
import { Subject } from './fit-subject.js';

const rounded = (value) => Number(value.toPrecision(2));

const subject = new Subject(SMOL);
const size = subject.sizeOf('Q4_K_M');
const { warnings } = subject.fit(size, 'manuals');
assert.ok(!warnings.some(({ code }) => code === 'measure-partial'), 'Every group needs a trial of its own.');

const measurements = subject.measurements();
const outline = outlineOf(measurements.names);
const corrections = correctionsFrom(measurements);
const table = {};
for (const name of measurements.names) {
  const { role, third } = groupOf(name, outline);
  // A correction is relative to the present prior, which so cancels out.
  const { factor } = corrections.find((each) => each.role === role && each.third === third);
  const sensitivity = factor * priorOf(name, outline);
  if (role === 'token_embd') {
    const estimate = subject.fit(size).tensors.find((tensor) => tensor.name === name);
    const logitVariance = estimate.sensitivity / PER_LOGIT_VARIANCE;
    console.log(`const TIED_EMBEDDING = ${rounded(sensitivity)};`);
    console.log(`export const PER_LOGIT_VARIANCE = ${rounded(sensitivity / logitVariance)};`);
  } else {
    table[role] ??= [];
    table[role][third] = rounded(sensitivity * outline.layers);
  }
}
for (const [role, thirds] of Object.entries(table)) console.log(`  ${role}: [${thirds.join(', ')}],`);
