// Decides whether a model's head shares its embedding, and finds both under whichever prefix they are stored.
import type { Warning } from '../errors.js';
import { type Architecture, declaresTied } from '../models/shared/architecture.js';
import type { Weight } from '../tensor/weight.js';
import { CONFIG_NAME, type Config } from '../text/config.js';

/** Finds a weight by its name in the tensor map, under whichever prefix it is stored. */
export function findMappedWeight(
  architecture: Architecture,
  weights: ReadonlyMap<string, Weight>,
  name: string,
): Weight | undefined {
  let weight = weights.get(name);
  for (const [stored, inRules] of architecture.text.prefixes) {
    if (name.startsWith(inRules)) weight ??= weights.get(stored + name.slice(inRules.length));
  }
  return weight;
}

export function findHead(architecture: Architecture, weights: ReadonlyMap<string, Weight>): Weight | undefined {
  const { head } = architecture.text;
  return head && findMappedWeight(architecture, weights, head.name);
}

const GENERATES = /(ForCausalLM|LMHeadModel|ForConditionalGeneration)$/;
const TASK_HEAD = /^(score|classifier|qa_outputs)\./;

/** Whether the class that the config names predicts tokens. Undefined if it names none. */
export function generates(config: Config): boolean | undefined {
  const classes = config.get('architectures');
  return Array.isArray(classes) && classes.length > 0 ? GENERATES.test(String(classes[0])) : undefined;
}

/** The weights of a head for another task, such as a reward model's, unless they lie beside a whole language model. */
export function taskHead(architecture: Architecture, config: Config, weights: ReadonlyMap<string, Weight>): Weight[] {
  const hasHead = declaresTied(architecture, config) || findHead(architecture, weights);
  return generates(config) && hasHead ? [] : [...weights.values()].filter(({ name }) => TASK_HEAD.test(name));
}

interface Tying {
  readonly embedding: Weight | undefined;
  /** The config asks for a head that is not stored. */
  readonly headMissing: boolean;
  readonly warnings: readonly Warning[];
}

/** Decides whether the output head shares the embedding. What is stored wins over what the config says. */
export function settleTying(architecture: Architecture, config: Config, weights: ReadonlyMap<string, Weight>): Tying {
  const declaredTied = declaresTied(architecture, config);
  const embedding = findMappedWeight(architecture, weights, architecture.text.embedding);
  const head = findHead(architecture, weights);
  // Of two tied names, a saver may keep either.
  if (!embedding) return { embedding: declaredTied ? head : undefined, headMissing: false, warnings: [] };
  const hasOtherTask = !generates(config) && taskHead(architecture, config, weights).length > 0;
  const isSettled = !architecture.text.head || hasOtherTask || declaredTied === (head === undefined);
  if (isSettled) return { embedding, headMissing: false, warnings: [] };

  const message = head
    ? `${CONFIG_NAME} has tied embeddings (tie_word_embeddings), but ${head.name} is stored too. The stored head is kept.`
    : `${CONFIG_NAME} has untied embeddings (tie_word_embeddings), but ${architecture.text.head?.name} is not stored. The embedding serves as the head.`;
  return { embedding, headMissing: head === undefined, warnings: [{ code: 'tied-embeddings', message }] };
}
