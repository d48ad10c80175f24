import type { HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { isWeightFileName } from '../../checkpoint/choose-files.js';
import { MTP_FILE_NAMES } from '../../checkpoint/hf-contents.js';
import type { SafetensorsFile } from '../../checkpoint/safetensors-files.js';
import { checkTrainingState, isAdapter } from '../../checkpoint/training-state.js';
import { safetensorsHeader } from '../../containers/safetensors/write.js';
import { affineName } from '../../encodings/affine.js';
import { encodingOf } from '../../encodings/registry.js';
import type { Warning } from '../../errors.js';
import { mapInBatches } from '../../io/batches.js';
import type { OverflowPolicy, Part, Plan, PlannedFile } from '../../plan/plan.js';
import { viewOf } from '../../plan/view.js';
import { listSome } from '../../text/phrases.js';
import { kept, outgrownF16Warnings, typed } from '../draft.js';
import { pointerWarnings } from '../side-files.js';
import type { Casting } from './casting.js';
import type { CastSources } from './files.js';
import { planCastSideFile } from './patches.js';

/** By file and name, so that the summary counts a quantized weight once. */
function partsOfWeights({ weights }: HfCheckpoint, { from, to }: Casting): Map<string, Part> {
  const parts = new Map<string, Part>();
  for (const { name, dtype, shape, parts: stored = [] } of weights.values()) {
    const { affine } = encodingOf(dtype);
    const weight = {
      name,
      shape,
      dtype: affine?.floatType === from ? affineName({ ...affine, floatType: to }) : dtype,
    };
    for (const [index, part] of stored.entries())
      parts.set(`${part.source.name}/${part.name}`, { weight, index, encoded: false });
  }
  return parts;
}

/** Tensors keep their order, so each source is read once from start to end, and can be hashed on the way. */
function castFile(
  { source, tensors, metadata }: SafetensorsFile,
  { from, to }: Casting,
  parts: ReadonlyMap<string, Part>,
  wrappers: RegExp | undefined,
): PlannedFile {
  const cast = tensors.map((tensor) => {
    const named = {
      name: wrappers ? tensor.name.replace(wrappers, '') : tensor.name,
      view: viewOf({ ...tensor, source }),
    };
    return {
      ...(tensor.dtype === from ? typed(named, to, `cast from ${from}`) : kept(named)),
      part: parts.get(`${source.name}/${tensor.name}`),
    };
  });
  return { name: source.name, ...safetensorsHeader(metadata, cast, 'given') };
}

function uncastWarnings({ weightFiles, sideFiles }: CastSources, { from }: Casting): Warning[] {
  const warnings: Warning[] = [];
  if (!weightFiles.some(({ tensors }) => tensors.some(({ dtype }) => dtype === from))) {
    warnings.push({
      code: 'not-cast',
      message: `No tensor is ${from}, so this is only a copy. --from names the type to change.`,
    });
  }
  const others = sideFiles.map(({ name }) => name).filter((name) => isWeightFileName(name) && !name.endsWith('.json'));
  if (others.length > 0) {
    warnings.push({
      code: 'not-cast',
      message: `Only safetensors are cast, and these are copied: ${listSome(others, 20)}.`,
    });
  }
  return warnings;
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
  const parts = partsOfWeights(checkpoint, casting);
  // An adapter that is cast keeps its files' names, and so is still an adapter.
  const stateWarnings = checkTrainingState(checkpoint).filter(
    ({ code }) => !(code === 'unmerged-adapter' && isAdapter(checkpoint)),
  );
  const own = new Set(checkpoint.files.map(({ source }) => source));
  const weightFiles = sources.weightFiles.map((file) =>
    castFile(file, casting, parts, own.has(file.source) ? checkpoint.wrapping?.pattern : undefined),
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
