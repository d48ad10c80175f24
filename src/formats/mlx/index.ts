import path from 'node:path';
import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { checkTrainingState } from '../../checkpoint/training-state.js';
import { refuseUndecodable } from '../../checkpoint/undecoded.js';
import { safetensorsHeader } from '../../containers/safetensors/write.js';
import { architectureOfConfig } from '../../models/index.js';
import { inModuleOrder, type MlxLayout, MTP_TENSOR } from '../../models/shared/mlx.js';
import type { Plan, PlannedFile } from '../../plan/plan.js';
import type { RuleList } from '../../recipes/rules/parse.js';
import { checkConvertible, type Draft, droppedWarnings, type TypedTensor } from '../../tensor/draft.js';
import { valueCount } from '../../tensor/encoding.js';
import { storedTensors } from '../../tensor/stored-tensors.js';
import { Config } from '../../text/config.js';
import { MTP_FILE_NAMES } from '../hf/open.js';
import { unchangedDraft } from '../shared/drafts.js';
import { planShards } from '../shared/shards.js';
import { refuseLosingRotation } from '../shared/side-files.js';
import type { Target } from '../shared/target.js';
import { checkAffineShapes } from './check.js';
import { type MlxDraft, mlxDraft } from './draft.js';
import { ggufMlxDraft } from './gguf-draft.js';
import { withHeadCompared } from './head.js';
import { copiedSideFiles, rebuiltSideFiles } from './side-files.js';
import { applyMlxRecipe } from './types.js';

const MLX_SHARD_BYTES = 5 * 2 ** 30;
const METADATA = new Map([['format', 'mlx']]);

/** Within the dialect no table is needed, so any bag of tensors converts. */
export function draftOf(checkpoint: Checkpoint, changesTypes: boolean): Draft | MlxDraft {
  if (checkpoint.dialect === 'gguf') return ggufMlxDraft(checkpoint);
  if (checkpoint.dialect === 'hf' || checkpoint.container === 'flash-moe') return mlxDraft(checkpoint);
  if (changesTypes) refuseUndecodable(checkpoint, 'Leave out --type to reshard it.');
  const warnings = checkTrainingState(checkpoint);
  checkAffineShapes(checkpoint);
  return { ...unchangedDraft(checkpoint), warnings };
}

export function tableOf(checkpoint: Checkpoint, whole: MlxDraft | undefined): MlxLayout | undefined {
  const config = checkpoint.dialect === 'gguf' ? undefined : checkpoint.config;
  return (config instanceof Config ? architectureOfConfig(config) : whole?.model.architecture)?.mlx;
}

function folderFiles(tensors: readonly TypedTensor[], table: MlxLayout | undefined, limit: number): PlannedFile[] {
  const trunk = inModuleOrder(
    tensors.filter(({ name }) => !MTP_TENSOR.test(name)),
    table,
  );
  const mtp = tensors.filter(({ name }) => MTP_TENSOR.test(name));
  // mlx-lm counts only the parameters of modules that hold no others.
  const parameters = trunk
    .filter(({ name }) => /\.(weight|bias)$/.test(name))
    .reduce((sum, { shape }) => sum + valueCount(shape), 0);
  // mlx-lm lets a weight's parts fall into different shards.
  const singles = trunk.flatMap(storedTensors).map((tensor) => [tensor]);
  const shards = planShards(singles, METADATA, limit, parameters);
  return mtp.length === 0
    ? shards
    : [...shards, { name: MTP_FILE_NAMES[0], ...safetensorsHeader(METADATA, mtp.flatMap(storedTensors)) }];
}

export async function planMlx(
  checkpoint: Checkpoint,
  target: Target,
  rules: RuleList | undefined,
  signal?: AbortSignal,
): Promise<Plan> {
  const { destination, grid } = target;
  const floatType = target.preset?.base;
  const changesTypes = Boolean(grid ?? floatType ?? rules);
  const draft = draftOf(await withHeadCompared(checkpoint, signal), changesTypes);
  const whole = 'model' in draft ? draft : undefined;
  const table = tableOf(checkpoint, whole);
  const { tensors, warnings } = applyMlxRecipe(
    [...draft.tensors, ...(whole?.mtp ?? [])],
    { grid, floatType, rules, routers: table?.routers },
    target,
  );
  checkConvertible(tensors);
  const common = {
    dropped: draft.dropped,
    keepsNonFinite: (checkpoint.dialect === 'mlx' && !changesTypes) || (target.allowNonFinite ?? false),
  };
  warnings.unshift(...draft.warnings, ...droppedWarnings(draft.dropped));

  if (destination.kind === 'file') {
    refuseLosingRotation(checkpoint);
    const file = {
      name: path.basename(destination.path),
      ...safetensorsHeader(METADATA, tensors.flatMap(storedTensors)),
    };
    const message =
      "Only the weights are written. MLX keeps each module's bits and group size in config.json, which a folder would have.";
    return { ...common, files: [file], warnings: [...warnings, { code: 'weights-only', message }] };
  }
  const request = { draft: whole, tensors, grid, floatType, listed: grid && table?.routers };
  const side =
    checkpoint.dialect === 'gguf'
      ? await rebuiltSideFiles(checkpoint, { ...request, draft: draft as MlxDraft }, signal)
      : await copiedSideFiles(checkpoint, request);
  const files = [...folderFiles(tensors, table, target.maxShardSize ?? MLX_SHARD_BYTES), ...side.files];
  return { ...common, files, warnings: [...warnings, ...side.warnings] };
}
