import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { bestSteps, bytesOf, chooseWithin, costOf } from '../../dist/fit/knapsack.js';

const RUNS = { seed: 8, numRuns: 1000 };

/** Narrow ranges give ties and zeros, and wide ones a choice that no greedy rule finds. */
const problems = fc.constantFrom(4, 1000).chain((most) => {
  const option = fc.record({ bytes: fc.integer({ min: 1, max: most }), cost: fc.nat(most) });
  return fc.array(fc.array(option, { minLength: 1, maxLength: 4 }), { maxLength: 7 });
});
const shares = fc.nat(100).map((percent) => percent / 100);

function capacityAt(items, share) {
  const total = (pick) => items.reduce((sum, options) => sum + pick(...options.map(({ bytes }) => bytes)), 0);
  return Math.round(total(Math.min) + share * (total(Math.max) - total(Math.min)));
}

function bruteForce([options, ...others], room) {
  if (room < 0) return Infinity;
  return options ? Math.min(...options.map(({ bytes, cost }) => cost + bruteForce(others, room - bytes))) : 0;
}

function assertFull(items, chosen, capacity) {
  const room = capacity - bytesOf(chosen);
  assert.ok(room >= 0);
  for (const [item, from] of chosen.entries()) {
    assert.ok(items[item].includes(from));
    const upgrades = items[item].filter(({ bytes, cost }) => bytes > from.bytes && cost <= from.cost);
    assert.ok(upgrades.every(({ bytes }) => bytes - from.bytes > room));
  }
}

test('the solver equals brute force, and leaves no room for an upgrade', () => {
  const property = fc.property(problems, shares, (items, share) => {
    const capacity = capacityAt(items, share);
    const chosen = chooseWithin(items, capacity);
    assert.equal(costOf(chosen), bruteForce(items, capacity));
    assertFull(items, chosen, capacity);
  });
  fc.assert(property, RUNS);
});

test('each point of the curve is the best of its size', () => {
  const property = fc.property(problems, (items) => {
    const { smallest: chosen, steps } = bestSteps(items);
    for (const { item, to } of steps) {
      chosen[item] = to;
      assert.equal(costOf(chosen), bruteForce(items, bytesOf(chosen)));
    }
  });
  fc.assert(property, { ...RUNS, numRuns: 200 });
});

test('733 items get the cost that a table over every size gives', () => {
  const BLOCK_BYTES = [42, 55, 68, 72, 88, 105, 136];
  const seeds = fc.sample(fc.noBias(fc.tuple(fc.integer({ min: 1, max: 2 }), fc.nat(999))), { seed: 8, numRuns: 733 });
  const items = seeds.map(([blocks, weight]) =>
    BLOCK_BYTES.map((bytes) => ({ bytes: blocks * bytes, cost: Math.round(weight * 2 ** (17 - bytes / 8)) })),
  );
  const capacity = capacityAt(items, 0.1);
  const spare = capacity - capacityAt(items, 0);
  let least = new Float64Array(spare + 1);
  for (const options of items) {
    const next = new Float64Array(spare + 1).fill(Infinity);
    for (const { bytes, cost } of options) {
      const extra = bytes - options[0].bytes;
      for (let room = extra; room <= spare; room++) next[room] = Math.min(next[room], least[room - extra] + cost);
    }
    least = next;
  }
  const chosen = chooseWithin(items, capacity);
  assert.equal(costOf(chosen), least[spare]);
  assertFull(items, chosen, capacity);
});

test('where no bound can prune, the search ends and the answer is still full', () => {
  const sizes = fc.sample(fc.noBias(fc.integer({ min: 1e6, max: 1e9 })), { seed: 8, numRuns: 733 });
  const items = sizes.map((size) => [2, 4, 6].map((times) => ({ bytes: times * size, cost: (6 - times) * size })));
  const capacity = capacityAt(items, 0.5) + 1;
  assertFull(items, chooseWithin(items, capacity), capacity);
});
