// What the place of a model says of it: its repository on the Hub, and a name for the files that are made from it.
import path from 'node:path';
import { decodePercents } from './http/url.js';

/** A reference or page of the Hub, and a snapshot in its client's cache. Each captures the owner and the name. */
const REPOSITORY_PLACES = [
  /^(?:hf:\/\/|https:\/\/(?:www\.)?(?:huggingface\.co|hf\.co)\/)(?:models\/)?(?:([\w.-]+)\/)?([\w.-]+)(?:[@:/]|$)/,
  /\/models--(?:([\w.-]+?)--)?([\w.-]+)\/snapshots\//,
];
const MODEL_FILE = /\.(safetensors|gguf|bin|pth?|ckpt|json)$/i;
/** What ends the name of a GGUF or of its repository, and is not the model's. */
const FORMAT_WORDS = /([-_.]([it]?q\d(_[a-z\d]{1,3}){1,3}|b?fp?(16|32)|gguf|\d{5}-of-\d{5}))+$/i;
const NAMELESS = /^((ggml-)?model)?$/i;

const placeOf = (source: string): string =>
  source.includes('://') ? source.replace(/[?#].*/s, '') : path.resolve(source).replaceAll(path.sep, '/');

/** As in `owner/name`. `source` is an address or a path. */
export function repositoryOf(source: string): string | undefined {
  const [, owner, name] = REPOSITORY_PLACES.map((pattern) => pattern.exec(placeOf(source))).find(Boolean) ?? [];
  return name && [owner, name].filter(Boolean).join('/');
}

/** Safe in a file's name, an address and a shell. */
export function asFileName(name: string): string {
  const words = name.match(/[\p{L}\p{N}_.+]+/gu) ?? [];
  return [...words.join('-').replace(/^[.-]+/, '')].slice(0, 60).join('') || 'model';
}

/** That of a named GGUF, or else of the repository or folder. */
export function modelNameOf(source: string): string {
  const place = placeOf(source).replace(/\/resolve\/[^/]+/, '');
  const segments = place.split('/').filter(Boolean);
  const file = MODEL_FILE.test(place) ? (segments.pop() as string) : '';
  const ofFile = /\.gguf$/i.test(file) ? file.replace(FORMAT_WORDS, '') : '';
  const ofFolder = repositoryOf(source)?.split('/').at(-1) ?? segments.at(-1) ?? '';
  return asFileName(decodePercents(NAMELESS.test(ofFile) ? ofFolder : ofFile).replace(FORMAT_WORDS, ''));
}

/** As publishers name them: `SmolLM2-135M-Q4_K_M.gguf`. */
export const ggufFileName = (model: string, kind?: string): string => `${[model, kind].filter(Boolean).join('-')}.gguf`;

/** A destination that ends in a slash is a folder, in which the GGUF gets the usual name. */
export function ggufWithin(destination: string, source: string, kind?: string): string {
  const isFolder = typeof source === 'string' && /[\\/]$/.test(destination);
  return isFolder ? destination + ggufFileName(modelNameOf(source), kind) : destination;
}
