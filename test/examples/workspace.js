// Runs examples as a reader would: in bash, in a folder that has the files they name, with a mock Hub.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { after } from 'node:test';
import { COMMAND, ONE_CORE, run } from '../support/command.js';
import { commandLine } from '../support/command-line.js';
import { isolatedEnvironment, startHub } from '../support/hub-server.js';
import { ROOT } from '../support/markdown.js';
import { scratchFolder, scratchPath } from '../support/scratch.js';
import '../support/short-jobs.js';
import { installImatrix, installPerplexity, installSbatch, installScript } from '../support/stand-ins.js';
import { FILES } from './files.js';

export const NEEDS_BASH = { skip: process.platform === 'win32' && 'the examples are written for bash' };

const WRITES_SECOND_WORD = ['convert', 'quantize', 'cast', 'pack', 'imatrix', 'release'];
const BEFORE_OUTPUT = ['--output', '--html', '>'];

const repositories = scratchFolder();
const hub = await startHub(repositories, { repository: undefined });
after(() => hub.close());

const programs = scratchFolder();
installScript(programs, 'weightsmith', COMMAND);
installPerplexity(programs);
installImatrix(programs);
const ENVIRONMENT = isolatedEnvironment({
  PATH: `${programs}${path.delimiter}${process.env.PATH}`,
  HF_ENDPOINT: hub.url,
  ...ONE_CORE,
  SBATCH_CALLS: installSbatch(programs),
  // slurm.test.js runs the scripts that are submitted.
  SBATCH_ONLY_RECORDS: '1',
  PERPLEXITY_CALLS: scratchPath('calls.jsonl'),
});

/** The commands of a script, without comments. */
export function commandsIn(script) {
  const lines = script.replace(/ *\\\n */g, ' ').split('\n');
  return lines.map((line) => line.replace(/(^|\s)#.*/, '').trim()).filter((line) => line !== '');
}

/** The models here have about a MB, and must still fill several shards. */
const withSmallShards = (command) => command.replace(/(--max-shard-size \d+)GB/, (_, start) => `${start}00KB`);

function inputsOf(command) {
  const words = command.split(/\s+/);
  const isOutput = (index) =>
    BEFORE_OUTPUT.includes(words[index - 1]) ||
    (index === 3 && WRITES_SECOND_WORD.includes(words[1]) && !words[2].startsWith('-'));
  return words.filter((_, index) => !isOutput(index)).map((word) => word.replace(/\.receipt\.json$/, ''));
}

/** Bash reads every line. Where that is one plain call of the command, it only splits it, and the call is made here. */
async function runLine(line, options) {
  const isPlainCall = line.startsWith('weightsmith ') && !/[|&;<>]/.test(line);
  if (!isPlainCall) return run('bash', ['-c', line], options);
  const { stdout } = succeeded(await run('bash', ['-c', `printf '%s\\0' ${line}`], options), line);
  return commandLine(stdout.split('\0').slice(1, -1), options);
}

function succeeded(ended, shown) {
  assert.equal(ended.status, 0, `${shown}\n${ended.stdout}${ended.stderr}`);
  return ended;
}

export class Workspace {
  folder = scratchFolder();

  write(name, text) {
    fs.writeFileSync(path.join(this.folder, name), text);
  }

  /** Gives what the command printed. It must exit with 0. */
  async command(line, variables) {
    await this.#supply(inputsOf(line));
    const options = { cwd: this.folder, env: { ...ENVIRONMENT, ...variables } };
    return succeeded(await runLine(withSmallShards(line), options), line).stdout;
  }

  /** Runs an ES module, in a project that depends on the package. It must print no error. */
  async module(code) {
    await this.#supply([...code.matchAll(/'([^']*)'/g)].map(([, text]) => text));
    const link = path.join(this.folder, 'node_modules', 'weightsmith');
    fs.mkdirSync(path.dirname(link), { recursive: true });
    if (!fs.existsSync(link)) fs.symlinkSync(ROOT, link);
    this.write('example.mjs', code);
    const ended = await run(process.execPath, ['example.mjs'], { cwd: this.folder, env: ENVIRONMENT });
    assert.equal(succeeded(ended, code).stderr, '');
  }

  async #supply(words) {
    for (const word of words.filter((each) => Object.hasOwn(FILES, each))) {
      const [, repository] = /^hf:\/\/(.*)/.exec(word) ?? [];
      const place = repository ? path.join(repositories, repository) : path.join(this.folder, word);
      if (fs.existsSync(place)) continue;
      const made = await FILES[word]();
      // A folder that stands for one of its files brings the others along.
      const holdsFile = fs.existsSync(path.join(made, path.basename(word)));
      fs.cpSync(made, holdsFile ? path.dirname(place) : place, { recursive: true });
      if (fs.existsSync(`${made}.receipt.json`)) fs.cpSync(`${made}.receipt.json`, `${place}.receipt.json`);
    }
  }
}
