// Drafts a GGUF from a model in any format, as llama.cpp's converter would write it.

import path from 'node:path';
import type { Checkpoint, GgufCheckpoint, HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { metadataKeyOf, metadataOfWeights } from '../../checkpoint/metadata-weights.js';
import { hfModel, type Model, weightWithRole, withOwnHead, withZeroBiases } from '../../checkpoint/model.js';
import { projectorOfConfig } from '../../checkpoint/projector.js';
import { translate } from '../../checkpoint/translate.js';
import { refuseUndecodable } from '../../checkpoint/undecoded.js';
import { metadataNumber, metadataString, scalarValue } from '../../containers/gguf/values.js';
import { type Warning, WeightsmithError, warningIf } from '../../errors.js';
import { extrasOf } from '../../models/shared/architecture.js';
import { checkAssumptions } from '../../models/shared/assumptions.js';
import { settingsToMetadata, withTokenizerKeys } from '../../models/shared/settings.js';
import type { Plan } from '../../plan/plan.js';
import { exactGgmlType } from '../../quant/ggml/index.js';
import type { RuleList } from '../../recipes/rules.js';
import type { Dropped } from '../../tensor/draft.js';
import { kept, type TypedTensor, treatmentOf, typed } from '../../tensor/draft.js';
import { encodingOf } from '../../tensor/encoding.js';
import type { Role } from '../../tensor/roles.js';
import { constantView, type NamedView } from '../../tensor/view.js';
import type { Config } from '../../text/config.js';
import { describeTensors } from '../../text/phrases.js';
import { readGgufTokenizer } from '../../tokenizers/index.js';
import { nameThatStrips } from '../../tokenizers/stripping.js';
import { unchangedDraft } from '../shared/drafts.js';
import type { Guidance, Target } from '../shared/format.js';
import { withAddedHeads } from './added-heads.js';
import { generalMetadata, readCard } from './general.js';
import { readGeneration } from './generation.js';
import { type GgufDraft, planGguf } from './plan.js';
import { callerWarnings, readPooling } from './pooling.js';
import { widened } from './runnable.js';

/** Besides vectors, what llama.cpp's kernels take only as F32. */
const F32_ROLES: readonly (Role | undefined)[] = ['norm', 'position-embedding', 'convolution', 'router'];

function withBaseType(tensor: NamedView, { preset }: Target): TypedTensor {
  const { name, view, role } = tensor;
  if (view.shape.length < 2 || !name.endsWith('.weight') || F32_ROLES.includes(role)) {
    return typed(tensor, 'F32', 'always F32 in GGUF');
  }
  // As from the converter, a float type also reaches the matrices that llama-quantize spares.
  if (preset && role !== 'linear-router' && encodingOf(preset.base).kind === 'float') {
    return typed(tensor, preset.base, `type ${preset.name}`);
  }
  const coinciding = preset || role === 'linear-router' ? undefined : exactGgmlType(view);
  if (coinciding) return typed(tensor, coinciding, 'the same grid');
  const floatType = encodingOf(view.dtype).floatType ?? view.dtype;
  if (floatType !== view.dtype) return typed(tensor, floatType, 'decoded');
  return view.dtype === 'F64' ? typed(tensor, 'F32', 'llama.cpp does not run F64') : kept(tensor);
}

function withHeadAsLoaded(model: Model): Model {
  const { text, label } = model.architecture;
  if (text.head?.inGguf === 'needed') return withOwnHead(model);
  const head = weightWithRole(model, 'head');
  if (!head || text.head?.inGguf !== 'none') return model;
  const found = `${head.source.location} has a head of its own, ${head.name}`;
  const assumed = `llama.cpp always runs this ${label} model with tie_word_embeddings = true`;
  throw new WeightsmithError(
    'unsupported',
    `${found}, but ${assumed}. If it is a copy of the embedding, drop it with --map.`,
  );
}

function withProjectorHint({ architecture, dropped }: Model, { config }: HfCheckpoint): readonly Dropped[] {
  if (!projectorOfConfig(config as Config)) return dropped;
  const reason = 'the vision encoder. Pass --mmproj FILE to write it too';
  return dropped.map((each) => (architecture.vision?.tensors.test(each.name) ? { ...each, reason } : each));
}

/** The model as llama.cpp's converter would write it, with its float types kept. */
async function hfToGguf(source: HfCheckpoint, target: Target, signal: AbortSignal | undefined): Promise<GgufDraft> {
  refuseUndecodable(source, 'Use the original model.');
  const added = await withAddedHeads(source, {
    name: target.name ?? target.sourceName,
    // The releases that followed b9222 wrote a reranker as the language model that it is published as.
    reranks: target.followsB9222 ? false : undefined,
    preTokenizer: target.preTokenizer,
    signal,
  });
  const { checkpoint } = added;
  const model = withHeadAsLoaded(await withZeroBiases(checkpoint, hfModel(checkpoint, checkAssumptions)));
  const { architecture, config } = model;
  const { metadata, constants, warnings } = extrasOf(architecture, config);
  const computed = constants.map(({ name, values }) => ({ name, view: constantView(values) }));
  const matches = model.matches.filter(({ rule }) => !metadataKeyOf(rule));
  const tensors = [...computed, ...translate({ matches }, 'gguf')].map((tensor) => withBaseType(tensor, target));

  const { folder } = checkpoint;
  const rows = config.size('vocab_size');
  const written = (checkpoint.config as Config).values;
  const [card, generation, pooling] = await Promise.all([
    readCard(folder),
    readGeneration(folder, written, rows),
    readPooling(checkpoint),
  ]);
  const request = {
    rows,
    config: config.values,
    stops: generation.stops,
    preTokenizer: target.preTokenizer,
    modelName: target.name,
    ...architecture.tokenizer,
  };
  const tokenizer = await readGgufTokenizer(folder, request, signal);
  const general = generalMetadata({
    card: card.values,
    savedAs: written._name_or_path,
    sourceName: target.sourceName ?? '',
    family: (tokenizer.strips && architecture.tokenizer?.strippingLabel) || architecture.label,
    tensors,
  });
  const settings = settingsToMetadata(architecture, config, [...metadata, ...pooling.metadata]);
  const forCaller = await callerWarnings(folder, metadataNumber(settings, `${architecture.gguf}.context_length`) ?? 0);
  const name = nameThatStrips(metadataString(general, 'general.name') ?? '', tokenizer);
  return {
    tensors,
    metadata: new Map([
      ['general.architecture', scalarValue('string', architecture.gguf)],
      ['general.type', scalarValue('string', 'model')],
      ...general.set('general.name', scalarValue('string', name)),
      ...generation.metadata,
      ...settings,
      ...(await metadataOfWeights(model.matches)),
      ...withTokenizerKeys(architecture, config, tokenizer.metadata),
    ]),
    dropped: withProjectorHint(model, checkpoint),
    warnings: [added, model, { warnings }, card, generation, pooling, { warnings: forCaller }, tokenizer].flatMap(
      (each) => each.warnings,
    ),
  };
}

/** A GGUF source keeps its metadata, but for the pre-tokenizer where one is named. */
function ownDraft(checkpoint: GgufCheckpoint, { preTokenizer }: Target): GgufDraft {
  const metadata = new Map(checkpoint.metadata);
  if (preTokenizer !== undefined) metadata.set('tokenizer.ggml.pre', scalarValue('string', preTokenizer));
  return { ...widened(unchangedDraft(checkpoint)), metadata, isLaidOut: true };
}

/** The model before its types are chosen. */
export async function ggufDraftOf(
  checkpoint: Checkpoint,
  target: Target,
  signal: AbortSignal | undefined,
): Promise<GgufDraft> {
  const draft =
    checkpoint.dialect === 'gguf' ? ownDraft(checkpoint, target) : await hfToGguf(checkpoint, target, signal);
  if (target.name !== undefined) draft.metadata.set('general.name', scalarValue('string', target.name));
  return draft;
}

/** A draft as it would be for another preset. Its tensors keep their views. */
export function retyped(draft: GgufDraft, target: Target): GgufDraft {
  return draft.isLaidOut ? draft : { ...draft, tensors: draft.tensors.map((tensor) => withBaseType(tensor, target)) };
}

/** Of the quantized tensors for which no type was asked. */
function decodingWarnings({ tensors }: GgufDraft, rules: RuleList | undefined): Warning[] {
  const decoded = tensors
    .filter(({ view, dtype }) => treatmentOf(view, dtype) === 'decoded')
    .filter(({ name }) => !rules?.rules.some(({ matches }) => matches(name)));
  const message = `GGUF has no type with the grid of ${describeTensors(decoded)}, so they will be decoded. Pass --type to choose another type.`;
  return warningIf(decoded.length > 0, 'dequantized', message);
}

export function planGgufDraft(draft: GgufDraft, target: Target, { rules, matrix, dryRun }: Guidance): Plan {
  const isPlainCopy = draft.isLaidOut && !target.preset && !rules;
  const { preset, maxShardSize, strict, allowRequantize, allowNonFinite, refine, followsB9222 } = target;
  const warnings = [...draft.warnings, ...(preset ? [] : decodingWarnings(draft, rules))];
  return planGguf(
    { ...draft, warnings },
    {
      name: path.basename(target.destination.path),
      recipe: isPlainCopy ? undefined : { preset, rules },
      // Without its folder, so that the bytes do not depend on where the matrix lies.
      importance: matrix && { matrix, label: matrix.source.name },
      split: maxShardSize === undefined ? undefined : { maxBytes: maxShardSize },
      refine,
      strict,
      allowRequantize,
      allowNonFinite,
      dryRun,
      followsB9222,
    },
  );
}

export async function planToGguf(checkpoint: Checkpoint, target: Target, guidance: Guidance): Promise<Plan> {
  return planGgufDraft(await ggufDraftOf(checkpoint, target, guidance.signal), target, guidance);
}
