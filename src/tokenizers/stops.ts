// Where llama.cpp ends generation: at the tokens of six roles, and at tokens whose text it knows.
import { type GgufMetadata, metadataNumber, plainValue } from '../containers/gguf/values.js';
import { listSome } from '../text/phrases.js';
import type { Warn } from './request.js';
import { quote } from './validate.js';
import { TOKEN_TYPE, type TokenList } from './vocabulary.js';

/**
 * The roles that end generation besides EOS, in the order in which they are handed out. The last three are for filling
 * in code, and llama.cpp gives them to tokens of these texts unless a key says otherwise.
 */
const SPARE_ROLES = {
  eot: [],
  eom: [],
  fim_pad: ['<|fim_pad|>', '<fim-pad>', '<fim_pad>', '<PAD>', '[PAD]'],
  fim_rep: ['<|fim_repo|>', '<|repo_name|>', '<fim-repo>', '<REPO>', '<reponame>'],
  fim_sep: ['<|file_sep|>', '<|plamo:file_separator|>'],
} as const;

type StopRole = keyof typeof SPARE_ROLES;
export const STOP_ROLES = Object.keys(SPARE_ROLES) as StopRole[];

/** llama.cpp ends generation at these without being told to. Texts that only its latest releases know get a key. */
export const KNOWN_STOPS = new Set([
  '<|eot_id|>',
  '<|eom_id|>',
  '<|end_of_text|>',
  '<|endoftext|>',
  '<|im_end|>',
  '<|end|>',
  '<|return|>',
  '<|call|>',
  '<|calls|>',
  '<|flush|>',
  '<end_of_turn>',
  '<end_of_utterance>',
  '<eos>',
  '</s>',
  '<EOT>',
  '_<EOT>',
  '[EOT]',
  '[EOS]',
  '<turn|>',
  '<|tool_response>',
  '<｜end▁of▁sentence｜>',
]);

type Tokens = Pick<TokenList, 'texts' | 'types'>;

/** In some vocabularies llama.cpp refuses to stop at a token, whatever the keys say. */
function isOverruled(text: string | undefined, { texts }: Tokens): boolean {
  const hasAny = (...wanted: string[]): boolean => wanted.some((each) => texts.includes(each));
  if (text === '<|end|>') return hasAny('<|call|>', '<|calls|>') && hasAny('<|return|>', '<|flush|>');
  return text === '</s>' && hasAny('<|tool_response>', '<|plamo:eos|>', '<rfl:parameter name="');
}

/** An ordinary token of such a text, like Qwen's `</s>`, is not taken as meant to stop. */
function isKnownStop(id: number, { texts, types }: Tokens): boolean {
  return types[id] === TOKEN_TYPE.control && KNOWN_STOPS.has(texts[id] ?? '');
}

export function knownStops(tokens: Tokens): number[] {
  const known = [...tokens.texts.keys()].filter((id) => isKnownStop(id, tokens));
  return known.filter((id) => !isOverruled(tokens.texts[id], tokens));
}

/** Gives spare roles to the stop tokens that llama.cpp would miss, and names those for which none is left. */
export function assignStops(
  stops: readonly number[],
  eos: number | undefined,
  tokens: Tokens,
  warn: Warn,
): Map<StopRole, number> {
  const free = STOP_ROLES.filter((role) => !SPARE_ROLES[role].some((text) => tokens.texts.includes(text)));
  const roles = new Map<StopRole, number>();
  const missed: string[] = [];
  for (const id of new Set(stops)) {
    const text = tokens.texts[id];
    const canStop = !isOverruled(text, tokens);
    if (canStop && (id === eos || isKnownStop(id, tokens))) continue;
    const role = canStop ? free.shift() : undefined;
    if (role) roles.set(role, id);
    else if (!canStop || !KNOWN_STOPS.has(text ?? '')) missed.push(text ? `${id} (${quote(text)})` : String(id));
  }
  if (missed.length > 0) {
    const found = `llama.cpp will not end generation at ${listSome(missed, 20)} of eos_token_id: no GGUF key can make it.`;
    warn('special-token', `${found} Give it their texts as stop strings.`);
  }
  return roles;
}

/** The ids that a GGUF's keys make stop tokens, EOS first. */
function keyedStops(metadata: GgufMetadata): number[] {
  return ['eos', ...STOP_ROLES].flatMap((role) => metadataNumber(metadata, `tokenizer.ggml.${role}_token_id`) ?? []);
}

/** Every id at which a GGUF is meant to end generation, in rising order. */
export function stopIds(metadata: GgufMetadata): number[] {
  function listOf<Item>(name: string): Item[] {
    const value = metadata.get(`tokenizer.ggml.${name}`);
    return value?.type === 'array' ? (plainValue(value) as Item[]) : [];
  }
  const tokens = { texts: listOf<string>('tokens'), types: listOf<number>('token_type') };
  return [...new Set([...keyedStops(metadata), ...knownStops(tokens)])].sort((a, b) => a - b);
}
