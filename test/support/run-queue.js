// One of the processes of scripts/run-tests.js. It runs each file of the queue that no other has claimed, as a suite.
import fs from 'node:fs';
import path from 'node:path';
import { after, describe } from 'node:test';
import { replaceEnvironment } from './environment.js';
import { emptyScratch } from './scratch.js';
import './short-jobs.js';

const { TEST_QUEUE } = process.env;
const ROOT = new URL('../..', import.meta.url);

function claim(index) {
  try {
    fs.writeFileSync(path.join(TEST_QUEUE, `claim-${index}`), '', { flag: 'wx' });
    return true;
  } catch (error) {
    if (error.code === 'EEXIST') return false;
    throw error;
  }
}

/** Resolves once the file's tests have ended. */
function runFile(file) {
  return new Promise((resolve) => {
    describe(file, async () => {
      try {
        await import(new URL(file, ROOT));
        after(resolve);
      } catch (error) {
        resolve();
        throw error;
      }
    });
  });
}

const files = JSON.parse(fs.readFileSync(path.join(TEST_QUEUE, 'files.json'), 'utf8'));
const environment = { ...process.env };
for (const [index, file] of files.entries()) {
  if (!claim(index)) continue;
  await runFile(file);
  replaceEnvironment(environment);
  emptyScratch();
}
