// Makes a page's HTML, and writes it whole or not at all, in a place where it replaces nothing but an earlier page.

import { createHash } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import { isWeightFileName } from '../../checkpoint/choose-files.js';
import { WeightsmithError } from '../../errors.js';
import { accessing } from '../../io/descriptor.js';
import { saveText, withOpenFile } from '../../io/files.js';
import { statIfPresent } from '../../io/local.js';
import { checkWritable, destinationAt } from '../../io/output/destination.js';
import { plainText } from '../../text/phrases.js';
import { packageVersion } from '../../version.js';
import { type PageContents, pageData } from './contents.js';

/** How every page starts, in every release. It tells which files may be replaced. */
const PAGE_MARK = '<!doctype html>\n<!-- weightsmith page -->\n';

/** With the line ends that a browser makes before it takes the hash. */
const builtFile = (name: string): string =>
  fs.readFileSync(new URL(name, import.meta.url), 'utf8').replaceAll('\r\n', '\n');
const hashSource = (text: string): string => `'sha256-${createHash('sha256').update(text).digest('base64')}'`;

/** Without `<`, nothing can end the element or open a comment in it. */
function embeddedJson(contents: PageContents): string {
  const spelledOut = (_: string, value: unknown): unknown => (typeof value === 'string' ? plainText(value) : value);
  return JSON.stringify(pageData(contents), spelledOut).replaceAll('<', '\\u003c');
}

/** All that comes from a checkpoint is in the JSON, and the script shows it as text. */
export function pageHtml(contents: PageContents): string {
  const [script, style] = [builtFile('script.js'), builtFile('style.css')];
  const policy = [
    "default-src 'none'",
    `script-src ${hashSource(script)}`,
    `style-src ${hashSource(style)}`,
    // For the empty icon, without which a browser asks a server for one.
    'img-src data:',
    "base-uri 'none'",
    "form-action 'none'",
    "require-trusted-types-for 'script'",
  ];
  return `${PAGE_MARK}<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${policy.join('; ')}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="generator" content="weightsmith ${packageVersion()}">
<link rel="icon" href="data:,">
<title>weightsmith</title>
<style>${style}</style>
</head>
<body>
<noscript>This page needs JavaScript. It loads nothing from anywhere.</noscript>
<script type="application/json" id="data">${embeddedJson(contents)}</script>
<script>${script}</script>
</body>
</html>
`;
}

const REMEDY = 'Give --html another name, such as report.html.';

/** Git or an editor may have changed its line ends, or added a byte-order mark. */
function isOurPage(file: string): boolean {
  const start = Buffer.alloc(2 * PAGE_MARK.length);
  accessing('read', file, () => withOpenFile(file, 'r', (descriptor) => fs.readSync(descriptor, start)));
  return new TextDecoder().decode(start).replaceAll('\r', '').startsWith(PAGE_MARK);
}

/** `others` are the paths that the job reads or writes. */
export function checkPageFile(location: string, others: readonly string[]): void {
  const file = destinationAt(location, 'file').path;
  const existing = statIfPresent(file);
  const isSame = (other: string): boolean => {
    const stats = existing && statIfPresent(other);
    return stats ? stats.dev === existing.dev && stats.ino === existing.ino : path.resolve(other) === file;
  };
  if (others.some(isSame)) {
    throw new WeightsmithError('destination-is-source', `${location} is one of this job's own files. ${REMEDY}`);
  }
  if (existing && !(existing.isFile() && isOurPage(file))) {
    const found = `${location} exists and is not a page that weightsmith wrote, so it is not replaced.`;
    throw new WeightsmithError('destination-exists', `${found} ${REMEDY}`);
  }
  checkWritable(path.dirname(existing ? fs.realpathSync(file) : file), location);
  // Beside a model, a page of such a name would be read as one of its files.
  if (isWeightFileName(path.basename(file)) || /\.json$/i.test(file)) {
    throw new WeightsmithError('usage', `${location} is named like a file of a model. ${REMEDY}`);
  }
}

export function writePageFile(location: string, html: string, others: readonly string[]): void {
  checkPageFile(location, others);
  // A link to an earlier page stays a link.
  const file = statIfPresent(location) ? fs.realpathSync(location) : path.resolve(location);
  saveText(file, html, location);
}
