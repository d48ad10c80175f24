// The rules that llama-quantize v0.9.0 has for some tensors and architectures, and receipts from before we had them.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { describe, test } from 'node:test';
import { convert, quantize, verify } from '../../dist/index.js';
import { recipeText } from '../../dist/recipes/rules.js';
import { commandLine } from '../support/command-line.js';
import { fileWith } from '../support/gguf.js';
import { fileHash, toGguf } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';
import { statuses } from '../support/verify.js';
import { ARCHITECTURE_CASES, ggufOfArchitecture, namesByType, smallGlm } from '../vectors/quantize/architectures.js';

const readVector = (name) => JSON.parse(fs.readFileSync(new URL(`../vectors/quantize/${name}`, import.meta.url)));
const typesIn = ({ files }) => namesByType(files[0].tensors.map(({ name, dtype }) => [name, dtype]));
const EXPECTED = readVector('architectures.json');

describe("the types are llama-quantize's", () => {
  for (const { name, model, flags, type } of ARCHITECTURE_CASES) {
    test(name, async () => {
      const source = ggufOfArchitecture(...model);
      const { stdout, stderr } = await commandLine(['quantize', '--dry-run', '--json', ...flags, source, type]);
      assert.deepEqual(typesIn(JSON.parse(stdout)), EXPECTED[name], stderr);
      if (flags.length > 0) return;
      assert.deepEqual(typesIn(await toGguf(source, { type, dryRun: true })), EXPECTED[name]);
    });
  }
});

test('a recipe may quantize a matrix that the presets spare, but not a convolution', async () => {
  const recipe = fileWith('attn_k_b|conv_dw=q5_0', 'recipe.txt');
  const types = typesIn(await toGguf(ggufOfArchitecture('glm5-next'), { recipe, dryRun: true }));
  assert.equal(types.Q5_0, 'blk.0.attn_k_b');
});

test('pruning warns of the settings that list a value for each layer', async () => {
  const options = { type: 'q8_0', pruneLayers: [7], dryRun: true };
  const { warnings } = await quantize(ggufOfArchitecture('llama'), scratchPath('out.gguf'), options);
  assert.match(warnings.find(({ code }) => code === 'unpruned-setting').message, /llama\.attention\.head_count_kv/);
});

describe('a receipt of release 70d2b29 replays with the types that it chose', () => {
  for (const receipt of readVector('receipts-70d2b29.json')) {
    const { command, options, files } = receipt;
    test(`${command} ${options.type}`, async () => {
      const source = smallGlm();
      const output = scratchPath(files[0].name);
      const today = await { convert, quantize }[command](source, output, { ...options, dryRun: true });
      assert.notDeepEqual(typesIn(today), typesIn(receipt));

      // The file that the release wrote, made again from a rule for each tensor.
      const recipe = fileWith(recipeText(files[0].tensors), 'recipe.txt');
      await convert(source, output, { type: options.type, recipe, threads: 1 });
      assert.equal(fileHash(output), files[0].sha256);
      const verifyAs = (weightsmithVersion) => {
        fs.writeFileSync(`${output}.receipt.json`, JSON.stringify({ ...receipt, weightsmithVersion }));
        return verify(output, { source, threads: 1 });
      };
      // The source is only three tensors of a model, which is a finding of another check.
      const { hashes, source: replayed } = statuses(await verifyAs(receipt.weightsmithVersion));
      assert.deepEqual([hashes, replayed], ['passed', 'passed']);
      assert.equal(statuses(await verifyAs('0.2.0')).source, 'passed');
      assert.equal((await verifyAs('0.3.0')).findings.at(-1).code, 'source-differs');
    });
  }
});
