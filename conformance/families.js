// Small random models of every family, and the newer judges' answers about them.
import fs from 'node:fs';
import { writeTokenizer } from '../examples/sample/model.js';
import { scratchFolder, scratchPath } from '../test/support/scratch.js';
import { script } from './reference.js';
import { newPython, sentencePython } from './tools.js';

const JUDGE = script('judge_families.py');

/** `FAMILIES=gemma4,lfm2` keeps only the models whose names hold one of those words. */
export const isChosen = (name) => (process.env.FAMILIES ?? '').split(',').some((word) => name.includes(word));

const names = JSON.parse(newPython(JUDGE, 'names'));
export const PLAIN_FAMILIES = names.plain.filter(isChosen);
export const WIDE_FAMILIES = names.wide.filter(isChosen);
export const PREQUANTIZED_FAMILIES = names.prequantized.filter(isChosen);
export const PROJECTORS = names.projectors.filter(isChosen);
export const ENCODERS = names.encoders.filter(isChosen);
export const WIDE_ENCODERS = names.wideEncoders.filter(isChosen);
/** The encoders that llama.cpp's converter also takes, and gets right. */
export const ENCODERS_WITH_PEER = names.withPeer.filter(isChosen);

/** Takes a list of jobs for each model. Gives for each job a function that returns its result or throws its error. */
export function askJudges(jobsByModel, ask = (file) => newPython(JUDGE, file)) {
  const file = scratchPath('jobs.json');
  fs.writeFileSync(file, JSON.stringify(jobsByModel));
  const settled =
    ({ result, error }) =>
    () => {
      if (error) throw new Error(error);
      return result;
    };
  return JSON.parse(ask(file)).map((outcomes) => outcomes.map(settled));
}

/** The same, with sentence-transformers among the judges. */
export const askSentenceJudges = (jobsByModel) => askJudges(jobsByModel, (file) => sentencePython(JUDGE, file));

/** A model that is yet to be built, with the jobs that build and convert it. */
export function plannedModel(name, outtype = 'f32') {
  const folder = scratchFolder();
  writeTokenizer(folder);
  const converted = scratchPath('converted.gguf');
  const build = { task: 'build', name, folder };
  return { name, folder, converted, build, convert: { task: 'convert', name, folder, output: converted, outtype } };
}
