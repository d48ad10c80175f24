// A JavaScript program may pass anything. This checks the kind of each option; a job checks its value.
import { WeightsmithError } from '../errors.js';
import { isJsonObject } from '../text/json.js';

interface Kind {
  readonly description: string;
  readonly accepts: (value: unknown) => boolean;
  readonly options: string;
}

const isText = (value: unknown): boolean => typeof value === 'string';
const listOf =
  (accepts: Kind['accepts']): Kind['accepts'] =>
  (value) =>
    Array.isArray(value) && [...value].every(accepts);

const KINDS: readonly Kind[] = [
  {
    description: 'a string',
    accepts: isText,
    options: `against from imatrix llamaCpp lora map measure name output outputTensorType overflow preTokenizer recipe
      repoId source tensorTypeFile to tokenEmbeddingType type`,
  },
  {
    description: 'true or false',
    accepts: (value) => typeof value === 'boolean',
    options: `allowNonFinite allowRequantize doubleQuant dryRun experts force keepSplit leaveOutputTensor pure recipe
      splitExperts stats strict`,
  },
  {
    description: 'a number',
    accepts: (value) => typeof value === 'number',
    options: 'bpw expertBits fit maxShardSize memory size threads timeLimit tolerance',
  },
  {
    description: 'a list of strings',
    accepts: listOf(isText),
    options: 'excludeWeights includeWeights inputs overrideKv types',
  },
  { description: 'a list of layer numbers', accepts: listOf(Number.isInteger), options: 'pruneLayers' },
  {
    description: "a list of rules, each as 'pattern=type' or { file }",
    accepts: listOf((rule) => isText(rule) || (isJsonObject(rule) && isText(rule.file))),
    options: 'tensorTypes',
  },
  { description: 'an object of keys and their text', accepts: isJsonObject, options: 'notes' },
  {
    description: 'an object such as { index: 1, count: 4 }',
    accepts: (part) => isJsonObject(part) && typeof part.index === 'number' && typeof part.count === 'number',
    options: 'part',
  },
  { description: 'a function', accepts: (value) => typeof value === 'function', options: 'onProgress onWarning' },
  {
    description: 'an AbortSignal',
    accepts: (signal) => isJsonObject(signal) && typeof signal.addEventListener === 'function',
    options: 'signal',
  },
];

/** What was passed, for a message. A string may hold a password, so it is not repeated. */
function kindOfValue(value: unknown): string {
  if (value === null || value === undefined) return String(value);
  if (Array.isArray(value)) return 'this list';
  return typeof value === 'object' ? 'this object' : `a ${typeof value}`;
}

/** Options that no job has are left alone. */
export function checkOptionTypes(options: unknown): void {
  if (!isJsonObject(options)) {
    const message = `The options must be an object, such as { type: 'q4_k_m' }, not ${kindOfValue(options)}.`;
    throw new WeightsmithError('usage', message);
  }
  for (const [name, value] of Object.entries(options)) {
    const kinds = KINDS.filter((kind) => kind.options.split(/\s+/).includes(name));
    const [usual] = kinds;
    // `null` has always stood for an absent option in most places.
    if (!usual || value === undefined || value === null || kinds.some(({ accepts }) => accepts(value))) continue;
    throw new WeightsmithError('usage', `The option ${name} must be ${usual.description}, not ${kindOfValue(value)}.`);
  }
}
