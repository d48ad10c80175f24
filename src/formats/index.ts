// The registry of formats, and the opening of a checkpoint in any of them.
import type { Checkpoint, WeightFile } from '../checkpoint/checkpoint.js';
import { allShards, chooseFiles, isHidden, isWeightFileName } from '../checkpoint/choose-files.js';
import { openShards } from '../checkpoint/shards.js';
import { ADAPTER_FILE } from '../checkpoint/training-state.js';
import { refuseUnknownTypes, unknownTypeWarnings } from '../checkpoint/unknown-types.js';
import { TOKENIZER_NAME, VOCABULARY_NAME } from '../containers/flat.js';
import { type Warning, WeightsmithError, warningIf } from '../errors.js';
import type { Folder, Location, Source } from '../io/source.js';
import { listSome } from '../text/phrases.js';
import { flashMoe } from './flash-moe/index.js';
import { gguf } from './gguf/index.js';
import { hf } from './hf/index.js';
import { mlx } from './mlx/index.js';
import type { Examiner } from './shared/examine.js';
import type { Format, OutputFormat } from './shared/format.js';
import { FoundFiles } from './shared/found-files.js';

/** From the most general to the most particular, which is asked first whether some files are its own. */
const FORMATS: readonly Format[] = [hf, mlx, gguf, flashMoe];

export const OUTPUT_FORMATS = FORMATS.filter((format): format is OutputFormat => format.output !== undefined);

export function formatOf(checkpoint: Checkpoint): Format {
  return FORMATS.find(({ name }) => name === checkpoint.format) as Format;
}

/** From the most particular format to the most general. */
export function allExaminers(): Promise<Examiner[]> {
  return Promise.all(FORMATS.toReversed().flatMap((format) => format.examine?.() ?? []));
}

export async function examinerOf(checkpoint: Checkpoint): Promise<Examiner> {
  const format = formatOf(checkpoint);
  return (await (format.examine ? format : hf).examine?.(checkpoint)) as Examiner;
}

async function detectFormat(found: FoundFiles): Promise<Format> {
  for (const format of FORMATS.toReversed()) {
    if (await format.detect(found)) return format;
  }
  throw new Error('The most general format takes any files.');
}

/** Says what was passed over or put together, where the user named only the folder. */
function choiceWarnings(folder: Folder, chosen: readonly string[], files: readonly WeightFile[]): Warning[] {
  const used = new Set([...chosen, ...files.map((file) => file.source.name), TOKENIZER_NAME, VOCABULARY_NAME]);
  const ignored = (folder.names ?? []).filter((name) => isWeightFileName(name) && !isHidden(name) && !used.has(name));
  const hint = ignored.some((name) => ADAPTER_FILE.test(name)) ? ' An adapter is merged only if --lora names it.' : '';
  const passedOver = `Read ${listSome(chosen)}, and passed over ${listSome(ignored, 20)}.${hint}`;
  const joined = `There is no index, so ${listSome(chosen, 20)} were read as one model.`;
  return [
    ...warningIf(ignored.length > 0, 'ignored-files', passedOver),
    ...warningIf(chosen.length > 1 && !chosen.some(allShards), 'no-index', joined),
  ];
}

function namedFileWarnings(file: string, files: readonly WeightFile[]): Warning[] {
  const isAlone = files.length <= 1 && (allShards(file)?.length ?? 1) !== 1;
  return warningIf(
    isAlone,
    'single-shard',
    `${file} is one shard of several. Name its folder to read the whole model.`,
  );
}

async function openNamedFile(folder: Folder, file: string): Promise<Source> {
  const source = await folder.open(file);
  if (!source) throw new WeightsmithError('not-found', `${folder.location} has no ${file}. Check the name.`);
  return source;
}

/** Finds a checkpoint's files and reads their headers. Only a job that needs no value can take unknown types. */
export async function openCheckpoint(location: Location, { takesUnknownTypes = false } = {}): Promise<Checkpoint> {
  const { folder, file } = location;
  const chosen = file === undefined ? await chooseFiles(folder) : [file];
  const sources = file === undefined ? await openShards(folder, chosen) : [await openNamedFile(folder, file)];
  const found = new FoundFiles(location, sources);
  const format = await detectFormat(found);
  const contents = await format.open(found);
  if (!takesUnknownTypes) refuseUnknownTypes(contents);
  const warnings =
    file === undefined ? choiceWarnings(folder, chosen, contents.files) : namedFileWarnings(file, contents.files);
  return {
    ...contents,
    format: format.name,
    folder,
    namedFile: file,
    warnings: [...contents.warnings, ...warnings, ...unknownTypeWarnings(contents)],
  };
}
