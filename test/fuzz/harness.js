// What every property here asks: bad input gives a typed error or a sound result, at a cost that its size bounds.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { WeightsmithError } from '../../dist/index.js';
import '../support/short-jobs.js';

const SEED = Number(process.env.FUZZ_SEED ?? 1);
const SCALE = Number(process.env.FUZZ_SCALE ?? 1);
/** No sample has more than a few hundred kB. */
const LARGEST_ALLOCATION = 2 ** 24;
const LARGEST_GROWTH_KIB = 128 * 1024;

/** Kept apart from the outcome, since a parser may catch what a guard throws. */
const breaches = [];

function guard(holds, breach) {
  if (holds) return;
  breaches.push(breach);
  throw new RangeError(breach);
}

/** Memory that is never touched does not show in the process's size, so each request for some is checked. */
function guardAllocations(owner, key, lengthOf = (length) => length) {
  const check = ([first]) => {
    const length = lengthOf(first);
    guard(typeof length !== 'number' || length <= LARGEST_ALLOCATION, `${key} was asked for ${length} items`);
    return true;
  };
  owner[key] = new Proxy(owner[key], {
    apply: (original, self, args) => check(args) && Reflect.apply(original, self, args),
    construct: (original, args, target) => check(args) && Reflect.construct(original, args, target),
  });
}
for (const key of ['Uint8Array', 'Float32Array']) guardAllocations(globalThis, key);
for (const key of ['alloc', 'allocUnsafe']) guardAllocations(Buffer, key);
guardAllocations(Array, 'from', (items) => items?.length);

/** A Source that allows no read outside the bytes, and no more reading than a few passes over them. */
export function boundedSource(bytes, name = 'sample') {
  let allowance = 8 * bytes.length + 64;
  const read = async (offset, target) => {
    const end = offset + target.length;
    guard(Number.isInteger(offset) && offset >= 0 && end <= bytes.length, `a read of ${offset} to ${end}`);
    allowance -= target.length + 1;
    guard(allowance >= 0, 'too much was read');
    target.set(bytes.subarray(offset, end));
  };
  return { name, location: name, size: bytes.length, read };
}

async function outcomeOf(attempt, input) {
  const peakBefore = process.resourceUsage().maxRSS;
  let outcome = 'accepted';
  try {
    await attempt(input);
  } catch (error) {
    if (!(error instanceof WeightsmithError && error.exitCode === 2)) throw error;
    outcome = error.code;
  } finally {
    assert.deepEqual(breaches.splice(0), []);
  }
  assert.ok(process.resourceUsage().maxRSS - peakBefore < LARGEST_GROWTH_KIB, 'the process grew too much');
  return outcome;
}

/**
 * Tests that `attempt` ends or throws a WeightsmithError for each of the `inputs`. It asserts that its own result is sound.
 * `reaches` are outcomes that must occur, so that the mutations are known to get that far: error codes, or 'accepted'.
 */
export function fuzz(name, { inputs, runs, reaches }, attempt) {
  test(name, async () => {
    const outcomes = new Set();
    const property = fc.asyncProperty(inputs, async (input) => void outcomes.add(await outcomeOf(attempt, input)));
    await fc.assert(property, { seed: SEED, numRuns: Math.ceil(runs * SCALE), endOnFailure: true });
    for (const outcome of reaches) assert.ok(outcomes.has(outcome), `${outcome} is not among ${[...outcomes]}`);
  });
}
