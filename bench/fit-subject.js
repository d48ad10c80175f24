// A real model with its importance matrix, and the means to fit it and to judge a GGUF of it.
// With WEIGHTSMITH_BENCH_KEEP set to a folder, what llama.cpp computed is kept there for the next run.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { script } from '../conformance/reference.js';
import { HUB_CACHE, LLAMA_PREFIX, llama, python, run } from '../conformance/tools.js';
import { COMMAND } from '../test/support/command.js';
import { scratchFolder } from '../test/support/scratch.js';
import { THREADS } from './compare.js';
import { code, licences, manuals, scripts } from './fit-texts.js';

export const JUDGES = { code, licences };
const TEXTS = { ...JUDGES, manuals, scripts };
const CHUNKS = ['-c', 256, '-b', 512, '--chunks', 16];
const WORK = process.env.WEIGHTSMITH_BENCH_KEEP || scratchFolder();

export class Subject {
  #source;
  #threads;
  #folder;

  /** @param model As `owner/name@commit`. */
  constructor(model, threads = THREADS) {
    this.name = model.replace(/.*\/|@.*/g, '');
    [this.#source] = JSON.parse(python(script('download.py'), HUB_CACHE, model));
    this.#threads = threads;
    this.#folder = path.join(WORK, this.name);
    fs.mkdirSync(this.#folder, { recursive: true });
  }

  /** `fit`'s result, with the presets' importance matrix. `measure` names a text, or is undefined for the prior. */
  fit(size, measure) {
    const measuring = measure
      ? ['--measure', this.#text(measure), '--llama-cpp', LLAMA_PREFIX, '--time-limit', 3600]
      : [];
    const output = path.join(scratchFolder(), 'recipe.txt');
    const words = ['--to', 'gguf', '--size', size, '--imatrix', this.#imatrix(), '--output', output, ...measuring];
    return { ...this.#weightsmith('fit', this.#source, ...words), output };
  }

  /** The cache's record of the trials, after `fit` has measured on one text. */
  measurements() {
    const records = fs.readdirSync(this.#folder, { recursive: true }).filter((name) => /trials-\w+\.json$/.test(name));
    assert.equal(records.length, 1);
    return JSON.parse(fs.readFileSync(path.join(this.#folder, records[0]), 'utf8'));
  }

  sizeOf(preset) {
    return this.#convert(path.join(scratchFolder(), 'model.gguf'), '--type', preset, '--dry-run').files[0].bytes;
  }

  /** Converts with these flags. Gives the file's size, and its mean KL divergence on each of `JUDGES`. */
  judge(...flags) {
    const folder = scratchFolder();
    const file = path.join(folder, 'model.gguf');
    const [{ bytes, sha256 }] = this.#convert(file, ...flags).receipt.files;
    const divergences = Object.keys(JUDGES).map((kind) => {
      const printed = this.#made(`${kind}-${sha256}.txt`, (report) => {
        const words = ['-m', file, '--kl-divergence', '--kl-divergence-base', this.#logits(kind)];
        fs.writeFileSync(report, this.#llama('llama-perplexity', ...words));
      });
      const [, mean, error] = /Mean\s+KLD:\s*(\S+) ±\s*(\S+)/.exec(fs.readFileSync(printed, 'utf8'));
      return { mean: Number(mean), error: Number(error) };
    });
    fs.rmSync(folder, { recursive: true });
    return { bytes, divergences };
  }

  #convert(file, ...flags) {
    return this.#weightsmith('convert', this.#source, file, '--imatrix', this.#imatrix(), ...flags);
  }

  #weightsmith(...words) {
    const env = { ...process.env, XDG_CACHE_HOME: this.#folder };
    return JSON.parse(run(process.execPath, [COMMAND, ...words, '--threads', this.#threads, '--json'], { env }));
  }

  #llama(program, ...words) {
    return llama(program, ...words, ...CHUNKS, '--no-escape', '-t', this.#threads);
  }

  /** The path of a file that is made once. */
  #made(name, make) {
    const file = path.join(this.#folder, name);
    if (fs.existsSync(file)) return file;
    const unfinished = path.join(this.#folder, `unfinished-${name}`);
    make(unfinished);
    fs.renameSync(unfinished, file);
    return file;
  }

  #text(kind) {
    return this.#made(`${kind}.txt`, (file) => fs.writeFileSync(file, TEXTS[kind]()));
  }

  #original() {
    return this.#made('original.gguf', (file) => this.#weightsmith('convert', this.#source, file, '--force'));
  }

  #imatrix() {
    return this.#made('imatrix.gguf', (file) =>
      this.#llama('llama-imatrix', '-m', this.#original(), '-f', this.#text('manuals'), '-o', file, '--no-ppl'),
    );
  }

  #logits(kind) {
    return this.#made(`${kind}-logits.bin`, (file) =>
      this.#llama('llama-perplexity', '-m', this.#original(), '-f', this.#text(kind), '--kl-divergence-base', file),
    );
  }
}
