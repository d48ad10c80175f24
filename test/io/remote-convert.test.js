import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import fc from 'fast-check';
import { Ring } from '../../dist/engine/feed.js';
import { inspect } from '../../dist/index.js';
import { assertNothingWritten } from '../support/command.js';
import { commandLine } from '../support/command-line.js';
import { isolatedEnvironment, startHub } from '../support/hub-server.js';
import { jsonIn, toFolder, toyExperts } from '../support/mlx.js';
import { fileHash, toGguf, toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';

// Larger than the memory that downloads share, so that it is used twice over.
const folder = toyLlama({ config: { vocab_size: 70_000 }, shards: 2 });
const expectedHash = fileHash((await toGguf(folder, { type: 'q8_0', name: 'Tiny' })).file);

async function convertFrom(context, hubOptions, sourceOf, variables = {}) {
  const hub = await startHub(folder, hubOptions);
  context.after(() => hub.close());
  const output = scratchPath('out.gguf');
  const env = isolatedEnvironment({ HF_ENDPOINT: hub.url, ...variables });
  const ended = await commandLine(['convert', sourceOf(hub), output, '--type', 'q8_0', '--name', 'Tiny', '--json'], {
    env,
  });
  return { hub, output, ...ended };
}

test('a private repository gives the bytes of its local copy, reading each weight once', async (context) => {
  const commit = 'c'.repeat(40);
  const token = 'hf_secret';
  const { hub, output, status } = await convertFrom(
    context,
    { access: 'private', token, commit },
    () => 'hf://acme/tiny',
    { HF_TOKEN: token },
  );
  assert.deepEqual([status, fileHash(output)], [0, expectedHash]);
  const receipt = fs.readFileSync(`${output}.receipt.json`, 'utf8');
  assert.equal(JSON.parse(receipt).source.origin, `hf://acme/tiny@${commit}`);
  assert.ok(!receipt.includes(token));
  const stored = fs.readdirSync(folder).reduce((sum, name) => sum + fs.statSync(path.join(folder, name)).size, 0);
  const sent = hub.requests.reduce((sum, { bytesSent = 0 }) => sum + bytesSent, 0);
  assert.ok(sent > 0.99 * stored && sent < 1.01 * stored, `${sent} bytes sent of ${stored}`);
});

test('a folder URL whose server drops connections gives the same bytes', async (context) => {
  const { output, status } = await convertFrom(context, {}, (hub) => {
    hub.fault({ url: /safetensors$/, skip: 8, times: 3, dropAfter: 100 });
    return `${hub.filesUrl}/`;
  });
  assert.deepEqual([status, fileHash(output)], [0, expectedHash]);
});

test('a gated or absent repository is one clear error', async (context) => {
  for (const [source, pattern] of [
    ['hf://acme/tiny', /acme\/tiny is gated.*HF_TOKEN/],
    ['hf://acme/none', /acme\/none is private or does not exist/],
  ]) {
    const { output, status, stdout } = await convertFrom(
      context,
      { access: 'gated', token: 'hf_secret' },
      () => source,
    );
    assert.equal(status, 2);
    assert.match(JSON.parse(stdout).error.message, pattern);
    assertNothingWritten(output);
  }
});

test('the download ring never lends a byte twice', () => {
  const holds = fc.property(fc.array(fc.integer({ min: 1, max: 100 }), { minLength: 20, maxLength: 60 }), (lengths) => {
    const ring = new Ring(100);
    const lent = [];
    for (const [index, length] of lengths.entries()) {
      let bytes = ring.lend(length);
      for (; !bytes; bytes = ring.lend(length)) {
        assert.ok(lent.shift());
        ring.giveBackOldest();
      }
      lent.push([bytes.fill(index), index]);
      assert.ok(lent.every(([each, mark]) => each.every((byte) => byte === mark)));
    }
  });
  fc.assert(holds, { seed: 1 });
});

for (const [command, ...flags] of [['cast'], ['pack', '--expert-bits', '2'], ['convert', '--to', 'hf']]) {
  test(`${command} gives the same weights from an MLX repository as from its local copy`, async (context) => {
    const { folder: mlx } = await toFolder(toyExperts(), { type: 'mlx-4bit', maxShardSize: 60_000 });
    const hub = await startHub(mlx);
    context.after(() => hub.close());
    const env = isolatedEnvironment({ HF_ENDPOINT: hub.url });
    const weightsFrom = async (source) => {
      const output = scratchPath('out');
      const { status, stderr } = await commandLine([command, source, output, ...flags], { env });
      assert.equal(status, 0, stderr);
      const { files } = await inspect(output);
      const sources = command === 'cast' ? jsonIn(output, 'conversion_manifest.json').safetensors : [];
      return [files.map(({ name }) => fileHash(path.join(output, name))), sources];
    };
    assert.deepEqual(await weightsFrom('hf://acme/tiny'), await weightsFrom(mlx));
  });
}
