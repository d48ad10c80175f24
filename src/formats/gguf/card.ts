// What a source says of itself: the front matter of its model card, and the name of its folder.
import path from 'node:path';
import { type Warning, WeightsmithError } from '../../errors.js';
import { decodePercents } from '../../io/http/url.js';
import { type Folder, readRange } from '../../io/source.js';
import { decodeText } from '../../text/decode.js';
import { isJsonObject, type JsonObject } from '../../text/json.js';

export const CARD_NAME = 'README.md';

/** Cards that list every benchmark result have about 300 kB of front matter. */
const MAX_FRONT_MATTER_BYTES = 2 ** 20;
const OPENING = /^\s*---[ \t]*\n/;
const CLOSING = /^---[ \t]*$/m;
/** Where a revision would otherwise be taken for the name. Each pattern captures the repository's. */
const REPOSITORY_FOLDERS = [
  /^hf:\/\/(?:[^/@]+\/)?([^/@]+)@[^/]+$/,
  /\/models--(?:[^/]+?--)?([^/]+)\/snapshots\/[^/]+$/,
  /^https?:.*\/([^/]+)\/resolve\/[^/]+$/,
];

interface Card {
  /** Every scalar is text as it was typed, so the language `no` and the version `1.10` survive. */
  readonly values: JsonObject;
  readonly warnings: readonly Warning[];
}

/** The name that a copy of the folder would have on a disk. Empty at the top of a server. */
export function sourceNameOf(folder: Folder): string {
  const place = folder.path?.replaceAll(path.sep, '/') ?? folder.origin.replace(/\/$/, '');
  const repository = REPOSITORY_FOLDERS.map((pattern) => pattern.exec(place)?.[1]).find(Boolean);
  if (folder.path !== undefined) return repository ?? folder.origin;
  return decodePercents(repository ?? /\/\/.*\/([^/]+)$/.exec(place)?.[1] ?? '');
}

async function frontMatterOf(folder: Folder): Promise<string | undefined> {
  const isCard = (name: string): boolean => name.toLowerCase() === CARD_NAME.toLowerCase();
  const name = folder.names ? folder.names.find(isCard) : CARD_NAME;
  const source = name === undefined ? undefined : await folder.open(name);
  if (!source) return undefined;
  const start = await readRange(source, 0, Math.min(source.size, MAX_FRONT_MATTER_BYTES));
  const text = decodeText(start).replace(/\r\n?/g, '\n');
  if (!OPENING.test(text)) return undefined;
  // YAML forbids tabs as indentation, but published cards have them.
  return text.replace(OPENING, '').split(CLOSING, 1)[0]?.replaceAll('\t', '  ');
}

function unreadCard(cause: string): Card {
  const found = `The front matter of ${CARD_NAME} cannot be read (${cause})`;
  return {
    values: {},
    warnings: [{ code: 'model-card', message: `${found}, so the GGUF has no licence or tags from it.` }],
  };
}

async function parseCard(frontMatter: string): Promise<Card> {
  // Loaded late, so that a model without a card does not pay for the YAML reader.
  const { parse } = await import('yaml');
  try {
    const values: unknown = parse(frontMatter, {
      schema: 'failsafe',
      customTags: ['null'],
      merge: true,
      uniqueKeys: false,
      prettyErrors: false,
      logLevel: 'error',
    });
    if (values === null) return { values: {}, warnings: [] };
    return isJsonObject(values) ? { values, warnings: [] } : unreadCard('it is not a list of keys and values');
  } catch (error) {
    return unreadCard((error as Error).message.slice(0, 200));
  }
}

/** No fault in a card stops a conversion. */
export async function readCard(folder: Folder): Promise<Card> {
  try {
    const frontMatter = await frontMatterOf(folder);
    return frontMatter === undefined ? { values: {}, warnings: [] } : await parseCard(frontMatter);
  } catch (error) {
    if (error instanceof WeightsmithError && error.code === 'access-denied') return unreadCard('access is denied');
    throw error;
  }
}
