// The models whose conversions by the reference tools are kept in expected.json.
// `node conformance/make-vectors.js` makes that file again.
import fs from 'node:fs';
import path from 'node:path';
import { randomTensors, writeModel } from '../../../examples/sample/model.js';
import { fingerprints, floatsOf, readTensors } from '../../support/models.js';
import { scratchPath } from '../../support/scratch.js';
import { FAMILIES } from './families.js';
import { isComputed } from './tolerance.js';

export const TYPE = 'bf16';

/** A BF16 folder of one family. `edit` may change the list of tensors. */
export function toyModel(family, { settings, edit = (tensors) => tensors } = {}) {
  const { config, shapes } = FAMILIES[family](settings);
  return writeModel(scratchPath(family), config, edit(randomTensors(shapes)));
}

/** Adds special tokens to a folder's tokenizer, each given as its text and whether it strips the space after it. */
export function withTokens(folder, tokens) {
  const file = path.join(folder, 'tokenizer.json');
  const json = JSON.parse(fs.readFileSync(file, 'utf8'));
  const [last] = json.added_tokens;
  for (const [index, [content, rstrip]] of Object.entries(tokens).entries()) {
    json.added_tokens.push({ ...last, id: last.id + 1 + index, content, rstrip });
  }
  fs.writeFileSync(file, JSON.stringify(json));
  return folder;
}

/** A GGUF's tensors as expected.json keeps them: fingerprints, and values for those that need a tolerance. */
export async function summarize(file) {
  const prints = Object.entries(await fingerprints(file));
  const computed = Object.entries(await readTensors(file)).filter(([name]) => isComputed(name));
  return {
    tensors: Object.fromEntries(prints.filter(([name]) => !isComputed(name))),
    computed: computed.flatMap(([, tensor]) => [...floatsOf(tensor)]),
  };
}
