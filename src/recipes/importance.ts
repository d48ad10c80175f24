// Importance matrices in both of llama-imatrix's formats, and which tensors cannot be quantized without one.

import { sniff } from '../checkpoint/sniff.js';
import { readGguf } from '../containers/gguf/read.js';
import { metadataNumber, plainValue } from '../containers/gguf/values.js';
import { MAX_TENSORS, tooManyTensors } from '../containers/stored-tensor.js';
import { throwIfAborted, WeightsmithError } from '../errors.js';
import { readRange, type Source } from '../io/source.js';
import { quantTypeOf } from '../quant/index.js';
import type { Importance, TypedTensor } from '../tensor/draft.js';
import { rowLength, valueCount } from '../tensor/encoding.js';
import type { TensorInfo } from '../tensor/weight.js';
import { lfsPointerError } from '../text/decode.js';
import { describeTensors } from '../text/phrases.js';
import { isEmbedding, isHead, layerOf } from './mix.js';
import type { Preset } from './presets.js';

/** Where one tensor's sums of squared inputs lie in the file, as f32: a row for each expert. */
interface ImportanceEntry {
  readonly offset: number;
  readonly values: number;
  /** What the sums are divided by: one number for all of them, or one for each expert. */
  readonly counts: readonly number[];
}

/** An importance matrix from llama-imatrix. Its sums stay in the file. */
export interface ImportanceMatrix {
  readonly source: Source;
  readonly entries: ReadonlyMap<string, ImportanceEntry>;
  /** The text that it was measured on, and how many chunks of it. */
  readonly dataset: string | undefined;
  readonly chunks: number;
}

function badMatrix(source: Source, fault: string): WeightsmithError {
  const found = `${source.location} is not a usable importance matrix: ${fault}.`;
  return new WeightsmithError('bad-imatrix', `${found} Make it again with \`weightsmith imatrix\`.`);
}

const MAX_TEXT_BYTES = 4096;
const SMALLEST_ENTRY_BYTES = 16;

/** The older format: each entry's name, count and sums in turn. */
async function readDatMatrix(source: Source): Promise<ImportanceMatrix> {
  let position = 0;

  function skip(length: number): number {
    if (length < 0 || position + length > source.size)
      throw badMatrix(source, 'it is cut short, or is another kind of file');
    position += length;
    return position - length;
  }
  const take = async (length: number): Promise<Buffer> =>
    Buffer.from((await readRange(source, skip(length), length)).buffer);
  const integer = async (): Promise<number> => (await take(4)).readInt32LE();

  async function text(): Promise<string> {
    const length = await integer();
    if (length > MAX_TEXT_BYTES) throw badMatrix(source, 'it is neither a GGUF nor a .dat file');
    return (await take(length)).toString();
  }

  const entries = new Map<string, ImportanceEntry>();
  const count = await integer();
  // A count that the file cannot hold means another kind of file, which the first entries will show.
  if (count > MAX_TENSORS && count * SMALLEST_ENTRY_BYTES <= source.size) throw tooManyTensors(source.location);
  for (let left = count; left > 0; left--) {
    const name = await text();
    const calls = await integer();
    const values = await integer();
    if (values < 1) throw badMatrix(source, `its entry for ${name} has no values`);
    entries.set(name, { offset: skip(4 * values), values, counts: [Math.max(calls, 1)] });
  }
  const chunks = position < source.size ? await integer() : 0;
  const dataset = position < source.size ? await text() : '';
  return { source, entries, chunks, dataset: dataset || undefined };
}

const SUMS = '.in_sum2';
/** Far more than any model has experts. */
const MAX_COUNTS = 2 ** 16;

/** For each tensor NAME, it has the F32 tensors NAME.in_sum2 and NAME.counts. */
async function readGgufMatrix(source: Source): Promise<ImportanceMatrix> {
  const { tensors, metadata } = await readGguf(source);
  const byName = new Map(tensors.map((tensor) => [tensor.name, tensor]));
  const entries = new Map<string, ImportanceEntry>();
  for (const sums of tensors.filter(({ name }) => name.endsWith(SUMS))) {
    const name = sums.name.slice(0, -SUMS.length);
    const stored = byName.get(`${name}.counts`);
    const values = valueCount(sums.shape);
    const experts = valueCount(stored?.shape ?? [0]);
    if (sums.dtype !== 'F32' || stored?.dtype !== 'F32' || experts > MAX_COUNTS || values % experts !== 0) {
      throw badMatrix(source, `the sums and counts of ${name} do not go together`);
    }
    const counts = new Float32Array((await readRange(source, stored.offset, stored.bytes)).buffer);
    if (!counts.every(Number.isFinite)) throw badMatrix(source, `the counts of ${name} are not finite`);
    entries.set(name, { offset: sums.offset, values, counts: Array.from(counts, Math.round) });
  }
  const datasets = metadata.get('imatrix.datasets');
  const [dataset] = datasets ? [plainValue(datasets)].flat() : [];
  const chunks = metadataNumber(metadata, 'imatrix.chunk_count') ?? 0;
  return { source, entries, dataset: dataset?.toString(), chunks };
}

const SCAN_VALUES = 2 ** 20;

/** A bad sum would otherwise spoil its tensor's scales without a trace. */
async function checkSums({ source, entries }: ImportanceMatrix, signal: AbortSignal | undefined): Promise<void> {
  const room = new Float32Array(SCAN_VALUES);
  for (const [name, { offset, values }] of entries) {
    for (let done = 0; done < values; done += SCAN_VALUES) {
      throwIfAborted(signal);
      const sums = room.subarray(0, Math.min(SCAN_VALUES, values - done));
      await source.read(offset + done * sums.BYTES_PER_ELEMENT, new Uint8Array(room.buffer, 0, sums.byteLength));
      for (const sum of sums) {
        if (!(sum >= 0 && sum < Infinity)) throw badMatrix(source, `its entry for ${name} holds ${sum}`);
      }
    }
  }
}

/** Reads either of llama-imatrix's formats, told by content. */
export async function readImportanceMatrix(source: Source, signal?: AbortSignal): Promise<ImportanceMatrix> {
  const kind = await sniff(source);
  if (kind === 'lfs-pointer') throw lfsPointerError([source.location]);
  const matrix = kind === 'gguf' ? await readGgufMatrix(source) : await readDatMatrix(source);
  if (matrix.entries.size === 0) throw badMatrix(source, 'it has no entries');
  await checkSums(matrix, signal);
  return matrix;
}

/** Undefined where there is no matrix, or it does not cover the tensor. */
export function importanceOf(
  tensor: Pick<TypedTensor, 'name' | 'shape' | 'measuredAs'>,
  matrix: ImportanceMatrix | undefined,
): Importance | undefined {
  const entry = matrix?.entries.get(tensor.measuredAs ?? tensor.name);
  if (!matrix || !entry) return undefined;
  const { offset, values, counts } = entry;
  const experts = valueCount(tensor.shape.slice(0, -2));
  const expected = experts * rowLength(tensor.shape);
  if (values === expected && (counts.length === 1 || counts.length === experts)) {
    return { offset, divisors: Array.from({ length: experts }, (_, expert) => counts[expert % counts.length] ?? 0) };
  }
  if (isEmbedding(tensor)) return undefined;
  const found = `${matrix.source.location} has ${values} values for ${tensor.name}, which has ${expected} inputs.`;
  throw new WeightsmithError('bad-imatrix', `${found} It was made for another model.`);
}

/**
 * Refuses a matrix that names none of a model's tensors, or layers that it lacks. `names` are GGUF's. A matrix may also
 * cover the layers for multi-token prediction, which many formats leave out.
 */
export function checkSameModel({ source, entries }: ImportanceMatrix, names: readonly string[]): void {
  const measured = [...entries.keys()];
  const layers = new Set([...names, ...measured.filter((name) => name.includes('.nextn.'))].map(layerOf));
  const surplus = measured.find((name) => layerOf(name) >= 0 && !layers.has(layerOf(name)));
  if (surplus === undefined && names.some((name) => entries.has(name))) return;
  const found = surplus ? `has ${surplus}, and this model has no such layer` : "names none of this model's tensors";
  throw new WeightsmithError('bad-imatrix', `${source.location} ${found}. It was made for another model.`);
}

/** llama-imatrix does not measure these two unless asked, so their absence is no gap. */
export const isUsuallyMeasured = (tensor: TensorInfo): boolean => !isEmbedding(tensor) && !isHead(tensor);

/** For a tensor that is to be encoded in its `dtype`. */
export function needsImportance(tensor: TensorInfo, preset?: Preset): boolean {
  const { dtype } = tensor;
  const importance = quantTypeOf(dtype)?.importance;
  if (importance === 'required') return true;
  const isPoor = importance === 'expected' || (preset?.needsImportance === true && dtype === preset.base);
  return isPoor && isUsuallyMeasured(tensor);
}

/** `needy` have the types that they cannot be given. */
export function describeNeed(needy: readonly TensorInfo[], matrix: ImportanceMatrix | undefined): string {
  const types = [...new Set(needy.map(({ dtype }) => dtype))].join(' or ');
  const lack = matrix
    ? `${matrix.source.name} has nothing for ${needy.length === 1 ? 'it' : 'them'}`
    : 'none was given';
  return `An importance matrix is needed to write ${describeTensors(needy)} as ${types}, and ${lack}.`;
}
