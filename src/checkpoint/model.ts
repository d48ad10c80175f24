import { metadataNumber, metadataString } from '../containers/gguf/values.js';
import { type Warning, WeightsmithError } from '../errors.js';
import { mapInBatches, readRange } from '../io/source.js';
import { architectureOfConfig, architectureOfGguf, declaredType, unknownArchitecture } from '../models/index.js';
import type { Architecture, TensorRule } from '../models/shared/architecture.js';
import { settleMtpLayers } from '../models/shared/mtp.js';
import { checkLayout, completeSettings, settingsFromMetadata } from '../models/shared/settings.js';
import type { Dropped } from '../tensor/draft.js';
import { valueCount } from '../tensor/encoding.js';
import type { Weight } from '../tensor/weight.js';
import { CONFIG_NAME, Config, textConfig } from '../text/config.js';
import { describeTensors } from '../text/phrases.js';
import { type Checkpoint, type Dialect, type GgufCheckpoint, type HfCheckpoint, locationOf } from './checkpoint.js';
import { type AmissListener, type Finder, type Match, matchRules, missingTensors } from './matching.js';
import { trainingFault } from './training-state.js';
import { findMappedWeight, settleTying, taskHead } from './tying.js';

/** A checkpoint whose every tensor has been accounted for by its architecture's table. */
export interface Model {
  readonly architecture: Architecture;
  readonly dialect: Dialect;
  /** With every setting filled in. */
  readonly config: Config;
  readonly matches: readonly Match[];
  readonly dropped: readonly Dropped[];
  readonly warnings: readonly Warning[];
}

function identify({ config, folder }: HfCheckpoint): { architecture: Architecture; config: Config } {
  if (config instanceof Error) throw config;
  if (!config) throw unknownArchitecture(`${folder.location} has no ${CONFIG_NAME}, so its architecture is unknown`);
  const architecture = architectureOfConfig(config);
  if (!architecture) {
    throw unknownArchitecture(`${config.location} has the unknown architecture "${declaredType(config) ?? ''}"`);
  }
  return { architecture, config: textConfig(config) };
}

const isRuledOut = ({ onlyWith }: TensorRule, config: Config): boolean =>
  onlyWith !== undefined && !config.get(onlyWith);

/** The table's rules, less the tensors that transformers leaves out for this config. */
function rulesOf(architecture: Architecture, config: Config): TensorRule[] {
  return architecture.tensors(config).filter((rule) => !isRuledOut(rule, config));
}

/** Without its head, a model for another task would pass for a language model. */
function refuseOtherTask(checkpoint: HfCheckpoint, architecture: Architecture, config: Config): void {
  const head = taskHead(architecture, config, checkpoint.weights);
  if (head.length === 0) return;
  const found = `${locationOf(checkpoint)} is a reward model or a classifier, whose head is in ${describeTensors(head)}`;
  const remedy = 'GGUF and MLX are written only for language models. It can still be cast or resharded as safetensors.';
  throw new WeightsmithError('unexpected-tensor', `${found}. ${remedy}`);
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
  const tying = settleTying(architecture, declared, checkpoint.weights);
  if (!tying.embedding) throw missingTensors(checkpoint, architecture, [architecture.embedding]);

  const mtp = settleMtpLayers(architecture, declared, checkpoint.weights.keys());
  const warnings = [...tying.warnings, ...mtp.warnings];
  const rows = tying.embedding.shape[0];
  if (declared.has('vocab_size') && declared.get('vocab_size') !== rows) {
    const found = `${CONFIG_NAME} has vocab_size ${JSON.stringify(declared.get('vocab_size'))}, but ${tying.embedding.name} has ${rows} rows`;
    warnings.push({ code: 'vocabulary-size', message: `${found}. The rows count.` });
  }
  const config = completeSettings(architecture, mtp.config.with({ vocab_size: rows }));
  warnings.push(...(checkSettings?.(architecture, config) ?? []));
  if (!onAmiss) {
    checkLayout(architecture, config);
    refuseOtherTask(checkpoint, architecture, config);
  }
  const find: Finder = (name) =>
    name === architecture.embedding ? tying.embedding : findMappedWeight(architecture, checkpoint.weights, name);
  const matched = matchRules(checkpoint, architecture, rulesOf(architecture, config), find, onAmiss);
  return { architecture, dialect: checkpoint.dialect, config, warnings, ...matched };
}

async function isZeros({ source, offset, bytes, extents }: Weight): Promise<boolean> {
  return extents === undefined && (await readRange(source, offset, bytes)).every((byte) => byte === 0);
}

/** Takes back the ruled-out biases that are all zeros. They change nothing, and llama.cpp's converter keeps them. */
export async function withZeroBiases({ weights }: HfCheckpoint, model: Model): Promise<Model> {
  const { architecture, config } = model;
  const rules = architecture.tensors(config);
  const ruledOut = rules.flatMap((rule) => {
    const bias = isRuledOut(rule, config) ? findMappedWeight(architecture, weights, rule.hf) : undefined;
    return bias && valueCount(bias.shape) === valueCount(rule.shape) ? [{ rule, bias }] : [];
  });
  const areZeros = await mapInBatches(ruledOut, ({ bias }) => isZeros(bias));
  const zeros = ruledOut.filter((_, index) => areZeros[index]);
  if (zeros.length === 0) return model;

  const places = new Map(rules.map(({ gguf }, index) => [gguf, index]));
  const placeOf = ({ rule }: Match): number => places.get(rule.gguf) ?? 0;
  const matches = [...model.matches, ...zeros.map(({ rule, bias }) => ({ rule, weights: [bias] }))];
  const kept = new Set(zeros.map(({ bias }) => bias.name));
  return {
    ...model,
    matches: matches.sort((a, b) => placeOf(a) - placeOf(b)),
    dropped: model.dropped.filter(({ name }) => !kept.has(name)),
  };
}

/** Undefined for an architecture that has no table. No tensor is looked at. */
export function architectureOfCheckpoint(checkpoint: Checkpoint): Architecture | undefined {
  if (checkpoint.dialect !== 'gguf') {
    return checkpoint.config instanceof Config ? architectureOfConfig(checkpoint.config) : undefined;
  }
  const name = metadataString(checkpoint.metadata, 'general.architecture');
  return architectureOfGguf(name, Boolean(metadataNumber(checkpoint.metadata, `${name}.expert_count`)));
}

/** Undefined for an architecture that has no table. */
export function ggufModel(checkpoint: GgufCheckpoint, onAmiss?: AmissListener): Model | undefined {
  const { metadata, weights } = checkpoint;
  const architecture = architectureOfCheckpoint(checkpoint);
  if (!architecture) return undefined;
  const embedding = weights.get('token_embd.weight');
  if (!embedding) throw missingTensors(checkpoint, architecture, ['token_embd.weight']);
  const declared = settingsFromMetadata(architecture, metadata, locationOf(checkpoint));
  const config = completeSettings(architecture, declared.with({ vocab_size: embedding.shape[0] }));
  return {
    architecture,
    dialect: 'gguf',
    config,
    warnings: [],
    ...matchRules(checkpoint, architecture, architecture.tensors(config), (name) => weights.get(name), onAmiss),
  };
}
