// `owner/repo:Q8_0` names a GGUF as llama.cpp's `-hf` does.
import { type Warning, WeightsmithError } from '../../errors.js';
import { listSome } from '../../text/phrases.js';
import { joinPath, splitPath } from './reference.js';
import type { Snapshot } from './snapshot.js';

/** GGUFs that go with a model: projectors, importance matrices and draft models. */
const COMPANION = /mmproj|imatrix|(mtp|dflash|eagle3|dspark)-/;
const LATER_SHARD = /-(?!00001)\d{5}-of-\d{5}\.gguf$/;
const MOST_LISTED = 40;

/** The tag must be a whole word, so that F16 does not find BF16. */
function hasTag(file: string, tag: string): boolean {
  const words = (text: string): string => text.toLowerCase().replace(/[./]/g, '-');
  return `-${words(file)}`.includes(`-${words(tag)}-`);
}

/** The path of the model that has this tag, in the folder named or below it. */
export async function taggedFile(snapshot: Snapshot, tag: string, warn: (warning: Warning) => void): Promise<string> {
  const { repository, path } = snapshot.pinned;
  const own = await snapshot.fileNames(path);
  if (!own) throw snapshot.absentPath();
  const files = [...own, ...(await snapshot.nestedNames(path))].map((name) => joinPath(path, name)).sort();
  const models = files.filter(
    (file) => file.endsWith('.gguf') && !COMPANION.test(splitPath(file).name) && !LATER_SHARD.test(file),
  );
  const [first, ...others] = models.filter((file) => hasTag(file, tag));
  if (first === undefined) {
    const remedy =
      models.length > 0 ? `It has ${listSome(models, MOST_LISTED)}.` : `It has no GGUF at all, so leave out ":${tag}".`;
    throw new WeightsmithError('not-found', `hf://${repository} has no GGUF with ${tag} in its name. ${remedy}`);
  }
  if (others.length > 0) {
    const found = `:${tag} is taken to mean ${first}, but it also fits ${listSome(others)}.`;
    warn({ code: 'ambiguous-tag', message: `${found} Write hf://${repository}/FILE to choose.` });
  }
  return first;
}
