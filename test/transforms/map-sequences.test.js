import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { bagOf, listed, mapped } from '../support/maps.js';

/** A tensor as a shape and a function of its index, which shares nothing with the product. */
const MODELS = {
  transpose({ shape, at }, _, seed) {
    const axes = [...shape.keys()].map((axis) => (shape.length + seed - axis) % shape.length);
    const moved = {
      shape: axes.map((axis) => shape[axis]),
      at: (index) => at(shape.map((_, old) => index[axes.indexOf(old)])),
    };
    return [moved, (name) => [{ transpose: name, axes }]];
  },
  cast: (tensor, _, seed) => [tensor, (name) => [{ cast: name, to: seed % 2 ? 'f16' : 'f32' }]],
  rotate({ shape, at }, axis) {
    if (shape[axis] < 2) return MODELS.cast({ shape, at }, axis, 0);
    const steps = (name) => [
      { split: name, to: ['head', 'tail'], sizes: [1, shape[axis] - 1], axis },
      { concatenate: ['tail', 'head'], to: name, axis },
    ];
    return [{ shape, at: (index) => at(index.with(axis, (index[axis] + 1) % shape[axis])) }, steps];
  },
  restack({ shape, at }, axis, seed) {
    const to = seed % shape.length;
    const steps = (name) => [
      { split: name, to: 'piece.$#', axis },
      { stack: 'piece.*', to: name, axis: to },
    ];
    const move = (list, from, place) => list.toSpliced(from, 1).toSpliced(place, 0, list[from]);
    return [{ shape: move(shape, axis, to), at: (index) => at(move(index, to, axis)) }, steps];
  },
};

const indicesOf = (shape) =>
  shape.reduce(
    (all, size) => all.flatMap((index) => Array.from({ length: size }, (_, last) => [...index, last])),
    [[]],
  );

test('any sequence of steps gives what index arithmetic gives', async () => {
  const moves = fc.array(fc.tuple(fc.constantFrom(...Object.keys(MODELS)), fc.nat(11), fc.nat(11)), {
    minLength: 3,
    maxLength: 5,
  });
  const shapes = fc.array(fc.integer({ min: 1, max: 3 }), { minLength: 1, maxLength: 4 });
  const samples = fc.sample(fc.tuple(shapes, moves), { numRuns: 120, seed: 7 });
  const steps = [];
  const expected = samples.map(([shape, sequence], number) => {
    let tensor = { shape, at: (index) => index.reduce((sum, each, axis) => sum * shape[axis] + each, 0) };
    for (const [kind, axis, seed] of sequence) {
      const [next, stepsFor] = MODELS[kind](tensor, axis % shape.length, seed);
      steps.push(...stepsFor(`t${number}`));
      tensor = next;
    }
    return [tensor.shape, indicesOf(tensor.shape).map((index) => tensor.at(index))];
  });
  const source = bagOf(Object.fromEntries(samples.map(([shape], number) => [`t${number}`, shape])));
  const { tensors } = await mapped(source, ...steps, { cast: '.*', to: 'f32' });
  for (const [number, each] of expected.entries()) assert.deepEqual(listed(tensors[`t${number}`]), each, `t${number}`);
});
