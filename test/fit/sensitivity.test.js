import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { beforeEach, describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { nextProbe, probesOf } from '../../dist/fit/measure.js';
import { groupOf, outlineOf, priorOf } from '../../dist/fit/prior.js';
import { fit } from '../../dist/index.js';
import { passagesOf } from '../../dist/llama-cpp/perplexity.js';
import { refuses, warningCodes } from '../support/command.js';
import { commandLine } from '../support/command-line.js';
import { floatTensor, toyLlama } from '../support/models.js';
import { scratchFolder, scratchPath } from '../support/scratch.js';
import { installPerplexity } from '../support/stand-ins.js';

describe('the prior', () => {
  const NAMES = [
    ['output', 'output', 'language_model.lm_head'],
    ['token_embd', 'token_embd', 'model.embed_tokens', 'wte'],
    ['attn_q', 'blk.0.attn_q', 'model.layers.0.self_attn.q_proj'],
    ['attn_qkv', 'blk.0.attn_qkv', 'h.0.attn.c_attn', 'model.layers.0.linear_attn.in_proj_qkv'],
    ['attn_output', 'blk.0.attn_output', 'model.layers.0.self_attn.o_proj', 'h.0.attn.c_proj'],
    ['ssm_out', 'blk.0.ssm_out', 'model.layers.0.linear_attn.out_proj'],
    ['ffn_gate', 'blk.0.ffn_gate', 'model.layers.0.mlp.gate_proj'],
    ['ffn_down', 'blk.0.ffn_down', 'model.layers.0.mlp.down_proj', 'h.0.mlp.c_proj'],
    ['ffn_gate_inp', 'blk.0.ffn_gate_inp', 'model.layers.0.mlp.gate', 'model.layers.0.mlp.shared_expert_gate'],
    ['ffn_up_exps', 'blk.0.ffn_gate_exps', 'model.layers.0.mlp.switch_mlp.gate_proj'],
    ['ffn_down_exps', 'blk.0.ffn_down_exps', 'model.layers.0.mlp.switch_mlp.down_proj'],
    ['ffn_down_shexp', 'blk.0.ffn_down_shexp', 'model.layers.0.mlp.shared_expert.down_proj'],
    ['vision', 'v.blk.0.attn_q', 'vision_tower.blocks.0.attn.q_proj'],
    ['other', 'blk.0.novel'],
  ];

  test("GGUF's and MLX's names have the same role, and every role has a value", () => {
    for (const [role, ...stems] of NAMES) {
      for (const name of stems.map((stem) => `${stem}.weight`)) {
        assert.equal(groupOf(name, outlineOf([name])).role, role, name);
        assert.ok(priorOf(name, outlineOf([name])) > 0, name);
      }
    }
  });

  test('an embedding that is also the head counts as the head', () => {
    const [embedding, head] = ['token_embd.weight', 'output.weight'];
    const untied = outlineOf([embedding, head]);
    assert.equal(priorOf(embedding, outlineOf([embedding])), priorOf(head, untied));
    assert.ok(priorOf(embedding, untied) < priorOf(head, untied));
  });

  test("a head's sensitivity follows the gains of the last norm", async () => {
    process.env.XDG_CACHE_HOME = scratchFolder();
    async function headWith(gainAt) {
      const norm = floatTensor(
        'model.norm.weight',
        [256],
        Array.from({ length: 256 }, (_, channel) => gainAt(channel)),
      );
      const edit = (tensors) => tensors.map((tensor) => (tensor.name === norm.name ? norm : tensor));
      const source = toyLlama({ config: { num_hidden_layers: 1 }, edit });
      const { tensors } = await fit(source, { bpw: 9, types: ['q8_0'], threads: 1 });
      return tensors.find(({ name }) => name === 'output.weight').sensitivity;
    }
    const ratio = (await headWith((channel) => (channel === 0 ? 16 : 1))) / (await headWith(() => 1));
    assert.ok(Math.abs(ratio / Math.sqrt((16 ** 4 + 255) / 256) - 1) < 1e-3, String(ratio));
  });
});

describe('the schedule', () => {
  const tensors = Object.entries({ attn_v: 1, ffn_down: 3, attn_q: 2 }).flatMap(([role, bytes]) =>
    [0, 1, 2, 3, 4, 5].map((layer) => ({ name: `blk.${layer}.${role}.weight`, bytes })),
  );
  const roles = probesOf(tensors, outlineOf(tensors.map(({ name }) => name)));

  function trialsWithin(count, before = []) {
    const done = [];
    for (;;) {
      const probe = nextProbe(roles, [...before, ...done], count - done.length);
      if (!probe) return done;
      done.push(probe);
    }
  }
  const labels = (probes) => probes.map(({ role, third }) => `${role}${third ?? ''}`).join(' ');

  test('covers every role before it splits one, the largest first', () => {
    assert.equal(labels(trialsWithin(2)), 'ffn_down attn_q');
    assert.equal(labels(trialsWithin(5)), 'ffn_down0 ffn_down1 ffn_down2 attn_q attn_v');
    assert.equal(labels(trialsWithin(3, trialsWithin(5))), 'attn_q0 attn_q1 attn_q2');
    const thirds = trialsWithin(100).map(({ names }) => names.length);
    assert.deepEqual(thirds, Array(9).fill(2));
  });

  test('a long text gives passages from all of it, and line ends do not count', () => {
    const passages = passagesOf(`${'a'.repeat(50_000)}${'b'.repeat(50_000)}`, 8);
    assert.ok(passages.length < 10_000 && passages.startsWith('a') && passages.endsWith('b'));
    assert.equal(passagesOf('one\r\ntwo', 8), 'one\ntwo');
  });
});

describe('--measure', { skip: process.platform === 'win32' && 'the stand-in is a script' }, () => {
  const source = toyLlama({ config: { num_hidden_layers: 1, intermediate_size: 256 } });
  const measure = scratchPath('text.txt');
  fs.writeFileSync(measure, 'Some words.\n');
  const llamaCpp = scratchPath('llama cpp; $HOME');
  installPerplexity(path.join(llamaCpp, 'bin'));
  const OPTIONS = { bpw: 5.2, types: ['q4_0', 'q8_0'], threads: 1, measure, llamaCpp };

  beforeEach(() => {
    for (const name of ['DAMAGE', 'FAULT', 'HANGS_AT']) delete process.env[`PERPLEXITY_${name}`];
    const PERPLEXITY_CALLS = scratchPath('calls');
    fs.writeFileSync(PERPLEXITY_CALLS, '');
    Object.assign(process.env, { PERPLEXITY_CALLS, XDG_CACHE_HOME: scratchFolder(), TMPDIR: scratchFolder() });
  });

  function calls() {
    const lines = fs.readFileSync(process.env.PERPLEXITY_CALLS, 'utf8').split('\n');
    return lines.slice(0, -1).map((line) => JSON.parse(line));
  }
  const tensorOf = ({ tensors }, part) => tensors.find(({ name }) => name.includes(part));
  const assertCleanedUp = () => assert.deepEqual(fs.readdirSync(process.env.TMPDIR), []);

  test('gives the bits to what does the damage, carries on after a stop, and serves other budgets and MLX', async () => {
    process.env.PERPLEXITY_DAMAGE = JSON.stringify({ 'blk.0.attn_q.weight': 0.5 });
    process.env.PERPLEXITY_HANGS_AT = '4';
    const controller = new AbortController();
    let hasEnded = false;
    const stopped = refuses(fit(source, { ...OPTIONS, signal: controller.signal }), 'interrupted').finally(() => {
      hasEnded = true;
    });
    while (!hasEnded && calls().length < 4) await sleep(20);
    controller.abort();
    await stopped;
    assert.throws(() => process.kill(calls()[3].pid, 0), { code: 'ESRCH' });
    assertCleanedUp();

    const result = await fit(source, OPTIONS);
    assert.deepEqual(warningCodes(result), ['measure-files']);
    assert.equal(calls()[0].text, 'Some words.\n');
    const probed = calls().flatMap((call, index) => (index === 3 ? [] : call.probed));
    const quantized = result.tensors.filter(({ sensitivity }) => sensitivity !== undefined);
    assert.deepEqual(probed.toSorted(), quantized.map(({ name }) => name).sort(), 'each has one finished trial');
    assert.equal(tensorOf(result, 'attn_q').type, 'q8_0');
    assertCleanedUp();

    const before = calls().length;
    // In the type of its trial a tensor costs what the trial gave, moved towards the prior by at most three times.
    const asTried = await fit(source, { ...OPTIONS, types: ['q4_0'] });
    assert.ok(Math.abs(tensorOf(asTried, 'attn_q').cost / (0.5 / 3) - 1) < 0.05);
    assert.ok(
      asTried.tensors.some(({ cost }) => Math.abs(cost / 0.001 - 1) < 0.05),
      'the median group is not moved',
    );
    const mlx = await fit(source, { ...OPTIONS, bpw: 5.5, types: ['mlx-4bit', 'mlx-8bit'] });
    assert.equal(tensorOf(mlx, 'q_proj').sensitivity, tensorOf(result, 'attn_q').sensitivity);
    assert.equal(calls().length, before);
  });

  test('at the time limit llama-perplexity is stopped, and the prior stands in', async () => {
    process.env.PERPLEXITY_HANGS_AT = '1';
    const result = await fit(source, { ...OPTIONS, timeLimit: 0.5 });
    assert.match(result.warnings.at(-1).message, /After 0 trials within the limit of 0.5 s, the prior stands in for 9/);
    assert.equal(result.recipe, (await fit(source, { ...OPTIONS, measure: undefined, llamaCpp: undefined })).recipe);
    assertCleanedUp();
  });

  test('groups with no trial get the prior, rescaled by those that had one', async () => {
    process.env.PERPLEXITY_FAULT = 'nan-later';
    await refuses(fit(source, OPTIONS), 'llama-cpp-failed', /no finite mean KL divergence/);
    const measured = await fit(source, { ...OPTIONS, timeLimit: 0.001 });
    const prior = await fit(source, { ...OPTIONS, measure: undefined, llamaCpp: undefined });
    assert.match(measured.warnings.at(-1).message, /After 1 trial .* the prior, rescaled, stands in for 8 tensors/);
    const [tried] = calls()[1].probed;
    const factorOf = (name) => tensorOf(measured, name).sensitivity / tensorOf(prior, name).sensitivity;
    assert.notEqual(factorOf(tried), 1);
    assert.ok(Math.abs(factorOf('attn_k') / factorOf(tried) - 1) < 1e-3);
  });

  test("llama-perplexity's failures are passed on", async () => {
    process.env.PERPLEXITY_FAULT = 'load';
    await refuses(fit(source, OPTIONS), 'llama-cpp-failed', /status 1.*unknown model architecture/);
    process.env.PERPLEXITY_FAULT = 'short';
    await refuses(fit(source, OPTIONS), 'usage', /text\.txt has 7 tokens.*at least 512/);
    assertCleanedUp();
  });

  test('bad requests are refused', async () => {
    await refuses(fit(source, { ...OPTIONS, llamaCpp: scratchFolder() }), 'llama-cpp-missing', /Get llama\.cpp/);
    await refuses(fit(source, { ...OPTIONS, measure: scratchPath('absent.txt') }), 'not-found');
    await refuses(fit(source, { ...OPTIONS, timeLimit: 0 }), 'usage', /above zero/);
    await refuses(fit(source, { ...OPTIONS, measure: undefined }), 'usage', /only with --measure/);
    const words = ['fit', source, '--bpw', '5', '--measure', measure, '--time-limit', '60'];
    const { status, stderr } = await commandLine(words, { env: { ...process.env, PATH: scratchFolder() } });
    assert.equal(status, 2);
    assert.match(stderr, /llama-cpp-missing.*not on PATH.*--llama-cpp/);
  });
});
