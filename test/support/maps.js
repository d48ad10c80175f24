import { convert } from '../../dist/index.js';
import { valueCount } from '../../examples/sample/model.js';
import { floatsOf, floatTensor, readTensors, safetensorsWith } from './models.js';
import { scratchFile, scratchPath } from './scratch.js';

export const textFile = (content, name = 'map.yaml') => scratchFile(name, content);

/** A map whose first step is on line 3. JSON is YAML too. */
export const mapFile = (...steps) =>
  textFile(['version: 1', 'steps:', ...steps.map((step) => `  - ${JSON.stringify(step)}`)].join('\n'));

export const listed = (tensor) => [tensor.shape, [...floatsOf(tensor)]];

/** F32 values that count up from `first`. */
export const counting = (name, shape, first = 0) =>
  floatTensor(
    name,
    shape,
    Float32Array.from({ length: valueCount(shape) }, (_, index) => first + index),
  );

/** A file of such tensors, from `{ name: shape }`. */
export const bagOf = (shapes) => safetensorsWith(Object.entries(shapes).map(([name, shape]) => counting(name, shape)));

/** The job's result, with the `tensors` that it wrote to one file. */
export async function mapped(source, ...steps) {
  const file = scratchPath('out.safetensors');
  const result = await convert(source, file, { map: mapFile(...steps), threads: 1 });
  return { ...result, file, tensors: await readTensors(file) };
}
