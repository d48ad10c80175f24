// A real model with its importance matrix, and the commands that the benchmarks of quality run on it.
// With WEIGHTSMITH_BENCH_KEEP set to a folder, the matrix and what `fit` measures are kept there for the next run.
import fs from 'node:fs';
import path from 'node:path';
import { script } from '../conformance/reference.js';
import { HUB_CACHE, LLAMA_PREFIX, python, run } from '../conformance/tools.js';
import { COMMAND } from '../test/support/command.js';
import { scratchFolder } from '../test/support/scratch.js';
import { THREADS } from './compare.js';

export const WITH_LLAMA_CPP = ['--llama-cpp', LLAMA_PREFIX];
const WORK = process.env.WEIGHTSMITH_BENCH_KEEP || scratchFolder();

export class Subject {
  /** @param model As `owner/name@commit`. */
  constructor(model) {
    this.name = model.replace(/.*\/|@.*/g, '');
    [this.source] = JSON.parse(python(script('download.py'), HUB_CACHE, model));
    this.folder = path.join(WORK, this.name);
    this.imatrix = path.join(this.folder, 'imatrix.gguf');
    if (!fs.existsSync(this.imatrix)) this.weightsmith('imatrix', this.source, this.imatrix, ...WITH_LLAMA_CPP);
  }

  /** Gives the command's result. */
  weightsmith(...words) {
    const env = { ...process.env, XDG_CACHE_HOME: this.folder };
    return JSON.parse(run(process.execPath, [COMMAND, ...words, '--threads', THREADS, '--json'], { env }));
  }
}
