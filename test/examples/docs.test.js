// Runs every code block of the Markdown pages. The blocks under one heading run in order, in one folder.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { parse as parseYaml } from 'yaml';
import { groupBy } from '../../dist/group-by.js';
import { codeBlocks, PAGES, readPage } from '../support/markdown.js';
import { commandsIn, NEEDS_BASH, Workspace } from './workspace.js';

/** What is not run here, by how it starts. Each is reported as skipped. */
const NOT_RUN = {
  'npm install': 'it needs a registry, so scripts/check-install.js runs it',
  'npm test': 'it is this suite',
  'npm run demo': '.ci/run runs it',
  'npm run conformance': 'it needs the reference tools, and .ci/run runs it',
  'npm run bench': 'it needs the reference tools, and is timed',
  'llama-': 'it needs llama.cpp',
  'mlx_lm.': 'it needs mlx-lm',
  'echo "FROM': 'it writes a file for Ollama',
  'ollama ': 'it needs Ollama',
  'vllm ': 'it needs vLLM',
  'kubectl ': 'it needs a cluster',
  'open ──►': 'it is a diagram',
};

/** A command that prints what a page's JSON block shows a part of. */
const JSON_SOURCES = {
  'docs/reference/commands.md': 'weightsmith convert dbrx out.gguf --type q4_k_m --dry-run --json',
  'docs/reference/verify.md': [
    'printf damage | dd of=model.gguf bs=1 seek=100000 conv=notrunc',
    '{ weightsmith verify model.gguf --json; test $? = 1; }',
  ].join(' && '),
};

/** Asserts that each key in an example is in the real thing too, with a value of the same type. */
function assertShows(example, real, place) {
  assert.equal(typeof real, typeof example, place);
  if (typeof example !== 'object') return;
  for (const [key, value] of Object.entries(example)) assertShows(value, real[key], `${place}.${key}`);
}

/** Reports a text as skipped if it is listed. */
async function isSkipped(context, text) {
  const [, reason] = Object.entries(NOT_RUN).find(([start]) => text.startsWith(start)) ?? [];
  if (reason) await context.test(text.split('\n')[0], { skip: reason }, () => undefined);
  return reason !== undefined;
}

async function runScript({ text }, workspace, context) {
  for (const command of commandsIn(text)) {
    if (await isSkipped(context, command)) continue;
    assert.match(command, /^weightsmith /, `Give "${command}" a stand-in, or list it in NOT_RUN.`);
    await workspace.command(command);
  }
}

/** A command with what it printed for a published model. Only its closing line holds for any model. */
async function runTranscript({ text }, workspace) {
  const [prompt, ...printed] = text.trim().split('\n');
  const output = await workspace.command(prompt.replace(/^\$ /, ''));
  assert.equal(output.trim().split('\n').at(-1), printed.at(-1));
}

async function runKubernetesJob({ text }, workspace) {
  const { kind, spec } = parseYaml(text);
  assert.equal(kind, 'Job', 'Start the block with "# FILE.yaml", and use that file in a command.');
  const [{ command }] = spec.template.spec.containers;
  for (let index = 0; index < spec.completions; index++) {
    await workspace.command(command.at(-1).replace(/^exec /, ''), { JOB_COMPLETION_INDEX: index });
  }
}

const RUNNERS = {
  sh: runScript,
  console: runTranscript,
  yaml: runKubernetesJob,
  js: ({ text }, workspace) => workspace.module(text),
  json: async ({ text, page }, workspace) => {
    assert.ok(JSON_SOURCES[page], 'List the command that prints it in JSON_SOURCES.');
    assertShows(JSON.parse(text), JSON.parse(await workspace.command(JSON_SOURCES[page])), 'JSON');
  },
};

async function runSection(page, blocks, context) {
  const workspace = new Workspace();
  for (const [index, block] of blocks.entries()) {
    const place = `${page}:${block.line}`;
    const [, file] = /^# ([\w-]+\.\w+)\n/.exec(block.text) ?? [];
    if (file) {
      const isUsed = blocks.slice(index + 1).some(({ text }) => text.includes(` ${file}`));
      assert.ok(isUsed, `${place}: no command under this heading reads ${file}.`);
      workspace.write(file, block.text);
    } else if (Object.hasOwn(RUNNERS, block.language)) {
      await RUNNERS[block.language]({ ...block, page }, workspace, context);
    } else {
      assert.ok(await isSkipped(context, block.text), `${place}: give the block a language, or list it in NOT_RUN.`);
    }
  }
}

for (const page of PAGES) {
  const sections = groupBy(codeBlocks(readPage(page)), ({ heading }) => heading);
  if (sections.size === 0) continue;
  describe(page, NEEDS_BASH, () => {
    for (const [heading, blocks] of sections) test(heading, (context) => runSection(page, blocks, context));
  });
}
