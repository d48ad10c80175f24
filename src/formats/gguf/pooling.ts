// How an embedding model turns its tokens' vectors into one: sentence-transformers' modules, as far as GGUF has them.
import path from 'node:path';
import type { Warning } from '../../errors.js';
import { type Folder, readWhole } from '../../io/source.js';
import type { GgufExtra } from '../../models/shared/architecture.js';
import { decodeText } from '../../text/decode.js';
import { type JsonObject, parseJsonObject } from '../../text/json.js';
import { listSome } from '../../text/phrases.js';

type Pooling = Required<Pick<GgufExtra, 'metadata' | 'warnings'>>;

interface Module {
  /** The class, without its package. */
  readonly kind: string;
  readonly path: string;
}

const MODULES_NAME = 'modules.json';
/** llama.cpp's programs normalize embeddings unless they are told not to. */
const BUILT_IN_MODULES = ['Transformer', 'Normalize'];
/** llama.cpp's numbers, by the names of sentence-transformers' older flags and of its `pooling_mode`. */
const POOLING_TYPES = new Map(Object.entries({ mean_tokens: 1, mean: 1, cls_token: 2, cls: 2, lasttoken: 3 }));
const FLAG_PREFIX = 'pooling_mode_';

function lossWarning(found: string): Warning {
  return { code: 'embedding-module', message: `${found}, so llama.cpp's embeddings will differ from the model's.` };
}

function parseModules(bytes: Uint8Array): Module[] | undefined {
  try {
    const entries: JsonObject[] = JSON.parse(decodeText(bytes));
    return entries.map((entry) => ({ kind: String(entry.type).replace(/.*\./, ''), path: String(entry.path ?? '') }));
  } catch {
    return undefined;
  }
}

function modesOf(config: JsonObject): string[] {
  const flags = Object.keys(config).filter((key) => key.startsWith(FLAG_PREFIX) && config[key]);
  if (flags.length > 0) return flags.map((key) => key.slice(FLAG_PREFIX.length));
  return [config.pooling_mode ?? []].flat().map(String);
}

async function readPoolingModule(folder: Folder, module: Module): Promise<Pooling> {
  const name = path.posix.join(module.path, 'config.json');
  const source = await folder.open(name);
  if (!source) return { metadata: [], warnings: [lossWarning(`${MODULES_NAME} needs ${name}, which is missing`)] };
  const config = parseJsonObject(await readWhole(source), source.location);
  const modes = modesOf(config);
  // Several modes are joined into one longer vector.
  const type = POOLING_TYPES.get(modes.join());
  if (type === undefined) {
    const found = `${name} pools by ${listSome(modes) || 'no mode'}, and GGUF has only one of mean, CLS and last token`;
    return { metadata: [], warnings: [lossWarning(found)] };
  }
  const warnings =
    config.include_prompt === false ? [lossWarning(`GGUF has no key for include_prompt of ${name}`)] : [];
  return { metadata: [['pooling_type', 'uint32', type]], warnings };
}

export async function readPooling(folder: Folder): Promise<Pooling> {
  const source = folder.names?.includes(MODULES_NAME) === false ? undefined : await folder.open(MODULES_NAME);
  if (!source) return { metadata: [], warnings: [] };
  const modules = parseModules(await readWhole(source));
  if (!modules) return { metadata: [], warnings: [lossWarning(`${MODULES_NAME} is not a JSON list of modules`)] };
  const pooler = modules.find(({ kind }) => kind === 'Pooling');
  const { metadata, warnings } = pooler ? await readPoolingModule(folder, pooler) : { metadata: [], warnings: [] };
  const lost = modules.filter((module) => module !== pooler && !BUILT_IN_MODULES.includes(module.kind));
  if (lost.length === 0) return { metadata, warnings };
  const names = lost.map((module) => `${module.kind} (${module.path})`);
  return { metadata, warnings: [...warnings, lossWarning(`The GGUF lacks ${listSome(names, 20)} of ${MODULES_NAME}`)] };
}
