// Every command's --help has examples, and they work.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { commandLine } from '../support/command-line.js';
import { codeBlocks, PAGES, readPage } from '../support/markdown.js';
import { commandsIn, NEEDS_BASH, Workspace } from './workspace.js';

async function helpOf(...words) {
  const { status, stdout } = await commandLine([...words, '--help']);
  assert.equal(status, 0);
  return stdout;
}

/** The indented lines under a heading. */
const sectionOf = (help, heading) => new RegExp(`^${heading}:\n((?:  .*\n)+)`, 'm').exec(help)?.[1] ?? '';

/** docs.test.js runs these. */
const IN_PAGES = new Set(
  PAGES.flatMap((page) => codeBlocks(readPage(page)))
    .filter(({ language }) => language === 'sh')
    .flatMap(({ text }) => commandsIn(text)),
);

async function runExamples(examples) {
  const workspace = new Workspace();
  for (const example of examples.filter((each) => !IN_PAGES.has(each))) await workspace.command(example);
}

const overview = await helpOf();
const commands = sectionOf(overview, 'Commands')
  .match(/(?<=^ {2})\w+/gm)
  .filter((name) => name !== 'help');

test('weightsmith', NEEDS_BASH, async () => {
  const examples = commandsIn(sectionOf(overview, 'Examples'));
  assert.ok(commands.includes('convert') && examples.length > 0);
  await runExamples(examples);
});

for (const command of commands) {
  test(`weightsmith ${command}`, NEEDS_BASH, async () => {
    const help = await helpOf(command);
    const examples = commandsIn(sectionOf(help, 'Examples'));
    const own = examples.map((example) => example.split(' ')).filter((words) => words[1] === command);
    assert.notDeepEqual(own, [], 'It has no example.');
    // An argument with choices is a subcommand.
    for (const action of sectionOf(help, 'Arguments').match(/(?<=")\w+(?=")/g) ?? []) {
      assert.ok(
        own.some((words) => words.includes(action)),
        `${action} has no example.`,
      );
    }
    await runExamples(examples);
  });
}
