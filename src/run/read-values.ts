import { locationOf } from '../checkpoint/checkpoint.js';
import { weightsAsStored } from '../checkpoint/training-state.js';
import { type LoadedExtent, Spills } from '../engine/spills.js';
import { throwIfAborted, WeightsmithError } from '../errors.js';
import { mapInBatches } from '../io/source.js';
import { Kernels } from '../kernels/kernels.js';
import { UNIT_VALUES } from '../plan/units.js';
import { encodingOf, valueCount } from '../tensor/encoding.js';
import { ValueLoader } from '../tensor/load-values.js';
import { valuesOfWeight, type Weight } from '../tensor/weight.js';
import { describeTensors, groupDigits } from '../text/phrases.js';
import { checkJobOptions, type JobOptions, withCheckpoint } from './job.js';

/** In one call. They take 64 MiB. */
const MAX_VALUES = 2 ** 24;

export type ReadValuesOptions = Pick<JobOptions, 'signal' | 'onWarning'>;

export interface TensorValues {
  /** The type that they are stored in. */
  readonly dtype: string;
  readonly shape: readonly number[];
  /** In row-major order. */
  readonly values: Float32Array;
}

function checkReadable(weights: readonly Weight[]): void {
  const undecodable = weights.find(({ dtype }) => !encodingOf(dtype).decodes);
  if (undecodable) {
    const { source, name, dtype } = undecodable;
    const message = `${source.location}: tensor ${name} is ${dtype}, which is not decoded to floats. Leave it out.`;
    throw new WeightsmithError('unsupported', message);
  }
  const total = weights.reduce((sum, { shape }) => sum + valueCount(shape), 0);
  if (total > MAX_VALUES) {
    const found = `There are ${groupDigits(total)} values in ${describeTensors(weights)}`;
    const limit = `at most ${groupDigits(MAX_VALUES)} are read into memory at once`;
    throw new WeightsmithError('limit-exceeded', `${found}; ${limit}. Ask for fewer, or convert them to a file.`);
  }
}

function extentsOf(weight: Weight): LoadedExtent[] {
  const { dtype, extents } = valuesOfWeight(weight);
  return extents.filter((extent) => extent.values > 0).map((extent) => ({ extent, dtype }));
}

async function load(weight: Weight, spills: Spills, kernels: Kernels): Promise<Float32Array> {
  const extents = extentsOf(weight);
  const reachable = await Promise.all(extents.map((extent) => spills.reach(extent)));
  const loader = new ValueLoader(kernels, reachable.flat());
  const stored = valuesOfWeight(weight);
  const values = new Float32Array(valueCount(weight.shape));
  for (let first = 0; first < values.length; first += UNIT_VALUES) {
    const count = Math.min(UNIT_VALUES, values.length - first);
    kernels.scoped(() => values.set(kernels.floats(loader.floats(stored, first, count), count), first));
  }
  for (const extent of extents) spills.finished(extent);
  return values;
}

/** Decodes small weights of one open checkpoint on this thread. The result is by name, in the order given. */
export async function valuesOf(weights: readonly Weight[], signal?: AbortSignal): Promise<Map<string, TensorValues>> {
  checkReadable(weights);
  const sources = weights.flatMap((weight) => weight.subtensors ?? [weight]).map(({ source }) => source);
  const spills = new Spills(new Map(sources.map((source) => [source.name, source])), weights.flatMap(extentsOf));
  const kernels = new Kernels();
  try {
    const entries = await mapInBatches(weights, async (weight) => {
      throwIfAborted(signal);
      const { name, dtype, shape } = weight;
      return [name, { dtype, shape, values: await load(weight, spills, kernels) }] as const;
    });
    return new Map(entries);
  } finally {
    await spills.close();
  }
}

/**
 * Reads small tensors into memory as f32, up to 16,777,216 values in all.
 *
 * @param source A file, a folder, an index file, an `https://` URL or `hf://owner/repo[@revision][/path]`.
 * @param tensors Their names, or a test of each name. By default, all of them.
 */
export async function readValues(
  source: string,
  tensors: readonly string[] | ((name: string) => boolean) = () => true,
  options: ReadValuesOptions = {},
): Promise<Map<string, TensorValues>> {
  checkJobOptions(options);
  return withCheckpoint(source, options, async (checkpoint) => {
    if (typeof tensors !== 'function' && !Array.isArray(tensors)) {
      throw new WeightsmithError('usage', 'readValues takes a list of tensor names, or a function that tests a name.');
    }
    const stored = weightsAsStored(checkpoint);
    const all = [...stored.keys()];
    const names = typeof tensors === 'function' ? all.filter((name) => tensors(name)) : [...new Set<string>(tensors)];
    const weights = names.map((name) => {
      const weight = stored.get(name) ?? checkpoint.weights.get(name);
      if (weight) return weight;
      const remedy = '`weightsmith inspect --tensors` lists the names.';
      throw new WeightsmithError('missing-tensor', `${locationOf(checkpoint)} has no tensor ${name}. ${remedy}`);
    });
    return valuesOf(weights, options.signal);
  });
}
