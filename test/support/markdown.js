// The project's Markdown pages, and the code blocks in them.
import fs from 'node:fs';
import path from 'node:path';
import { fileURLToPath } from 'node:url';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));

const pagesIn = (folder) =>
  fs
    .readdirSync(path.join(ROOT, folder))
    .filter((name) => name.endsWith('.md'))
    .map((name) => path.posix.join(folder, name));

export const PAGES = [...pagesIn('.'), ...pagesIn('docs'), ...pagesIn('docs/reference')];

export const readPage = (page) => fs.readFileSync(path.join(ROOT, page), 'utf8').replaceAll('\r\n', '\n');

const FENCED = /^( *)(`{3,}|~{3,})(.*)\n([\s\S]*?)^\1\2$/gm;

/** Each is `{ language, text, line, heading }`. */
export function codeBlocks(markdown) {
  const blocks = [...markdown.matchAll(FENCED)].map(({ 1: indent, 3: language, 4: text, index }) => ({
    language: language.trim(),
    text: text.replace(new RegExp(`^${indent}`, 'gm'), ''),
    heading: headingsIn(markdown.slice(0, index)).at(-1),
    line: markdown.slice(0, index).split('\n').length,
  }));
  if (/```|~~~/.test(withoutCode(markdown))) throw new Error('A code fence is not closed, or is inside a quotation.');
  return blocks;
}

export const withoutCode = (markdown) => markdown.replace(FENCED, '');

export const headingsIn = (markdown) => withoutCode(markdown).match(/(?<=^#+ ).*/gm) ?? [];
