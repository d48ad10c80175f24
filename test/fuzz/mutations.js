// Damaged copies of a sample, as fast-check arbitraries.
import fc from 'fast-check';

const anyPlace = fc.noBias(fc.nat());
const oneOf = (values) => fc.noBias(fc.constantFrom(...values));
const pick = (items, place) => items[place % items.length];

/** Applies one to three edits, each a function from one version to the next. */
const edited = (sample, edits) =>
  fc.array(edits, { minLength: 1, maxLength: 3 }).map((chosen) => chosen.reduce((value, edit) => edit(value), sample));
const edit = (arbitraries, apply) => fc.tuple(...arbitraries).map((choices) => (value) => apply(value, ...choices));

const aroundPowers = (...powers) => powers.flatMap((power) => [2n ** power - 1n, 2n ** power]);
const BOUNDARIES = [0n, 3n, 9n, 99_000_000n, ...aroundPowers(1n, 5n, 7n, 8n, 16n, 24n, 31n, 32n, 53n, 63n, 64n)];

/** Where a small 32-bit number starts. In these formats that is a length, a count, an offset or a type. */
function fieldsOf(bytes) {
  const places = Array.from({ length: Math.max(bytes.length - 3, 0) }, (_, at) => at);
  const fields = places.filter((at) => bytes[at] !== 0 && bytes.readUInt32LE(at) <= bytes.length);
  return fields.length > 0 ? fields : places;
}

function overwritten(bytes, at, replacement) {
  const copy = Buffer.from(bytes);
  if (at < copy.length) Buffer.from(replacement).copy(copy, at);
  return copy;
}

const littleEndian = (value, width) => Buffer.from(BigUint64Array.of(value).buffer, 0, width);

function varint(value) {
  return value < 128n ? [Number(value)] : [Number(value % 128n) + 128, ...varint(value / 128n)];
}

function spliced(bytes, place, removed, inserted) {
  const at = place % (bytes.length + 1);
  return Buffer.concat([bytes.subarray(0, at), Buffer.from(inserted), bytes.subarray(at + removed)]);
}

const cut = edit([anyPlace], (bytes, place) => bytes.subarray(0, place % (bytes.length + 1)));
const changedByte = edit([anyPlace, fc.nat(255)], (bytes, place, byte) =>
  overwritten(bytes, place % bytes.length, [byte]),
);
const removed = edit([anyPlace, fc.nat(16)], (bytes, place, length) => spliced(bytes, place, length, []));
const repeated = edit([anyPlace, anyPlace, fc.nat(64)], (bytes, place, from, length) =>
  spliced(bytes, place, 0, bytes.subarray(from % bytes.length).subarray(0, length)),
);

export function mutatedBytes(sample) {
  const fields = fieldsOf(sample);
  const boundary = edit([anyPlace, oneOf(BOUNDARIES), oneOf([2, 4, 4, 8])], (bytes, place, value, width) =>
    overwritten(bytes, pick(fields, place), littleEndian(value, width)),
  );
  const offByOne = edit([anyPlace, oneOf([-1, 1])], (bytes, place, step) =>
    overwritten(bytes, pick(fields, place), [bytes[pick(fields, place)] + step]),
  );
  const longVarint = edit([anyPlace, oneOf(BOUNDARIES)], (bytes, place, value) =>
    spliced(bytes, place, 1, varint(value)),
  );
  const inPlace = [boundary, offByOne, changedByte].map((arbitrary) => ({ arbitrary, weight: 4 }));
  return edited(sample, fc.oneof(...inPlace, cut, removed, repeated, longVarint));
}

/** `words` are those that mean something in the text's syntax. The result is bytes. */
export function mutatedText(sample, words) {
  const word = edit([anyPlace, fc.nat(3), oneOf(words)], spliced);
  return edited(Buffer.from(sample), fc.oneof({ arbitrary: word, weight: 6 }, cut, changedByte, removed, repeated));
}

const NUMBERS = [0, -1, 1, 2, 3, 0.5, 1e-40, 33, 4096, 4097, 2 ** 31, 2 ** 32 - 1, 2 ** 32, 2 ** 53, 1e308];
const TEXTS = ['', ' ', '__proto__', 'constructor', '../up', '\u0000', '\ud800', '$&(', '0', 'n'.repeat(5000)];
const ODD_VALUES = [...NUMBERS, ...TEXTS, null, true, false, [], [[]], [null], [0, 2 ** 40], {}, { toString: 1 }];

/** A path into a value. Each step takes any key alike, so that a long vocabulary does not crowd out the settings. */
function parentAndKey(root, places) {
  let [parent, key] = [{ root }, 'root'];
  for (const place of places) {
    const value = parent[key];
    if (typeof value !== 'object' || value === null || Object.keys(value).length === 0) break;
    [parent, key] = [value, pick(Object.keys(value), place)];
  }
  return [parent, key];
}

const setOwn = (object, key, value) =>
  Object.defineProperty(object, key, { value, enumerable: true, writable: true, configurable: true });

/** Edits that keep it JSON. `settings` are `[key, value]` pairs that the sample might have had. */
export function mutatedJson(sample, settings = []) {
  const anyPath = fc.array(anyPlace, { minLength: 1, maxLength: 6, size: 'max' });
  const atPath = (arbitraries, change) =>
    edit([anyPath, ...arbitraries], (original, places, ...choices) => {
      const root = structuredClone(original);
      change(...parentAndKey(root, places), ...structuredClone(choices), root);
      // As a file would hold it: a list has no named keys.
      return JSON.parse(JSON.stringify(root));
    });
  const replaced = (values) => atPath([oneOf(values)], setOwn);
  const deleted = atPath([], (parent, key) => (Array.isArray(parent) ? parent.splice(key, 1) : delete parent[key]));
  const renamed = atPath([oneOf(TEXTS)], (parent, key, name) => {
    setOwn(parent, name, parent[key]);
    delete parent[key];
  });
  const copied = atPath([anyPath], (parent, key, places, root) => {
    const [from, fromKey] = parentAndKey(root, places);
    setOwn(parent, key, structuredClone(from[fromKey]));
  });
  const edits = [replaced(ODD_VALUES), replaced(ODD_VALUES), replaced(NUMBERS), deleted, renamed, copied];
  if (settings.length === 0) return edited(sample, fc.oneof(...edits));
  const added = atPath([oneOf(settings)], (parent, _, [key, value]) => setOwn(parent, key, value));
  return edited(sample, fc.oneof(...edits, { arbitrary: added, weight: 3 }));
}

const JSON_WORDS = [...'{}[]",:\\\n\ufeff', 'NaN', '-Infinity', 'NaN:1,', 'null', '1e999', '\\u0000', '['.repeat(200)];

/** The bytes of a JSON file that is wrong in its values or in its syntax. */
export function mutatedJsonFile(sample) {
  const wellFormed = mutatedJson(sample).map((value) => Buffer.from(JSON.stringify(value)));
  return fc.oneof({ arbitrary: wellFormed, weight: 3 }, mutatedText(JSON.stringify(sample), JSON_WORDS));
}

/** Any of several samples, mutated. */
export const fromAny = (samples, mutate) => fc.noBias(fc.oneof(...samples.map((sample) => mutate(sample))));
