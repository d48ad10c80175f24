// What transformers builds into the tokenizer classes of encoders, and a folder therefore need not state: the special
// tokens, and how they wrap a text or a pair.
import { wordsIn } from '../text/phrases.js';
import type { Settings } from './settings.js';
import type { Conversion } from './tokenizer-json.js';
import type { PostProcessing, Vocabulary } from './vocabulary.js';

interface EncoderClass {
  /** Classes that behave alike, without the "Fast" suffix. */
  readonly names: readonly string[];
  readonly model: Vocabulary['model'];
  /** By keys such as "cls_token". */
  readonly tokens: Readonly<Record<string, string>> & { readonly cls_token: string; readonly sep_token: string };
  /** How many separators stand between two texts. */
  readonly separators: 1 | 2;
}

const BERT_TOKENS = {
  unk_token: '[UNK]',
  sep_token: '[SEP]',
  pad_token: '[PAD]',
  cls_token: '[CLS]',
  mask_token: '[MASK]',
};

const ROBERTA_TOKENS = {
  bos_token: '<s>',
  eos_token: '</s>',
  unk_token: '<unk>',
  sep_token: '</s>',
  pad_token: '<pad>',
  cls_token: '<s>',
  mask_token: '<mask>',
};

const ENCODER_CLASSES: readonly EncoderClass[] = [
  {
    names: wordsIn('BertTokenizer DistilBertTokenizer ElectraTokenizer MobileBertTokenizer ConvBertTokenizer'),
    model: 'bert',
    tokens: BERT_TOKENS,
    separators: 1,
  },
  { names: ['MPNetTokenizer'], model: 'bert', tokens: { ...ROBERTA_TOKENS, unk_token: '[UNK]' }, separators: 2 },
  { names: ['RobertaTokenizer'], model: 'gpt2', tokens: ROBERTA_TOKENS, separators: 2 },
  { names: ['XLMRobertaTokenizer', 'CamembertTokenizer'], model: 't5', tokens: ROBERTA_TOKENS, separators: 2 },
];

/** transformers looks in config.json too. */
export function statedClassName({ settings, request }: Conversion): string | undefined {
  const inConfig = request.config.tokenizer_class;
  return settings.className ?? (typeof inConfig === 'string' ? inConfig.replace(/Fast$/, '') : undefined);
}

/** The class that the files name, or else the family. A class of another kind of tokenizer says nothing of this one. */
export function namedClass(model: Vocabulary['model'], conversion: Conversion): EncoderClass | undefined {
  const name = statedClassName(conversion) ?? conversion.request.className ?? '';
  return ENCODER_CLASSES.find((each) => each.model === model && each.names.includes(name));
}

/** An encoder has one first token for a pair of texts, where a decoder starts each of them with its BOS. */
export function joinsPairs({ before, after, between }: PostProcessing): boolean {
  return before.length > 0 && between.length > 0 && between.every((text) => after.includes(text));
}

function wrapping({ tokens, separators }: EncoderClass, { namedTokens }: Settings): PostProcessing {
  const first = namedTokens.get('cls_token') ?? tokens.cls_token;
  const separator = namedTokens.get('sep_token') ?? tokens.sep_token;
  return { before: [first], after: [separator], between: new Array<string>(separators).fill(separator) };
}

/** The class whose way of wrapping the tokenizer has. Without a post-processor to tell by, its tokens decide. */
function likelyClass({ model, tokens }: Vocabulary, { json, settings }: Conversion): EncoderClass | undefined {
  const declared = json?.postProcessing;
  // llama.cpp wraps every text of a WordPiece model, so there some tokens must be found.
  const isOpen = model === 'bert' ? !declared?.before.length : model === 't5' && !declared;
  return ENCODER_CLASSES.find((each) => {
    if (each.model !== model) return false;
    const { before, after, between } = wrapping(each, settings);
    if (isOpen) return [...before, ...after].every((text) => tokens.texts.includes(text));
    return declared?.before.join() === before.join() && declared.between.join() === between.join();
  });
}

/** The settings with the special tokens that an encoder's class implies, and what is put around a text. */
export function withClassDefaults(
  vocabulary: Vocabulary,
  conversion: Conversion,
): { settings: Settings; postProcessing: PostProcessing | undefined } {
  const { json, settings } = conversion;
  const named = namedClass(vocabulary.model, conversion);
  const found = named ?? likelyClass(vocabulary, conversion);
  const declared = json?.postProcessing ?? vocabulary.postProcessing;
  if (!found) return { settings, postProcessing: declared };

  const exists = (text: string): boolean =>
    vocabulary.tokens.texts.includes(text) || Boolean(json?.addedTokens.some(({ content }) => content === text));
  const implied = Object.entries(found.tokens).filter(([key, text]) => !settings.namedTokens.has(key) && exists(text));
  const completed = {
    ...settings,
    namedTokens: new Map([...settings.namedTokens, ...implied]),
    specialTexts: new Set([...settings.specialTexts, ...implied.map(([, text]) => text)]),
  };
  // A named class replaces the post-processor of tokenizer.json with its own.
  const built = wrapping(found, settings);
  const replaces = (named || !declared?.before.length) && [...built.before, ...built.after].every(exists);
  return { settings: completed, postProcessing: replaces ? built : declared };
}
