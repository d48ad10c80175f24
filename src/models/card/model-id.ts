// What a name such as "Mistral-7B-Instruct-v0.2" tells of a model, by GGUF's naming convention.
import type { TensorInfo } from '../../containers/stored-tensor.js';
import { valueCount } from '../../encodings/registry.js';

/** By their keys under `general`. */
type NameFacts = Partial<Record<'name' | 'organization' | 'basename' | 'finetune' | 'version' | 'size_label', string>>;

interface NamePart {
  readonly text: string;
  readonly kind: 'version' | 'type' | 'size' | 'finetune' | 'word';
}

const VERSION = /^(v|iter)?\d+(\.\d+)*$/i;
const TENSOR_TYPE = /^(i?q\d(_\w)*|b?fp?(16|32))$/i;
const NUMERIC_SIZE = /^(a|\d+x)?\d+([._]\d+)?[kmbt]\d?$/i;
const WORDED_SIZE = /^(small|mini|medium|large|x?xl)$/i;
const FINETUNE = /^(chat|instruct|vision|lora)$/i;
const SIZE_UNITS = { K: 1e3, M: 1e6, B: 1e9, T: 1e12 } as const;

/** Words in lower case get capitals, unless they are numbers or versions. */
function titleOf(id: string): string {
  const words = id.split(/[\s-]+/).filter(Boolean);
  const staysAsItIs = (word: string): boolean => /[\p{Lu}\p{Lt}]|^\d|^v\d+(\.\d+)*$/u.test(word);
  const capitalized = (word: string): string => word.replace(/(?<!\p{Cased})\p{Cased}/gu, (each) => each.toUpperCase());
  return words.map((word) => (staysAsItIs(word) ? word : capitalized(word))).join(' ');
}

/** A number far from the model's size, such as 4k, is a context length and belongs to the fine-tune. */
function sizePart(text: string, parameters: number): NamePart {
  // BLOOM writes 7b1 for 7.1B.
  const spelled = text.replace('_', '.').replace(/(\D)(\d)$/, '.$2$1');
  const number = spelled.slice(0, -1);
  const unit = spelled.slice(-1).toUpperCase() as keyof typeof SIZE_UNITS;
  const isFar = Math.abs(Number(number) * SIZE_UNITS[unit] - parameters) > Math.floor((7 * parameters) / 8);
  return isFar ? { text: number + unit.toLowerCase(), kind: 'finetune' } : { text: number + unit, kind: 'size' };
}

function partsOf(name: string, parameters: number): NamePart[] {
  const texts = name.split('-').filter(Boolean);
  const parts = texts.map((text, index): NamePart => {
    if (VERSION.test(text)) return { text, kind: 'version' };
    if (TENSOR_TYPE.test(text)) return { text: text.toUpperCase(), kind: 'type' };
    if (index === 0) return { text, kind: 'word' };
    if (NUMERIC_SIZE.test(text)) return sizePart(text, parameters);
    if (WORDED_SIZE.test(text)) return { text, kind: 'size' };
    return { text, kind: FINETUNE.test(text) ? 'finetune' : 'word' };
  });
  const hasNumericSize = parts.some(({ text, kind }) => kind === 'size' && /\d/.test(text));
  return parts.map((part) =>
    hasNumericSize && part.kind === 'size' && WORDED_SIZE.test(part.text) ? { ...part, kind: 'word' } : part,
  );
}

/** The base name is the words and versions at the start. A version that ends the whole name is not part of it. */
function baseLength(parts: readonly NamePart[]): number {
  const continues = ({ text, kind }: NamePart): boolean =>
    kind === 'version' || (kind === 'word' && /^\p{L}/u.test(text));
  const length = parts.findIndex((part) => !continues(part));
  return length === -1 ? parts.findLastIndex(({ kind }) => kind !== 'version') + 1 : length;
}

/** Reads `name` or `organization/name`. `parameters` is the model's true size. */
export function nameFacts(id: string, parameters: number): NameFacts {
  if (!/[\p{L}\p{N}]/u.test(id)) return {};
  if (id.includes(' ')) return { name: titleOf(id) };
  const slash = id.indexOf('/');
  const name = id.slice(slash + 1);
  const parts = partsOf(name, parameters);
  const base = parts.slice(0, baseLength(parts)).map(({ text }) => text);
  const textsOf = (...kinds: NamePart['kind'][]): string[] =>
    parts.slice(base.length).flatMap(({ text, kind }) => (kinds.includes(kind) ? [text] : []));
  const size = [...new Set(textsOf('size'))].join('-');
  const finetune = textsOf('finetune', 'word').join('-');
  const version = textsOf('version').join('-');
  const facts = {
    name: titleOf(name),
    organization: slash > 0 && !id.startsWith('.') ? titleOf(id.slice(0, slash)) : '',
    // A name with none of the other parts follows no convention.
    basename: size || finetune || version ? base.join('-') : '',
    finetune,
    version,
    size_label: size,
  };
  return Object.fromEntries(Object.entries(facts).filter(([, text]) => text !== ''));
}

export function parameterCount(tensors: readonly TensorInfo[]): number {
  return tensors.reduce((sum, { shape }) => sum + valueCount(shape), 0);
}

/** With two digits at least. */
function roundedCount(count: number): string {
  const [unit, size] = Object.entries(SIZE_UNITS).findLast(([, each]) => count > each) ?? ['K', SIZE_UNITS.K];
  const digits = String(Math.round(count / size)).replace(/^0/, '').length;
  return (count / size).toFixed(Math.max(2 - digits, 0)) + unit;
}

/** "135M", or for a mixture "8x7.2B": the number of experts, and the size of the model with one of them. */
export function sizeLabel(tensors: readonly TensorInfo[]): string {
  const stacks = tensors.filter(({ name, shape }) => name.includes('_exps.') && shape.length === 3);
  const experts = stacks[0]?.shape[0];
  if (experts === undefined) return roundedCount(parameterCount(tensors));
  const inExperts = parameterCount(stacks);
  return `${experts}x${roundedCount(parameterCount(tensors) - inExperts + inExperts / experts)}`;
}
