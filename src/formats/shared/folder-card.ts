// Gives a folder for MLX, bitsandbytes or a server a card of its own. The source's would tell of other files.

import { createHash } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import { groupBy } from '../../group-by.js';
import { lstatIfPresent } from '../../io/local.js';
import { repositoryOf } from '../../io/model-name.js';
import { FOLDER_RECEIPT } from '../../io/output/destination.js';
import { readListing } from '../../io/output/publish.js';
import { literalFile, type Plan } from '../../plan/plan.js';
import type { CardStyle } from '../../quant/shared/scheme.js';
import { typeName } from '../../recipes/rules.js';
import { encodingOf, valueCount } from '../../tensor/encoding.js';
import type { JsonObject } from '../../text/json.js';
import { formatBytes, formatParameters } from '../../text/phrases.js';
import {
  CARD_NAME,
  fenced,
  frontMatter,
  inheritedFrom,
  licenceSentence,
  markdownText,
  paragraphs,
  sourcePhrase,
} from './card.js';
import type { CardRequest, Target } from './format.js';

/** Whether a folder has a card that we did not write, or that has been edited since. */
export function hasUsersCard(folder: string): boolean {
  const file = path.join(folder, CARD_NAME);
  const stats = lstatIfPresent(file);
  if (!stats) return false;
  const listed = readListing(folder, FOLDER_RECEIPT)?.files.find(({ name }) => name === CARD_NAME);
  if (!listed || !stats.isFile() || listed.bytes !== Number(stats.size)) return true;
  return createHash('sha256').update(fs.readFileSync(file)).digest('hex') !== listed.sha256;
}

/** It says nothing that depends on where the source lies, so that parts and replays write the same card. */
export const cardRequestFor = (source: string): CardRequest => ({ baseModel: repositoryOf(source) });

const leadingTensors = ({ files }: Plan): Plan['files'][number]['tensors'] =>
  files.flatMap(({ tensors }) => tensors).filter(({ subtensor }) => !subtensor?.index);

interface Contents {
  readonly types: readonly string[];
  readonly isQuantized: boolean;
  readonly table: string;
}

function contentsOf(plan: Plan): Contents {
  const weights = leadingTensors(plan).map((tensor) => tensor.subtensor?.weight ?? tensor);
  const shares = [...groupBy(weights, ({ dtype }) => typeName(dtype))].map(([type, members]) => ({
    type,
    isQuantized: encodingOf(members[0].dtype).kind === 'quantized',
    tensors: members.length,
    parameters: members.reduce((sum, { shape }) => sum + valueCount(shape), 0),
  }));
  shares.sort((a, b) => Number(b.isQuantized) - Number(a.isQuantized) || b.parameters - a.parameters);
  const rows = shares.map(
    ({ type, tensors, parameters }) => `| ${type} | ${tensors} | ${formatParameters(parameters)} |`,
  );
  return {
    types: shares.map(({ type }) => type),
    isQuantized: shares.some(({ isQuantized }) => isQuantized),
    table: ['| Type | Tensors | Parameters |', '| --- | ---: | ---: |', ...rows].join('\n'),
  };
}

/** What the source says of itself. */
interface Original {
  /** For a model whose repository is not known. */
  readonly family: string | undefined;
  /** The front matter of its card. */
  readonly values: JsonObject;
}

export async function withCard(plan: Plan, target: Target, style: CardStyle, original: Original): Promise<Plan> {
  const { card, adapter } = target;
  if (!card) return plan;
  const files = plan.files.filter((file) => file.name.toLowerCase() !== CARD_NAME.toLowerCase());
  if (card.isUsers) return { ...plan, files, hasOwnCard: true };
  const { baseModel } = card;
  const name = baseModel?.split('/').at(-1) ?? `${original.family ?? 'A'} model`;
  const facts = { name, baseModel, inherited: inheritedFrom(original.values) };
  const { types, isQuantized, table } = contentsOf(plan);
  const bytes = files.reduce((sum, file) => sum + (file.tensors.length > 0 ? file.bytes : 0), 0);
  const merged = adapter === undefined ? '' : ` with the adapter ${markdownText(adapter)} merged into it`;
  const isSearched = leadingTensors(plan).some(({ isRefined }) => isRefined);
  const text = paragraphs(
    await frontMatter(facts, { ...style, isQuantized }),
    `# ${markdownText(name)}, ${types[0]}`,
    `This is ${baseModel ? sourcePhrase(facts) : 'a model'}${merged}, ${isQuantized ? 'quantized' : 'converted'} for ${style.runtime} by weightsmith. Its weights take ${formatBytes(bytes)}. ${licenceSentence(facts)}`,
    table,
    isSearched &&
      'The scales were chosen by a search, which loses less than plain rounding. The format is the usual one.',
    '## Run it',
    'In this folder:',
    fenced(style.example.language, ...style.example.lines),
  );
  return { ...plan, files: [...files, literalFile(CARD_NAME, text)], hasOwnCard: true };
}
