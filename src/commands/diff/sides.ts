// Matches a checkpoint to its architecture's table as far as it goes. To a comparison, what is amiss is a finding.
import { type Checkpoint, type GgufCheckpoint, type HfCheckpoint, locationOf } from '../../checkpoint/checkpoint.js';
import { type Finder, matchRules } from '../../checkpoint/matching.js';
import type { Model } from '../../checkpoint/model.js';
import { findMappedWeight, settleTying } from '../../checkpoint/tying.js';
import { metadataNumber, metadataString } from '../../containers/gguf/values.js';
import { WeightsmithError } from '../../errors.js';
import { readGeneration } from '../../formats/gguf/generation.js';
import { readPooling } from '../../formats/gguf/pooling.js';
import { orFault } from '../../formats/shared/examine.js';
import { readSideJson, type Settings } from '../../formats/shared/examine-settings.js';
import { FOLDER_RECEIPT } from '../../io/output/destination.js';
import type { Folder } from '../../io/source.js';
import { architectureOfConfig, architectureOfGguf } from '../../models/index.js';
import type { Architecture } from '../../models/shared/architecture.js';
import { settleMtpLayers } from '../../models/shared/mtp.js';
import { completeSettings, settingsFromMetadata } from '../../models/shared/settings.js';
import type { WarningLog } from '../../run/job.js';
import { Config, textConfig } from '../../text/config.js';
import { isJsonObject } from '../../text/json.js';

/** One of the two checkpoints. */
export interface Compared {
  readonly checkpoint: Checkpoint;
  /** Absent without a table. Its matches may be fewer than its rules. */
  readonly model: Model | undefined;
  /** Whether it is a GGUF, or a folder that was made from one and so has only what a GGUF can say. */
  readonly isOfGguf: boolean;
  /** What a folder would give its GGUF, from other files than config.json. */
  readonly generation?: Awaited<ReturnType<typeof readGeneration>>;
  readonly pooling: Settings;
}

export function configOf({ checkpoint }: Pick<Compared, 'checkpoint'>): Config | undefined {
  return checkpoint.dialect !== 'gguf' && checkpoint.config instanceof Config ? checkpoint.config : undefined;
}

/** Whether a GGUF is or lies between the two, which respells some settings and has no place for others. */
export function isThroughGguf(a: Compared, b: Compared): boolean {
  return a.isOfGguf !== b.isOfGguf || [a, b].some(({ checkpoint }) => checkpoint.dialect === 'gguf');
}

/** Whether one version of transformers saved both, so that a key which only one has is no default spelled out. */
export function haveOneWriter(a: Compared, b: Compared): boolean {
  return configOf(a)?.get('transformers_version') === configOf(b)?.get('transformers_version');
}

interface Identified {
  readonly architecture: Architecture;
  readonly declared: Config;
  readonly find: Finder;
  readonly rows: number | undefined;
}

function identifyHf({ config, weights }: HfCheckpoint): Identified | undefined {
  if (config instanceof Error) throw config;
  const architecture = config && architectureOfConfig(config);
  if (!config || !architecture) return undefined;
  const declared = settleMtpLayers(architecture, textConfig(config), weights.keys()).config;
  const { embedding } = settleTying(architecture, declared, weights);
  const find: Finder = (name) =>
    name === architecture.embedding ? embedding : findMappedWeight(architecture, weights, name);
  return { architecture, declared, find, rows: embedding?.shape[0] };
}

function identifyGguf(checkpoint: GgufCheckpoint): Identified | undefined {
  const { metadata, weights } = checkpoint;
  const name = metadataString(metadata, 'general.architecture');
  const architecture = architectureOfGguf(name, Boolean(metadataNumber(metadata, `${name}.expert_count`)));
  if (!architecture) return undefined;
  const declared = settingsFromMetadata(architecture, metadata, locationOf(checkpoint));
  return {
    architecture,
    declared,
    find: (each) => weights.get(each),
    rows: weights.get('token_embd.weight')?.shape[0],
  };
}

function partialModel(checkpoint: Checkpoint): Model | undefined {
  const identified = checkpoint.dialect === 'gguf' ? identifyGguf(checkpoint) : identifyHf(checkpoint);
  if (!identified) return undefined;
  const { architecture, declared, find, rows } = identified;
  const config = completeSettings(architecture, declared.with({ vocab_size: rows ?? declared.get('vocab_size') ?? 1 }));
  const rules = architecture.tensors(config).map((rule) => ({ ...rule, optional: true }));
  const dropsAnything = { ...architecture, drops: [{ pattern: /(?:)/, reason: '' }] };
  const { matches } = matchRules(checkpoint, dropsAnything, rules, find);
  const whole = matches.filter(({ rule, weights, fused }) => fused || weights.length === (rule.experts?.count ?? 1));
  return { architecture, dialect: checkpoint.dialect, config, matches: whole, dropped: [], warnings: [] };
}

function modelOf(checkpoint: Checkpoint, warnings: WarningLog): Model | undefined {
  const model = orFault(() => partialModel(checkpoint));
  if (!(model instanceof WeightsmithError)) return model;
  warnings.add([
    { code: 'compared-by-name', message: `${model.message} Meanwhile, tensors are paired by name alone.` },
  ]);
  return undefined;
}

async function wasMadeFromGguf(folder: Folder): Promise<boolean> {
  const source = (await readSideJson(folder, FOLDER_RECEIPT))?.source;
  const files = isJsonObject(source) && Array.isArray(source.files) ? source.files : [];
  return files.some((file) => isJsonObject(file) && /\.gguf$/i.test(String(file.name)));
}

export async function openSide(checkpoint: Checkpoint, warnings: WarningLog): Promise<Compared> {
  const model = modelOf(checkpoint, warnings);
  if (checkpoint.dialect === 'gguf') return { checkpoint, model, isOfGguf: true, pooling: new Map() };
  const config = configOf({ checkpoint });
  if (!config) return { checkpoint, model, isOfGguf: false, pooling: new Map() };
  const { folder } = checkpoint;
  const [isOfGguf, generation, { metadata }] = await Promise.all([
    wasMadeFromGguf(folder),
    readGeneration(folder, config.values),
    readPooling(folder),
  ]);
  return { checkpoint, model, isOfGguf, generation, pooling: new Map(metadata.map(([key, , value]) => [key, value])) };
}
