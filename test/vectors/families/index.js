// A vector for each family: a small model's config and shapes, and what llama.cpp v0.9.0's converter makes of it once
// it has seeded weights. `node conformance/make-family-vectors.js` writes them.
import fs from 'node:fs';
import path from 'node:path';
import { getMetadata } from '../../../dist/index.js';
import { randomTensors, writeModel } from '../../../examples/sample/model.js';
import { normalSource } from '../../../examples/sample/random.js';
import { writeSafetensors } from '../../../examples/sample/safetensors.js';
import { floatsOf, readTensors } from '../../support/models.js';
import { scratchPath } from '../../support/scratch.js';

export const vectorFile = (name) => new URL(`${name}.json`, import.meta.url);
export const readVector = (name) => JSON.parse(fs.readFileSync(vectorFile(name), 'utf8'));
export const VECTOR_NAMES = fs
  .readdirSync(new URL('.', import.meta.url))
  .flatMap((file) => /^(.*)\.json$/.exec(file)?.[1] ?? []);

/** Spells out numbers in braces, as a shell does: `layers.{0,2}.norm`. */
function expand(pattern) {
  const [braces, numbers] = /\{(.*?)\}/.exec(pattern) ?? [];
  return braces ? numbers.split(',').flatMap((number) => expand(pattern.replace(braces, number))) : [pattern];
}

/** `content` is text or JSON. A dense layer's config gets seeded weights beside it. */
function writeSideFile(file, content) {
  fs.mkdirSync(path.dirname(file), { recursive: true });
  fs.writeFileSync(file, typeof content === 'string' ? content : JSON.stringify(content));
  if (!content.in_features) return;
  const weights = randomTensors([['linear.weight', [content.out_features, content.in_features]]]);
  writeSafetensors(path.join(path.dirname(file), 'model.safetensors'), weights);
}

/** A BF16 folder. Integer tensors are settings rather than weights, so the vector has their values. */
export function modelOf({ config, shapes, integers = {}, files = {} }, edit = (tensors) => tensors) {
  const named = Object.entries(shapes).flatMap(([pattern, shape]) => expand(pattern).map((name) => [name, shape]));
  const integerTensors = Object.entries(integers).map(([name, values]) => {
    const data = Buffer.from(BigInt64Array.from(values, BigInt).buffer);
    return { name, dtype: 'I64', shape: [values.length], data };
  });
  const folder = writeModel(scratchPath('model'), config, edit([...randomTensors(named), ...integerTensors]));
  for (const [name, content] of Object.entries(files)) writeSideFile(path.join(folder, name), content);
  return folder;
}

const WEIGHTS = normalSource(0)(new Float32Array(2 ** 16 + 1), 1);

/**
 * For each kind of tensor in an F32 GGUF: its layers, its shapes, and a sum with a random weight for each place.
 * Unlike a hash, the sum lets the last bit of an exp differ. `norm` is the size against which it is measured.
 */
export async function sumTensors(file) {
  const kinds = {};
  const tensors = Object.entries(await readTensors(file)).sort(([a], [b]) => (a < b ? -1 : 1));
  for (const [name, tensor] of tensors) {
    const [, layer = '', kind] = /^(?:(?:v\.)?blk\.(\d+)\.)?(.*)$/.exec(name);
    kinds[kind] ??= { layers: [], shapes: new Set(), sum: 0, squares: 0, place: 0 };
    const total = kinds[kind];
    total.layers.push(layer);
    // ggml does not tell leading axes of 1 from none.
    total.shapes.add(`${tensor.dtype} ${tensor.shape.join('x').replace(/^(1x)+/, '')}`);
    for (const value of floatsOf(tensor)) {
      const term = value * WEIGHTS[total.place++ % WEIGHTS.length];
      total.sum += term;
      total.squares += term * term;
    }
  }
  return Object.entries(kinds).map(([kind, { layers, shapes, sum, squares }]) => ({
    description: [kind, layers.join(), ...shapes].filter(Boolean).join(' '),
    sum,
    norm: Math.sqrt(squares),
  }));
}

/** The model's own keys, less their prefix. */
export async function settingsOf(file) {
  const { entries } = await getMetadata(file);
  const { value: architecture } = entries.find(({ key }) => key === 'general.architecture');
  const own = entries.filter(({ key }) => key.startsWith(`${architecture}.`));
  const settings = own.map(({ key, value }) => [key.slice(architecture.length + 1), value]);
  return { architecture, ...Object.fromEntries(settings) };
}
