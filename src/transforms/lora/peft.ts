// Reads what PEFT saves, with the arithmetic of its merge_and_unload.

import { withoutWrappers } from '../../checkpoint/training-state.js';
import { WeightsmithError } from '../../errors.js';
import { groupBy } from '../../group-by.js';
import { encodingOf } from '../../tensor/encoding.js';
import { applySteps } from '../../tensor/rearrange.js';
import { viewOf } from '../../tensor/view.js';
import type { Weight } from '../../tensor/weight.js';
import type { Config } from '../../text/config.js';
import { parseDocument, sectionOf } from '../../text/json-document.js';
import { formatShape } from '../../text/phrases.js';
import {
  type Adapter,
  badTensor,
  checkFactor,
  type FusedUpdate,
  partnerOf,
  type Saved,
  type Scaling,
  type Update,
  unmergedKind,
} from './adapter.js';
import { TOKEN_ROWS, tokenRowsOf } from './tokens.js';

/** The methods and variants whose effect is not a weight plus a scaled product, by the names that people know. */
const METHODS: ReadonlyMap<string, string> = new Map([
  ['ADALORA', 'AdaLoRA'],
  ['LOHA', 'LoHa'],
  ['LOKR', 'LoKr'],
  ['P_TUNING', 'P-tuning'],
  ['PREFIX_TUNING', 'prefix tuning'],
  ['PROMPT_TUNING', 'prompt tuning'],
]);

const VARIANTS: ReadonlyMap<string, string> = new Map([
  ['use_qalora', 'QA-LoRA'],
  ['use_bdlora', 'BD-LoRA'],
  ['alora_invocation_tokens', 'aLoRA'],
  ['invocation_string', 'aLoRA'],
  ['arrow_config', 'Arrow routing'],
  ['layer_replication', 'layer replication'],
]);

/** PEFT switches each new variant on by a key of this form. */
const SWITCH = /^use_|_config$/;
/** These are followed, or bear only on training or on the first values, which are checked apart. */
const HARMLESS_SWITCH = /^(use_rslora|use_dora|(astra|corda|eva|loftq|lora_ga|megatron|runtime|velora)_config)$/;
/** The others, such as PiSSA, OLoRA and LoftQ, change the base weights too. */
const PLAIN_STARTS = ['gaussian', 'eva', 'orthogonal', 'mica', 'nora'];

function isSet(value: unknown): boolean {
  return typeof value === 'object' && value !== null ? Object.keys(value).length > 0 : Boolean(value);
}

/** The name that people know. */
export function peftKind(config: Config): string {
  const method = config.text('peft_type').toUpperCase();
  if (method !== 'LORA') return METHODS.get(method) ?? method;
  const kinds = [['use_dora', 'DoRA'], ...VARIANTS, ['use_rslora', 'rsLoRA']] as const;
  return kinds.find(([key]) => isSet(config.get(key)))?.[1] ?? 'LoRA';
}

export function refuseOtherPeftKinds(config: Config): void {
  const { location, values } = config;
  const method = config.text('peft_type').toUpperCase();
  if (method !== 'LORA') throw unmergedKind(location, METHODS.get(method) ?? 'that method', `peft_type "${method}"`);
  for (const [key, value] of Object.entries(values)) {
    const isUnknown = SWITCH.test(key) && !HARMLESS_SWITCH.test(key);
    if (isSet(value) && (VARIANTS.has(key) || isUnknown)) {
      throw unmergedKind(location, VARIANTS.get(key) ?? 'that variant of LoRA', `${key} set`);
    }
  }
  const start = config.get('init_lora_weights');
  if (typeof start === 'string' && !PLAIN_STARTS.includes(start.toLowerCase())) {
    throw unmergedKind(location, 'an adapter that was trained on a residual base', `init_lora_weights "${start}"`);
  }
}

interface Key {
  readonly text: string;
  readonly order: number;
}

/** Nearly every key is one, and some adapters have one for each module. Its dots stand for any character. */
const PLAIN = /^[\w.]+$/;
const MAX_EXPRESSIONS = 1000;

function spells({ text }: Key, ending: string): boolean {
  for (let index = 0; index < text.length; index++) {
    if (text[index] !== ending[index] && text[index] !== '.') return false;
  }
  return true;
}

async function compile(keys: readonly Key[], location: string): Promise<(Key & { test(name: string): boolean })[]> {
  if (keys.length === 0) return [];
  if (keys.length > MAX_EXPRESSIONS) {
    const message = `${location} has ${keys.length} regular expressions; the limit is ${MAX_EXPRESSIONS}.`;
    throw new WeightsmithError('limit-exceeded', message);
  }
  const { RE2JS } = await import('re2js');
  return keys.map((key) => {
    try {
      const expression = RE2JS.compile(`^(.*\\.)?(${key.text})$`);
      return { ...key, test: (name) => expression.test(name) };
    } catch {
      const remedy = 'Write a regular expression without lookaround or backreferences.';
      throw new WeightsmithError('bad-adapter', `${location}: the pattern ${key.text} is not valid. ${remedy}`);
    }
  });
}

/**
 * For rank_pattern and alpha_pattern: finds the first key that matches the end of a module's name, from a dot on, in
 * time linear in the name. `written` has the section's keys in the file's order.
 */
async function keyFinder(section: Config, written: readonly string[]): Promise<(module: string) => string | undefined> {
  const keys = written.map((text, order) => ({ text, order }));
  const plainKeys = keys.filter(({ text }) => PLAIN.test(text));
  const otherKeys = keys.filter(({ text }) => !PLAIN.test(text));
  const plainByLength = groupBy(plainKeys, ({ text }) => String(text.length));
  const expressions = await compile(otherKeys, section.location);
  return (module) => {
    const starts = [0, ...[...module.matchAll(/\./g)].map(({ index }) => index + 1)];
    const plain = starts.flatMap((start) => {
      const ending = module.slice(start);
      return plainByLength.get(String(ending.length))?.find((key) => spells(key, ending)) ?? [];
    });
    const expression = expressions.find(({ test }) => test(module));
    return [...plain, ...(expression ? [expression] : [])].sort((a, b) => a.order - b.order)[0]?.text;
  };
}

type Tensors = ReadonlyMap<string, Weight>;
type Scalings = (module: string) => Scaling;

/** A state dictionary that was saved as it is keeps the adapter's name, which is usually `default`. */
const FACTOR = /^(?<module>.+)\.lora_(?<embedding>embedding_)?(?<side>[AB])(?<tail>(\.default)?(\.weight|\.bias)?)$/;
/** Each further tensor of the module that is adapted wraps it once more. */
const FUSED = /\.experts(\.base_layer)*\.lora_[AB]\./;
const MAGNITUDES = /^(?<module>.+)\.lora_magnitude_vector(\.default)?(\.weight)?$/;
const ORIGINAL = /\.((token_adapter\.)?base_layer|original_module)(?=\.)/;
const COPY = /\.modules_to_save(\.default)?(?=\.)/;

async function readScaling(config: Config, text: string): Promise<Scalings> {
  const document = parseDocument(text, config.location);
  const [ranks, alphas] = [config.section('rank_pattern'), config.section('alpha_pattern')];
  const rankKey = await keyFinder(ranks, [...(sectionOf(document, 'rank_pattern')?.keys() ?? [])]);
  const alphaKey = await keyFinder(alphas, [...(sectionOf(document, 'alpha_pattern')?.keys() ?? [])]);
  const isStabilized = config.flag('use_rslora', false);
  return (module) => {
    const [ownRank, ownAlpha] = [rankKey(module), alphaKey(module)];
    const rank = ownRank === undefined ? config.size('r') : ranks.size(ownRank);
    const alpha = ownAlpha === undefined ? config.number('lora_alpha') : alphas.number(ownAlpha);
    return { rank, scale: alpha / (isStabilized ? Math.sqrt(rank) : rank) };
  };
}

function isBare(config: Config, name: string): boolean {
  const listed = config.get('target_parameters');
  return Array.isArray(listed) && listed.some((ending) => name === ending || name.endsWith(`.${ending}`));
}

/** Undefined for a B, which comes with its A. */
function updateOf(tensor: Weight, tensors: Tensors, config: Config, scaling: Scalings): Update | undefined {
  const { module: wrapped = '', embedding = '', side, tail = '' } = FACTOR.exec(tensor.name)?.groups ?? {};
  const module = withoutWrappers(wrapped);
  const keepsTie = config.flag('ensure_weight_tying', false);
  const otherName = `${wrapped}.lora_${embedding}${side === 'A' ? 'B' : 'A'}${tail.replace(/bias$/, 'weight')}`;
  const other = partnerOf(tensor, otherName, tensors);
  const isBias = side === 'B' && tail.endsWith('.bias');
  if (side === 'B' && !isBias) return undefined;

  // A pattern for a bare parameter, such as a router's, spells out its whole name.
  const { rank, scale } = scaling(isBare(config, `${module}.weight`) ? `${module}.weight` : module);
  const arithmetic = { scale, scaled: 'product', roundsProduct: embedding !== '' } as const;
  if (isBias) {
    checkFactor(tensor, rank, ['outputs']);
    const left = { ...viewOf(tensor), shape: [...tensor.shape, 1] };
    return { name: `${module}.bias`, tensors: [tensor], keepsTie, factors: [{ left }], arithmetic };
  }
  if (tensor.shape.length > 2) throw unmergedKind(tensor.source.location, 'LoRA on a convolution', tensor.name);
  checkFactor(tensor, rank, [rank, 'inputs']);
  checkFactor(other, rank, ['outputs', rank]);
  const [inputs, outputs] = [applySteps(viewOf(tensor), [{ kind: 'transpose' }]), viewOf(other)];
  const update = { name: `${module}.weight`, tensors: [tensor, other] as const, keepsTie, arithmetic };
  if (embedding) return { ...update, factors: [{ left: inputs, right: outputs }] };
  return { ...update, factors: [{ left: outputs, right: inputs }], fanInFanOut: config.flag('fan_in_fan_out', false) };
}

/** Undefined for a B. */
function fusedOf(tensor: Weight, tensors: Tensors, config: Config, scaling: Scalings): FusedUpdate | undefined {
  const { module = '', side, tail = '' } = FACTOR.exec(tensor.name)?.groups ?? {};
  const other = partnerOf(tensor, `${module}.lora_${side === 'A' ? 'B' : 'A'}${tail}`, tensors);
  checkFactor(tensor, 1, ['rows', 'columns']);
  if (side === 'B') return undefined;
  const name = withoutWrappers(module).replace(/(\.base_layer)+$/, '');
  const [major = 0, minor = 0] = config.text('peft_version', '').split('.').map(Number);
  return {
    name,
    tensors: [tensor, other],
    scaling: (parameter) => scaling(`${name}.${parameter}`),
    followsLinear: major > 0 || minor >= 19,
  };
}

/** Makes DoRA of each update whose module has magnitudes, which are one for each of its outputs. */
function withMagnitudes(updates: readonly Update[], all: readonly Weight[], config: Config): Update[] {
  const weightOf = ({ name }: Weight): string =>
    `${withoutWrappers(MAGNITUDES.exec(name)?.groups?.module ?? '')}.weight`;
  const vectors = new Map(all.filter(({ name }) => MAGNITUDES.test(name)).map((vector) => [weightOf(vector), vector]));
  const isDora = config.flag('use_dora', false);
  const adapted = new Set(updates.map(({ name }) => name));
  for (const [name, vector] of vectors) {
    const cause = isDora ? 'there is no lora_A beside it' : 'use_dora is not set';
    if (isDora && adapted.has(name)) continue;
    throw badTensor(vector, `is DoRA's, but ${cause}. Check that the adapter was saved whole, with its own config.`);
  }
  return updates.map((update) => {
    if (!isDora || update.name.endsWith('.bias')) return update;
    const vector = vectors.get(update.name);
    if (!vector) {
      throw badTensor(
        update.tensors[0],
        'has no lora_magnitude_vector beside it, which DoRA needs. Save the adapter again.',
      );
    }
    // An embedding's outputs are its columns.
    const side = update.fanInFanOut === undefined ? 'right' : 'left';
    const outputs = update.factors[0]?.[side]?.shape[0] ?? 0;
    if (vector.shape.join() !== String(outputs) || encodingOf(vector.dtype).kind !== 'float') {
      const found = `is ${vector.dtype} of shape ${formatShape(vector.shape)}; expected a float for each of ${outputs} outputs`;
      throw badTensor(vector, `${found}. Save the adapter again.`);
    }
    return {
      ...update,
      tensors: [...update.tensors, vector],
      // Even where they share their factors, a head and an embedding are scaled along different axes.
      keepsTie: false,
      arithmetic: { ...update.arithmetic, roundsProduct: false },
      magnitudes: { side, view: { ...viewOf(vector), shape: [outputs, 1] } },
    };
  });
}

function savedOf(tensor: Weight, config: Config): Saved {
  const inner = withoutWrappers(tensor.name);
  if (/(^|\.)(lora_|trainable_tokens_)/.test(inner)) {
    throw unmergedKind(tensor.source.location, 'that variant of LoRA', `the tensor ${tensor.name}`);
  }
  const name = inner.replace(ORIGINAL, '').replace(COPY, '');
  const module = name.replace(/\.[^.]*$/, '');
  const listed = config.get('modules_to_save');
  const isListed =
    Array.isArray(listed) && listed.some((ending) => typeof ending === 'string' && module.endsWith(ending));
  const isCopy = COPY.test(inner) || (isListed && !ORIGINAL.test(inner));
  const isFrozen = ORIGINAL.test(inner) && (name.endsWith('.weight') || config.text('bias', 'none') === 'none');
  return { name, tensors: [tensor], isCopy, isFrozen, keepsTie: !isCopy || config.flag('ensure_weight_tying', false) };
}

export async function peftAdapter(config: Config, configText: string, tensors: Tensors): Promise<Adapter> {
  const scaling = await readScaling(config, configText);
  const all = [...tensors.values()];
  const updates = all
    .filter(({ name }) => FACTOR.test(name) && !FUSED.test(name))
    .flatMap((tensor) => updateOf(tensor, tensors, config, scaling) ?? []);
  const fused = all
    .filter(({ name }) => FACTOR.test(name) && FUSED.test(name))
    .flatMap((tensor) => fusedOf(tensor, tensors, config, scaling) ?? []);
  const isWhole = ({ name }: Weight): boolean => ![FACTOR, MAGNITUDES, TOKEN_ROWS].some((kind) => kind.test(name));
  return {
    dialect: 'hf',
    usesStoredHead: () => false,
    saved: all.filter(isWhole).map((tensor) => savedOf(tensor, config)),
    tokens: tokenRowsOf(config, all),
    updates: withMagnitudes(updates, all, config),
    fused,
  };
}
