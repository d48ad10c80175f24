// Compares what two models compute, by their configs or metadata. A key counts unless it is known not to.

import { generates } from '../../checkpoint/tying.js';
import { quantizationSign } from '../../checkpoint/undecoded.js';
import { WeightsmithError } from '../../errors.js';
import { orFault } from '../../formats/shared/examine.js';
import {
  anyMatters,
  differencesOf,
  type FlatSettings,
  flatSettings,
  type SettingDifference,
  sharedDifferences,
} from '../../formats/shared/examine-settings.js';
import { MTP_CONFIG_KEY } from '../../models/shared/mtp.js';
import type { WarningLog } from '../../run/job.js';
import { type Config, isHarmlessKey, textConfig } from '../../text/config.js';
import { listSome } from '../../text/phrases.js';
import { flatForm, mayLackGgufKey } from './gguf-form.js';
import { type Compared, configOf, haveOneWriter, isGguf, isThroughGguf } from './sides.js';

/** Compared with the weights, or with the stop tokens. */
const COMPARED_ELSEWHERE = /^(quantization(_config)?|(bos|eos|pad)_token_id)$/;
/** With a tensor map, what these stand for is compared, and converters respell them. */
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

const isPassedOver = (key: string): boolean => isHarmlessKey(key) || COMPARED_ELSEWHERE.test(key);

/** RoPE's keys are given as transformers 4 has them. */
function asWritten(config: Config, skips: (key: string) => boolean): FlatSettings {
  const entries = [...flatSettings(config.values, '', skips)].map(([key, value]): [string, unknown] => [
    key
      .replace(/rope_(parameters|scaling)\.(rope_theta|partial_rotary_factor)$/, '$2')
      .replace(/rope_parameters\./, 'rope_scaling.')
      .replace(/rope_scaling\.rope_type$/, 'rope_scaling.type'),
    value,
  ]);
  return new Map(entries.filter(([key, value]) => !(key.endsWith('rope_scaling.type') && value === 'default')));
}

/** Adds what a side would store if it were a GGUF, unless another step compares that. */
function addImplied(form: FlatSettings, side: Compared, other: Compared): void {
  // A GGUF's own constants are compared as weights, and between folders the side files tell the pooling.
  const stored = isGguf(other) ? other.checkpoint.weights : undefined;
  for (const { name, values } of side.constants()) if (!stored?.has(name)) form.set(name, values);
  if (stored) for (const [key, value] of side.sideFiles?.pooling ?? []) form.set(key, value);
}

function warnOfLoneKeys(differences: readonly SettingDifference[], reason: string, warnings: WarningLog): void {
  const keys = differences.filter(({ matters }) => !matters).map(({ key }) => key);
  if (keys.length === 0) return;
  const message = `Only one side sets ${listSome(keys, 20)}, which is not compared, since ${reason}.`;
  warnings.add([{ code: 'not-compared', message }]);
}

function beyondGgufForm(a: Compared, b: Compared, isAlike: boolean, warnings: WarningLog): SettingDifference[] {
  const unknown = differencesOf(a.unknownSettings(), b.unknownSettings(), () => isThroughGguf(a, b));
  warnOfLoneKeys(unknown, 'its effect is not known and a GGUF has no place for it', warnings);
  if (isThroughGguf(a, b) || !a.model || !b.model) return unknown;
  const found = [...unknown, ...differencesOf(a.loadingSettings(), b.loadingSettings())];
  if (!isAlike || anyMatters(found)) return found;
  // Values that a GGUF does not tell apart, such as two kinds of GELU, and those of a vision encoder.
  function stated(side: Compared): FlatSettings {
    const config = textConfig(configOf(side) as Config);
    const settings = asWritten(config, (key) => isPassedOver(key) || RESPELLED.includes(key));
    return settings.set('predicts tokens', generates(config));
  }
  return [...found, ...sharedDifferences(stated(a), stated(b))];
}

/** Another version of transformers spells out defaults, which only a tensor map knows. */
function withoutTensorMap(a: Compared, b: Compared, warnings: WarningLog): SettingDifference[] | null {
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
    const sign = quantizationSign(checkpoint);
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
  const [formA, formB] = [a, b].map((side) =>
    orFault(() => {
      const form = side.settings(isThroughGguf(a, b));
      return form && flatForm(form);
    }),
  );
  if (formA instanceof Map && formB instanceof Map) {
    addImplied(formA, a, b);
    addImplied(formB, b, a);
    const inForm = differencesOf(formA, formB, mayLackGgufKey);
    return [...inForm, ...beyondGgufForm(a, b, !anyMatters(inForm), warnings), ...quantizationDifferences(a, b)];
  }
  const written = withoutTensorMap(a, b, warnings);
  if (written) return [...written, ...quantizationDifferences(a, b)];
  const fault = [formA, formB].find((form) => form instanceof WeightsmithError);
  if (fault) warnings.add([{ code: 'not-compared', message: `The settings are not compared. ${fault.message}` }]);
  return null;
}
