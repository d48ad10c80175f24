// Compares how two models generate: sampling defaults, and between folders the stop tokens and lengths too.

import { jsonValue } from '../../containers/gguf/values.js';
import { GENERATION_CONFIG_NAME, SUPPRESS_KEY } from '../../formats/gguf/generation.js';
import type { GgufForm } from '../../formats/shared/examine.js';
import {
  differencesOf,
  type FlatSettings,
  flatSettings,
  isSame,
  readSideJson,
  type SettingDifference,
} from '../../formats/shared/examine-settings.js';
import { textConfig } from '../../text/config.js';
import type { JsonObject } from '../../text/json.js';
import { tokenIdsOf } from '../../tokenizers/special-tokens.js';
import { areBothGguf, type Compared, configOf, haveOneWriter, isThroughGguf } from './sides.js';

const SAMPLING = 'general.sampling.';
/** What transformers takes for a sampler that is not set. llama.cpp has other defaults. */
const SAMPLER_DEFAULTS: JsonObject = { temp: 1, top_k: 50, top_p: 1, min_p: 0, penalty_repeat: 1 };
/** These count in transformers, and are the caller's to choose in llama.cpp. Each has its default. */
const SEARCH_DEFAULTS: JsonObject = {
  decoder_start_token_id: undefined,
  diversity_penalty: 0,
  do_sample: false,
  early_stopping: false,
  length_penalty: 1,
  max_length: 20,
  max_new_tokens: undefined,
  max_time: undefined,
  num_beam_groups: 1,
  num_return_sequences: 1,
};

function samplersIn({ metadata, unstated }: GgufForm): FlatSettings {
  const entries = [...metadata].filter(([key]) => key.startsWith(SAMPLING) || key === SUPPRESS_KEY);
  const settings: FlatSettings = new Map(entries.map(([key, value]) => [key, jsonValue(value)]));
  // Any number below one turns it off.
  if (Number(settings.get(`${SAMPLING}top_k`)) < 0) settings.set(`${SAMPLING}top_k`, 0);
  return new Map([...settings, ...unstated]);
}

function samplingDifferences(a: Compared, b: Compared): SettingDifference[] {
  const [inA, inB] = [samplersIn(a.sampling), samplersIn(b.sampling)];

  // A folder says that it is greedy by having no sampler at all.
  const isGreedy = [inA, inB].some((settings) => Number(settings.get(`${SAMPLING}temp`)) <= 0);
  return differencesOf(inA, inB, (key, value) => {
    const name = key.slice(SAMPLING.length);
    const isIdle = isGreedy && isThroughGguf(a, b) && /^(temp|top_[kp]|min_p)$/.test(name);
    return !areBothGguf(a, b) && (isIdle || isSame(SAMPLER_DEFAULTS[name], value));
  });
}

function stopsIn(value: unknown): number[] | undefined {
  const ids = [...new Set(tokenIdsOf(value))].sort((x, y) => x - y);
  return ids.length > 0 ? ids : undefined;
}

/** Transformers follows generation_config.json, and other runtimes config.json, so both count. */
async function folderSettings(side: Compared): Promise<{ inConfig: FlatSettings; inForce: FlatSettings }> {
  const written = configOf(side);
  // A multimodal model's own ids overrule its language part's.
  const config = {
    ...(written && textConfig(written).values),
    ...Object.fromEntries(flatSettings(written?.values ?? {})),
  };
  const own = (await readSideJson(side.checkpoint.folder, GENERATION_CONFIG_NAME)) ?? config;
  const search = Object.keys(SEARCH_DEFAULTS).filter((key) => own[key] !== SEARCH_DEFAULTS[key]);
  const inForce = {
    eos_token_id: stopsIn(own.eos_token_id ?? config.eos_token_id),
    bos_token_id: own.bos_token_id,
    ...Object.fromEntries(search.map((key) => [key, own[key]])),
  };
  return {
    inConfig: flatSettings({ eos_token_id: stopsIn(config.eos_token_id), bos_token_id: config.bos_token_id }),
    inForce: flatSettings(inForce, 'generation.'),
  };
}

/** Through a GGUF, stop tokens are compared with the tokenizer. */
export async function compareGeneration(a: Compared, b: Compared): Promise<SettingDifference[]> {
  const sampling = samplingDifferences(a, b);
  if (isThroughGguf(a, b)) return sampling;
  const [inA, inB] = [await folderSettings(a), await folderSettings(b)];
  // Transformers fills in its class's token ids as it saves.
  const mayLack = (key: string): boolean =>
    key.endsWith('bos_token_id') || (key.endsWith('eos_token_id') && !haveOneWriter(a, b));
  const inConfig = differencesOf(inA.inConfig, inB.inConfig, mayLack);
  const isRepeated = ({ key }: SettingDifference): boolean =>
    inConfig.some((each) => each.matters && key === `generation.${each.key}`);
  return [
    ...inConfig,
    ...differencesOf(inA.inForce, inB.inForce, mayLack).filter((each) => !isRepeated(each)),
    ...sampling,
  ];
}
