// GGUFs with F8_E4M3, which is read but never made, and with types that no one here knows.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { describe, test } from 'node:test';
import { convert, diff, editMetadata, getMetadata, inspect, quantize, verify } from '../../dist/index.js';
import { refuses, warningCodes } from '../support/command.js';
import { commandLine } from '../support/command-line.js';
import { fileWith, ggufBytes, ggufWith, stringEntry } from '../support/gguf.js';
import { fileHash, floatsOf, readTensors, toGguf } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';
import { sampleBytes } from '../vectors/kernels/inputs.js';

describe('F8_E4M3', () => {
  const data = Buffer.from([0x01, 0x08, 0x7e, 0xfe]);
  const source = ggufWith({
    entries: [stringEntry('general.architecture', 'llama')],
    tensors: [{ name: 'output.weight', shape: [2, 2], type: 43, data }],
  });

  test('is copied, and decoded without --allow-requantize', async () => {
    const [copy, wide] = [scratchPath('copy.gguf'), scratchPath('wide.gguf')];
    await convert(source, copy);
    assert.equal(fileHash(copy), fileHash(source));
    await quantize(source, wide, { type: 'f32' });
    assert.deepEqual([...floatsOf((await readTensors(wide))['output.weight'])], [2 ** -9, 2 ** -6, 448, -448]);
  });

  test("takes a recipe's type", async () => {
    const { files } = await toGguf(source, { recipe: fileWith('output=bf16', 'recipe.txt'), dryRun: true });
    assert.equal(files[0].tensors[0].dtype, 'BF16');
  });

  test('does not pass into a folder', () =>
    refuses(convert(source, scratchPath('out'), { to: 'mlx' }), 'unsupported', /output\.weight.*as F8_E4M3/));
});

describe('a type that is not known', () => {
  // Neither has a whole number of bytes for each value, and the last is larger than a unit of work.
  const tensors = [
    { name: 'a.weight', shape: [3, 256], type: 139, data: Buffer.from(sampleBytes(333)) },
    { name: 'b.weight', shape: [8], data: Buffer.alloc(32, 1) },
    { name: 'c.weight', shape: [2 ** 15, 256], type: 200, data: Buffer.alloc(2 ** 21 + 100, 'bytes') },
  ];
  const named = (name) => ({ entries: [stringEntry('general.name', name)], tensors });
  const source = ggufWith(named('Old'));

  test('is listed by its number, with a warning', async () => {
    const inspection = await inspect(source, { stats: true });
    assert.deepEqual(
      inspection.files[0].tensors.map(({ dtype, shape, bytes }) => [dtype, shape, bytes]),
      [
        ['UNKNOWN_139', [3, 256], 352],
        ['F32', [8], 32],
        ['UNKNOWN_200', [2 ** 15, 256], 2 ** 21 + 128],
      ],
    );
    assert.deepEqual(warningCodes(inspection), ['unknown-type', 'not-measured']);
    assert.equal((await getMetadata(source, ['general.name'])).entries[0].value, 'Old');
    for (const flags of [[], ['--html', scratchPath('page.html')]]) {
      const { status, stderr } = await commandLine(['inspect', source, ...flags]);
      assert.equal(status, 0, stderr);
    }
  });

  test('keeps its bytes through edits of the metadata', async () => {
    const file = ggufWith(named('Old'));
    for (const name of ['A name that is long enough to move the tensors', 'New']) {
      await editMetadata(file, [{ set: 'general.name', value: name }]);
      assert.ok(fs.readFileSync(file).equals(ggufBytes(named(name))));
    }
  });

  test('is refused by every job that needs its values', async () => {
    const jobs = [
      () => convert(source, scratchPath('out.gguf')),
      () => quantize(source, scratchPath('out.gguf'), { type: 'COPY' }),
      () => diff(source, source),
      () => verify(source),
      () => inspect(source, { recipe: true }),
    ];
    for (const job of jobs) await refuses(job(), 'unsupported', /a\.weight has the unknown ggml type 139.*`meta`/);
  });
});
