// Reads what PEFT saves, with the arithmetic of its merge_and_unload.

import { withoutWrappers } from '../../checkpoint/wrappers.js';
import { applySteps } from '../../tensor/rearrange.js';
import { viewOf } from '../../tensor/view.js';
import type { Weight } from '../../tensor/weight.js';
import type { Config } from '../../text/config.js';
import { parseDocument, sectionOf } from '../../text/json-document.js';
import { type Adapter, checkFactor, partnerOf, type Saved, type Update, unmergedKind } from './adapter.js';
import { keyFinder } from './patterns.js';

type Tensors = ReadonlyMap<string, Weight>;
type Scaling = (module: string) => { readonly rank: number; readonly scale: number };

/** A state dictionary that was saved as it is keeps the adapter's name, which is usually `default`. */
const FACTOR = /^(?<module>.+)\.lora_(?<embedding>embedding_)?(?<side>[AB])(?<tail>(\.default)?(\.weight|\.bias)?)$/;
const ORIGINAL = /\.(base_layer|original_module)(?=\.)/;
const COPY = /\.modules_to_save(\.default)?(?=\.)/;

async function readScaling(config: Config, text: string): Promise<Scaling> {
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

/** Undefined for a B, which comes with its A. */
function updateOf(tensor: Weight, tensors: Tensors, config: Config, scaling: Scaling): Update | undefined {
  const { module: wrapped = '', embedding = '', side, tail = '' } = FACTOR.exec(tensor.name)?.groups ?? {};
  const module = withoutWrappers(wrapped);
  const keepsTie = config.flag('ensure_weight_tying', false);
  const otherName = `${wrapped}.lora_${embedding}${side === 'A' ? 'B' : 'A'}${tail.replace(/bias$/, 'weight')}`;
  const other = partnerOf(tensor, otherName, tensors);
  const isBias = side === 'B' && tail.endsWith('.bias');
  if (side === 'B' && !isBias) return undefined;

  const { rank, scale } = scaling(module);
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

function savedOf(tensor: Weight, config: Config): Saved {
  const inner = withoutWrappers(tensor.name);
  if (/(^|\.)(lora_|trainable_tokens_)/.test(inner)) {
    const kind = inner.includes('lora_magnitude_vector') ? 'DoRA' : 'that variant of LoRA';
    throw unmergedKind(tensor.source.location, kind, `the tensor ${tensor.name}`);
  }
  const name = inner.replace(ORIGINAL, '').replace(COPY, '');
  const module = name.replace(/\.[^.]*$/, '');
  const listed = config.get('modules_to_save');
  const isListed =
    Array.isArray(listed) && listed.some((ending) => typeof ending === 'string' && module.endsWith(ending));
  const isCopy = COPY.test(inner) || (isListed && !ORIGINAL.test(inner));
  return { name, tensors: [tensor], isCopy, keepsTie: !isCopy || config.flag('ensure_weight_tying', false) };
}

export async function peftAdapter(config: Config, configText: string, tensors: Tensors): Promise<Adapter> {
  const scaling = await readScaling(config, configText);
  const all = [...tensors.values()];
  return {
    dialect: 'hf',
    saved: all.filter(({ name }) => !FACTOR.test(name)).map((tensor) => savedOf(tensor, config)),
    updates: all
      .filter(({ name }) => FACTOR.test(name))
      .flatMap((tensor) => updateOf(tensor, tensors, config, scaling) ?? []),
  };
}
