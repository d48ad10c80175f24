// Scales for activations and for the KV cache. They mean nothing to a float model, so they live and die with a weight.

import { groupBy } from '../../group-by.js';
import type { Packing } from '../../tensor/packing.js';
import type { Values } from '../../tensor/values.js';
import { packedWeight, type Weight } from '../../tensor/weight.js';

const ACTIVATION_SCALE =
  /(\.|_proj_)((input|output|activation|q|k|v|kv|prob)_(scale|global_scale|scale_ub|zero_point))$/;

/** `a.b.c` gives `a.b`, `a` and the empty name. */
function ancestorsOf(name: string): string[] {
  const segments = name.split('.');
  return segments.map((_, index) => segments.slice(0, -1 - index).join('.'));
}

/** Makes each such scale a part of the nearest quantized weight: its module's, or else its layer's. */
export function withActivationScales(stored: ReadonlyMap<string, Weight>, weights: readonly Weight[]): Weight[] {
  const scales = [...stored.values()].filter(({ name }) => ACTIVATION_SCALE.test(name));
  if (scales.length === 0) return [...weights];
  const within = new Map(weights.flatMap((weight) => ancestorsOf(weight.name).map((module) => [module, weight])));
  const ownerOf = ({ name }: Weight): string =>
    ancestorsOf(name)
      .map((module) => within.get(module)?.name)
      .find(Boolean) ?? '';
  const byOwner = groupBy(scales, ownerOf);
  return weights.map((weight) => {
    const own = byOwner.get(weight.name);
    if (!own) return weight;
    const subtensors = [...(weight.subtensors as [Weight, ...Weight[]]), ...own] as const;
    return packedWeight(weight, subtensors, weight.extents?.[0]?.packed?.packing as Packing);
  });
}

/** The names of those that were published with the weights from which these values come. */
export function activationScalesOf({ extents }: Values): string[] {
  return extents.flatMap(({ packed }) => {
    if (!packed) return [];
    const { stored, operands } = packed.packing;
    if (!stored) return Object.values(operands).flatMap(activationScalesOf);
    return stored.subtensors.map(({ name }) => name).filter((name) => ACTIVATION_SCALE.test(name));
  });
}
