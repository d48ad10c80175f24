// The files that go with the weights: those beside them, those in subfolders that a loader reads, and edits of config.json.

import { type Warning, WeightsmithError } from '../errors.js';
import { groupBy } from '../group-by.js';
import { type Folder, mapInBatches, readWhole, type Source, staysInFolder } from '../io/source.js';
import { TORCH_DTYPES } from '../tensor/encoding.js';
import { CONFIG_NAME } from '../text/config.js';
import { decodeText } from '../text/decode.js';
import { isJsonObject } from '../text/json.js';
import { listSome } from '../text/phrases.js';
import { type Checkpoint, weightSources } from './checkpoint.js';
import { isHidden, isWeightFileName } from './choose-files.js';

/** MTPLX's settings, which name the precision of the floats. */
export const RUNTIME_NAME = 'mtplx_runtime.json';

/** sentence-transformers' list of the steps that follow the model. */
export const MODULES_NAME = 'modules.json';

const USUAL_SIDE_FILES = [
  CONFIG_NAME,
  'added_tokens.json',
  'chat_template.jinja',
  'chat_template.json',
  'config_sentence_transformers.json',
  'generation_config.json',
  'hadamard_packing.json',
  'merges.txt',
  MODULES_NAME,
  'preprocessor_config.json',
  'processor_config.json',
  'quantize_config.json',
  'sentence_bert_config.json',
  'sentencepiece.bpe.model',
  'special_tokens_map.json',
  'spiece.model',
  'tiktoken.model',
  'tokenizer.json',
  'tokenizer.model',
  'tokenizer_config.json',
  'vocab.json',
  'vocab.txt',
];

/** Receipts, audits, manifests and a pack's own files are true only of the weights that they came with. */
export function describesWeights(name: string): boolean {
  return /\.(receipt|audit)\.json$|conversion_manifest\.json$|^(model_weights|expert_index)\.json$/i.test(name);
}

async function openPresent(folder: Folder, names: readonly string[]): Promise<Source[]> {
  return (await mapInBatches(names, (name) => folder.open(name))).filter((source) => source !== undefined);
}

/**
 * The files that go with the weights: all else at the top of a named folder.
 * A named file may lie among strangers, so beside it only the usual names count.
 */
export async function openSideFiles({ folder, namedFile, files, hasSideFiles }: Checkpoint): Promise<Source[]> {
  if (!hasSideFiles) return [];
  const weightFiles = new Set(files.map((file) => file.source.name));
  const candidates = namedFile === undefined ? (folder.names ?? USUAL_SIDE_FILES) : USUAL_SIDE_FILES;
  const names = candidates.filter(
    (name) => !weightFiles.has(name) && !isWeightFileName(name) && !isHidden(name) && !describesWeights(name),
  );
  return openPresent(folder, names);
}

/** Where MTPLX looks for the layers that mlx-lm must not see. The first is the one written. */
export const MTP_FILE_NAMES = ['mtp.safetensors', 'mtp/weights.safetensors', 'model-mtp.safetensors'] as const;

/** transformers keeps further chat templates, and a processor's further tokenizers, in these. */
const READ_BY_TRANSFORMERS = /^(additional_chat_templates|\w+_tokenizer)\//;
/** What a module of sentence-transformers holds, for a folder that has no listing. */
const MODULE_FILES = [CONFIG_NAME, 'model.safetensors', 'pytorch_model.bin'];
/** A trainer's state and logs, the model in other formats, and what goes with the model card. */
const HARMLESS_FOLDER =
  /^((checkpoint|global_step|step|epoch)[-_]?\d+|last-checkpoint|runs|logs?|wandb|tensorboard|evals?|eval_results|original|onnx|openvino|coreml|gguf|packed_experts\w*|assets|images?|figures?|docs?|examples?|__pycache__)$/i;

/** The folders of sentence-transformers' modules. A file that it could not read names none. */
async function moduleFolders(folder: Folder): Promise<string[]> {
  const source = (folder.names?.includes(MODULES_NAME) ?? true) ? await folder.open(MODULES_NAME) : undefined;
  if (!source) return [];
  const text = decodeText(await readWhole(source));
  try {
    const modules: unknown = JSON.parse(text);
    const paths = Array.isArray(modules) ? modules.filter(isJsonObject).map(({ path }) => path) : [];
    const named = paths.filter((path) => typeof path === 'string').map((path) => path.replace(/^\.\/|\/$/g, ''));
    return named.filter(staysInFolder);
  } catch {
    return [];
  }
}

/** A folder that may not be read, such as a disk's lost+found, does not stop the job. */
export async function listNested(folder: Folder): Promise<{ names: readonly string[]; warnings: Warning[] }> {
  try {
    return { names: (await folder.nestedNames?.()) ?? [], warnings: [] };
  } catch (error) {
    if (!(error instanceof WeightsmithError) || error.code !== 'access-denied') throw error;
    const message = `The subfolders could not be listed, so some may be left out. ${error.message}`;
    return { names: [], warnings: [{ code: 'ignored-folders', message }] };
  }
}

/** Those with a receipt are earlier results. */
function leftOutWarnings(left: readonly string[]): Warning[] {
  const folders = [...groupBy(left, (name) => name.slice(0, name.indexOf('/')))]
    .filter(([folder, names]) => !HARMLESS_FOLDER.test(folder) && !names.some(describesWeights))
    .map(([folder]) => `${folder}/`);
  if (folders.length === 0) return [];
  const message = `Left out ${listSome(folders, 20)}, which no known loader reads. Copy what the model needs of it.`;
  return [{ code: 'ignored-folders', message }];
}

/** Opens what a loader reads from subfolders. Beside a named file, other folders may be strangers, and go unnamed. */
export async function openSubfolders(checkpoint: Checkpoint): Promise<{ sources: Source[]; warnings: Warning[] }> {
  const { folder, namedFile } = checkpoint;
  const modules = await moduleFolders(folder);
  const listing = namedFile === undefined ? await listNested(folder) : { names: [], warnings: [] };
  const weightFiles = weightSources(checkpoint);
  const nested = listing.names.filter((name) => !weightFiles.has(name) && !name.split('/').some(isHidden));
  const ofModules = modules.flatMap((module) => {
    const listed = nested.filter((name) => name.startsWith(`${module}/`));
    return listed.length > 0 ? listed : MODULE_FILES.map((name) => `${module}/${name}`);
  });
  const carried = new Set([...ofModules, ...nested.filter((name) => READ_BY_TRANSFORMERS.test(name))]);
  return {
    sources: await openPresent(folder, [...carried].sort()),
    warnings: [...listing.warnings, ...leftOutWarnings(nested.filter((name) => !carried.has(name)))],
  };
}

// Edits of config.json that work on its text, so that key order, big numbers, NaN and Infinity stay as written.
// A quotation mark inside a JSON string is escaped, so these patterns cannot match there.

/** Sets every float `dtype` and `torch_dtype`, or only those that say `from`, in nested configs too. */
export function withDtype(text: string, dtype: string, from?: string): string {
  const old = from === undefined ? [...TORCH_DTYPES.values()].join('|') : TORCH_DTYPES.get(from);
  return text.replace(new RegExp(`("(?:torch_)?dtype"\\s*:\\s*)"(?:${old})"`, 'g'), `$1"${TORCH_DTYPES.get(dtype)}"`);
}

export function withTiedEmbeddings(text: string): string {
  const setting = /("tie_word_embeddings"\s*:\s*)(?:true|false|null)/g;
  if (text.search(setting) >= 0) return text.replace(setting, '$1true');
  return text.replace(/\{(\s*)/, '{$1"tie_word_embeddings": true,$1');
}
