// The model card of a converted model: front matter that the Hub reads, and Markdown in which a model's words stay text.

import type { JsonObject } from '../../text/json.js';
import { plainText } from '../../text/phrases.js';

export const CARD_NAME = 'README.md';

/** What a conversion leaves true of a model. */
export interface CardFacts {
  readonly name: string;
  /** The repository of the model that was converted. */
  readonly baseModel?: string;
  /** The keys of its own card that still hold. */
  readonly inherited: Readonly<Record<string, readonly string[]>>;
}

const SINGLE_KEYS = ['license', 'license_name', 'license_link', 'pipeline_tag'];
const LIST_KEYS = ['language', 'datasets', 'tags'];
/** These tell of the source's files, and not of the model. */
const FORMAT_TAG =
  /^(safetensors|pytorch|onnx|openvino|coreml|gguf|mlx|transformers(\.js)?|bitsandbytes|awq|gptq|compressed-tensors|vllm|imatrix|llama[.-]cpp|(nv|mx)?b?fp?\d+|\d-?bit)$/i;
const MOST_ENTRIES = 300;

/** `values` are the front matter of the source's card. */
export function inheritedFrom(values: JsonObject): CardFacts['inherited'] {
  const entries = [...SINGLE_KEYS, ...LIST_KEYS].map((key): [string, string[]] => {
    const texts = [values[key]].flat().filter((each): each is string => typeof each === 'string' && each !== '');
    const kept = key === 'tags' ? texts.filter((tag) => !FORMAT_TAG.test(tag)) : texts;
    return [key, kept.slice(0, MOST_ENTRIES).map(plainText)];
  });
  return Object.fromEntries(entries.filter(([, texts]) => texts.length > 0));
}

interface Conversion {
  readonly library: string;
  readonly tags: readonly string[];
  readonly isQuantized: boolean;
}

export async function frontMatterText(values: object): Promise<string> {
  const { stringify } = await import('yaml');
  // Python reads YAML 1.1, in which a bare `no` is false.
  return `---\n${stringify(values, { version: '1.1', lineWidth: 0 })}---`;
}

export function frontMatter({ baseModel, inherited }: CardFacts, conversion: Conversion): Promise<string> {
  const single = (key: string, texts: readonly string[]): unknown =>
    SINGLE_KEYS.includes(key) && texts.length === 1 ? texts[0] : texts;
  const values = {
    base_model: baseModel,
    base_model_relation: baseModel && conversion.isQuantized ? 'quantized' : undefined,
    library_name: conversion.library,
    ...Object.fromEntries(Object.entries(inherited).map(([key, texts]) => [key, single(key, texts)])),
    tags: [...new Set([...conversion.tags, ...(inherited.tags ?? [])])],
  };
  return frontMatterText(values);
}

/** Nothing in the result is Markdown, HTML or a link. An underscore within a word is none. */
export function markdownText(text: string): string {
  return plainText(text).replace(/[\\`*[\]<>&|~$!#:@]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\./g, '\\$&');
}

/** A link to the model that was converted, where its repository is known. */
export function sourcePhrase({ name, baseModel }: CardFacts): string {
  return baseModel ? `[${markdownText(baseModel)}](https://huggingface.co/${baseModel})` : markdownText(name);
}

export function licenceSentence({ inherited }: CardFacts): string {
  const licences = inherited.license_name ?? inherited.license;
  const named = licences ? `, ${markdownText(licences.join(', '))},` : '';
  return `The original model's licence${named} and its limitations apply.`;
}

export const fenced = (language: string, ...lines: string[]): string =>
  [`\`\`\`${language}`, ...lines, '```'].join('\n');

export const paragraphs = (...blocks: readonly (string | false | undefined)[]): string =>
  `${blocks.filter(Boolean).join('\n\n')}\n`;
