// Records are written and read in pieces. JSON.stringify and JSON.parse are the judges.

import assert from 'node:assert/strict';
import fs from 'node:fs';
import { describe, test } from 'node:test';
import { shardIndexBytes } from '../../dist/containers/safetensors.js';
import { editMetadata, inspect } from '../../dist/index.js';
import { jsonPieces } from '../../dist/text/json-pieces.js';
import { RecordParser, readableRecord } from '../../dist/text/json-record.js';
import { refuses, weightsmith } from '../support/command.js';
import { ggufWith } from '../support/gguf.js';
import { floatTensor, safetensorsWith } from '../support/models.js';

const entry = (index) => ({
  name: `é😀 "${index}" \\ [{,\n`,
  shape: [1 + (index % 3), 2],
  mixed: [1, [], {}, [2, [3]], null],
  absent: undefined,
});
const entries = (count) => Array.from({ length: count }, (_, index) => entry(index));
const RECORD = {
  files: [{ tensors: entries(3000), after: 1 }, { tensors: [] }, { 'a:"[': entries(3000) }],
  byName: Object.fromEntries(entries(3000).map((each, index) => [index % 2 ? index : each.name, each])),
  numbers: [...Array(100_000).fill(7), [8], 9],
  nothing: Object.fromEntries(Array.from({ length: 2000 }, (_, index) => [index, undefined])),
  ['__proto__']: { previous: entries(3000) },
};

function parsed(bytes, step = 100_003) {
  const parser = new RecordParser('sample', bytes.length);
  for (let at = 0; at < bytes.length; at += step) parser.add(bytes.subarray(at, at + step));
  return parser.finish();
}

describe('a record in pieces', () => {
  for (const indent of [0, 2]) {
    test(`has the text and the values that it has whole, with an indent of ${indent}`, () => {
      const text = JSON.stringify(RECORD, null, indent);
      const pieces = [...jsonPieces(RECORD, indent)];
      assert.ok(pieces.length > 10);
      assert.ok(pieces.join('') === `${text}\n`);
      assert.ok(JSON.stringify(parsed(Buffer.from(text)), null, indent) === text);
    });
  }

  test('may be cut at any bracket, and read in steps of any size', () => {
    const tail = '"a\\\\":[1,2,[3],{"b\\"":[{}],"c":[[4,5]]},[]],"d":{"e":[4,5],"__proto__":[6]},"f":[4,5]}';
    for (let shift = 0; shift < tail.length; shift++) {
      const text = `{"pad":"${'x'.repeat(2 ** 18 - 10 - shift)}",${tail}`;
      assert.deepEqual(parsed(Buffer.from(text), 2 ** 18 - 7), JSON.parse(text));
    }
  });

  test('may be in UTF-16', () => {
    assert.deepEqual(parsed(Buffer.from('\ufeff{"é":[1]}', 'utf16le')), { é: [1] });
  });

  test('is refused if it is damaged anywhere', () => {
    const text = JSON.stringify(RECORD);
    const late = text.lastIndexOf('},{');
    for (const damaged of ['', text.slice(0, -1), `${text}{}`, `${text.slice(0, late)}}${text.slice(late + 2)}`]) {
      assert.throws(() => parsed(Buffer.from(damaged)), { code: 'bad-json' });
    }
  });

  test('is not written past a limit of the reader', () => {
    const text = `{"a":[${'0,'.repeat(2_000_000)}0]}`;
    assert.throws(() => parsed(Buffer.from(text)), /2,000,000 entries/);
    assert.throws(() => [...readableRecord([text], 'sample', 'Do less.')], /2,000,000 entries.* Do less\./);
    assert.throws(() => new RecordParser('sample', 2e9 + 1), /2,000,000,000 bytes/);
  });
});

test('an index is as JSON.stringify gives it', () => {
  for (const names of [[], ['007', '10', '4294967295', '9', 'a"', 'é']]) {
    const shards = [{ name: 'shard', tensors: names.toReversed().map((name) => ({ name, bytes: 1 })) }];
    const weight_map = Object.fromEntries(names.map((name) => [name, 'shard']));
    const text = (total_parameters, indent) =>
      JSON.stringify({ metadata: { total_size: names.length, total_parameters }, weight_map }, null, indent);
    assert.equal(String(shardIndexBytes(shards)), `${text(undefined, 2)}\n`);
    assert.equal(String(shardIndexBytes(shards, 5)), text(5, 4));
  }
});

describe('what was written can be read', () => {
  const tensors = (count) => Array.from({ length: count }, (_, index) => floatTensor(`w${index}`, [1], [index]));

  test('an edit that would nest its receipt too deeply changes nothing', async () => {
    const file = ggufWith({ tensors: tensors(1) });
    const model = fs.readFileSync(file);
    fs.writeFileSync(`${file}.receipt.json`, `${'{"previous":'.repeat(999)}{}${'}'.repeat(999)}`);
    const edit = editMetadata(file, [{ set: 'general.name', value: 'new' }], { inPlace: true });
    await refuses(edit, 'limit-exceeded', /1,000 levels of nesting.*Move it away/);
    assert.deepEqual(fs.readFileSync(file), model);
  });

  test('a long JSON result arrives whole through a pipe', async () => {
    const source = safetensorsWith(tensors(5000));
    const { stdout } = await weightsmith(['inspect', source, '--json']);
    assert.ok(stdout === `${JSON.stringify(await inspect(source), null, 2)}\n`);
  });
});
