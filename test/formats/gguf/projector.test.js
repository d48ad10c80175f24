import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { convert, diff, editMetadata, inspect, join, verify } from '../../../dist/index.js';
import { assertNothingWritten, refuses, warningCodes } from '../../support/command.js';
import { ggufWith, string } from '../../support/gguf.js';
import { flipByte, stopAt } from '../../support/long-jobs.js';
import { jsonIn } from '../../support/mlx.js';
import { fileHash, fingerprints, readTensors, toGguf, toyLlama } from '../../support/models.js';
import { markerId, withPictures } from '../../support/pictures.js';
import { scratchPath } from '../../support/scratch.js';
import { assertSound, editJson, found } from '../../support/verify.js';
import { modelOf, readVector, settingsOf, sumTensors } from '../../vectors/families/index.js';

const ONE_THREAD = { threads: 1 };
const NAMES = ['idefics3', 'qwen2_5_vl', 'qwen3_vl', 'gemma3', 'gemma4_clipped', 'ministral3'];

const vectorOf = (name) => readVector(`projectors/${name}`);
const toy = (name, processor, edit) => withPictures(modelOf(vectorOf(name), edit), processor);

function places() {
  const file = scratchPath('model.gguf');
  return { file, mmproj: path.join(path.dirname(file), 'mmproj.gguf') };
}

async function written(source, options, { file, mmproj } = places()) {
  return { file, mmproj, ...(await convert(source, file, { mmproj, ...ONE_THREAD, ...options })) };
}

for (const name of NAMES) {
  test(`${name} has the converter's projector, and comes back whole`, async () => {
    const source = toy(name);
    const { file, mmproj } = await written(source, { type: 'f32' });
    const { settings, sums } = vectorOf(name).gguf;
    const tensors = new Map((await sumTensors(mmproj)).map((tensor) => [tensor.description, tensor]));
    for (const [description, expected] of Object.entries(sums)) {
      const { sum, norm } = tensors.get(description);
      assert.ok(Math.abs(sum - expected) <= 1e-5 * norm, description);
    }
    assert.deepEqual(await settingsOf(mmproj), settings);

    const back = scratchPath('back');
    await convert(file, back, { mmproj, type: 'bf16', ...ONE_THREAD });
    assert.deepEqual(await fingerprints(back), await fingerprints(source));
    assert.equal(jsonIn(back, 'config.json').model_type, vectorOf(name).config.model_type);
  });
}

const idefics = toy('idefics3');

describe('the second file', () => {
  test("is F16 beside a quantized model, whose own bytes do not change, and otherwise has the model's type", async () => {
    const typeIn = async ({ mmproj }) => (await fingerprints(mmproj))['mm.model.fc.weight'].split(' ')[0];
    const [quantized, alone] = [await written(idefics, { type: 'q8_0' }), await toGguf(idefics, { type: 'q8_0' })];
    assert.deepEqual([await typeIn(quantized), await typeIn(await written(idefics))], ['F16', 'BF16']);
    assert.equal(fileHash(quantized.file), fileHash(alone.file));
    assert.deepEqual(quantized.dropped, []);
    assert.match(alone.warnings.find(({ code }) => code === 'dropped-tensors').message, /--mmproj/);
  });

  test('resumes with the model, and is written in parts', async () => {
    const whole = await written(idefics);
    const stopped = places();
    await stopAt(0.7, convert, idefics, stopped.file, { mmproj: stopped.mmproj, ...ONE_THREAD });
    assert.ok(!fs.existsSync(stopped.mmproj));
    assert.ok(warningCodes(await written(idefics, {}, stopped)).includes('resumed'));
    const parted = places();
    for (const index of [1, 2]) await written(idefics, { part: { index, count: 2 } }, parted);
    await join(parted.file);
    for (const { mmproj } of [stopped, parted]) assert.equal(fileHash(mmproj), fileHash(whole.mmproj));
  });

  test('is replaced only under --force, and outlives a job without it', async () => {
    const { file, mmproj } = places();
    fs.writeFileSync(mmproj, 'mine');
    await refuses(written(idefics, {}, { file, mmproj }), 'destination-exists', /mmproj\.gguf already exists/);
    assert.equal(fs.readFileSync(mmproj, 'utf8'), 'mine');
    await written(idefics, { force: true, maxShardSize: 200_000 }, { file, mmproj });
    const hash = fileHash(mmproj);
    await convert(idefics, file, { force: true });
    assert.deepEqual(fs.readdirSync(path.dirname(file)), ['mmproj.gguf', 'model.gguf', 'model.gguf.receipt.json']);
    assert.equal(fileHash(mmproj), hash);
  });

  test("is inspected, verified by its model's receipt, and compared with the folder", async () => {
    const { file, mmproj, files } = await written(idefics);
    assert.deepEqual((await inspect(mmproj)).projector, { type: 'idefics3', modelTypes: ['idefics3', 'smolvlm'] });
    assertSound(await verify(mmproj, { source: idefics }), 'tensors', 'hashes', 'source');
    assert.equal((await diff(idefics, mmproj)).differs, false);

    const { name, offset } = files[1].tensors.at(-1);
    flipByte(mmproj, offset + 1);
    for (const target of [file, mmproj]) assert.deepEqual(found(await verify(target)), [`hash-mismatch ${name}`]);
    await editMetadata(mmproj, [{ set: 'clip.vision.block_count', value: '4' }]);
    assert.equal((await verify(mmproj)).findings[0].code, 'missing-tensor');
    const { config, weights } = await diff(idefics, mmproj);
    assert.deepEqual(
      [config[0].key, weights.filter(({ status }) => status === 'different').length],
      ['vision.block_count', 1],
    );
  });
});

describe('the processor', () => {
  const keysOf = async (source) => settingsOf((await written(source)).mmproj);

  test("gives its colours from either file, or else the published model's are taken", async () => {
    const source = toy('gemma3');
    const processor = { image_processor: { image_mean: 0.25, image_std: [1, 2, 4] } };
    fs.writeFileSync(path.join(source, 'processor_config.json'), `\ufeff${JSON.stringify(processor)}\r\n`);
    const { 'vision.image_mean': mean, 'vision.image_std': std } = await keysOf(source);
    assert.deepEqual(
      [mean, std],
      [
        [0.25, 0.25, 0.25],
        [1, 2, 4],
      ],
    );
    for (const name of ['processor_config.json', 'preprocessor_config.json']) fs.rmSync(path.join(source, name));
    assert.ok(warningCodes(await written(source)).includes('setting-guessed'));
  });

  test('gives a narrow limit on pixels, and both come back with the ids of the markers', async () => {
    const { file, mmproj } = await written(toy('qwen2_5_vl', { min_pixels: 3136, max_pixels: 200_704 }));
    const back = scratchPath('back');
    await convert(file, back, { mmproj });
    const { size, image_mean } = jsonIn(back, 'preprocessor_config.json');
    assert.deepEqual([size, image_mean], [{ shortest_edge: 3136, longest_edge: 200_704 }, [0.4, 0.5, 0.6]]);
    assert.equal(jsonIn(back, 'config.json').image_token_id, markerId('<|image_pad|>'));
    assertSound(await verify(back, { source: file }), 'tensors', 'source');
  });
});

test("an early projector, whose up and down matrices have each other's names, is read", async () => {
  const { file, mmproj } = await written(idefics);
  const bytes = fs.readFileSync(mmproj);
  const tensors = Object.entries(await readTensors(mmproj));
  const [[first]] = tensors;
  const metadata = bytes.subarray(24, bytes.indexOf(string(first)));
  const entries = Array.from({ length: Number(bytes.readBigUInt64LE(16)) }, () => Buffer.alloc(0)).with(0, metadata);
  const swap = (name) => name.replace(/ffn_(up|down)/, (_, part) => (part === 'up' ? 'ffn_down' : 'ffn_up'));
  const listed = tensors.map(([name, tensor]) => ({
    ...tensor,
    name: swap(name),
    type: tensor.dtype === 'F32' ? 0 : 30,
  }));
  const back = scratchPath('back');
  await convert(file, back, { mmproj: ggufWith({ entries, tensors: listed }), type: 'bf16' });
  assert.deepEqual(await fingerprints(back), await fingerprints(idefics));
});

describe('--mmproj is refused before anything is written', () => {
  async function assertRefused(source, code, pattern, mmprojOf = (mmproj) => mmproj) {
    const { file, mmproj } = places();
    await refuses(convert(source, file, { mmproj: mmprojOf(mmproj, file) }), code, pattern);
    assertNothingWritten(file);
  }

  test('for a model with no tower, or with one that is not known', async () => {
    await assertRefused(toyLlama(), 'usage', /no vision encoder.*Leave out --mmproj/);
    await assertRefused(modelOf(readVector('glm4v')), 'unsupported', /"glm4v".*convert_hf_to_gguf\.py --mmproj/);
  });

  test('for a tower that lacks a tensor or a token, or that llama.cpp would run otherwise', async () => {
    const lacking = toy('gemma3', {}, (tensors) => tensors.filter(({ name }) => !name.includes('post_layernorm')));
    await assertRefused(lacking, 'missing-tensor', /post_layernorm/);
    await assertRefused(modelOf(vectorOf('ministral3')), 'bad-tokenizer', /\[IMG_BREAK\]/);
    const windowed = toy('qwen2_5_vl');
    editJson(path.join(windowed, 'config.json'), (config) => Object.assign(config.vision_config, { window_size: 56 }));
    await assertRefused(windowed, 'unsupported', /window_size = 56/);
  });

  test("for a name that is the model's, or in another folder", async () => {
    await assertRefused(idefics, 'usage', /name of the model's own file/, (_, file) => file);
    await assertRefused(idefics, 'usage', /not in the model's folder.*mmproj-model\.gguf/, () => places().mmproj);
  });

  test('with a GGUF, for a file that is no projector or is of another model', async () => {
    const [own, other] = [await written(idefics), await written(toy('gemma3'))];
    const back = scratchPath('back');
    await refuses(convert(own.file, back, { mmproj: other.mmproj }), 'usage', /projector of Gemma 3/);
    await refuses(convert(own.file, back, { mmproj: other.file }), 'usage', /is not a projector/);
    await refuses(convert(own.mmproj, back, { mmproj: own.file }), 'usage', /is a projector/);
    await refuses(convert(own.file, `${back}.gguf`, { mmproj: own.mmproj }), 'usage', /Leave it out/);
    assertNothingWritten(back);
  });
});
