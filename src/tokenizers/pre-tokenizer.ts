import { WeightsmithError } from '../errors.js';
import { DIGIT, GPT2_WORDS, KNOWN_NAMES, PRE_TOKENIZERS } from './pre-tokenizer-table.js';
import type { Warn } from './request.js';
import type { Step } from './steps.js';
import type { TokenizerJson } from './tokenizer-json.js';
import { quote } from './validate.js';

const split = (pattern: string, behavior = 'Isolated'): string => `Split(${behavior}, /${pattern}/)`;

/** A step as text, the same for the different ways of declaring one behaviour. */
function describeStep(step: Step): string[] {
  switch (step.type) {
    case 'ByteLevel':
      return step.use_regex === false ? [step.type] : [split(GPT2_WORDS), step.type];
    case 'Digits':
      return [step.individual_digits ? split(DIGIT) : 'Digits'];
    case 'Punctuation':
      return [`Punctuation(${step.behavior ?? 'Isolated'})`];
    case 'Split': {
      if (step.pattern?.Regex === undefined) return [`Split(${step.behavior}, ${quote(step.pattern?.String ?? '')})`];
      const pattern = step.pattern.Regex.replaceAll('\r', '\\r').replaceAll('\n', '\\n');
      return [split(pattern, step.invert ? `${step.behavior}, inverted` : step.behavior)];
    }
    default:
      return [step.type];
  }
}

const describeSteps = (steps: readonly Step[]): string => steps.flatMap(describeStep).join(', then ');

export function unknownPreTokenizer(finding: string): WeightsmithError {
  const examples = [...new Set(PRE_TOKENIZERS.map((known) => known.name))].join(', ');
  return new WeightsmithError(
    'unknown-pre-tokenizer',
    `${finding}. A wrong guess would give wrong token ids. ` +
      `If llama.cpp has one that splits text the same way, pass --pre-tokenizer NAME (${examples}, and others).`,
  );
}

/** llama.cpp's name for the steps that the file declares. */
export function identifyPreTokenizer(json: TokenizerJson, warn: Warn): string {
  const declared = describeSteps(json.preTokenizers);
  const candidates = PRE_TOKENIZERS.filter((known) => describeSteps(known.steps) === declared);
  const exact = candidates.find((known) => (known.ignoreMerges ?? false) === json.ignoreMerges);
  if (exact) return exact.name;
  const [nearest] = candidates;
  if (!nearest) {
    throw unknownPreTokenizer(`${json.file.location} declares an unknown pre-tokenizer: ${declared || 'none'}`);
  }
  warn(
    'tokenizer-merges',
    `${json.file.name} has ignore_merges ${json.ignoreMerges}, and llama.cpp's ${nearest.name} has the opposite. ` +
      'A word that is a token, but that the merges do not build, gets other ids.',
  );
  return nearest.name;
}

export function acceptOverride(name: string, warn: Warn): string {
  if (!KNOWN_NAMES.includes(name)) {
    warn(
      'unknown-pre-tokenizer',
      `llama.cpp b9222 has no pre-tokenizer named ${quote(name)}. Only a build that has one will load the file.`,
    );
  }
  return name;
}
