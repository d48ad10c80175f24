// A checkpoint as a model of a known family: its settings filled in, and its tensors matched to the tensor map.

import { metadataString } from '../containers/gguf/values.js';
import { unlessFault, type Warning, WeightsmithError } from '../errors.js';
import { mapInBatches, readRange } from '../io/source.js';
import { architectureOfConfig, architectureOfGguf, declaredType, unknownModelType } from '../models/index.js';
import { type Architecture, dropReason } from '../models/shared/architecture.js';
import { checkLayout } from '../models/shared/assumptions.js';
import { tensorMapOf } from '../models/shared/mlx.js';
import { isAppendedMtp } from '../models/shared/mtp.js';
import { optional, type Rule, ruleName } from '../models/shared/rules.js';
import { completeSettings, declaredSettings, settleMtpLayers } from '../models/shared/settings.js';
import type { LayerFacts } from '../quant/read.js';
import type { Dropped, TypedTensor } from '../tensor/draft.js';
import { valueCount } from '../tensor/encoding.js';
import type { Role } from '../tensor/roles.js';
import type { Weight } from '../tensor/weight.js';
import { CONFIG_NAME, Config, textConfig } from '../text/config.js';
import { describeTensors } from '../text/phrases.js';
import { type Checkpoint, type Dialect, type GgufCheckpoint, type HfCheckpoint, locationOf } from './checkpoint.js';
import {
  type Finder,
  isComplete,
  type Match,
  matchRules,
  missingTensors,
  passOver,
  refuseUnexpected,
  renamingAdvice,
} from './matching.js';
import { withMetadataWeights } from './metadata-weights.js';
import { trainingFault } from './training-state.js';
import { shapesIn } from './translate.js';
import { findMappedWeight, settleTying, taskHead } from './tying.js';

export interface Model {
  readonly architecture: Architecture;
  readonly dialect: Dialect;
  /** With every setting filled in. */
  readonly config: Config;
  readonly matches: readonly Match[];
  readonly dropped: readonly Dropped[];
  readonly warnings: readonly Warning[];
}

/** Hears of the tensors that are amiss, which are then no error. */
type AmissListener = (missing: readonly string[], unexpected: readonly string[]) => void;

export const GGUF_EMBEDDING = 'token_embd.weight';
export const GGUF_HEAD = 'output.weight';

/** Undefined for an architecture that has no tensor map. No tensor is read. */
export function architectureOfCheckpoint(checkpoint: Checkpoint): Architecture | undefined {
  if (checkpoint.dialect !== 'gguf') {
    return checkpoint.config instanceof Config ? architectureOfConfig(checkpoint.config) : undefined;
  }
  return architectureOfGguf(checkpoint.metadata, (name) => checkpoint.weights.has(name));
}

/** Whether it is quantized as its family's original weights are, so that there is no better source. */
export function isQuantizedOriginal(checkpoint: Checkpoint): boolean {
  const { config } = checkpoint;
  const method = architectureOfCheckpoint(checkpoint)?.publishedAs;
  if (method === undefined || !(config instanceof Config)) return false;
  return textConfig(config).section('quantization_config').get('quant_method') === method;
}

/** The stored weight of a role that a model has once. */
export function weightWithRole({ matches }: Model, role: 'embedding' | 'head'): Weight | undefined {
  return matches.find(({ rule }) => rule.role === role)?.weights[0];
}

/** For a runtime that cannot tie the head. A model without one gets the embedding a second time. */
export function withOwnHead(model: Model): Model {
  const embedding = weightWithRole(model, 'embedding');
  if (!embedding || weightWithRole(model, 'head')) return model;
  const heads = tensorMapOf(model.architecture, model.config).filter(({ role }) => role === 'head');
  const copies = heads.map((rule) => ({ rule, form: rule[model.dialect].written, weights: [embedding] }));
  return { ...model, matches: [...model.matches, ...copies] };
}

/** Matches the rules, and parts the tensors that none takes into those that the family is known to have, and the rest. */
function matchFamily(
  checkpoint: Checkpoint,
  { architecture, config }: Pick<Model, 'architecture' | 'config'>,
  rules: readonly Rule[],
  find: Finder,
) {
  const { matches, missing, unclaimed } = matchRules(checkpoint, rules, find);
  const known: Dropped[] = [];
  const extras: string[] = [];
  for (const name of unclaimed) {
    const isDroppedMtp = architecture.mtp?.appended === 'dropped' && isAppendedMtp(architecture, config, name);
    const reason = isDroppedMtp
      ? 'multi-token prediction, which llama.cpp and mlx-lm run this model without'
      : dropReason(architecture, name);
    if (reason) known.push({ name, reason });
    else extras.push(name);
  }
  return { matches, missing, known, extras };
}

// Models with a config.json.

function identify({ config, folder }: HfCheckpoint): { architecture: Architecture; config: Config } {
  if (config instanceof Error) throw config;
  if (!config) {
    const found = `${folder.location} has no ${CONFIG_NAME}, so its architecture is unknown.`;
    throw new WeightsmithError('unknown-architecture', `${found} Copy in the model's own, which GGUF and MLX need.`);
  }
  const architecture = architectureOfConfig(config);
  if (architecture) return { architecture, config: textConfig(config) };
  throw unknownModelType(config.location, declaredType(config));
}

const isRuledOut = ({ onlyWith }: Rule, config: Config): boolean => onlyWith !== undefined && !config.get(onlyWith);

/** `embedding` may be stored under the head's name. */
function hfFinder({ weights }: HfCheckpoint, architecture: Architecture, embedding: Weight | undefined): Finder {
  return (name) => (name === architecture.text.embedding ? embedding : findMappedWeight(architecture, weights, name));
}

/** Without its head, a model for another task would pass for a language model, or for a plain encoder. */
function refuseOtherTask(
  checkpoint: HfCheckpoint,
  architecture: Architecture,
  config: Config,
  extras: readonly string[],
): void {
  const head = taskHead(architecture, config, checkpoint.weights).filter(({ name }) => extras.includes(name));
  if (head.length === 0) return;
  if (!architecture.text.head) {
    const [className = 'a model of no stated class'] = [config.get('architectures') ?? []].flat();
    const lost = `${locationOf(checkpoint)} is ${className}, whose head llama.cpp cannot run: ${describeTensors(head)}`;
    const instead =
      'For the encoder alone, drop the head with --map. As safetensors, it can still be cast or resharded.';
    throw new WeightsmithError('unexpected-tensor', `${lost}. ${instead}`);
  }
  const found = `${locationOf(checkpoint)} is a reward model or a classifier, whose head is in ${describeTensors(head)}`;
  const remedy = 'GGUF and MLX are written only for language models. It can still be cast or resharded as safetensors.';
  throw new WeightsmithError('unexpected-tensor', `${found}. ${remedy}`);
}

/** A multimodal config may tie the head in one section and not in the other. What is stored then goes against neither. */
function isTyingDisputed({ config }: HfCheckpoint, text: Config): boolean {
  const key = 'tie_word_embeddings';
  return config instanceof Config && config.has(key) && config.get(key) !== text.get(key);
}

/** `checkSettings` runs before the tensors are matched, since an odd setting explains odd tensors best. */
export function hfModel(
  checkpoint: HfCheckpoint,
  checkSettings?: (architecture: Architecture, config: Config) => readonly Warning[],
  onAmiss?: AmissListener,
): Model {
  const fault = trainingFault(checkpoint);
  if (fault) throw fault;
  const { architecture, config: declared } = identify(checkpoint);
  const lacking = (names: readonly string[]): WeightsmithError =>
    missingTensors(checkpoint, architecture, names, renamingAdvice(checkpoint, names[0] ?? ''));

  const { embedding, ...tying } = settleTying(architecture, declared, checkpoint.weights);
  if (!embedding) throw lacking([architecture.text.embedding]);
  const mtp = settleMtpLayers(architecture, declared, checkpoint.weights.keys());
  const warnings = [...(isTyingDisputed(checkpoint, declared) ? [] : tying.warnings), ...mtp.warnings];
  const rows = embedding.shape[0];
  if (declared.has('vocab_size') && declared.get('vocab_size') !== rows) {
    const found = `${CONFIG_NAME} has vocab_size ${JSON.stringify(declared.get('vocab_size'))}, but ${embedding.name} has ${rows} rows`;
    warnings.push({ code: 'vocabulary-size', message: `${found}. The rows count.` });
  }
  const config = completeSettings(architecture, mtp.config.with({ vocab_size: rows }));
  warnings.push(...(checkSettings?.(architecture, config) ?? []));
  if (!onAmiss) checkLayout(architecture, config);

  const rules = tensorMapOf(architecture, config).filter((rule) => !isRuledOut(rule, config));
  const find = hfFinder(checkpoint, architecture, embedding);
  const { matches, missing, known, extras } = matchFamily(checkpoint, { architecture, config }, rules, find);
  if (onAmiss) onAmiss(missing, extras);
  else {
    refuseOtherTask(checkpoint, architecture, config, extras);
    if (missing.length > 0) throw lacking(missing);
  }
  const dropped = onAmiss ? [] : [...known, ...passOver(checkpoint, architecture, extras, matches)];
  return { architecture, dialect: checkpoint.dialect, config, matches, dropped, warnings };
}

async function isZeros({ source, offset, bytes, extents }: Weight): Promise<boolean> {
  return extents === undefined && (await readRange(source, offset, bytes)).every((byte) => byte === 0);
}

/** Takes back the ruled-out biases that are all zeros. They change nothing, and llama.cpp's converter keeps them. */
export async function withZeroBiases({ weights }: HfCheckpoint, model: Model): Promise<Model> {
  const { architecture, config } = model;
  const rules = tensorMapOf(architecture, config);
  const ruledOut = rules.flatMap((rule) => {
    const bias = isRuledOut(rule, config) ? findMappedWeight(architecture, weights, ruleName(rule)) : undefined;
    return bias && valueCount(bias.shape) === valueCount(rule.shapes[0] ?? []) ? [{ rule, bias }] : [];
  });
  const areZeros = await mapInBatches(ruledOut, ({ bias }) => isZeros(bias));
  const zeros = ruledOut.filter((_, index) => areZeros[index]);
  if (zeros.length === 0) return model;

  const places = new Map(rules.map((rule, index) => [ruleName(rule), index]));
  const placeOf = ({ rule }: Match): number => places.get(ruleName(rule)) ?? 0;
  const matches = zeros.map(({ rule, bias }): Match => ({ rule, form: rule.hf.written, weights: [bias] }));
  const kept = new Set(zeros.map(({ bias }) => bias.name));
  return {
    ...model,
    matches: [...model.matches, ...matches].sort((a, b) => placeOf(a) - placeOf(b)),
    dropped: model.dropped.filter(({ name }) => !kept.has(name)),
  };
}

// Models in a GGUF.

/** Undefined for an architecture that has no tensor map. */
export function ggufModel(checkpoint: GgufCheckpoint, onAmiss?: AmissListener): Model | undefined {
  const { metadata, weights } = checkpoint;
  const architecture = architectureOfCheckpoint(checkpoint);
  if (!architecture) return undefined;
  const embedding = weights.get(GGUF_EMBEDDING);
  const isAdapter = metadataString(metadata, 'general.type') === 'adapter';
  const remedy = isAdapter ? 'It is an adapter, which llama.cpp applies to a whole model with --lora.' : undefined;
  if (!embedding) throw missingTensors(checkpoint, architecture, [GGUF_EMBEDDING], remedy);
  const declared = declaredSettings(architecture, metadata, locationOf(checkpoint), (name) => weights.get(name)?.shape);
  // llama.cpp's converter counts appended MTP layers that a fine-tune has lost, and llama.cpp runs such a file.
  const settled = architecture.mtp?.appended
    ? settleMtpLayers(architecture, declared, weights.keys()).config
    : declared;
  const config = completeSettings(architecture, settled.with({ vocab_size: embedding.shape[0] }));

  const rules = tensorMapOf(architecture, config);
  const whole = withMetadataWeights(checkpoint, rules);
  const { matches, missing, known, extras } = matchFamily(whole, { architecture, config }, rules, (name) =>
    whole.weights.get(name),
  );
  const cause = rules.find(({ gguf }) => missing.length > 0 && gguf.written.names[0] === missing[0])?.ifNotInGguf;
  if (onAmiss) onAmiss(missing, extras);
  else if (missing.length > 0) throw missingTensors(checkpoint, architecture, missing, cause);
  // llama.cpp refuses a file with a tensor too many.
  else refuseUnexpected(checkpoint, architecture, extras, 'Check that its metadata belongs to these weights.');
  return { architecture, dialect: checkpoint.dialect, config, matches, dropped: onAmiss ? [] : known, warnings: [] };
}

// Models that need not be whole, where only the settings can be at fault.

function partialModel(checkpoint: Checkpoint, architecture: Architecture, declared: Config, find: Finder): Model {
  const embedding = find(architecture.text.embedding);
  const rows = embedding?.shape[0] ?? declared.get('vocab_size') ?? 1;
  const config = completeSettings(architecture, declared.with({ vocab_size: rows }));
  const { matches } = matchRules(checkpoint, tensorMapOf(architecture, config).map(optional), find);
  const { dialect } = checkpoint;
  return { architecture, dialect, config, matches: matches.filter(isComplete), dropped: [], warnings: [] };
}

/** With those rules whose weights are all stored. Undefined for an architecture that has no tensor map. */
export function partialHfModel(checkpoint: HfCheckpoint): Model | undefined {
  const { config, weights } = checkpoint;
  if (config instanceof Error) throw config;
  const architecture = config && architectureOfConfig(config);
  if (!config || !architecture) return undefined;
  const declared = settleMtpLayers(architecture, textConfig(config), weights.keys()).config;
  const { embedding } = settleTying(architecture, declared, weights);
  return partialModel(checkpoint, architecture, declared, hfFinder(checkpoint, architecture, embedding));
}

export function partialGgufModel(checkpoint: GgufCheckpoint): Model | undefined {
  const { metadata, weights } = checkpoint;
  const architecture = architectureOfCheckpoint(checkpoint);
  if (!architecture) return undefined;
  const declared = declaredSettings(architecture, metadata, locationOf(checkpoint), (name) => weights.get(name)?.shape);
  const config = completeSettings(architecture, declared.with({ vocab_size: 1 }));
  const whole = withMetadataWeights(checkpoint, tensorMapOf(architecture, config));
  const find: Finder = (name) => whole.weights.get(name === architecture.text.embedding ? GGUF_EMBEDDING : name);
  return partialModel(whole, architecture, declared, find);
}

/** Gives tensors that keep their stored names the roles that the tensor map has for them, as far as it fits. */
export function withDeclaredRoles(checkpoint: HfCheckpoint, tensors: readonly TypedTensor[]): readonly TypedTensor[] {
  const roles = new Map<string, Role>();
  // Within a dialect, a model converts whatever its config says.
  for (const { rule, form, weights } of unlessFault(() => partialHfModel(checkpoint))?.matches ?? []) {
    for (const [place, { name }] of weights.entries()) roles.set(name, form.roles?.[place] ?? rule.role);
  }
  return roles.size === 0 ? tensors : tensors.map((tensor) => ({ ...tensor, role: roles.get(tensor.name) }));
}

function inputWidths(outer: Config): Map<string, number | undefined> {
  const widths = new Map<string, number | undefined>();
  const architecture = architectureOfConfig(outer);
  if (!architecture) return widths;
  const config = completeSettings(architecture, textConfig(outer).with({ vocab_size: 1 }));
  for (const rule of tensorMapOf(architecture, config)) {
    const shapes = shapesIn(rule, rule.mlx.written);
    for (const [place, name] of rule.mlx.written.names.entries()) widths.set(name, shapes[place]?.at(-1));
  }
  return widths;
}

/** What the readers of quantized weights need to know of the layers. A fault in the config is for a later step. */
export function layerFactsOf(config: Config): LayerFacts {
  return {
    conv1d: () => architectureOfConfig(textConfig(config))?.text.inputsFirst,
    inputWidths: () => unlessFault(() => inputWidths(config)) ?? new Map(),
  };
}
