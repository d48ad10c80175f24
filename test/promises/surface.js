// Reads what a built checkout offers to programs: its exports, its flags and the keys of its JSON.
import fs from 'node:fs';
import path from 'node:path';
import { ONE_CORE, run } from '../support/command.js';
import { COMMAND_LINES } from './cases.js';

/** Objects whose keys are a model's own names, and so no promise. */
const DICTIONARIES = new Set(['metadata']);

const command = (root, words, options) =>
  run(process.execPath, [path.join(root, 'dist/cli/main.js'), ...words], options);

/** Types too, which only the declarations have. */
export function exportedNames(root) {
  const lists = fs.readFileSync(path.join(root, 'dist/index.d.ts'), 'utf8').match(/(?<=\{)[^}]*(?=\})/g);
  return lists.flatMap((list) => list.split(',').map((name) => name.trim().split(' ').at(-1))).sort();
}

/** For each command, its flags. One that takes a value ends in `<>`. */
export async function flagsOf(root, names) {
  const flags = {};
  for (const name of names) {
    const { stdout } = await command(root, [name, '--help']);
    const found = [...stdout.matchAll(/^ {2}(?:(-\w), )?(--[\w-]+)( <)?/gm)];
    flags[name] = found.flatMap(([, short, long, value]) => [short ?? [], value ? `${long} <>` : long].flat());
  }
  return flags;
}

/** Such as `files[].name: string`. */
function keysOf(value, place) {
  if (Array.isArray(value)) return value.flatMap((item) => keysOf(item, `${place}[]`));
  if (value === null) return [];
  if (typeof value !== 'object' || DICTIONARIES.has(place)) return [`${place}: ${typeof value}`];
  return Object.entries(value).flatMap(([key, item]) => keysOf(item, place ? `${place}.${key}` : key));
}

/** For each command line, its exit code and the keys that it prints. */
export async function answersOf(root, folder) {
  const options = { cwd: folder, env: { ...process.env, ...ONE_CORE } };
  const answers = {};
  for (const line of COMMAND_LINES) {
    const { status, stdout } = await command(root, [...line.split(' '), '--json'], options);
    answers[line] = { status, keys: [...new Set(keysOf(JSON.parse(stdout), ''))] };
  }
  return answers;
}
