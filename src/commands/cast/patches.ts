import { withDtype } from '../../checkpoint/config-edits.js';
import { RUNTIME_NAME } from '../../checkpoint/side-files.js';
import { INDEX_NAME, shardIndexText } from '../../containers/safetensors.js';
import { readWhole, type Source } from '../../io/source.js';
import { copiedFile, literalFile, type PlannedFile } from '../../plan/plan.js';
import { CONFIG_NAME } from '../../text/config.js';
import { decodeText } from '../../text/decode.js';
import { isJsonObject, parseJsonObject } from '../../text/json.js';
import { formatDocument, parseDocument } from '../../text/json-document.js';
import { type Casting, SHORT_NAMES } from './casting.js';

/** MTPLX offers an F16 sibling to the chips that run it faster. */
function patchedRuntime(text: string, location: string, { to }: Casting): string {
  const runtime = parseDocument(text, location);
  runtime.set('precision_variant', SHORT_NAMES.get(to));
  runtime.delete('precision_policy');
  if (to === 'F16') {
    runtime.set('precision_policy', {
      variant: 'fp16',
      intended_default_for: ['m1', 'm2'],
      routing: 'MTPLX picks this variant on M1 and M2 chips.',
      note: 'The same model with its floats in F16. It is not faster on every chip.',
    });
  }
  if (!runtime.has('recommended_profile')) runtime.set('recommended_profile', 'turbo');
  return `${formatDocument(runtime, { indent: 2, sortDepth: Infinity })}\n`;
}

/** Each tensor stays in its shard, so of an index only the total can change. */
function patchedIndex(text: string, weightMap: unknown, folder: string, weightFiles: readonly PlannedFile[]): string {
  const shards = new Set(
    isJsonObject(weightMap)
      ? Object.values(weightMap).flatMap((shard) => (typeof shard === 'string' ? [folder + shard] : []))
      : [],
  );
  const listed = weightFiles.filter(({ name }) => shards.has(name));
  const total = listed.flatMap((file) => file.tensors).reduce((sum, { bytes }) => sum + bytes, 0);
  return text.replace(/("total_size"\s*:\s*)\d+/, (_, key: string) => key + total);
}

interface Patching extends Casting {
  readonly weightFiles: readonly PlannedFile[];
  /** The model's shards, if its index is not true of them. */
  readonly unindexed?: readonly PlannedFile[];
}

/** A side file, copied, or patched where it speaks of the floats. */
export async function planCastSideFile(source: Source, patching: Patching): Promise<PlannedFile> {
  const { name, location } = source;
  const base = name.split('/').at(-1) ?? name;
  if (name === INDEX_NAME && patching.unindexed) return literalFile(name, shardIndexText(patching.unindexed));
  const isIndex = base.endsWith('.safetensors.index.json');
  if (!isIndex && base !== CONFIG_NAME && base !== RUNTIME_NAME) return copiedFile(source, name);

  const bytes = await readWhole(source);
  const { weight_map: weightMap } = parseJsonObject(bytes, location);
  const text = decodeText(bytes);
  if (isIndex)
    return literalFile(name, patchedIndex(text, weightMap, name.slice(0, -base.length), patching.weightFiles));
  return literalFile(
    name,
    base === RUNTIME_NAME ? patchedRuntime(text, location, patching) : withDtype(text, patching.to, patching.from),
  );
}
