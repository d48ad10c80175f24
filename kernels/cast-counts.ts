// What a cast did to values. Most casts keep most values, so a quick test passes over runs that did not change.
import { FLOAT_BYTES, sumOfCounts, VECTOR_BYTES, zeros } from './vectors';

/** Four f64: the counts of exact, rounded, flushed and overflowed values. */
const COUNTS = memory.data(4 * 8, 8);

const RUN_BYTES: usize = 8 * VECTOR_BYTES;
const PADDED_BEFORE = memory.data(i32(RUN_BYTES), 16);
const PADDED_AFTER = memory.data(i32(RUN_BYTES), 16);

// Four lanes of counts each. A comparison that holds gives −1, so they are subtracted.
const INEXACT = memory.data(16, 16);
const NOT_FINITE = memory.data(16, 16);
const FLUSHED = memory.data(16, 16);
const OVERFLOWED = memory.data(16, 16);

/** Zero only where a value is finite and unchanged: infinity less itself is NaN. */
function difference(before: usize, after: usize): v128 {
  return f32x4.sub(v128.load(before), v128.load(after));
}

function isRunExact(before: usize, after: usize): bool {
  let differences = zeros();
  for (let at: usize = 0; at < RUN_BYTES; at += 4 * VECTOR_BYTES) {
    const front = v128.or(difference(before + at, after + at), difference(before + at + 16, after + at + 16));
    const back = v128.or(difference(before + at + 32, after + at + 32), difference(before + at + 48, after + at + 48));
    differences = v128.or(differences, v128.or(front, back));
  }
  return !v128.any_true(differences);
}

function tallyRun(before: usize, after: usize, infinity: v128): void {
  let inexact = v128.load(INEXACT);
  let notFinite = v128.load(NOT_FINITE);
  let flushed = v128.load(FLUSHED);
  let overflowed = v128.load(OVERFLOWED);
  for (let at: usize = 0; at < RUN_BYTES; at += VECTOR_BYTES) {
    const original = v128.load(before + at);
    const cast = v128.load(after + at);
    const notFiniteLanes = f32x4.ne(f32x4.sub(original, original), zeros());
    const changedLanes = v128.andnot(f32x4.ne(original, cast), notFiniteLanes);
    notFinite = i32x4.sub(notFinite, notFiniteLanes);
    inexact = i32x4.sub(inexact, changedLanes);
    flushed = i32x4.sub(flushed, v128.and(changedLanes, f32x4.eq(cast, zeros())));
    overflowed = i32x4.sub(overflowed, v128.and(changedLanes, f32x4.eq(f32x4.abs(cast), infinity)));
  }
  v128.store(INEXACT, inexact);
  v128.store(NOT_FINITE, notFinite);
  v128.store(FLUSHED, flushed);
  v128.store(OVERFLOWED, overflowed);
}

/** Fills up a last, partial run with zeros, which enter no tally. */
function padRun(padded: usize, source: usize, bytes: usize): usize {
  memory.fill(padded, 0, RUN_BYTES);
  memory.copy(padded, source, bytes);
  return padded;
}

/** Reads a tally, and clears it for the next call. */
function takeTally(tally: usize): f64 {
  const total = sumOfCounts(v128.load(tally));
  v128.store(tally, zeros());
  return total;
}

/** Compares `count` pairs of floats and gives the address of the results, which the next call overwrites. */
export function count_cast(before: usize, after: usize, count: usize): usize {
  const infinity = f32x4.splat(Infinity);
  let left = count * FLOAT_BYTES;
  for (; left >= RUN_BYTES; left -= RUN_BYTES, before += RUN_BYTES, after += RUN_BYTES) {
    if (!isRunExact(before, after)) tallyRun(before, after, infinity);
  }
  tallyRun(padRun(PADDED_BEFORE, before, left), padRun(PADDED_AFTER, after, left), infinity);

  const inexact = takeTally(INEXACT);
  const flushed = takeTally(FLUSHED);
  const overflowed = takeTally(OVERFLOWED);
  store<f64>(COUNTS, f64(count) - takeTally(NOT_FINITE) - inexact, 0);
  store<f64>(COUNTS, inexact - flushed - overflowed, 8);
  store<f64>(COUNTS, flushed, 16);
  store<f64>(COUNTS, overflowed, 24);
  return COUNTS;
}
