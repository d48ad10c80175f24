// Published models, straight from the Hub, against the reference route and transformers.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { convert } from '../dist/index.js';
import { weightsmith } from '../test/support/command.js';
import { keysUnder } from '../test/support/described.js';
import { toFolder } from '../test/support/mlx.js';
import { fileHash, toGguf } from '../test/support/models.js';
import { scratchFolder, scratchPath } from '../test/support/scratch.js';
import { askJudges } from './families.js';
import { GPT2, GRANITE, SMOL, TEXT } from './models.js';
import {
  assertSameGguf,
  assertSameLogits,
  referenceConvert,
  referenceQuantize,
  script,
  transformersLogits,
} from './reference.js';
import { HUB_CACHE, llamaInFull, python } from './tools.js';

const [smol, gpt2, granite] = JSON.parse(python(script('download.py'), HUB_CACHE, SMOL, GPT2, GRANITE));
const gpt2WithoutMasks = scratchPath('gpt2');
python(script('drop_masks.py'), gpt2, gpt2WithoutMasks);
const converted = referenceConvert([
  { folder: smol, outtype: 'bf16' },
  { folder: gpt2WithoutMasks, outtype: 'f32' },
]);

const resharded = scratchPath('resharded');
await convert(smol, resharded, { type: 'f32', maxShardSize: 200_000_000 });
const logits = transformersLogits([smol, gpt2, resharded].map((folder) => ({ folder, text: TEXT })));

const replyOf = (file, ...flags) => llamaInFull('llama-completion', '-m', file, ...flags).stdout;

const MODELS = [
  {
    name: SMOL,
    folder: smol,
    tolerance: 1e-4,
    prompt: ['-p', 'What is the capital of France?', '--jinja', '-st'],
    answer: /Paris/,
  },
  {
    name: GPT2,
    folder: gpt2,
    tolerance: 5e-3,
    prompt: ['-p', 'Monday, Tuesday, Wednesday,', '-no-cnv'],
    answer: /Thursday/,
  },
];

async function fromHub(name, variables) {
  const file = scratchPath('model.gguf');
  const { status, stderr } = await weightsmith(['convert', `hf://${name}`, file, '--type', 'q4_k_m'], {
    env: { ...process.env, ...variables },
  });
  assert.equal(status, 0, stderr);
  return file;
}

for (const [index, { name, folder, tolerance, prompt, answer }] of MODELS.entries()) {
  describe(name, () => {
    test("Q4_K_M over the network has the two-step route's tensors, and answers in llama.cpp", async () => {
      const file = await fromHub(name, { HF_HUB_CACHE: scratchFolder() });
      assertSameGguf(file, referenceQuantize(converted[index], 'q4_k_m'));
      assert.match(replyOf(file, ...prompt, '-n', 16, '--temp', 0, '--check-tensors'), answer);
      const cached = await fromHub(name, { HF_HUB_CACHE: HUB_CACHE, HF_HUB_OFFLINE: '1' });
      assert.equal(fileHash(cached), fileHash(file), "from huggingface_hub's cache");
    });

    test("F32 gives transformers' logits", async (context) => {
      assertSameLogits(context, (await toGguf(folder, { type: 'f32' })).file, TEXT, logits[index], tolerance);
    });
  });
}

test('SmolLM2 from the Hub has its own name and licence, and ends its turn in a chat', async () => {
  const file = await fromHub(SMOL, { HF_HUB_CACHE: HUB_CACHE });
  const { name, license, languages, 'base_model.0.repo_url': base } = await keysUnder('general.', file);
  assert.deepEqual(
    [name, license, languages, base],
    ['SmolLM2 135M Instruct', 'apache-2.0', ['en'], 'https://huggingface.co/HuggingFaceTB/SmolLM2-135M'],
  );
  const reply = replyOf(file, ...MODELS[0].prompt, '-n', 256, '--temp', 0);
  assert.match(reply, /Paris.*\[end of text\]/s);
});

test('a cast and resharded folder loads in transformers with the same logits', () => {
  assert.deepEqual(logits[2], logits[0]);
});

describe(GRANITE, () => {
  const question = 'What is the capital of France?';

  test("F32 gives transformers' logits", async (context) => {
    const [expected] = transformersLogits([{ folder: granite, text: TEXT }]);
    assertSameLogits(context, (await toGguf(granite, { type: 'f32' })).file, TEXT, expected, 1e-4);
  });

  test('Q4_K_M chats in llama.cpp', async () => {
    const { file } = await toGguf(granite, { type: 'q4_k_m' });
    const reply = replyOf(file, '-p', question, '--jinja', '-st', '-n', 64, '--temp', 0);
    assert.match(reply, /Paris.*\[end of text\]/s);
  });

  test('8-bit MLX chats in mlx-lm', async () => {
    const { folder } = await toFolder(granite, { type: 'mlx-8bit' });
    const [[reply]] = askJudges([[{ task: 'mlx_reply', folder, text: question }]]);
    assert.match(reply(), /^The capital of France is Paris\.$/);
  });
});
