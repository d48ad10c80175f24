// What later releases write otherwise than earlier ones did. A replay of an earlier receipt passes over just that.
import type { Warning } from '../../errors.js';
import { compareNaturally } from '../../text/order.js';
import { listSome } from '../../text/phrases.js';

interface Correction {
  /** The first release that has it. */
  readonly release: string;
  /** Keys of a GGUF. */
  readonly metadata: readonly RegExp[];
  /** Keys, at any depth, of the JSON files that a job makes, such as config.json. */
  readonly settings: readonly RegExp[];
  /** Those of its keys that are written where they were left out. */
  readonly addedSettings: readonly RegExp[];
  /** Files that are made otherwise, added or left out. One that both releases copy is still compared. */
  readonly files: readonly RegExp[];
}

type Kind = Exclude<keyof Correction, 'release'>;

/** Tensors are never listed here: they must be the same, whichever release wrote them. */
const CORRECTIONS: readonly Correction[] = [
  {
    release: '0.2.0',
    metadata: [
      /^general\.(?!architecture$|alignment$|file_type$|quantization_version$)/,
      /^tokenizer\.ggml\.((eos|eot|eom|fim_pad|fim_rep|fim_sep)_token_id|suppress_tokens)$/,
      /\.pooling_type$/,
    ],
    settings: [/^tie_word_embeddings$/, /^(bos|eos|pad)_token_id$/, /^added_tokens(_decoder)?$/],
    addedSettings: [/^(sliding_window|norm_topk_prob|original_max_position_embeddings|normalizer)$/],
    files: [/^(README\.md|generation_config\.json|adapter_config\.json)$/],
  },
];

/** Those made since a receipt's release. It notes which of them a replay has met. */
export class Corrections {
  readonly #release: string;
  readonly #since: readonly Correction[];
  readonly #met = new Set<string>();

  constructor(release: string) {
    this.#release = release;
    this.#since = CORRECTIONS.filter((correction) => compareNaturally(release, correction.release) < 0);
  }

  get areAny(): boolean {
    return this.#since.length > 0;
  }

  /** Asked of what differs: true if a correction explains that. */
  explain(kind: Kind, name: string): boolean {
    const isCorrected = this.#since.some((correction) => correction[kind].some((pattern) => pattern.test(name)));
    if (isCorrected) this.#met.add(name);
    return isCorrected;
  }

  warnings(): Warning[] {
    if (this.#met.size === 0) return [];
    const found = `Release ${this.#release} wrote this model, and today's would give it another ${listSome([...this.#met], 12)}`;
    return [
      { code: 'other-release', message: `${found}. That is no sign of another source. Convert again to have them.` },
    ];
  }
}
