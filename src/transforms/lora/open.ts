// Finds an adapter's files, and reads its config and headers. A tokenizer that was saved with it is the one that it was
// trained with, and takes the place of the base's.
import { type Checkpoint, locationOf, originOf, type WeightFile } from '../../checkpoint/checkpoint.js';
import { listNested } from '../../checkpoint/side-files.js';
import { ADAPTER_CONFIG_NAME, ungatheredFault } from '../../checkpoint/training-state.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { openCheckpoint } from '../../formats/index.js';
import { type Folder, type Location, mapInBatches, readWhole, type Source } from '../../io/source.js';
import { Config } from '../../text/config.js';
import { decodeText } from '../../text/decode.js';
import { parseJsonObject } from '../../text/json.js';
import { listSome } from '../../text/phrases.js';
import { TEMPLATE_FOLDER, VOCABULARIES } from '../../tokenizers/files.js';
import type { Adapter } from './adapter.js';
import { mlxAdapter, refuseOtherMlxKinds } from './mlx.js';
import { peftAdapter, refuseOtherPeftKinds } from './peft.js';

interface OpenAdapter extends Adapter {
  /** How a receipt names it. */
  readonly origin: string;
  readonly files: readonly WeightFile[];
  readonly configFile: Source;
  readonly warnings: readonly Warning[];
}

const PEFT_FILES = ['adapter_model.safetensors', 'adapter_model.bin'];
const MLX_FILES = ['adapters.safetensors'];

async function firstPresent(folder: Folder, names: readonly string[]): Promise<Source> {
  for (const name of names) {
    const source = await folder.open(name);
    if (source) return source;
  }
  const remedy = "Name the adapter's folder, or its weights in that folder.";
  throw new WeightsmithError('not-found', `${folder.location} has no ${names.join(' or ')}. ${remedy}`);
}

/** The file alone, so that no config.json beside it counts, and under a name that none of the model's files has. */
function apart(folder: Folder, source: Source, { files }: Checkpoint): Location {
  let name = `adapter/${source.name}`;
  while (files.some((file) => file.source.name === name)) name = `adapter/${name}`;
  const { location, size, descriptor } = source;
  const renamed: Source = { name, location, size, descriptor, read: (offset, target) => source.read(offset, target) };
  const open = async (wanted: string): Promise<Source | undefined> => (wanted === name ? renamed : undefined);
  return {
    folder: { location: folder.location, origin: folder.origin, names: [name], open, close: () => folder.close() },
    file: name,
  };
}

export function isFromPeft(config: Config): boolean {
  if (config.has('peft_type')) return true;
  if (config.has('lora_parameters') || config.has('fine_tune_type')) return false;
  const found = `${config.location} has neither PEFT's peft_type nor mlx-lm's lora_parameters`;
  throw new WeightsmithError('bad-adapter', `${found}. Check that it is the adapter's own config.`);
}

interface AdapterConfig {
  readonly config: Config;
  readonly text: string;
  readonly file: Source;
}

export async function readAdapterConfig(folder: Folder): Promise<AdapterConfig> {
  const file = await firstPresent(folder, [ADAPTER_CONFIG_NAME]);
  const bytes = await readWhole(file);
  return { config: new Config(parseJsonObject(bytes, file.location), file.location), text: decodeText(bytes), file };
}

/** The path or the Hub name that the trainer was given. */
export function declaredBase(config: Config): string | undefined {
  return config.text(isFromPeft(config) ? 'base_model_name_or_path' : 'model', '').trim() || undefined;
}

export function refuseOtherKinds(config: Config): void {
  if (isFromPeft(config)) refuseOtherPeftKinds(config);
  else refuseOtherMlxKinds(config);
}

/** `stored` is the adapter's weight file. */
export async function adapterOf({ config, text }: AdapterConfig, stored: Checkpoint): Promise<Adapter> {
  const { weights } = stored;
  if (weights.size === 0) {
    throw new WeightsmithError('bad-adapter', `${locationOf(stored)} holds no tensors. Save the adapter again.`);
  }
  const ungathered = ungatheredFault(weights, locationOf(stored));
  if (ungathered) throw new WeightsmithError('bad-adapter', ungathered.message);
  return isFromPeft(config) ? peftAdapter(config, text, weights) : mlxAdapter(config, weights);
}

export async function openAdapter({ folder, file }: Location, base: Checkpoint): Promise<OpenAdapter> {
  if (/\.gguf$/i.test(file ?? '')) {
    const remedy = 'Name the PEFT or MLX adapter that it was made from.';
    throw new WeightsmithError('unsupported', `${file} is a GGUF adapter, which is not merged here. ${remedy}`);
  }
  const settings = await readAdapterConfig(folder);
  refuseOtherKinds(settings.config);

  const namedFile = file === ADAPTER_CONFIG_NAME ? undefined : file;
  const usual = isFromPeft(settings.config) ? PEFT_FILES : MLX_FILES;
  const source = await firstPresent(folder, namedFile === undefined ? usual : [namedFile]);
  const stored = await openCheckpoint(apart(folder, source, base));
  const { files, warnings } = stored;
  const adapter = await adapterOf(settings, stored);
  return { ...adapter, origin: originOf({ folder, namedFile }), files, configFile: settings.file, warnings };
}

const TOKENIZER_FILES = [
  ...VOCABULARIES,
  'merges.txt',
  'tokenizer_config.json',
  'special_tokens_map.json',
  'added_tokens.json',
  'chat_template.jinja',
];

const isFurtherTemplate = (name: string): boolean => name.startsWith(`${TEMPLATE_FOLDER}/`);

/** None, unless one of them has a vocabulary. */
export async function openTokenizer(folder: Folder): Promise<Source[]> {
  const names = TOKENIZER_FILES.filter((name) => folder.names?.includes(name) ?? true);
  const open = async (wanted: readonly string[]): Promise<Source[]> =>
    (await mapInBatches(wanted, (name) => folder.open(name))).filter((source) => source !== undefined);
  const sources = await open(names);
  if (!sources.some(({ name }) => VOCABULARIES.includes(name))) return [];
  return [...sources, ...(await open((await listNested(folder)).names.filter(isFurtherTemplate)))];
}

/** Two tokenizers' files are never mixed. And beside an adapter's config, transformers would look for the adapter. */
export function withTokenizer(folder: Folder, tokenizer: readonly Source[]): Folder {
  const isHidden = (name: string): boolean =>
    name === ADAPTER_CONFIG_NAME ||
    (tokenizer.length > 0 && (TOKENIZER_FILES.includes(name) || isFurtherTemplate(name)));
  const added = tokenizer.map(({ name }) => name);
  const { location, origin, path } = folder;
  return {
    location,
    origin,
    path,
    get names() {
      const own = folder.names?.filter((name) => !isHidden(name));
      return own && [...own, ...added.filter((name) => !isFurtherTemplate(name))].sort();
    },
    async nestedNames() {
      const own = ((await folder.nestedNames?.()) ?? []).filter((name) => !isHidden(name));
      return [...own, ...added.filter(isFurtherTemplate)].sort();
    },
    open: async (name) => (isHidden(name) ? tokenizer.find((file) => file.name === name) : folder.open(name)),
    close: () => folder.close(),
  };
}

/** `rows` are those of the embedding, before and after. */
export function tokenizerWarnings(base: Checkpoint, tokenizer: Source[], rows: (number | undefined)[]): Warning[] {
  if (tokenizer.length > 0) {
    const files = listSome(tokenizer.map(({ name }) => name));
    const fate = base.hasSideFiles ? "takes the place of the base's" : 'is passed over: a GGUF base keeps its own';
    return [{ code: 'adapter-tokenizer', message: `The adapter's tokenizer (${files}) ${fate}.` }];
  }
  if (rows[0] === rows[1]) return [];
  const found = `The adapter resizes the vocabulary from ${rows[0]} to ${rows[1]} but has no tokenizer, so the base's is used.`;
  return [{ code: 'vocabulary-size', message: `${found} If tokens were added, save the tokenizer into its folder.` }];
}
