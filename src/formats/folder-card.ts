// Gives a folder for MLX, bitsandbytes or a server a card of its own. The source's would tell of other files.

import { createHash } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import type { Checkpoint } from '../checkpoint/checkpoint.js';
import { groupBy } from '../group-by.js';
import { lstatIfPresent } from '../io/local.js';
import { FOLDER_RECEIPT } from '../io/output/destination.js';
import { readListing } from '../io/output/publish.js';
import { literalFile, type Plan } from '../plan/plan.js';
import { schemeOfType } from '../quant/index.js';
import type { CardStyle } from '../quant/shared/scheme.js';
import { typeName } from '../recipes/rules.js';
import { treatmentOf } from '../tensor/draft.js';
import { encodingOf, valueCount } from '../tensor/encoding.js';
import { formatBytes, formatParameters } from '../text/phrases.js';
import { cardValuesOf } from './gguf/general.js';
import {
  CARD_NAME,
  fenced,
  frontMatter,
  inheritedFrom,
  licenceSentence,
  markdownText,
  paragraphs,
  sourcePhrase,
} from './shared/card.js';
import type { OutputFormat } from './shared/format.js';

/** Whether a folder has a card that we did not write, or that has been edited since. */
export function hasUsersCard(folder: string): boolean {
  const file = path.join(folder, CARD_NAME);
  const stats = lstatIfPresent(file);
  if (!stats) return false;
  const listed = readListing(folder, FOLDER_RECEIPT)?.files.find(({ name }) => name === CARD_NAME);
  if (!listed || !stats.isFile() || listed.bytes !== Number(stats.size)) return true;
  return createHash('sha256').update(fs.readFileSync(file)).digest('hex') !== listed.sha256;
}

/** As a receipt records it, so that a replay from another copy of the source writes the same card. */
export interface CardRequest {
  /** Absent where the folder keeps a card that the user wrote. */
  readonly name?: string;
  readonly baseModel?: string;
}

const leadingTensors = ({ files }: Plan): Plan['files'][number]['tensors'] =>
  files.flatMap(({ tensors }) => tensors).filter(({ subtensor }) => !subtensor?.index);

/** Undefined where the weights stay what the source's card says they are. */
export function cardStyleOf(plan: Plan, source: Checkpoint, format: OutputFormat): CardStyle | undefined {
  const changed = leadingTensors(plan).flatMap(({ view, subtensor }) =>
    subtensor?.encoded && treatmentOf(view, subtensor.weight.dtype) !== 'copied' ? [subtensor.weight.dtype] : [],
  );
  if (changed[0] === undefined && source.format === format.name) return undefined;
  return format.output.card ?? schemeOfType(changed[0] ?? '')?.writing?.card;
}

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

export async function withCard(
  plan: Plan,
  source: Checkpoint,
  style: CardStyle,
  { name, baseModel }: CardRequest,
  adapter?: string,
): Promise<Plan> {
  const files = plan.files.filter((file) => file.name.toLowerCase() !== CARD_NAME.toLowerCase());
  if (name === undefined) return { ...plan, files };
  const facts = { name, baseModel, inherited: inheritedFrom(await cardValuesOf(source)) };
  const { types, isQuantized, table } = contentsOf(plan);
  const bytes = files.reduce((sum, file) => sum + (file.tensors.length > 0 ? file.bytes : 0), 0);
  const merged = adapter === undefined ? '' : ` with the adapter ${markdownText(adapter)} merged into it`;
  const isSearched = leadingTensors(plan).some(({ isRefined }) => isRefined);
  const text = paragraphs(
    await frontMatter(facts, { ...style, isQuantized }),
    `# ${markdownText(name)}, ${types[0]}`,
    `This is ${sourcePhrase(facts)}${merged}, ${isQuantized ? 'quantized' : 'converted'} for ${style.runtime} by weightsmith. Its weights take ${formatBytes(bytes)}. ${licenceSentence(facts)}`,
    table,
    isSearched &&
      'The scales were chosen by a search, which loses less than plain rounding. The format is the usual one.',
    '## Run it',
    'In this folder:',
    fenced(style.example.language, ...style.example.lines),
  );
  return { ...plan, files: [...files, literalFile(CARD_NAME, text)] };
}
