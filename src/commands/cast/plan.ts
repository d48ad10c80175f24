// Plans a cast: finds every file of the folder, gives its floats the new type, and patches the side files that name it.

import { realpathSync } from 'node:fs';
import path from 'node:path';
import type { HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { isHidden, isWeightFileName } from '../../checkpoint/choose-files.js';
import { openShards } from '../../checkpoint/shards.js';
import {
  describesWeights,
  MTP_FILE_NAMES,
  openSideFiles,
  openSubfolders,
  RUNTIME_NAME,
  withDtype,
} from '../../checkpoint/side-files.js';
import { ADAPTER_CONFIG_NAME, ADAPTER_FILE, checkTrainingState, isAdapter } from '../../checkpoint/training-state.js';
import { INDEX_NAME, safetensorsHeader, shardIndexBytes } from '../../containers/safetensors.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { outgrownF16Warnings } from '../../formats/shared/drafts.js';
import { readSafetensorsFiles, type SafetensorsFile } from '../../formats/shared/found-files.js';
import { pointerWarnings, STALE_ADAPTER } from '../../formats/shared/side-files.js';
import { type Folder, mapInBatches, readWhole, type Source } from '../../io/source.js';
import { copiedFile, literalFile, type OverflowPolicy, type Plan, type PlannedFile } from '../../plan/plan.js';
import { affineName, affineOf } from '../../quant/mlx/index.js';
import { kept, type Subtensor, typed } from '../../tensor/draft.js';
import { TORCH_DTYPES } from '../../tensor/encoding.js';
import { viewOf } from '../../tensor/view.js';
import { CONFIG_NAME } from '../../text/config.js';
import { decodeText } from '../../text/decode.js';
import { isJsonObject, parseJsonObject } from '../../text/json.js';
import { formatDocument, parseDocument } from '../../text/json-document.js';
import { compareBytewise } from '../../text/order.js';
import { listSome } from '../../text/phrases.js';

/** Two float types, in capitals. */
export interface Casting {
  readonly from: string;
  readonly to: string;
}

/** As MTPLX spells them. */
export const SHORT_NAMES: ReadonlyMap<string, string> = new Map(
  Object.entries({ F32: 'fp32', F16: 'fp16', BF16: 'bf16' }),
);

function floatType(text: string, flag: string): string {
  const spelling = text.toLowerCase();
  const type = [...SHORT_NAMES.keys()].find((name) =>
    [name.toLowerCase(), SHORT_NAMES.get(name), TORCH_DTYPES.get(name)].includes(spelling),
  );
  if (type === undefined) throw new WeightsmithError('usage', `${flag} takes f32, f16 or bf16, not "${text}".`);
  return type;
}

export function parseCasting(from = 'bf16', to = 'f16'): Casting {
  const casting = { from: floatType(from, '--from'), to: floatType(to, '--to') };
  if (casting.from !== casting.to) return casting;
  throw new WeightsmithError('usage', `--from and --to are both ${casting.to.toLowerCase()}. Give the other one too.`);
}

export interface CastSources {
  readonly weightFiles: readonly SafetensorsFile[];
  readonly sideFiles: readonly Source[];
  readonly warnings: readonly Warning[];
}

const byName = (a: Source, b: Source): number => compareBytewise(a.name, b.name);

/** An earlier result may lie inside the source's folder. */
function liesIn(destination: string, { path: root }: Folder, name: string): boolean {
  return (
    root !== undefined && name.includes('/') && path.join(realpathSync(root), name).startsWith(destination + path.sep)
  );
}

/** Every file of a named folder and its subfolders. Beside a named file, or where there is no listing, only the model's own. */
export async function findCastSources(checkpoint: HfCheckpoint, destination: string): Promise<CastSources> {
  const { folder, namedFile, files } = checkpoint;
  const own = files.map(({ source }) => source);
  const listed =
    namedFile === undefined && folder.names ? [...folder.names, ...((await folder.nestedNames?.()) ?? [])] : undefined;
  const wanted = listed?.filter(
    (name) => !isHidden(name.split('/').at(-1) ?? '') && !describesWeights(name) && !liesIn(destination, folder, name),
  );
  const found = wanted
    ? await openShards(folder, wanted)
    : [...own, ...(await openSideFiles(checkpoint)), ...(await openSubfolders(checkpoint)).sources];
  const hasAdapter = isAdapter(checkpoint) || found.some(({ name }) => ADAPTER_FILE.test(name));
  const all = found.filter(({ name }) => hasAdapter || name !== ADAPTER_CONFIG_NAME);
  const holdsWeights = (source: Source): boolean => own.includes(source) || /\.safetensors$/i.test(source.name);
  return {
    weightFiles: await readSafetensorsFiles(all.filter(holdsWeights).sort(byName)),
    sideFiles: all.filter((source) => !holdsWeights(source)).sort(byName),
    warnings: all.length < found.length ? [STALE_ADAPTER] : [],
  };
}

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
  const named = isJsonObject(weightMap) ? Object.values(weightMap) : [];
  const shards = new Set(named.flatMap((shard) => (typeof shard === 'string' ? [folder + shard] : [])));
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
async function planCastSideFile(source: Source, patching: Patching): Promise<PlannedFile> {
  const { name, location } = source;
  const base = name.split('/').at(-1) ?? name;
  if (name === INDEX_NAME && patching.unindexed) return literalFile(name, shardIndexBytes(patching.unindexed));
  const isIndex = base.endsWith('.safetensors.index.json');
  if (!isIndex && base !== CONFIG_NAME && base !== RUNTIME_NAME) return copiedFile(source, name);

  const bytes = await readWhole(source);
  const { weight_map: weightMap } = parseJsonObject(bytes, location);
  const text = decodeText(bytes);
  if (base === RUNTIME_NAME) return literalFile(name, patchedRuntime(text, location, patching));
  if (base === CONFIG_NAME) return literalFile(name, withDtype(text, patching.to, patching.from));
  return literalFile(name, patchedIndex(text, weightMap, name.slice(0, -base.length), patching.weightFiles));
}

/** By file and name, so that the summary counts a quantized weight once. */
function subtensorsOfWeights({ weights }: HfCheckpoint, { from, to }: Casting): Map<string, Subtensor> {
  const subtensors = new Map<string, Subtensor>();
  for (const { name, dtype, shape, subtensors: stored = [] } of weights.values()) {
    const affine = affineOf(dtype);
    const castType = affine?.floatType === from ? affineName({ ...affine, floatType: to }) : dtype;
    const weight = { name, shape, dtype: castType };
    for (const [index, subtensor] of stored.entries())
      subtensors.set(`${subtensor.source.name}/${subtensor.name}`, { weight, index, encoded: false });
  }
  return subtensors;
}

/** Tensors keep their order, so each source is read once from start to end, and can be hashed on the way. */
function castFile(
  { source, tensors, metadata }: SafetensorsFile,
  { from, to }: Casting,
  subtensors: ReadonlyMap<string, Subtensor>,
  wrappers: RegExp | undefined,
): PlannedFile {
  const cast = tensors.map((tensor) => {
    const name = wrappers ? tensor.name.replace(wrappers, '') : tensor.name;
    const named = { name, view: viewOf({ ...tensor, source }) };
    const withType = tensor.dtype === from ? typed(named, to, `cast from ${from}`) : kept(named);
    return { ...withType, subtensor: subtensors.get(`${source.name}/${tensor.name}`) };
  });
  return { name: source.name, ...safetensorsHeader(metadata, cast, 'given') };
}

function uncastWarnings({ weightFiles, sideFiles }: CastSources, { from }: Casting): Warning[] {
  const messages: string[] = [];
  if (!weightFiles.some(({ tensors }) => tensors.some(({ dtype }) => dtype === from))) {
    messages.push(`No tensor is ${from}, so this is only a copy. --from names the type to change.`);
  }
  const others = sideFiles.map(({ name }) => name).filter((name) => isWeightFileName(name) && !name.endsWith('.json'));
  if (others.length > 0) messages.push(`Only safetensors are cast, and these are copied: ${listSome(others, 20)}.`);
  return messages.map((message) => ({ code: 'not-cast', message }));
}

/** The model's shards, if its index names other shards or other tensors. */
function unindexedShards(
  { warnings, files, wrapping }: HfCheckpoint,
  weightFiles: readonly PlannedFile[],
): PlannedFile[] | undefined {
  if (!wrapping && !warnings.some(({ code }) => code === 'stale-index')) return undefined;
  const shards = files.map(({ source }) => source.name).filter((name) => !MTP_FILE_NAMES.some((mtp) => mtp === name));
  return weightFiles.filter(({ name }) => shards.includes(name));
}

/** The weight files come first, in the order of their sources. */
export async function planCast(
  checkpoint: HfCheckpoint,
  sources: CastSources,
  casting: Casting,
  overflow: OverflowPolicy,
): Promise<Plan> {
  const subtensors = subtensorsOfWeights(checkpoint, casting);
  // An adapter that is cast keeps its files' names, and so is still an adapter.
  const stateWarnings = checkTrainingState(checkpoint).filter(
    ({ code }) => !(code === 'unmerged-adapter' && isAdapter(checkpoint)),
  );
  const own = new Set(checkpoint.files.map(({ source }) => source));
  const weightFiles = sources.weightFiles.map((file) =>
    castFile(file, casting, subtensors, own.has(file.source) ? checkpoint.wrapping?.pattern : undefined),
  );
  const patching = { ...casting, weightFiles, unindexed: unindexedShards(checkpoint, weightFiles) };
  return {
    files: [...weightFiles, ...(await mapInBatches(sources.sideFiles, (file) => planCastSideFile(file, patching)))],
    dropped: [],
    warnings: [
      ...stateWarnings,
      ...sources.warnings,
      ...uncastWarnings(sources, casting),
      ...outgrownF16Warnings(checkpoint, weightFiles),
      ...(await pointerWarnings(sources.sideFiles)),
    ],
    keepsNonFinite: true,
    overflow,
  };
}
