// A tokenizer that was saved with an adapter is the one that it was trained with.

import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { listNested } from '../../checkpoint/subfolders.js';
import { ADAPTER_CONFIG_NAME } from '../../checkpoint/training-state.js';
import type { Warning } from '../../errors.js';
import type { Folder, Source } from '../../io/source.js';
import { mapInBatches } from '../../io/source.js';
import { listSome } from '../../text/phrases.js';
import { TEMPLATE_FOLDER, VOCABULARIES } from '../../tokenizers/files.js';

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
export function tokenizerWarnings(
  { dialect }: Checkpoint,
  tokenizer: readonly Source[],
  rows: readonly (number | undefined)[],
): Warning[] {
  if (tokenizer.length > 0) {
    const files = listSome(tokenizer.map(({ name }) => name));
    const fate = dialect === 'gguf' ? 'is passed over: a GGUF base keeps its own' : "takes the place of the base's";
    return [{ code: 'adapter-tokenizer', message: `The adapter's tokenizer (${files}) ${fate}.` }];
  }
  if (rows[0] === rows[1]) return [];
  const found = `The adapter resizes the vocabulary from ${rows[0]} to ${rows[1]} but has no tokenizer, so the base's is used.`;
  return [{ code: 'vocabulary-size', message: `${found} If tokens were added, save the tokenizer into its folder.` }];
}
