// Makes docs/page.png. Run `npm run conformance` once before, which gets the model.
import fs from 'node:fs';
import path from 'node:path';
import { convert } from '../dist/index.js';
import { pageOf } from '../test/support/page.js';
import { scratchPath } from '../test/support/scratch.js';
import { findBrowser, NO_BROWSER, startBrowser } from './browser.js';
import { SMOL } from './models.js';
import { HUB_CACHE } from './tools.js';

const program = findBrowser();
if (!program) throw new Error(`No screenshot: ${NO_BROWSER}.`);

const [repository, commit] = SMOL.split('@');
const model = scratchPath(path.basename(repository));
fs.symlinkSync(path.join(HUB_CACHE, `models--${repository.replace('/', '--')}`, 'snapshots', commit), model);
const file = scratchPath('smol-q4_k_m.gguf');
await convert(model, file, { type: 'q4_k_m', name: path.basename(repository) });
const page = await pageOf(['inspect', file]);

const browser = await startBrowser(program);
await browser.open(page.file, { width: 1040, height: 790 });
fs.writeFileSync(new URL('../docs/page.png', import.meta.url), await browser.screenshot());
await browser.close();
