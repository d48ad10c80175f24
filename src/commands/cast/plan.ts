import type { HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { isWeightFileName } from '../../checkpoint/choose-files.js';
import { MTP_FILE_NAMES } from '../../checkpoint/side-files.js';
import { checkTrainingState, isAdapter } from '../../checkpoint/training-state.js';
import { safetensorsHeader } from '../../containers/safetensors/write.js';
import type { Warning } from '../../errors.js';
import { outgrownF16Warnings } from '../../formats/shared/drafts.js';
import type { SafetensorsFile } from '../../formats/shared/found-files.js';
import { pointerWarnings } from '../../formats/shared/side-files.js';
import { mapInBatches } from '../../io/batches.js';
import type { OverflowPolicy, Plan, PlannedFile } from '../../plan/plan.js';
import { affineName } from '../../quant/mlx/types.js';
import { kept, type Subtensor, typed } from '../../tensor/draft.js';
import { encodingOf } from '../../tensor/encoding.js';
import { viewOf } from '../../tensor/view.js';
import { listSome } from '../../text/phrases.js';
import type { Casting } from './casting.js';
import type { CastSources } from './files.js';
import { planCastSideFile } from './patches.js';

/** By file and name, so that the summary counts a quantized weight once. */
function subtensorsOfWeights({ weights }: HfCheckpoint, { from, to }: Casting): Map<string, Subtensor> {
  const subtensors = new Map<string, Subtensor>();
  for (const { name, dtype, shape, subtensors: stored = [] } of weights.values()) {
    const { affine } = encodingOf(dtype);
    const weight = {
      name,
      shape,
      dtype: affine?.floatType === from ? affineName({ ...affine, floatType: to }) : dtype,
    };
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
    const named = {
      name: wrappers ? tensor.name.replace(wrappers, '') : tensor.name,
      view: viewOf({ ...tensor, source }),
    };
    return {
      ...(tensor.dtype === from ? typed(named, to, `cast from ${from}`) : kept(named)),
      subtensor: subtensors.get(`${source.name}/${tensor.name}`),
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
