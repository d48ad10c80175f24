// Compares what two models compute, by their configs or metadata. A key counts unless it is known not to.

import { generates } from '../../checkpoint/tying.js';
import { quantizationSign } from '../../checkpoint/undecoded.js';
import { WeightsmithError } from '../../errors.js';
import { lacksHead, orFault } from '../../formats/shared/examine.js';
import {
  anyMatters,
  differencesOf,
  flatSettings,
  type SettingDifference,
  type Settings,
  sharedDifferences,
} from '../../formats/shared/examine-settings.js';
import { unknownSettingWarnings } from '../../models/shared/config-keys.js';
import { MTP_CONFIG_KEY } from '../../models/shared/mtp.js';
import type { WarningLog } from '../../run/job.js';
import { Config, isHarmlessKey, textConfig } from '../../text/config.js';
import { listSome } from '../../text/phrases.js';
import { inGgufForm, mayLackGgufKey } from './gguf-form.js';
import { type Compared, configOf, haveOneWriter, isThroughGguf } from './sides.js';
import { constantsOf } from './unpaired.js';

/** Compared with the weights, or with the stop tokens. */
const COMPARED_ELSEWHERE = /^(quantization(_config)?|(bos|eos|pad)_token_id)$/;
/** With a table, what these stand for is compared, and converters respell them. */
const RESPELLED = [
  'architectures',
  'auto_map',
  'max_window_layers',
  'model_type',
  'n_ctx',
  'sliding_window',
  'sliding_window_pattern',
  'text_config',
  'tie_word_embeddings',
  'vocab_size',
  MTP_CONFIG_KEY,
];
const BIAS_FLAGS = ['attention_bias', 'mlp_bias'];

const isPassedOver = (key: string): boolean => isHarmlessKey(key) || COMPARED_ELSEWHERE.test(key);

/** RoPE's keys are given as transformers 4 has them. */
function asWritten(config: Config, skips: (key: string) => boolean): Settings {
  const entries = [...flatSettings(config.values, '', skips)].map(([key, value]): [string, unknown] => [
    key
      .replace(/rope_(parameters|scaling)\.(rope_theta|partial_rotary_factor)$/, '$2')
      .replace(/rope_parameters\./, 'rope_scaling.')
      .replace(/rope_scaling\.rope_type$/, 'rope_scaling.type'),
    value,
  ]);
  return new Map(entries.filter(([key, value]) => !(key.endsWith('rope_scaling.type') && value === 'default')));
}

/** What a folder's config says that its table does not read: the keys that a conversion warns of. */
function unknownSettings({ model }: Compared): Settings {
  if (!model || model.dialect === 'gguf') return new Map();
  const { architecture, config } = model;
  const unknown = Object.entries(config.values).filter(
    ([key, value]) => unknownSettingWarnings(architecture, new Config({ [key]: value }, ''), '').length > 0,
  );
  return flatSettings(Object.fromEntries(unknown));
}

/** Switches that tell transformers which tensors to load. A GGUF has the tensors alone. */
function loadingSettings({ checkpoint, model }: Compared): Settings {
  if (!model || checkpoint.dialect === 'gguf') return new Map();
  const flags = BIAS_FLAGS.filter((key) => model.architecture.reads?.includes(key) && model.config.get(key) === true);
  const settings: Settings = new Map(flags.map((key) => [key, true]));
  return lacksHead(checkpoint, model) ? settings.set('tie_word_embeddings', false) : settings;
}

/** A GGUF's own are compared as weights, so here they only have to be there. */
function addConstants(settings: Settings, side: Compared, other: Compared): void {
  const stored = other.checkpoint.dialect === 'gguf' ? other.checkpoint.weights : undefined;
  for (const { name, values } of constantsOf(side)) if (!stored?.has(name)) settings.set(name, values);
}

function warnOfLoneKeys(differences: readonly SettingDifference[], reason: string, warnings: WarningLog): void {
  const keys = differences.filter(({ matters }) => !matters).map(({ key }) => key);
  if (keys.length === 0) return;
  const message = `Only one side sets ${listSome(keys, 20)}, which is not compared, since ${reason}.`;
  warnings.add([{ code: 'not-compared', message }]);
}

function beyondGgufForm(a: Compared, b: Compared, isAlike: boolean, warnings: WarningLog): SettingDifference[] {
  const unknown = differencesOf(unknownSettings(a), unknownSettings(b), () => isThroughGguf(a, b));
  warnOfLoneKeys(unknown, 'its effect is not known and a GGUF has no place for it', warnings);
  if (isThroughGguf(a, b) || !a.model || !b.model) return unknown;
  const found = [...unknown, ...differencesOf(loadingSettings(a), loadingSettings(b))];
  if (!isAlike || anyMatters(found)) return found;
  // Values that a GGUF does not tell apart, such as two kinds of GELU, and those of a vision encoder.
  function stated(side: Compared): Settings {
    const config = textConfig(configOf(side) as Config);
    const settings = asWritten(config, (key) => isPassedOver(key) || RESPELLED.includes(key));
    return settings.set('predicts tokens', generates(config));
  }
  return [...found, ...sharedDifferences(stated(a), stated(b))];
}

/** Another version of transformers spells out defaults, which only a table knows. */
function withoutTable(a: Compared, b: Compared, warnings: WarningLog): SettingDifference[] | null {
  const [writtenA, writtenB] = [a, b].map(configOf).map((config) => config && asWritten(config, isPassedOver));
  if (!writtenA || !writtenB) return null;
  const mayLack = (key: string): boolean => !haveOneWriter(a, b) && !key.includes('rope_scaling.');
  const differences = differencesOf(writtenA, writtenB, mayLack);
  warnOfLoneKeys(differences, 'two versions of transformers saved them and the default is not known', warnings);
  return differences;
}

/** Where a side is decoded by its settings, and all of those are known, its values show what they mean. */
function quantizationDifferences(a: Compared, b: Compared): SettingDifference[] {
  const [inA, inB] = [a, b].map((side) => {
    const { checkpoint } = side;
    const written = configOf(side);
    const sign = checkpoint.dialect === 'gguf' ? undefined : quantizationSign(checkpoint);
    const section = written?.get('quantization') ?? written?.get('quantization_config');
    const settings = flatSettings({ quantization_config: section, undecoded: sign }, '', (key) => key === 'meta');
    return {
      settings,
      sign,
      hasUnknownKey: checkpoint.warnings.some(({ code }) => code === 'unknown-quantization-key'),
    };
  });
  if (!inA || !inB) return [];
  const areBothQuantized = inA.settings.size > 0 && inB.settings.size > 0;
  const haveOneDialect = a.checkpoint.dialect === b.checkpoint.dialect;
  const isUnclear = (inA.hasUnknownKey || inB.hasUnknownKey) && areBothQuantized && haveOneDialect;
  return inA.sign || inB.sign || isUnclear ? differencesOf(inA.settings, inB.settings) : [];
}

/** Null if the two have no settings in a common form. */
export function compareSettings(a: Compared, b: Compared, warnings: WarningLog): SettingDifference[] | null {
  const [formA, formB] = [a, b].map((side) => orFault(() => inGgufForm(side, isThroughGguf(a, b))));
  if (formA instanceof Map && formB instanceof Map) {
    for (const [form, side, other] of [
      [formA, a, b],
      [formB, b, a],
    ] as const) {
      addConstants(form, side, other);
      if (other.checkpoint.dialect === 'gguf') for (const [key, value] of side.pooling) form.set(key, value);
    }
    const inForm = differencesOf(formA, formB, mayLackGgufKey);
    return [...inForm, ...beyondGgufForm(a, b, !anyMatters(inForm), warnings), ...quantizationDifferences(a, b)];
  }
  const written = withoutTable(a, b, warnings);
  if (written) return [...written, ...quantizationDifferences(a, b)];
  const fault = [formA, formB].find((form) => form instanceof WeightsmithError);
  if (fault) warnings.add([{ code: 'not-compared', message: `The settings are not compared. ${fault.message}` }]);
  return null;
}
