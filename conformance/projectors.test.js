// `--mmproj`: libmtmd v0.9.0 must encode a picture with our projector as transformers does, the file must have the
// tensors of llama.cpp's converter, and the converter's own must come back to a whole model.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { convert, diff, editMetadata, getMetadata, verify } from '../dist/index.js';
import { normalSource } from '../examples/sample/random.js';
import { fingerprints } from '../test/support/models.js';
import { withPictures } from '../test/support/pictures.js';
import { scratchFolder, scratchPath } from '../test/support/scratch.js';
import { askJudges, isChosen, PROJECTORS, plannedModel } from './families.js';
import { SMOL_VLM } from './models.js';
import { assertSamePrediction, relativeError, script } from './reference.js';
import { HUB_CACHE, newLlama, python } from './tools.js';

const TOLERANCE = 5e-3;
const TYPES = ['f16', 'bf16'];
const text = 'Seven barges drifted past';

/** Sides that libmtmd does not resize. For Qwen3-VL that is also the grid of its positions. */
const SIDES = [
  [/qwen3/, 192],
  [/qwen2/, 224],
  [/gemma4/, 384],
  [/stral3/, 112],
  [/./, 128],
];

/** The converter takes no notice of these settings, or omits these tensors. */
const LACKED_BY_CONVERTER = {
  mistral3: ['v.token_embd.img_break'],
  ministral3: ['v.token_embd.img_break'],
  gemma3_saved: ['clip.vision.projector.scale_factor'],
  gemma4_unbounded: [
    'clip.vision.attention.head_count_kv',
    'clip.vision.attention.head_dim',
    'clip.vision.projector.scale_factor',
  ],
};
/** It cannot read this one at all. */
const WITHOUT_PEER = ['gemma3_saved'];

function noise(side) {
  const picture = scratchPath('noise.rgb');
  const values = normalSource(side)(new Float32Array(3 * side * side), 60);
  fs.writeFileSync(
    picture,
    Uint8ClampedArray.from(values, (value) => 128 + value),
  );
  return { picture, side };
}

async function withProjector(source, type) {
  const folder = scratchFolder();
  const [file, mmproj] = [path.join(folder, 'model.gguf'), path.join(folder, 'mmproj.gguf')];
  return { file, mmproj, ...(await convert(source, file, { type, mmproj })) };
}

function embeddings({ file, mmproj }, { picture, side }) {
  const output = scratchPath('embeddings.f32');
  // Towers of one fixed size take no least number of tokens.
  newLlama('embed-picture', file, mmproj, picture, side, side === 128 ? -1 : 4, output);
  return [...new Float32Array(new Uint8Array(fs.readFileSync(output)).buffer)];
}

function assertNear(context, actual, expected, tolerance) {
  const error = relativeError(actual.slice(-expected.length), expected);
  context.diagnostic(`relative error ${error.toExponential(1)}`);
  assert.ok(error < tolerance, `relative error ${error}`);
}

/** Tensors and `clip.*` keys alike. */
async function contentsOf(file, leftOut = []) {
  const keys = (await getMetadata(file)).entries.filter(({ key }) => /^clip\.|file_type$/.test(key));
  const entries = [...Object.entries(await fingerprints(file)), ...keys.map(({ key, ...value }) => [key, value])];
  return Object.fromEntries(entries.filter(([name]) => !leftOut.includes(name)));
}

const models = PROJECTORS.map((full) => {
  const model = plannedModel(full);
  const name = full.replace('projector_', '');
  withPictures(model.folder, /idefics3|smolvlm/.test(name) ? { size: { longest_edge: 128 } } : {});
  const theirs = Object.fromEntries(TYPES.map((type) => [type, scratchPath('mmproj.gguf')]));
  return { ...model, name, theirs, image: noise(SIDES.find(([pattern]) => pattern.test(name))[1]) };
});
const sightOf = (folder, image) => [
  { task: 'image_features', folder, ...image },
  { task: 'transformers_logits', folder, text },
];
const prepared = askJudges(
  models.map(({ build, convert: job, folder, image, theirs }) => [
    build,
    ...sightOf(folder, image),
    ...TYPES.map((outtype) => ({ ...job, outtype, output: theirs[outtype], mmproj: true })),
  ]),
);

for (const model of models) {
  model.ours = await withProjector(model.folder, 'f32');
  model.back = scratchPath('back');
  model.warnings = (await convert(model.ours.file, model.back, { mmproj: model.ours.mmproj })).warnings;
}
const returned = askJudges(models.map(({ back, image }) => sightOf(back, image)));

for (const [index, { name, folder, ours, theirs, back, image, warnings }] of models.entries()) {
  const [built, features, logits, ...converted] = prepared[index];

  test(`${name}: libmtmd encodes a picture with our projector`, (context) => {
    built();
    assertNear(context, embeddings(ours, image), features(), TOLERANCE);
  });

  test(`${name}: transformers runs the whole model that comes back`, (context) => {
    const [featuresAfter, logitsAfter] = returned[index];
    assertNear(context, featuresAfter(), features(), 1e-5);
    assertSamePrediction(context, logitsAfter(), logits(), 1e-4);
    const isOfText = ({ message }) => message.includes('rope_freqs');
    assert.deepEqual(
      warnings.filter((warning) => !isOfText(warning)),
      [],
    );
  });

  test(`${name}: verify and diff find nothing amiss`, async () => {
    for (const output of [ours.file, ours.mmproj])
      assert.deepEqual((await verify(output, { source: folder })).findings, []);
    for (const source of [folder, back]) {
      const { differs, config, weights } = await diff(source, ours.mmproj);
      assert.equal(differs, false, JSON.stringify([config, weights.find(({ status }) => status !== 'identical')]));
    }
  });

  if (WITHOUT_PEER.includes(name)) continue;

  test(`${name}: F16 and BF16 have the converter's tensors and settings`, async () => {
    for (const [place, type] of TYPES.entries()) {
      converted[place]();
      const { mmproj } = await withProjector(folder, type);
      assert.deepEqual(await contentsOf(mmproj, LACKED_BY_CONVERTER[name]), await contentsOf(theirs[type]));
    }
  });
}

/** A red disc on white, as a binary PPM. */
function drawDisc(side) {
  const pixels = Buffer.alloc(3 * side * side, 255);
  for (let place = 0; place < side * side; place++) {
    const distance = Math.hypot((place % side) - side / 2, Math.floor(place / side) - side / 2);
    if (distance < side / 3) pixels.set([220, 20, 20], 3 * place);
  }
  const file = scratchPath('disc.ppm');
  fs.writeFileSync(file, Buffer.concat([Buffer.from(`P6 ${side} ${side} 255\n`), pixels]));
  return file;
}

describe(SMOL_VLM, { skip: !isChosen('smolvlm') }, () => {
  test('Q8_0 and its projector describe a drawn picture in llama-mtmd-cli', async (context) => {
    const [folder] = JSON.parse(python(script('download.py'), HUB_CACHE, SMOL_VLM));
    const { file, mmproj, warnings } = await withProjector(folder, 'q8_0');
    assert.deepEqual(warnings, []);
    const asking = ['--image', drawDisc(256), '-p', 'What shape and colour is this?', '--temp', 0, '-n', 24];
    // Cut into its usual 17 tiles, the picture would take a minute.
    await editMetadata(mmproj, [{ set: 'clip.vision.preproc_image_size', value: '512' }]);
    const reply = newLlama('llama-mtmd-cli', '-m', file, '--mmproj', mmproj, '--no-warmup', ...asking).trim();
    context.diagnostic(reply);
    assert.match(reply, /red/i);
    assert.match(reply, /circ/i);
  });
});
