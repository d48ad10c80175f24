// Prints the table of src/jobs/fit/prior.ts: what `fit --measure` finds on one real model.
import assert from 'node:assert/strict';
import { SMOL } from '../conformance/models.js';
import { PER_LOGIT_VARIANCE } from '../dist/jobs/fit/prior.js';
import { groupOf, outlineOf } from '../dist/jobs/fit/prior-groups.js';
import { Subject } from './fit-subject.js';

const rounded = (value) => Number(value.toPrecision(2));

const subject = new Subject(SMOL);
const size = subject.sizeOf('Q4_K_M');
const { tensors, warnings } = subject.fit(size, 'manuals');
assert.ok(!warnings.some(({ code }) => code === 'measure-partial'), 'Every group needs a trial of its own.');

const measured = tensors.filter(({ sensitivity }) => sensitivity !== undefined);
const outline = outlineOf(measured.map(({ name }) => name));
const table = {};
for (const { name, sensitivity } of measured) {
  const { role, third } = groupOf(name, outline);
  if (role === 'token_embd') {
    console.log(`const TIED_EMBEDDING = ${rounded(sensitivity)};`);
    const estimate = subject.fit(size).tensors.find((tensor) => tensor.name === name);
    const logitVariance = estimate.sensitivity / PER_LOGIT_VARIANCE;
    console.log(`export const PER_LOGIT_VARIANCE = ${rounded(sensitivity / logitVariance)};`);
  } else {
    table[role] ??= [];
    table[role][third] = rounded(sensitivity * outline.layers);
  }
}
for (const [role, thirds] of Object.entries(table)) console.log(`  ${role}: [${thirds.join(', ')}],`);
