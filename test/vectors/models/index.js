import fs from 'node:fs';

export const EXPECTED = JSON.parse(fs.readFileSync(new URL('expected.json', import.meta.url), 'utf8'));

/** The reference tools' tensors for one model and type, in the form that `fingerprints` gives. */
export function expectedFingerprints(model, type) {
  const { names, types } = EXPECTED.models[model];
  const tensors = types[type].tensors.split(', ');
  return Object.fromEntries(names.split(' ').map((name, index) => [name, tensors[index]]));
}
