// Joins the compiled modules of the page's script into one, which a page can hold inline.
// They share one scope, so their top-level names must differ, and imports must be by name and without `as`.
import fs from 'node:fs';
import path from 'node:path';
import vm from 'node:vm';
import { ROOT } from './build-state.js';

const FOLDER = path.join('report', 'page');
const IMPORT = /^import \{[\w\s,]*\} from '(\.[^']+)';\r?\n/gm;

/** The code of a module, after that of the modules that it needs. */
function codeOf(file, seen) {
  if (seen.has(file)) return [];
  seen.add(file);
  const text = fs.readFileSync(file, 'utf8');
  const needed = [...text.matchAll(IMPORT)].flatMap(([statement, specifier]) => {
    if (/ as /.test(statement)) throw new Error(`${file} renames an import, which the page's script cannot do.`);
    return codeOf(path.resolve(path.dirname(file), specifier), seen);
  });
  return [...needed, text.replace(IMPORT, '').replace(/^export /gm, '')];
}

export function linkPage() {
  const built = path.join(ROOT, 'dist', FOLDER);
  const modules = codeOf(path.join(built, 'browser', 'main.js'), new Set());
  const script = `'use strict';\n{\n${modules.join('')}}\n`;
  // Fails on a name that is declared twice, and on any other kind of import.
  new vm.Script(script, { filename: 'page-script.js' });
  if (/<\/script|<!--/i.test(script)) throw new Error("The page's script holds text that would end its element.");
  fs.rmSync(path.join(built, 'browser'), { recursive: true });
  fs.writeFileSync(path.join(built, 'script.js'), script);
  fs.copyFileSync(path.join(ROOT, 'src', FOLDER, 'browser', 'style.css'), path.join(built, 'style.css'));
}
