// The quantization schemes. Loading this module registers their encodings and unpackers with src/tensor, so whatever
// opens a checkpoint or runs a worker imports it. Readers and quantizers are loaded only when a model needs them.

import { WeightsmithError } from '../errors.js';
import { registerEncodings } from '../tensor/encoding.js';
import { registerUnpackers } from '../tensor/values.js';
import { listSome } from '../text/phrases.js';
import { autoRound } from './auto-round/index.js';
import { awq } from './awq/index.js';
import { bitsandbytes } from './bnb/index.js';
import { compressedTensors } from './compressed/index.js';
import { fp8 } from './fp8/index.js';
import { ggml } from './ggml/index.js';
import { gptq } from './gptq/index.js';
import { mlx } from './mlx/index.js';
import { modelopt } from './modelopt/index.js';
import { mxfp4 } from './mxfp4/index.js';
import { scaled } from './shared/scaled.js';
import type { QuantMethod, QuantScheme, QuantType, Writing } from './shared/scheme.js';

/** Settings files and the keys that imply a method are tried in this order. */
const SCHEMES: readonly QuantScheme[] = [
  ggml,
  gptq,
  modelopt,
  bitsandbytes,
  awq,
  autoRound,
  fp8,
  compressedTensors,
  mxfp4,
  mlx,
];

const TYPES = new Map<string, QuantType>();

registerUnpackers({ scaled });
for (const { types, unpackers = {} } of SCHEMES) {
  registerEncodings(types);
  registerUnpackers(unpackers);
  for (const type of types) TYPES.set(type.name, type);
}

/** Undefined for a plain type, and for the forms that values take only in memory. */
export const quantTypeOf = (dtype: string): QuantType | undefined => TYPES.get(dtype);

export function schemeOfType(dtype: string): QuantScheme | undefined {
  return SCHEMES.find(({ types }) => types.some(({ name }) => name === dtype));
}

/** By `quant_method`. */
export const QUANT_METHODS: ReadonlyMap<string, QuantMethod> = new Map(
  SCHEMES.flatMap(({ methods }) => methods).map((method) => [method.name, method]),
);

const WRITINGS: readonly Writing[] = SCHEMES.flatMap(({ writing }) => writing ?? []);

/** For messages and `--help`. ggml's types are asked for through presets. */
export const SCHEME_TYPES_HELP: readonly string[] = WRITINGS.flatMap(({ help }) => help);

const USUAL_BITS = new Map(WRITINGS.flatMap(({ usualBits }) => Object.entries(usualBits)));

/** Without the variants that have other groups. */
export const SCHEME_TYPES: readonly string[] = [...USUAL_BITS.keys()];

export const usualBitsOf = (type: string): number => USUAL_BITS.get(type) ?? NaN;

/** A quantized type of safetensors that `--type` or a rule names. */
export interface ParsedType {
  readonly name: string;
  readonly bits: number;
  /** Its `format` is the one that can hold the type. */
  readonly writing: Writing;
}

export function parseType(text: string): ParsedType | undefined {
  for (const writing of WRITINGS) {
    const parsed = writing.parse(text);
    if (parsed) return { ...parsed, writing };
  }
  return undefined;
}

/** Whether a type, as a user writes it, has a search that `--imatrix` or `--refine` brings in. */
export function isRefinable(text: string): boolean {
  const name = parseType(text)?.name;
  return name !== undefined && [...TYPES.values()].some(({ typeName, refines }) => typeName === name && refines);
}

/** Refuses `--no-double-quant` for a type that has no such thing. */
export function checkHasDoubleQuant(type: ParsedType | undefined): void {
  const writings = WRITINGS.filter(({ hasDoubleQuant }) => hasDoubleQuant);
  if (type && writings.includes(type.writing)) return;
  const types = writings.flatMap(({ help }) => help);
  throw new WeightsmithError('usage', `--no-double-quant applies only to ${listSome(types, Infinity)}.`);
}
