// What an adapter does to a model, whichever library saved it.

import { ADAPTER_CONFIG_NAME } from '../../checkpoint/training-state.js';
import { WeightsmithError } from '../../errors.js';
import type { Architecture } from '../../models/shared/architecture.js';
import { encodingOf } from '../../tensor/encoding.js';
import type { Arithmetic } from '../../tensor/low-rank.js';
import type { View } from '../../tensor/view.js';
import type { Weight } from '../../tensor/weight.js';
import { formatShape } from '../../text/phrases.js';

export interface Change {
  /** The weight that it changes, as the adapter's dialect names it. */
  readonly name: string;
  /** What the adapter stores for it. */
  readonly tensors: readonly [Weight, ...Weight[]];
  /** Whether a head that is tied to the embedding stays so, and both change. */
  readonly keepsTie: boolean;
}

/** A weight that is saved in full. */
export interface Saved extends Change {
  /** Set for a module that was trained as a copy. It beats the original, which may be saved too. */
  readonly isCopy: boolean;
  /** Set for the base's own weight, which PEFT saves beside a LoRA on the embedding or the head. */
  readonly isFrozen?: boolean;
}

/** Rows of an embedding or a head that were trained by themselves. */
export interface TokenRows extends Change {
  /** The token of each saved row. */
  readonly ids: readonly number[];
}

/** Rows × rank, and columns × rank. A bias has only the first. */
export interface Factors {
  readonly left: View;
  readonly right?: View;
}

/** A product to add to a weight. */
export interface Update extends Change {
  /** One pair, or one for each expert of a stack. */
  readonly factors: readonly Factors[];
  readonly arithmetic: Arithmetic;
  /** Set for a layer that may store its matrix as [inputs, outputs]: whether the adapter's config says so. */
  readonly fanInFanOut?: boolean;
  /** For DoRA: the length that each row (`left`) or column (`right`) of the sum is given, as a matrix of one column. */
  readonly magnitudes?: { readonly side: keyof Factors; readonly view: View };
}

export interface Scaling {
  readonly rank: number;
  readonly scale: number;
}

/** A pair for all experts in one of a module's tensors. Only the base can tell which, so the name is the module's. */
export interface FusedUpdate {
  readonly name: string;
  readonly tensors: readonly [a: Weight, b: Weight];
  /** By the tensor's name within the module. */
  scaling(parameter: string): Scaling;
  /** Set where PEFT takes each expert for a linear layer, as it does since 0.19. */
  readonly followsLinear: boolean;
}

export interface Adapter {
  readonly dialect: 'hf' | 'mlx';
  /** Whether its library runs a stored head of this architecture even where the config ties it to the embedding. */
  readonly usesStoredHead: (architecture: Architecture) => boolean;
  readonly saved: readonly Saved[];
  readonly tokens: readonly TokenRows[];
  readonly updates: readonly Update[];
  readonly fused: readonly FusedUpdate[];
}

export function changesOf({ saved, tokens, updates }: Adapter): Change[] {
  return [...saved, ...tokens, ...updates];
}

/** Far above any in use. It bounds what a worker holds of the factors. */
const MAX_RANK = 8192;

export function badTensor({ source, name }: Weight, found: string): WeightsmithError {
  return new WeightsmithError('bad-adapter', `${source.location}: tensor ${name} ${found}`);
}

export function unmergedKind(location: string, kind: string, sign: string): WeightsmithError {
  const remedy = 'Merge it with the library that trained it, and convert the result.';
  return new WeightsmithError('unsupported', `${location} has ${sign}, and ${kind} is not supported. ${remedy}`);
}

/** Finds the other factor of a pair. */
export function partnerOf(tensor: Weight, name: string, tensors: ReadonlyMap<string, Weight>): Weight {
  const partner = tensors.get(name);
  if (!partner) throw badTensor(tensor, `has no ${name} beside it. Save or download the adapter again.`);
  return partner;
}

/** `shape` is what the config implies. A word stands for any size. */
export function checkFactor(tensor: Weight, rank: number, shape: readonly (number | string)[]): void {
  if (encodingOf(tensor.dtype).kind !== 'float') {
    throw badTensor(tensor, `is ${tensor.dtype}; expected a float type. Save the adapter unquantized.`);
  }
  if (rank > MAX_RANK) {
    const message = `${tensor.source.location}: ${tensor.name} is to have rank ${rank}; the limit is ${MAX_RANK}.`;
    throw new WeightsmithError('limit-exceeded', message);
  }
  const fits = (size: number, axis: number): boolean =>
    typeof shape[axis] === 'string' ? size > 0 : size === shape[axis];
  if (tensor.shape.length === shape.length && tensor.shape.every(fits)) return;
  const found = `has shape ${formatShape(tensor.shape)}, but rank ${rank} in ${ADAPTER_CONFIG_NAME} gives [${shape.join(', ')}]`;
  throw badTensor(tensor, `${found}. Check that the config belongs to this adapter, and that it was saved whole.`);
}
