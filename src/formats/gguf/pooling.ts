// How an embedding model turns its tokens' vectors into one: sentence-transformers' modules, as far as GGUF has them.
import path from 'node:path';
import type { HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { MODULES_NAME } from '../../checkpoint/side-files.js';
import { unlessFault, type Warning, warningIf } from '../../errors.js';
import { type Folder, readWhole, staysInFolder } from '../../io/source.js';
import type { MetadataEntry } from '../../models/shared/architecture.js';
import { DENSE_WIDTHS } from '../../models/shared/dense-layers.js';
import { isClassifier } from '../../models/shared/encoder.js';
import { CONFIG_NAME, Config } from '../../text/config.js';
import { decodeText } from '../../text/decode.js';
import { isJsonObject, type JsonObject, parseJsonObject } from '../../text/json.js';
import { listSome } from '../../text/phrases.js';
import { openPresent } from '../shared/examine.js';

export interface Module {
  /** The class, without its package. */
  readonly kind: string;
  readonly path: string;
}

interface Pooling {
  readonly metadata: readonly MetadataEntry[];
  /** Each names something that changes the vectors, and that the GGUF lacks. */
  readonly warnings: readonly Warning[];
}

/** llama.cpp's numbers, by sentence-transformers' `pooling_mode` and by its older flag. */
export const POOLING_MODES = [
  { type: 1, mode: 'mean', flag: 'pooling_mode_mean_tokens' },
  { type: 2, mode: 'cls', flag: 'pooling_mode_cls_token' },
  { type: 3, mode: 'lasttoken', flag: 'pooling_mode_lasttoken' },
] as const;
const FLAG_PREFIX = 'pooling_mode_';
/** Ollama's key. llama.cpp's programs normalize embeddings unless they are told not to. */
export const NORMALIZE_KEY = 'normalize_embeddings';
/** Scores a pair by a language model's logits for one or two tokens. */
export const SCORING_MODULE = 'LogitScore';

function lossWarning(found: string): Warning {
  return { code: 'embedding-module', message: `${found}, so llama.cpp's embeddings will differ from the model's.` };
}

/** None for a folder without modules.json, and undefined if that is no list of them. */
export async function readModules(folder: Folder): Promise<Module[] | undefined> {
  const [source] = await openPresent(folder, [MODULES_NAME]);
  if (!source) return [];
  const text = decodeText(await readWhole(source));
  try {
    const entries: JsonObject[] = JSON.parse(text);
    return entries.map((entry) => ({ kind: String(entry.type).replace(/.*\./, ''), path: String(entry.path ?? '') }));
  } catch {
    return undefined;
  }
}

/** Undefined if the module has no such file, or lies outside the folder. */
export async function openInModule(folder: Folder, module: Module, name: string) {
  const whole = path.posix.join(module.path, name);
  return staysInFolder(whole) ? folder.open(whole) : undefined;
}

export async function readModuleConfig(folder: Folder, module: Module): Promise<Config | undefined> {
  const source = await openInModule(folder, module, CONFIG_NAME);
  return source && new Config(parseJsonObject(await readWhole(source), source.location), source.location);
}

function modesOf({ values }: Config): string[] {
  const flags = Object.keys(values).filter((key) => key.startsWith(FLAG_PREFIX) && values[key]);
  return flags.length > 0 ? flags : [values.pooling_mode ?? []].flat().map(String);
}

async function readPoolingModule(folder: Folder, module: Module): Promise<Pooling> {
  const name = path.posix.join(module.path, CONFIG_NAME);
  const config = await readModuleConfig(folder, module);
  if (!config) return { metadata: [], warnings: [lossWarning(`${MODULES_NAME} needs ${name}, which is missing`)] };
  const modes = modesOf(config);
  // Several modes are joined into one longer vector.
  const known = POOLING_MODES.find(({ mode, flag }) => modes.join() === mode || modes.join() === flag);
  if (!known) {
    const named = listSome(modes.map((mode) => mode.replace(FLAG_PREFIX, ''))) || 'no mode';
    const found = `${name} pools by ${named}, and GGUF has only one of mean, CLS and last token`;
    return { metadata: [], warnings: [lossWarning(found)] };
  }
  const skipsPrompt = config.get('include_prompt') === false;
  return {
    metadata: [['pooling_type', 'uint32', known.type]],
    warnings: skipsPrompt ? [lossWarning(`GGUF has no key for include_prompt of ${name}`)] : [],
  };
}

/** The kinds of modules that `withAddedHeads` has made weights of. */
function carriedKinds({ config }: HfCheckpoint): string[] {
  if (!(config instanceof Config)) return [];
  return [...(config.has(DENSE_WIDTHS) ? ['Dense'] : []), ...(isClassifier(config) ? [SCORING_MODULE] : [])];
}

export async function readPooling(checkpoint: HfCheckpoint): Promise<Pooling> {
  const { folder } = checkpoint;
  const modules = await readModules(folder);
  if (!modules) return { metadata: [], warnings: [lossWarning(`${MODULES_NAME} is not a JSON list of modules`)] };
  const pooler = modules.find(({ kind }) => kind === 'Pooling');
  const pooling = pooler ? await readPoolingModule(folder, pooler) : { metadata: [], warnings: [] };
  const normalizes = modules.some(({ kind }) => kind === 'Normalize');
  const metadata: readonly MetadataEntry[] = pooler
    ? [...pooling.metadata, [NORMALIZE_KEY, 'bool', normalizes]]
    : pooling.metadata;
  const lost = modules
    .filter(
      (module) => module !== pooler && !['Transformer', 'Normalize', ...carriedKinds(checkpoint)].includes(module.kind),
    )
    .map((module) => `${module.kind} (${module.path})`);
  const lacked = lost.length > 0 ? [lossWarning(`The GGUF lacks ${listSome(lost, 20)} of ${MODULES_NAME}`)] : [];
  return { metadata, warnings: [...pooling.warnings, ...lacked] };
}

// What sentence-transformers does before the model and after its last module. With llama.cpp, the caller must do that.

const MODEL_SETTINGS = 'config_sentence_transformers.json';
const INPUT_SETTINGS = 'sentence_bert_config.json';

function callerWarning(file: string, found: string, remedy: string): Warning {
  return { code: 'embedding-setting', message: `${file} ${found}, which a GGUF has no place for. ${remedy}` };
}

function promptWarnings({ prompts, default_prompt_name: usual }: JsonObject): Warning[] {
  const named = Object.entries(isJsonObject(prompts) ? prompts : {})
    .filter(([, text]) => text)
    .map(([name, text]) => `${name} = ${JSON.stringify(text)}${name === usual ? ' (the default)' : ''}`);
  if (named.length === 0) return [];
  return [callerWarning(MODEL_SETTINGS, `has the prompts ${listSome(named, 4)}`, 'Put them before your texts.')];
}

/** `context` is the longest text that llama.cpp takes, in tokens. */
export async function callerWarnings(folder: Folder, context: number): Promise<Warning[]> {
  const files = new Map<string, JsonObject | undefined>();
  for (const source of await openPresent(folder, [MODEL_SETTINGS, INPUT_SETTINGS])) {
    const bytes = await readWhole(source);
    files.set(
      source.name,
      unlessFault(() => parseJsonObject(bytes, source.location)),
    );
  }
  const warnings = [...files].flatMap(([name, values]) =>
    warningIf(!values, 'embedding-setting', `${name} is not a JSON object, so its settings are not known.`),
  );
  const model = files.get(MODEL_SETTINGS) ?? {};
  const { max_seq_length: length, do_lower_case: lowers } = files.get(INPUT_SETTINGS) ?? {};
  warnings.push(...promptWarnings(model));
  if (typeof model.truncate_dim === 'number') {
    warnings.push(callerWarning(MODEL_SETTINGS, `cuts vectors at ${model.truncate_dim} values`, 'Cut them yourself.'));
  }
  if (typeof length === 'number' && length < context) {
    const remedy = `llama.cpp reads up to ${context}, so cut longer texts yourself.`;
    warnings.push(callerWarning(INPUT_SETTINGS, `cuts texts at ${length} tokens`, remedy));
  }
  if (lowers === true) warnings.push(callerWarning(INPUT_SETTINGS, 'sets do_lower_case', 'Pass texts in lower case.'));
  return warnings;
}
