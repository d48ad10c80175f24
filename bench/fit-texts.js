// Texts from the reference tools. llama.cpp's manuals and its Python calibrate; its C++, and Python's licences, judge.
import fs from 'node:fs';
import path from 'node:path';
import { LLAMA_SOURCE, PYTHON_PREFIX } from '../conformance/tools.js';

const PASSAGES = 16;

function linesIn(folder, ending) {
  const root = path.join(LLAMA_SOURCE, folder);
  const names = fs.readdirSync(root, { recursive: true }).filter((name) => name.endsWith(ending));
  return names.sort().flatMap((name) => fs.readFileSync(path.join(root, name), 'utf8').split(/\r?\n/));
}

/** Evenly spaced passages, so that no one file decides. */
function spread(lines, passageLength) {
  const text = lines.join('\n');
  const passages = Array.from({ length: PASSAGES }, (_, index) => {
    const start = text.indexOf('\n', Math.floor((index * text.length) / PASSAGES)) + 1;
    return text.slice(start, start + passageLength);
  });
  return passages.join('\n');
}

const isSentence = (line) => line.length > 80 && /^[A-Z].*\.$/.test(line) && !/[`|<{_=]|\]\(|http/.test(line);

export function manuals() {
  const lines = ['docs', 'tools', 'examples'].flatMap((folder) => linesIn(folder, '.md'));
  return spread([...new Set(lines.filter(isSentence))], 1200);
}

/** Without indentation, for which gpt2 would spend most of its tokens. */
function sourceIn(folder, ending) {
  const lines = linesIn(folder, ending).map((line) => line.trim().replace(/\s+/g, ' '));
  return spread(
    lines.filter((line) => line !== '' && !line.startsWith('//')),
    850,
  );
}

export const code = () => sourceIn('common', '.cpp');
export const scripts = () => sourceIn('scripts', '.py');

export function licences() {
  const root = path.join(PYTHON_PREFIX, 'lib');
  const names = fs.readdirSync(root, { recursive: true }).filter((name) => /\/LICENSE(\.txt)?$/.test(name));
  const paragraphs = names
    .sort()
    .flatMap((name) => fs.readFileSync(path.join(root, name), 'utf8').split(/\n\s*\n/))
    .map((paragraph) => paragraph.trim().replace(/\s+/g, ' '))
    .filter((paragraph) => paragraph.length > 200 && /[a-z]\.$/.test(paragraph));
  return spread([...new Set(paragraphs)], 1400);
}
