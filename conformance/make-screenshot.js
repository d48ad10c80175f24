// Makes docs/page.png. Run `npm run conformance` once before, which gets the model.
import fs from 'node:fs';
import path from 'node:path';
import { toGguf } from '../test/support/models.js';
import { pageOf } from '../test/support/page.js';
import { findBrowser, NO_BROWSER, startBrowser } from './browser.js';
import { SMOL } from './models.js';
import { HUB_CACHE } from './tools.js';

const program = findBrowser();
if (!program) throw new Error(`No screenshot: ${NO_BROWSER}.`);

const [repository, commit] = SMOL.split('@');
const model = path.join(HUB_CACHE, `models--${repository.replace('/', '--')}`, 'snapshots', commit);
const { file } = await toGguf(model, { type: 'q4_k_m' });
const page = await pageOf(['inspect', file]);

const browser = await startBrowser(program);
await browser.open(page.file, { width: 1100, height: 900 });
fs.writeFileSync(new URL('../docs/page.png', import.meta.url), await browser.screenshot());
await browser.close();
