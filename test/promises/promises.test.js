// Holds today's code to what each recorded release offered and wrote. A record is never made again to pass this.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { before, describe, test } from 'node:test';
import { fileURLToPath } from 'node:url';
import * as library from '../../dist/index.js';
import { recipeText } from '../../dist/recipes/rules.js';
import { warningCodes } from '../support/command.js';
import { outputHashes } from '../support/long-jobs.js';
import { fileHash } from '../support/models.js';
import { scratchFile, scratchFolder } from '../support/scratch.js';
import { copyOf, editJson, found, statuses } from '../support/verify.js';
import { JOBS, runJob, STOPPED, writeInputs } from './cases.js';
import { rebuild, tensorBytes, unpackSkeletons } from './skeleton.js';
import { answersOf, exportedNames, flagsOf } from './surface.js';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const RELEASES = ['70d2b29'];
/** Outputs that come from their source but were wrong, which verify now says. 70d2b29 left out subfolders. */
const FAULTS = { resharded: ['missing-file 1_Pooling'] };

const assertOffers = (offered, promised, message) =>
  assert.deepEqual(
    promised.filter((each) => !offered.includes(each)),
    [],
    message,
  );

const tensorsIn = ({ files }) =>
  files.flatMap(({ tensors }) => tensors.map(({ name, dtype, shape, xxh64 }) => `${name} ${dtype} ${shape} ${xxh64}`));

function readRecord(release) {
  const read = (name) => fs.readFileSync(new URL(`${release}/${name}`, import.meta.url));
  const jobs = read('receipts.jsonl').toString().trim().split('\n').map(JSON.parse);
  const skeletons = unpackSkeletons(
    read('skeletons.br'),
    jobs.map(({ receipt }) => receipt),
  );
  return {
    surface: JSON.parse(read('surface.json')),
    journal: JSON.parse(read('journal.json')),
    jobs: jobs.map((job, index) => ({ ...job, skeleton: skeletons[index] })),
  };
}

/** Which types `fit` chooses is no promise, since its prior is improved. The bytes of the types that it chose are. */
function sameTypes({ destination, receipt }) {
  if (JOBS[destination].options.fit === undefined) return {};
  return { fit: undefined, recipe: scratchFile('recipe.txt', recipeText(receipt.files[0].tensors)) };
}

for (const release of RELEASES) {
  describe(`release ${release}`, () => {
    const { surface, journal, jobs } = readRecord(release);
    // The inputs, and beside them what the release wrote, as each job's test rebuilds it.
    const folder = scratchFolder();
    const at = (name) => path.join(folder, name);
    before(() => writeInputs(folder));

    test('its exports are still there', () => {
      assertOffers(exportedNames(ROOT), surface.exports);
      assertOffers(Object.keys(library), surface.functions);
    });

    test('its error codes give the same exit codes', () => {
      for (const [code, exitCode] of Object.entries(surface.errorCodes)) {
        assert.equal(new library.WeightsmithError(code, '').exitCode, exitCode, code);
      }
    });

    test('its flags are still there', async () => {
      const flags = await flagsOf(ROOT, Object.keys(surface.flags));
      for (const [command, promised] of Object.entries(surface.flags)) assertOffers(flags[command], promised, command);
    });

    for (const job of jobs) {
      const { destination, place, receipt, skeleton } = job;
      test(`${destination} has the same tensors today, and the release's passes verify --source`, async () => {
        const output = scratchFolder();
        const today = await runJob(library, destination, { folder, output, ...sameTypes(job) });
        assert.deepEqual(tensorsIn(today.receipt), tensorsIn(receipt));

        const data = tensorBytes(path.dirname(path.join(output, place)), today.receipt);
        rebuild(path.dirname(at(place)), receipt, skeleton, data);
        fs.writeFileSync(at(place), `${JSON.stringify(receipt, null, 2)}\n`);
        for (const { name, sha256 } of receipt.files) {
          assert.equal(fileHash(path.join(path.dirname(at(place)), name)), sha256, name);
        }
        const verification = await library.verify(at(place), { source: at(JOBS[destination].source), threads: 1 });
        const { hashes, source } = statuses(verification);
        assert.deepEqual([hashes, source, found(verification)], ['passed', 'passed', FAULTS[destination] ?? []]);
      });
    }

    test('a source with other settings or another tokenizer does not pass for that of its outputs', async () => {
      const changes = [
        ['config.json', (config) => Object.assign(config, { rope_theta: 500 })],
        ['tokenizer.json', ({ model }) => model.merges.reverse()],
      ];
      for (const [name, change] of changes) {
        const source = copyOf(at('Toy-1M-Instruct'));
        editJson(path.join(source, name), change);
        const foundIn = async (output) => found(await library.verify(at(output), { source, threads: 1 }));
        assert.deepEqual(await foundIn('chat.gguf'), ['source-differs chat.gguf']);
        assert.deepEqual(await foundIn('mlx'), [`source-differs ${name}`]);
      }
    });

    test('a job that it left unfinished is carried on from its journal', async () => {
      const output = scratchFolder();
      const area = path.dirname(path.join(output, journal.place));
      const filter = (name) => !name.endsWith('.receipt.json');
      fs.cpSync(at(STOPPED), path.join(area, 'files'), { recursive: true, filter });
      fs.writeFileSync(path.join(output, journal.place), journal.text);
      assert.deepEqual(warningCodes(await runJob(library, STOPPED, { folder, output })), ['resumed']);
      assert.deepEqual(outputHashes(path.join(output, STOPPED)), outputHashes(at(STOPPED)));
    });

    test('each command gives the same exit code, and all of its JSON keys', async () => {
      const answers = await answersOf(ROOT, folder);
      for (const [line, { status, keys }] of Object.entries(surface.answers)) {
        assert.equal(answers[line].status, status, line);
        assertOffers(answers[line].keys, keys, line);
      }
    });
  });
}
