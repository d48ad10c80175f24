import path from 'node:path';
import type { Checkpoint, GgufCheckpoint } from '../../checkpoint/checkpoint.js';
import { ggufModel, type Model } from '../../checkpoint/model.js';
import { refuseUndecodable } from '../../checkpoint/undecoded.js';
import { safetensorsHeader } from '../../containers/safetensors/write.js';
import { WeightsmithError } from '../../errors.js';
import { literalFile, type Plan } from '../../plan/plan.js';
import { bnbConfig, bnbWarnings } from '../../quant/bnb/model.js';
import { parseCodebook } from '../../quant/bnb/types.js';
import { checkRequantizing } from '../../quant/shared/requantize.js';
import type { RuleList } from '../../recipes/rules/parse.js';
import { checkConvertible, droppedWarnings } from '../../tensor/draft.js';
import { encodingOf } from '../../tensor/encoding.js';
import { storedTensors } from '../../tensor/stored-tensors.js';
import { CONFIG_NAME } from '../../text/config.js';
import { hfSideOfGguf } from '../gguf/to-folder.js';
import { unchangedDraft } from '../shared/drafts.js';
import { planShards } from '../shared/shards.js';
import { planSideFiles, refuseLosingRotation } from '../shared/side-files.js';
import type { Target } from '../shared/target.js';
import { hfConfig, withQuantization } from './config.js';
import { type HfDraft, hfDraft, noExpertsToSplit, translatedDraft } from './draft.js';
import { inTransformersOrder } from './module-order.js';
import { applyHfRecipe, type HfRecipe } from './types.js';

const DEFAULT_SHARD_BYTES = 5_000_000_000;

function fromGguf(checkpoint: GgufCheckpoint, { splitExperts }: Target): HfDraft & { model?: Model } {
  const model = ggufModel(checkpoint);
  if (!model) {
    if (splitExperts) throw noExpertsToSplit(checkpoint);
    const message =
      'This architecture has no table, so its tensors keep their GGUF names and layout, and its metadata is left out.';
    return { ...unchangedDraft(checkpoint), warnings: [{ code: 'unknown-architecture', message }] };
  }
  return { ...translatedDraft(checkpoint, model, splitExperts), model };
}

function recipeOf(target: Target, rules: RuleList | undefined, { architecture }: HfDraft): HfRecipe {
  const book = target.book ?? rules?.rules.map(({ type }) => parseCodebook(type)).find(Boolean);
  if (!book && target.doubleQuant === false) {
    throw new WeightsmithError('usage', '--no-double-quant applies only to bnb-fp4 and bnb-nf4.');
  }
  return {
    architecture,
    splitExperts: target.splitExperts ?? false,
    floatType: target.preset?.base,
    bnb: book && { book, isNested: target.doubleQuant ?? true },
    quantizes: target.book !== undefined,
    rules,
  };
}

export async function planSafetensors(
  checkpoint: Checkpoint,
  target: Target,
  rules: RuleList | undefined,
  signal?: AbortSignal,
): Promise<Plan> {
  const { destination, splitExperts } = target;
  const isCopy = checkpoint.dialect === 'hf' && !(target.type ?? rules ?? splitExperts);
  if (checkpoint.dialect !== 'gguf' && !isCopy) {
    refuseUndecodable(
      checkpoint,
      'It can be resharded as it is, without --type. To convert it, use the original model.',
    );
  }
  const draft: HfDraft & { model?: Model } =
    checkpoint.dialect === 'gguf' ? fromGguf(checkpoint, target) : hfDraft(checkpoint, splitExperts);
  const recipe = recipeOf(target, rules, draft);
  const { tensors, warnings: typeWarnings } = applyHfRecipe(draft.tensors, recipe, checkpoint.dialect === 'hf');
  checkConvertible(tensors);
  const warnings = [
    ...draft.warnings,
    ...droppedWarnings(draft.dropped),
    ...typeWarnings,
    ...checkRequantizing(tensors, target),
    ...(recipe.bnb ? bnbWarnings(tensors, recipe) : []),
  ];
  const ownMetadata = checkpoint.dialect === 'hf' ? checkpoint.metadata : undefined;
  const metadata = ownMetadata && !recipe.bnb ? ownMetadata : new Map([...(ownMetadata ?? []), ['format', 'pt']]);
  const common = { dropped: draft.dropped, keepsNonFinite: isCopy || (target.allowNonFinite ?? false) };
  const isQuantized = tensors.some(({ dtype }) => encodingOf(dtype).kind === 'quantized');

  if (destination.kind === 'file') {
    refuseLosingRotation(checkpoint);
    const file = {
      name: path.basename(destination.path),
      ...safetensorsHeader(metadata, tensors.flatMap(storedTensors)),
    };
    const message =
      "Only the weights are written. Loading them needs config.json's quantization_config, which a folder would have.";
    return {
      ...common,
      files: [file],
      warnings: isQuantized ? [...warnings, { code: 'weights-only', message }] : warnings,
    };
  }
  // A state dictionary is in module order already, whatever its names.
  const isOrdered = checkpoint.dialect === 'hf' && checkpoint.container === 'pytorch' && !draft.architecture;
  const weights = (isOrdered ? tensors : inTransformersOrder(tensors)).map(storedTensors);
  const shards = planShards(weights, metadata, target.maxShardSize ?? DEFAULT_SHARD_BYTES);
  const quantization = recipe.bnb && bnbConfig(recipe.bnb, tensors, recipe);
  if (checkpoint.dialect === 'gguf') {
    if (!draft.model) return { ...common, files: shards, warnings };
    const side = await hfSideOfGguf(checkpoint, draft.model, tensors, signal);
    const config = literalFile(CONFIG_NAME, withQuantization(side.configText, quantization));
    return { ...common, files: [...shards, config, ...side.files], warnings: [...warnings, ...side.warnings] };
  }
  const config = hfConfig(checkpoint, {
    floatType: recipe.floatType,
    keepsQuantization: isQuantized || isCopy,
    quantization,
  });
  const side = await planSideFiles(checkpoint, config.text, (isQuantized || isCopy) && !quantization);
  return {
    ...common,
    files: [...shards, ...side.files],
    warnings: [...warnings, ...config.warnings, ...side.warnings],
  };
}
