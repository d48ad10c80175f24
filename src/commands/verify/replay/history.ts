// What has happened since a job ran: later releases write some things otherwise, and a GGUF's header may have been
// edited. A replay allows for just that.

import { isDeepStrictEqual } from 'node:util';
import type { GgufCheckpoint } from '../../../checkpoint/checkpoint.js';
import { readGguf } from '../../../containers/gguf/read.js';
import type { GgufMetadata } from '../../../containers/gguf/values.js';
import { ggufHeader } from '../../../containers/gguf/write.js';
import type { Warning } from '../../../errors.js';
import { applyChanges, type MetadataChange } from '../../../formats/gguf/metadata-changes.js';
import { headerSource, type Plan } from '../../../plan/plan.js';
import type { WriteJob } from '../../../run/job.js';
import { compareNaturally } from '../../../text/order.js';
import { listSome } from '../../../text/phrases.js';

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
  {
    release: '0.3.0',
    metadata: [/\.normalize_embeddings$/, /\.attention\.recurrent_layers$/],
    settings: [/^(full_attention_interval|norm_topk_prob)$/],
    addedSettings: [],
    files: [/^(modules\.json|1_Pooling\/config\.json)$/, /^sentencepiece\.bpe\.model$/],
  },
];

/** Earlier releases chose a GGUF's types by the rules of llama.cpp b9222, so their jobs are planned by those. */
const FIRST_TO_FOLLOW_V0_9_0 = '0.3.0';

/** Earlier releases left out the towers of an mlx-vlm folder on its way to transformers. */
const FIRST_TO_KEEP_TOWERS = '0.3.0';

/** Under `--fit`, earlier releases let an importance matrix choose MLX's types, but not their scales. */
const FIRST_TO_WEIGH_MLX = '0.4.0';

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

  get followsB9222(): boolean {
    return compareNaturally(this.#release, FIRST_TO_FOLLOW_V0_9_0) < 0;
  }

  get dropsTowers(): boolean {
    return compareNaturally(this.#release, FIRST_TO_KEEP_TOWERS) < 0;
  }

  get roundsMlxPlainly(): boolean {
    return compareNaturally(this.#release, FIRST_TO_WEIGH_MLX) < 0;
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

/** It holds the matrix's path as it was typed, which a receipt does not record. */
const MATRIX_KEY = 'quantize.imatrix.file';

/** The planned metadata in the order of the stored, with the stored value wherever a difference is explained. */
function reconciled(planned: GgufMetadata, stored: GgufMetadata, isExplained: (key: string) => boolean): GgufMetadata {
  const entries = [...new Set([...stored.keys(), ...planned.keys()])].flatMap((key) => {
    const differs = !isDeepStrictEqual(planned.get(key), stored.get(key));
    const value = differs && isExplained(key) ? stored.get(key) : planned.get(key);
    return value ? [[key, value] as const] : [];
  });
  return new Map(entries);
}

interface History {
  /** Those made in place since the job. */
  readonly edits: readonly MetadataChange[];
  /** The keys that an earlier release has set. It may have chosen another type for them. */
  readonly setEarlier: ReadonlySet<string>;
  readonly corrections: Corrections;
}

/** Gives the plan's first file the header that the output should have by now. */
export async function withHistory(
  job: WriteJob,
  plan: Plan,
  { edits, setEarlier, corrections }: History,
  output: GgufCheckpoint,
): Promise<Plan> {
  const [first, ...others] = plan.files;
  if (!first || (edits.length === 0 && !job.importanceFile && !corrections.areAny)) return plan;
  let { metadata } = await readGguf(headerSource(first));
  for (const edit of edits) {
    // The source may be a copy from between two edits.
    if ('delete' in edit && !metadata.has(edit.delete)) continue;
    metadata = await applyChanges(metadata, [edit], job);
  }
  const isExplained = (key: string): boolean =>
    (key === MATRIX_KEY && job.importanceFile !== undefined) ||
    setEarlier.has(key) ||
    corrections.explain('metadata', key);
  const header = ggufHeader(reconciled(metadata, output.metadata, isExplained), first.tensors);
  return { ...plan, files: [{ name: first.name, ...header }, ...others] };
}
