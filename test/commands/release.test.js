// `release`, and what `inspect`, `verify` and `join` make of its folder.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { parse } from 'yaml';
import { convert, editMetadata, inspect, join, release, verify } from '../../dist/index.js';
import { refuses, warningCodes } from '../support/command.js';
import { isolateProcess, startHub } from '../support/hub-server.js';
import { ggufMatrix, importanceEntries } from '../support/imatrix.js';
import { flipByte, stopAt } from '../support/long-jobs.js';
import { fileHash, fingerprints, toGguf, toyLlama } from '../support/models.js';
import { withPictures } from '../support/pictures.js';
import { scratchFolder, scratchPath } from '../support/scratch.js';
import { assertSound } from '../support/verify.js';
import { modelOf, readVector } from '../vectors/families/index.js';

const ONE = { threads: 1, name: 'Toy', baseModel: 'acme/toy' };
const USUAL = ['Q2_K', 'Q3_K_M', 'Q4_K_M', 'Q5_K_M', 'Q6_K', 'Q8_0'];
const llama = toyLlama();
const imatrix = ggufMatrix(importanceEntries((await toGguf(llama, { dryRun: true })).files[0].tensors));

async function released(options, source = llama, folder = scratchPath('release')) {
  return { folder, ...(await release(source, folder, { ...ONE, ...options })) };
}
const textIn = (folder, name) => fs.readFileSync(path.join(folder, name), 'utf8');
const ggufsIn = (folder) => fs.readdirSync(folder).filter((name) => name.endsWith('.gguf'));
const hashesIn = (folder) => ggufsIn(folder).map((name) => [name, fileHash(path.join(folder, name))]);
const frontMatterOf = (card) => parse(card.split(/^---$/m)[1], { version: '1.1' });

const usual = await released({ imatrix });

describe('the files', () => {
  test('are those of single conversions, with their receipts, the matrix, a card and a Modelfile', async () => {
    assert.deepEqual([usual.made, usual.warnings], [USUAL, []]);
    for (const type of USUAL) {
      const { file } = await toGguf(llama, { threads: 1, type, imatrix });
      assert.equal(fileHash(path.join(usual.folder, `Toy-${type}.gguf`)), fileHash(file), type);
    }
    const others = fs.readdirSync(usual.folder).filter((name) => !/^Toy-\w+\.gguf(\.receipt\.json)?$/.test(name));
    assert.deepEqual(others.sort(), ['Modelfile', 'README.md', 'imatrix.gguf', 'weightsmith.release.json']);
    assert.equal(textIn(usual.folder, 'Modelfile'), 'FROM ./Toy-Q4_K_M.gguf\n');
    assert.equal(usual.upload, `hf upload Toy-GGUF ${usual.folder} .`);
    assert.deepEqual(fs.readdirSync(path.dirname(usual.folder)), ['release']);
  });

  test('have the sizes that a dry run tells, which writes nothing', async () => {
    const planned = await released({ imatrix, dryRun: true });
    assert.deepEqual(
      planned.quants.map(({ files }) => files),
      usual.quants.map(({ files }) => files),
    );
    assert.deepEqual(fs.readdirSync(path.dirname(planned.folder)), []);
  });

  test('may be floats, split, or have the embedding and the head in Q8_0', async () => {
    const { folder, quants } = await released({ types: ['bf16', 'Q4_K_L'], maxShardSize: 1_500_000 });
    assert.deepEqual(
      quants.map(({ type, files }) => [type, files.length > 1]),
      [
        ['Q4_K_L', false],
        ['BF16', true],
      ],
    );
    const { files } = await inspect(path.join(folder, 'Toy-Q4_K_L.gguf'));
    const typeOf = (name) => files[0].tensors.find((tensor) => tensor.name === `${name}.weight`).dtype;
    assert.deepEqual(['token_embd', 'output', 'blk.0.attn_q'].map(typeOf), ['Q8_0', 'Q8_0', 'Q4_K']);
    assertSound(await verify(folder, { threads: 1, source: llama }), 'hashes', 'source');
  });

  test('include the projector of a model that sees, which is written once', async () => {
    const source = withPictures(modelOf(readVector('projectors/idefics3')));
    const mmproj = scratchPath('mmproj.gguf');
    await convert(source, path.join(path.dirname(mmproj), 'model.gguf'), { threads: 1, type: 'q8_0', mmproj });
    const { folder } = await released({ types: ['Q8_0'] }, source);
    assert.deepEqual(await fingerprints(path.join(folder, 'mmproj-Toy-F16.gguf')), await fingerprints(mmproj));
    const { files } = await released({ types: ['Q4_0'] }, source, folder);
    assert.equal(files.length, 1);
    assert.deepEqual(ggufsIn(folder).sort(), ['Toy-Q4_0.gguf', 'Toy-Q8_0.gguf', 'mmproj-Toy-F16.gguf']);
    assert.match(textIn(folder, 'README.md'), /mmproj-Toy-F16\.gguf/);
    assertSound(await verify(folder, { threads: 1, source }), 'hashes', 'source');
  });

  test('come from one download of the weights, and are named after the repository', async (context) => {
    const hub = await startHub(llama);
    context.after(() => hub.close());
    isolateProcess({ HF_ENDPOINT: hub.url, XDG_CACHE_HOME: scratchFolder() });
    const sent = () => hub.requests.reduce((sum, { server, bytesSent }) => sum + (server === 'cdn' ? bytesSent : 0), 0);
    const unnamed = { name: undefined, baseModel: undefined };
    await released({ ...unnamed, dryRun: true }, 'hf://acme/tiny');
    const forHeaders = sent();
    const { folder } = await released(unnamed, 'hf://acme/tiny');
    assert.ok(sent() - 2 * forHeaders <= fs.statSync(path.join(llama, 'model.safetensors')).size);
    assert.deepEqual(
      ggufsIn(folder).sort(),
      USUAL.map((type) => `tiny-${type}.gguf`),
    );
    assert.equal(frontMatterOf(textIn(folder, 'README.md')).base_model, 'acme/tiny');
  });
});

describe('a long job', () => {
  test('resumes', async () => {
    const folder = scratchPath('release');
    await stopAt(0.5, release, llama, folder, { ...ONE, imatrix });
    assert.deepEqual(warningCodes(await released({ imatrix }, llama, folder)), ['resumed']);
    assert.deepEqual(hashesIn(folder), hashesIn(usual.folder));
  });

  test('runs in parts, after which join writes the same card', async () => {
    const folder = scratchPath('release');
    for (const index of [1, 2]) await released({ imatrix, part: { index, count: 2 } }, llama, folder);
    assert.equal((await join(folder)).release.quants.length, USUAL.length);
    assert.deepEqual(hashesIn(folder), hashesIn(usual.folder));
    assert.equal(textIn(folder, 'README.md'), textIn(usual.folder, 'README.md'));
    assert.deepEqual(fs.readdirSync(path.dirname(folder)), ['release']);
  });
});

describe('a second run', () => {
  test('makes only what is missing, and the card lists what is there', async () => {
    const { folder } = await released({ types: ['Q8_0', 'Q4_0', 'Q5_0'] });
    const before = fs.statSync(path.join(folder, 'Toy-Q8_0.gguf')).mtimeMs;
    for (const type of ['Q4_0', 'Q5_0']) fs.rmSync(path.join(folder, `Toy-${type}.gguf`));
    const again = await release(llama, folder, { threads: 1, types: ['q8_0', 'q4_0', 'q6_k'] });
    assert.deepEqual([again.made, again.warnings], [['Q4_0', 'Q6_K'], []]);
    assert.equal(fs.statSync(path.join(folder, 'Toy-Q8_0.gguf')).mtimeMs, before);
    assert.deepEqual(textIn(folder, 'README.md').match(/(?<=\| )Q\w+/g), ['Q4_0', 'Q6_K', 'Q8_0']);
  });

  test('keeps a quant whose metadata was edited, says which lack the matrix, and remakes them by force', async () => {
    const { folder } = await released({ types: ['Q4_0'] });
    await editMetadata(path.join(folder, 'Toy-Q4_0.gguf'), [{ set: 'general.name', value: 'Mine' }]);
    const again = await released({ types: ['Q4_0'], imatrix }, llama, folder);
    assert.deepEqual([again.made, warningCodes(again)], [[], ['file-kept']]);
    const forced = await released({ types: ['Q4_0'], imatrix, force: true }, llama, folder);
    assert.equal(forced.quants[0].imatrix, 'imatrix.gguf');
  });

  test('takes its facts and figures from a record as 0.4.0 wrote it', async () => {
    const { folder } = await released({ types: ['Q8_0'] });
    const quality = {
      divergence: { value: 0.249468, error: 0.008792 },
      divergence99: 1.371268,
      sameTop: { value: 0.73386, error: 0.01241 },
      perplexity: { value: 20.909912, error: 1.63699 },
    };
    const record = {
      format: 'weightsmith-release',
      formatVersion: 1,
      facts: { name: 'Toy', baseModel: 'acme/old', repoId: 'acme/old-GGUF', inherited: { license: ['apache-2.0'] } },
      measurements: {
        text: "weightsmith's evaluation text",
        tokens: 1270,
        qualities: { [fileHash(path.join(folder, 'Toy-Q8_0.gguf'))]: quality },
      },
      written: { 'README.md': fileHash(path.join(folder, 'README.md')) },
    };
    fs.writeFileSync(path.join(folder, 'weightsmith.release.json'), JSON.stringify(record));

    const { quants, upload } = await release(llama, folder, { threads: 1, types: ['Q4_0'] });
    assert.deepEqual(
      quants.map((quant) => [quant.type, quant.quality]),
      [
        ['Q4_0', undefined],
        ['Q8_0', quality],
      ],
    );
    assert.equal(upload, `hf upload acme/old-GGUF ${folder} .`);
    assert.match(textIn(folder, 'README.md'), /base_model: acme\/old\n.*Toy-Q4_0\.gguf/s);
  });

  test('never overwrites an edited card, even by force', async () => {
    const { folder } = await released({ types: ['Q8_0'] });
    fs.appendFileSync(path.join(folder, 'README.md'), 'My own words.\n');
    const mine = textIn(folder, 'README.md');
    assert.deepEqual((await released({ types: ['Q8_0'] }, llama, folder)).warnings, []);
    const again = await released({ types: ['Q4_0'], force: true }, llama, folder);
    assert.equal(textIn(folder, 'README.md'), mine);
    assert.match(again.warnings[0].message, /README\.new\.md/);
    assert.match(textIn(folder, 'README.new.md'), /Toy-Q4_0/);
  });

  test("refuses another model, and a stranger's file under a quant's name", async () => {
    const { folder } = await released({ types: ['Q8_0'] });
    const other = toyLlama({ config: { num_hidden_layers: 1 } });
    await refuses(released({ types: ['Q4_0'] }, other, folder), 'destination-exists', /made from another model/);
    fs.writeFileSync(path.join(folder, 'Toy-Q4_0.gguf'), 'mine');
    await refuses(released({ types: ['Q4_0'] }, llama, folder), 'destination-exists', /Toy-Q4_0\.gguf already exists/);
  });
});

describe('the card', () => {
  const HOSTILE = '<script>alert(1)</script> [x](http://evil) | *b*\n---\n# owned';

  test("has the source's licence and tags, in which its words stay text", async () => {
    const source = toyLlama();
    const values = {
      license: 'other',
      license_name: HOSTILE,
      language: ['no'],
      tags: ['onnx', 'chat'],
      base_model: 'old/base',
    };
    fs.writeFileSync(path.join(source, 'README.md'), `---\n${JSON.stringify(values)}\n---\nOld text.`);
    const { folder } = await released({ types: ['Q8_0'], name: '$(id) <b>', repoId: 'me/toy-GGUF' }, source);
    const card = textIn(folder, 'README.md');
    const { license_name: _, ...front } = frontMatterOf(card);
    assert.deepEqual(front, {
      base_model: 'acme/toy',
      base_model_relation: 'quantized',
      library_name: 'gguf',
      license: 'other',
      language: ['no'],
      tags: ['gguf', 'llama.cpp', 'chat'],
    });
    assert.doesNotMatch(card.split(/^---$/m).slice(2).join(), /(?<!\\)[<*]|\[x\]\(|^# owned|Old text/m);
    assert.deepEqual(ggufsIn(folder), ['id-b-Q8_0.gguf']);
    assert.match(card, /llama-cli -hf me\/toy-GGUF:Q8_0\n.*ollama run hf\.co\/me\/toy-GGUF:Q8_0/s);
  });

  for (const [type, library, tag] of [
    ['mlx-4bit', 'mlx', 'mlx'],
    ['bnb-nf4', 'transformers', 'bitsandbytes'],
    ['w4a16', 'transformers', 'compressed-tensors'],
  ]) {
    test(`of a folder in ${type} tells of that folder, unless the user has written one`, async () => {
      const [source, folder] = [toyLlama(), scratchPath('out')];
      fs.writeFileSync(path.join(source, 'README.md'), '---\nlicense: mit\nlibrary_name: old\n---\nOld text.');
      await convert(source, folder, { threads: 1, type });
      const card = textIn(folder, 'README.md');
      const front = frontMatterOf(card);
      assert.deepEqual([front.license, front.library_name, front.tags[0]], ['mit', library, tag]);
      assert.match(card, new RegExp(`\\| ${type} \\| 1[46] \\|`));
      assert.doesNotMatch(card, /Old text/);
      fs.writeFileSync(path.join(folder, 'README.md'), 'Mine.');
      await convert(source, folder, { threads: 1, type, force: true });
      assert.equal(textIn(folder, 'README.md'), 'Mine.');
      assertSound(await verify(folder, { threads: 1, source }), 'source');
    });
  }
});

describe('bad input stops the run before it writes', () => {
  async function assertStops(options, code, message) {
    const folder = scratchPath('release');
    await refuses(released(options, llama, folder), code, message);
    assert.deepEqual(fs.readdirSync(path.dirname(folder)), []);
  }

  test('a type that needs a matrix', () => assertStops({ types: ['Q8_0', 'IQ2_XS'] }, 'imatrix-required', /imatrix/));
  test('a mistyped type', () => assertStops({ types: ['q4km'] }, 'usage', /Did you mean q4_k_m\?/));
  test('a type of another format', () => assertStops({ types: ['fp8'] }, 'usage', /not a type of GGUF/));
  test('a bad repository', () => assertStops({ repoId: 'a b' }, 'usage', /--repo-id/));
  test('calibrating in parts', () => assertStops({ calibrate: true, part: { index: 1, count: 2 } }, 'usage', /once/));

  test('a disk with room for each file, but not for all', async (context) => {
    context.mock.method(fs, 'statfsSync', () => ({ bavail: 2000, bsize: 1024, blocks: 1e6 }));
    await assertStops({ imatrix }, 'disk-full', /needs [\d.]+ MiB/);
  });
});

test('inspect lists the quants of the folder, and verify finds damage in any of them', async () => {
  const { quants, source } = await inspect(usual.folder);
  assert.deepEqual([quants, source], [usual.quants, 'Toy-Q4_K_M.gguf']);
  const copy = scratchFolder();
  fs.cpSync(usual.folder, copy, { recursive: true });
  assertSound(await verify(copy, { threads: 1 }), 'hashes');
  const damaged = path.join(copy, 'Toy-Q6_K.gguf');
  flipByte(damaged, fs.statSync(damaged).size - 5000);
  const { findings } = await verify(copy, { threads: 1 });
  assert.deepEqual(
    findings.map(({ code, file }) => [code, file]),
    [['hash-mismatch', 'Toy-Q6_K.gguf']],
  );
});
