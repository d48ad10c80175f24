// Prints the table of src/fit/prior.ts: the geometric mean of what the trials of `fit --measure` find on three models.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { GPT2, GRANITE, SMOL } from '../conformance/models.js';
import { groupOf, MEASURED, measuredRolesOf, outlineOf, PER_LOGIT_VARIANCE, priorOf } from '../dist/fit/prior.js';
import { correctionsFrom } from '../dist/fit/sensitivity.js';
import { groupBy } from '../dist/group-by.js';
import { defaultCalibrationText, plainTextOf } from '../dist/llama-cpp/texts.js';
import { scratchPath } from '../test/support/scratch.js';
import { Subject, WITH_LLAMA_CPP } from './subject.js';

const text = scratchPath('calibration.txt');
fs.writeFileSync(text, plainTextOf(await defaultCalibrationText()));

function measurementsOf(subject) {
  const records = fs.readdirSync(subject.folder, { recursive: true }).filter((name) => /trials-\w+\.json$/.test(name));
  assert.equal(records.length, 1);
  return JSON.parse(fs.readFileSync(path.join(subject.folder, records[0]), 'utf8'));
}

/** Gives a `{ key, value }` for each figure of the table that the model has a say in. */
function figuresOf(model) {
  const subject = new Subject(model);
  const fit = (...flags) =>
    subject.weightsmith('fit', subject.source, '--bpw', 5, '--imatrix', subject.imatrix, ...flags);
  const { warnings } = fit('--measure', text, '--time-limit', 3600, ...WITH_LLAMA_CPP);
  assert.ok(!warnings.some(({ code }) => code === 'measure-partial'), 'Every group needs a trial of its own.');

  const measurements = measurementsOf(subject);
  const outline = outlineOf(measurements.names);
  // A correction is relative to the present prior, which so cancels out.
  return correctionsFrom(measurements).flatMap(({ role, third, factor }) => {
    if (role !== 'token_embd') {
      const roles = measuredRolesOf(role, outline);
      return roles.map((each) => ({ key: `${each} ${third}`, value: factor * MEASURED[each][third] }));
    }
    const name = measurements.names.find((each) => groupOf(each, outline).role === role);
    const sensitivity = factor * priorOf(name, outline);
    const logitVariance = fit().tensors.find((tensor) => tensor.name === name).sensitivity / PER_LOGIT_VARIANCE;
    return [{ key: 'PER_LOGIT_VARIANCE', value: sensitivity / logitVariance }];
  });
}

const rounded = (value) => Number(value.toPrecision(2));
const figures = groupBy([SMOL, GPT2, GRANITE].flatMap(figuresOf), ({ key }) => key);
for (const key of [...figures.keys()].sort()) {
  const values = figures.get(key).map(({ value }) => value);
  const mean = Math.exp(values.reduce((sum, value) => sum + Math.log(value), 0) / values.length);
  console.log(`${key}: ${rounded(mean)}, from ${values.map(rounded).join(', ')}`);
}
