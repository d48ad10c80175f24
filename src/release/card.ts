// The files that present a release: its model card, a plot of any measured quality, and a Modelfile for Ollama.

import {
  CARD_NAME,
  fenced,
  frontMatter,
  licenceSentence,
  markdownText,
  paragraphs,
  sourcePhrase,
} from '../formats/shared/card.js';
import { QUALITY_TITLES, qualityCells } from '../llama-cpp/figures.js';
import { adviceOn } from '../recipes/advice.js';
import { shellWord } from '../run/slurm.js';
import { counted, formatBytes, listSome } from '../text/phrases.js';
import { qualityPlot } from './plot.js';
import { type Measurements, type ReleaseFacts, type StoredQuant, usualQuant } from './record.js';

const PLOT_NAME = 'quality.svg';
const MODELFILE_NAME = 'Modelfile';

interface Presented {
  readonly facts: ReleaseFacts;
  /** At least one, smallest first. */
  readonly quants: readonly StoredQuant[];
  readonly measurements?: Measurements;
}

const link = (file: string): string =>
  `[${markdownText(file)}](${encodeURIComponent(file).replaceAll('(', '%28').replaceAll(')', '%29')})`;
const firstFile = ({ files }: StoredQuant): string => files[0]?.name ?? '';
const projectorOf = ({ quants }: Presented): string | undefined =>
  quants.find((each) => each.projector)?.projector?.name;

function fileTable({ quants }: Presented): string {
  const titles = quants.some(({ quality }) => quality) ? QUALITY_TITLES : [];
  const rows = quants.map((quant) => [
    link(firstFile(quant)) + (quant.files.length > 1 ? ` and ${counted(quant.files.length - 1, 'more part')}` : ''),
    quant.type,
    formatBytes(quant.bytes),
    quant.bitsPerWeight.toFixed(2),
    ...qualityCells(quant.quality ?? {}).slice(0, titles.length),
    adviceOn(quant.type),
  ]);
  const head = ['File', 'Type', 'Size', 'Bits per weight', ...titles, 'When to choose it'];
  const rule = head.map((_, column) => (column < 2 || column === head.length - 1 ? '---' : '---:'));
  return [head, rule, ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n');
}

function methodSentences({ quants }: Presented): string {
  const matrices = [...new Set(quants.flatMap(({ imatrix }) => imatrix ?? []))];
  const typesWhere = (test: (quant: StoredQuant) => unknown): string => {
    const types = quants.filter(test).map(({ type }) => type);
    return types.length === quants.length ? 'every file' : listSome(types, Infinity);
  };
  const isRefined = (quant: StoredQuant): boolean => quant.isRefined;
  const fallsBack = ({ receipt }: StoredQuant): boolean =>
    receipt.warnings.some(({ code }) => code === 'type-fallback');
  return [
    ...matrices.map(
      (matrix) =>
        `The importance matrix ${link(matrix)} was used for ${typesWhere(({ imatrix }) => imatrix === matrix)}.`,
    ),
    matrices.length === 0 && 'No importance matrix was used.',
    quants.some(isRefined) && `A longer search than llama-quantize's chose the scales of ${typesWhere(isRefined)}.`,
    quants.some(fallsBack) &&
      `In ${typesWhere(fallsBack)}, some rows do not fit the usual blocks and have wider types.`,
    'Beside each file, a receipt has its SHA-256 and the type of every tensor.',
  ]
    .filter(Boolean)
    .join(' ');
}

function qualitySection({ quants, measurements }: Presented): string[] {
  if (!measurements || !quants.some(({ quality }) => quality)) return [];
  const { text, tokens } = measurements;
  return [
    '## Quality',
    `![KL divergence against size](${PLOT_NAME})`,
    `llama-perplexity compared each file with the model that it was made from, on ${counted(tokens, 'token')} of ${markdownText(text)}. A lower KL divergence is better, and ± is one standard error.`,
  ];
}

function llamaCppSection(presented: Presented, usual: StoredQuant): string[] {
  const { repoId } = presented.facts;
  const projector = projectorOf(presented);
  const files = ['-m', firstFile(usual), ...(projector ? ['--mmproj', projector] : [])].map(shellWord).join(' ');
  const model = repoId?.includes('/') ? `-hf ${repoId}:${usual.type}` : files;
  return [
    '## Run it in llama.cpp',
    fenced('sh', `llama-cli ${model}`, `llama-server ${model}`),
    ...(projector ? [`For pictures, any of the files needs the projector, ${link(projector)}.`] : []),
  ];
}

function ollamaSection({ facts: { name, repoId } }: Presented, quant: StoredQuant): string[] {
  const local = name.toLowerCase().replace(/[^a-z\d_.-]/g, '') || 'model';
  return [
    '## Run it in Ollama',
    ...(repoId?.includes('/') ? [fenced('sh', `ollama run hf.co/${repoId}:${quant.type}`)] : []),
    `With ${link(firstFile(quant))} and the ${link(MODELFILE_NAME)} in one folder:`,
    fenced('sh', `ollama create ${local} -f ${MODELFILE_NAME}`, `ollama run ${local}`),
  ];
}

/** By name, with their texts. */
export async function presentation(presented: Presented): Promise<Map<string, string>> {
  const { facts, quants } = presented;
  // Ollama loads no GGUF that is split.
  const forOllama = usualQuant(quants.filter(({ files }) => files.length === 1));
  const measured = quants.filter(({ quality }) => quality);
  const tags = ['gguf', 'llama.cpp', ...(quants.some(({ imatrix }) => imatrix) ? ['imatrix'] : [])];
  const card = paragraphs(
    await frontMatter(facts, { library: 'gguf', tags, isQuantized: true }),
    `# ${markdownText(facts.name)}, GGUF`,
    `These are quants of ${sourcePhrase(facts)} for llama.cpp, made by weightsmith. ${licenceSentence(facts)}`,
    '## Files',
    'You need only one. Choose the largest that fits your memory with room to spare for the context.',
    fileTable(presented),
    methodSentences(presented),
    ...qualitySection(presented),
    ...llamaCppSection(presented, usualQuant(quants) as StoredQuant),
    ...(forOllama ? ollamaSection(presented, forOllama) : []),
  );
  const files = new Map([[CARD_NAME, card]]);
  if (measured.length > 0) files.set(PLOT_NAME, qualityPlot(measured));
  if (forOllama) {
    const models = [firstFile(forOllama), projectorOf(presented)].filter(Boolean);
    files.set(MODELFILE_NAME, models.map((file) => `FROM ./${file}\n`).join(''));
  }
  return files;
}
