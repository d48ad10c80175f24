import assert from 'node:assert/strict';
import fs from 'node:fs';
import { commandLine } from './command-line.js';
import { scratchFolder, scratchPath } from './scratch.js';

/** Runs a command with `--html`. Gives its output, the page's `file` and `html`, and the `data` for its script. */
export async function pageOf(words, expectedStatus = 0) {
  const file = scratchPath('page.html');
  // `fit` keeps its cache there.
  const env = { ...process.env, XDG_CACHE_HOME: scratchFolder() };
  const ended = await commandLine([...words, '--html', file], { env });
  assert.equal(ended.status, expectedStatus, ended.stderr);
  const html = fs.readFileSync(file, 'utf8');
  const [, json] = /<script type="application\/json" id="data">(.*?)<\/script>/s.exec(html);
  return { ...ended, file, html, data: JSON.parse(json) };
}
