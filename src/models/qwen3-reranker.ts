// Qwen3 with a head that scores a text. Qwen3 Reranker is published as a language model that answers "yes" or "no", and
// gets such a head from the rows of those two tokens.

import type { Config } from '../text/config.js';
import { qwen3 } from './qwen3.js';
import { type Architecture, extrasOf, type GgufExtra } from './shared/architecture.js';
import {
  CLASSIFIER,
  CROSS_ENCODER_KEYS,
  classifierExtra,
  classifierFromGguf,
  isClassifier,
  labelsOf,
} from './shared/encoder.js';
import { type Rule, weight } from './shared/rules.js';

/** The prompt that Qwen trained it with, and its default instruction. llama.cpp fills in the two texts. */
const RERANK_TEMPLATE = [
  '<|im_start|>system',
  'Judge whether the Document meets the requirements based on the Query and the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>',
  '<|im_start|>user',
  '<Instruct>: Given a web search query, retrieve relevant passages that answer the query',
  '<Query>: {query}',
  '<Document>: {document}<|im_end|>',
  '<|im_start|>assistant',
  '<think>\n\n</think>\n\n',
].join('\n');

/** llama.cpp takes the softmax of the scores, which of a lone one is 1. Beside a score of zero, it is the sigmoid. */
function rules(config: Config): Rule[] {
  const labels = labelsOf(config).length;
  const steps = labels === 1 ? ([{ kind: 'add-rows', at: 1, count: 1 }] as const) : [];
  const score = weight('head', 'score', 'cls.output', [labels, config.size('hidden_size')], steps);
  return [...qwen3.text.rules(config).filter(({ role }) => role !== 'head'), score];
}

function extras(config: Config): GgufExtra[] {
  const labels = labelsOf(config);
  const message =
    "llama.cpp gives this model's scores as probabilities. Its rerank endpoint takes the first, and puts each pair into Qwen3 Reranker's prompt unless the tokenizer has a template named rerank.";
  return [
    extrasOf(qwen3, config),
    classifierExtra(labels.length === 1 ? [...labels, `not ${labels[0]}`] : labels),
    { warnings: [{ code: 'reranker', message }] },
  ];
}

export const qwen3Reranker: Architecture = {
  label: 'Qwen3 Reranker',
  modelTypes: qwen3.modelTypes,
  className: 'Qwen3ForSequenceClassification',
  gguf: qwen3.gguf,
  fitsConfig: isClassifier,
  fitsGguf: (_stored, hasTensor) => hasTensor(CLASSIFIER),
  answering: { name: /qwen3[-_ ]reranker/i, answers: ['yes', 'no'], stem: 'Qwen3', head: 'score.weight' },
  text: {
    ...qwen3.text,
    head: undefined,
    drops: [
      ...qwen3.text.drops,
      { pattern: /^(lm_head|output)\.weight$/, reason: 'the head for all tokens, which a reranker does not need' },
    ],
    reads: [...(qwen3.text.reads ?? []), ...CROSS_ENCODER_KEYS],
    rules,
    extras,
    tokenizerKeys: () => [['tokenizer.chat_template.rerank', 'string', RERANK_TEMPLATE]],
    impliedSettings: (stored, shapeOf) => classifierFromGguf('Qwen3', stored, shapeOf),
  },
  tokenizer: qwen3.tokenizer,
};
