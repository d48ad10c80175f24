// A head that is stored although the config ties it may be a copy of the embedding, or may have been trained.
import { type Checkpoint, type HfCheckpoint, weightSources } from '../../checkpoint/checkpoint.js';
import { architectureOfCheckpoint, type Model, weightWithRole } from '../../checkpoint/model.js';
import { findHead, findMappedWeight } from '../../checkpoint/tying.js';
import { throwIfAborted, WeightsmithError } from '../../errors.js';
import { readRange, type Source } from '../../io/source.js';
import { type Architecture, declaresTied } from '../../models/shared/architecture.js';
import { type Span, spansOf } from '../../tensor/values.js';
import { valuesOfWeight, type Weight } from '../../tensor/weight.js';
import { type Config, textConfig } from '../../text/config.js';

const PIECE_BYTES = 4 * 2 ** 20;
const PLACE_KEYS = ['name', 'tensor', 'file', 'offset'];

/** All that makes a weight's values, but for where its bytes lie. */
function formOf(weight: Weight): string {
  const placeless = (key: string, value: unknown): unknown => (PLACE_KEYS.includes(key) ? undefined : value);
  return JSON.stringify([weight.shape, valuesOfWeight(weight)], placeless);
}

function bytesOf(weight: Weight): Span[] {
  const { dtype, extents } = valuesOfWeight(weight);
  return extents.flatMap((extent) => spansOf(extent, dtype));
}

/** Training may have changed a single row, so a sample will not do. It stops at the first difference. */
async function areEqual(checkpoint: Checkpoint, a: Weight, b: Weight, signal?: AbortSignal): Promise<boolean> {
  if (formOf(a) !== formOf(b)) return false;
  const sources = weightSources(checkpoint);
  const piece = ({ file, offset, bytes }: Span, start: number): Promise<Uint8Array> =>
    readRange(sources.get(file) as Source, offset + start, Math.min(PIECE_BYTES, bytes - start));
  const others = bytesOf(b);
  for (const [index, span] of bytesOf(a).entries()) {
    for (let start = 0; start < span.bytes; start += PIECE_BYTES) {
      throwIfAborted(signal);
      const [left, right] = await Promise.all([piece(span, start), piece(others[index] as Span, start)]);
      if (Buffer.compare(left, right) !== 0) return false;
    }
  }
  return true;
}

/** Whether mlx-lm takes the embedding for the head, whatever is stored. */
export function followsTying(architecture: Architecture, config: Config): boolean {
  return architecture.mlx.head !== 'stored' && declaresTied(architecture, config);
}

/** Answers only where it matters. As in transformers, only the values can tell, so they are read while planning. */
export async function isHeadACopy(checkpoint: HfCheckpoint, signal?: AbortSignal): Promise<boolean> {
  const { config, weights } = checkpoint;
  const architecture = architectureOfCheckpoint(checkpoint);
  if (!architecture || !followsTying(architecture, textConfig(config as Config))) return false;
  const embedding = findMappedWeight(architecture, weights, architecture.text.embedding);
  const head = findHead(architecture, weights);
  return embedding !== undefined && head !== undefined && areEqual(checkpoint, embedding, head, signal);
}

export function refuseHeadWithoutPlace(model: Model): void {
  const head = weightWithRole(model, 'head');
  const { mlx, label } = model.architecture;
  if (!head || mlx.head !== 'none') return;
  const found = `${head.source.location} has a head of its own, ${head.name}`;
  throw new WeightsmithError('unsupported', `${found}, and mlx-lm's ${label} has no place for one. GGUF has.`);
}
