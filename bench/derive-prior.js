// Prints the table of src/jobs/fit/prior.ts: what `fit --measure` finds on one real model.
import assert from 'node:assert/strict';
import { SMOL } from '../conformance/models.js';
import { groupOf, outlineOf } from '../dist/jobs/fit/prior-groups.js';
import { Subject } from './fit-subject.js';

const rounded = (value) => Number(value.toPrecision(2));

const subject = new Subject(SMOL);
const { tensors, warnings } = subject.fit(subject.sizeOf('Q4_K_M'), { measure: true });
assert.ok(!warnings.some(({ code }) => code === 'measure-partial'), 'Every group needs a trial of its own.');

const measured = tensors.filter(({ sensitivity }) => sensitivity !== undefined);
const outline = outlineOf(measured.map(({ name }) => name));
const table = {};
for (const { name, sensitivity } of measured) {
  const { role, third } = groupOf(name, outline);
  if (role === 'token_embd') {
    console.log(`const TIED_EMBEDDING = ${rounded(sensitivity)};`);
  } else {
    table[role] ??= [];
    table[role][third] = rounded(sensitivity * outline.layers);
  }
}
for (const [role, thirds] of Object.entries(table)) console.log(`  ${role}: [${thirds.join(', ')}],`);
