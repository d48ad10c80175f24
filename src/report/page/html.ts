import { createHash } from 'node:crypto';
import fs from 'node:fs';
import { packageVersion } from '../../version.js';
import { plainText } from '../terminal.js';
import { type PageContents, pageData } from './contents.js';

/** How every page starts, in every release. It tells which files may be replaced. */
export const PAGE_MARK = '<!doctype html>\n<!-- weightsmith page -->\n';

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
