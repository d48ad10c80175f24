import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { readSafetensors } from '../../dist/containers/safetensors.js';
import { inspect } from '../../dist/index.js';
import { refuses } from '../support/command.js';
import { fileWith, ggufWith, string, u32, u32Entry, u64 } from '../support/gguf.js';
import { floatTensor } from '../support/models.js';

const safetensorsBytes = (text, dataBytes) =>
  Buffer.concat([u64(Buffer.byteLength(text)), Buffer.from(text), Buffer.alloc(dataBytes)]);
const entry = (begin, end, shape = [1], dtype = 'F32') => JSON.stringify({ dtype, shape, data_offsets: [begin, end] });
const arrayEntry = (key, type, count, ...values) =>
  Buffer.concat([string(key), u32(9), u32(type), u64(count), ...values]);
const vector = (name, more) => ({ ...floatTensor(name, [8], Array(8).fill(1)), ...more });

describe('safetensors headers', () => {
  const FAULTS = [
    ['bad-header', '{"a":', 0, /not a JSON object/],
    ['bad-header', `{"a":${entry(0, 4, [2])}}`, 4, /a has 4 bytes, but F32 \[2\] takes 8/],
    ['bad-header', `{"a":${entry(0, 4, [-1])}}`, 4, /a needs a dtype, a shape/],
    ['bad-header', `{"a":${entry(0, 4, [2 ** 40, 2 ** 40])}}`, 4, /a has 4 bytes/],
    ['bad-header', `{"a":${entry(0, 4)},"b":${entry(2, 6)}}`, 6, /b overlaps/],
    ['bad-header', `{"a":${entry(0, 4)},"a":${entry(4, 8)}}`, 8, /a name is used twice/],
    ['bad-header', `{"a":${entry(0, 4)}}`, 9, /5 bytes follow its last tensor/],
    ['bad-header', '{"__metadata__":{"n":1}}', 0, /entry n is not a string/],
    ['unsupported', `{"a":${entry(0, 4, [1], 'F33')}}`, 4, /unknown dtype F33/],
  ];
  for (const [code, text, dataBytes, pattern] of FAULTS) {
    test(pattern.source, () => refuses(inspect(fileWith(safetensorsBytes(text, dataBytes))), code, pattern));
  }

  test('a header above the limit is refused unread', () =>
    refuses(inspect(fileWith(Buffer.concat([u64(2 ** 40), Buffer.from('{}')]))), 'limit-exceeded', /100,000,000/));

  test('offsets past 4 GiB are exact, and any name is a name', async () => {
    const size = 5 * 2 ** 30;
    const bytes = safetensorsBytes(`{"big":${entry(0, size, [size], 'U8')},"__proto__":${entry(size, size + 4)}}`, 0);
    const source = { ...sourceOf(bytes), size: bytes.length + size + 4 };
    const { tensors } = await readSafetensors(source);
    assert.deepEqual([tensors[1].name, tensors[1].offset], ['__proto__', bytes.length + size]);
  });
});

describe('GGUF headers', () => {
  const FAULTS = [
    ['unsupported', { version: 1 }, /version 1/],
    ['unsupported', { version: 0x03000000 }, /big-endian/],
    ['truncated', { tensors: [vector('a', { type: 31, offset: 32 })] }, /truncated in tensor a: it has 96/],
    ['bad-header', { entries: [u32Entry('k', 1), u32Entry('k', 2)] }, /key k appears twice/],
    ['bad-header', { entries: [Buffer.concat([string('k'), u32(13), u32(0)])] }, /unknown value type 13/],
    ['bad-header', { entries: [u32Entry('general.alignment', 24)] }, /power of two/],
    ['bad-header', { tensors: [vector('a'), vector('a')] }, /tensor a appears twice/],
    ['bad-header', { tensors: [vector('a'), vector('b', { offset: 0 })] }, /b overlaps/],
    ['bad-header', { tensors: [vector('a', { offset: 4 })] }, /not aligned/],
    ['bad-header', { tensors: [vector('a', { type: 8 })] }, /cannot be Q8_0 \[8\]/],
    ['truncated', { tensors: [vector('a', { shape: [1000] })] }, /truncated in tensor a/],
    ['truncated', { entries: [arrayEntry('k', 8, 1000)] }, /truncated in its header/],
    ['limit-exceeded', { entries: [arrayEntry('k', 4, 2n ** 62n)] }, /limit/],
  ];
  for (const [code, contents, pattern] of FAULTS) {
    test(pattern.source, () => refuses(inspect(ggufWith(contents)), code, pattern));
  }

  test('every kind of value is read, past the first read-ahead too', async () => {
    const scalar = (key, type, array) => Buffer.concat([string(key), u32(type), Buffer.from(array.buffer)]);
    const entries = [
      arrayEntry('tokens', 8, 40_000, ...Array.from({ length: 40_000 }, (_, id) => string(`token ${id}`))),
      scalar('i8', 1, Int8Array.of(-3)),
      scalar('u16', 2, Uint16Array.of(65535)),
      scalar('f32', 6, Float32Array.of(0.5)),
      scalar('bool', 7, Uint8Array.of(1)),
      scalar('u64', 10, BigUint64Array.of(2n ** 64n - 1n)),
      scalar('i64', 11, BigInt64Array.of(-5n)),
      scalar('f64', 12, Float64Array.of(0.1)),
      arrayEntry('nested', 9, 2, u32(4), u64(1), u32(7), u32(8), u64(1), string('x')),
    ];
    assert.deepEqual((await inspect(ggufWith({ version: 2, entries }))).metadata, {
      tokens: { elementType: 'string', length: 40_000 },
      ...{ i8: -3, u16: 65535, f32: 0.5, bool: true, u64: '18446744073709551615', i64: -5, f64: 0.1 },
      nested: [[7], ['x']],
    });
  });
});

function sourceOf(bytes) {
  const read = async (offset, target) => {
    assert.ok(offset + target.length <= bytes.length, 'read past the end');
    target.set(bytes.subarray(offset, offset + target.length));
  };
  return { name: 'sample', location: 'sample', size: bytes.length, read };
}
