// Gets a model in any format to where llama.cpp can run it: a GGUF on this machine, staged if it must be.

import path from 'node:path';
import { type Checkpoint, isProjector, locationOf } from '../checkpoint/checkpoint.js';
import { architectureOfCheckpoint, GGUF_EMBEDDING, GGUF_HEAD } from '../checkpoint/model.js';
import { type GgufMetadata, plainValue, scalarValue } from '../containers/gguf/values.js';
import { ggufHeader, isSplitKey } from '../containers/gguf/write.js';
import { WeightsmithError } from '../errors.js';
import { mainFloatType } from '../formats/gguf/from-gguf.js';
import { sourceNameOf } from '../formats/gguf/general.js';
import { ADD_EOS_KEY } from '../formats/gguf/runnable.js';
import { ggufDraftOf, planGgufDraft } from '../formats/gguf/write.js';
import type { Target } from '../formats/shared/format.js';
import { resolveTarget } from '../formats/target.js';
import type { Source } from '../io/source.js';
import type { Plan, PlannedFile, PlannedTensor } from '../plan/plan.js';
import { typeThatFits } from '../quant/ggml/index.js';
import { type JobOptions, withJob } from '../run/job.js';
import { writePlan } from '../run/write.js';
import { type TypedTensor, typed } from '../tensor/draft.js';
import { encodingOf, rowLength } from '../tensor/encoding.js';
import { constantView } from '../tensor/view.js';

const STAGED_NAME = 'model.gguf';

export interface RunnableModel {
  readonly metadata: GgufMetadata;
  /** The rows of the embedding. */
  readonly vocabulary: number;
  /** Set where it was given a head that the source lacks. */
  readonly hasAddedHead: boolean;
  /** Of the disk that `place` takes. */
  readonly stagedBytes: number;
  /** Gives the file to run, which is written into the folder unless the source will do. */
  place(folder: string, options: JobOptions): Promise<string>;
}

export interface StagingOptions extends JobOptions {
  readonly preTokenizer?: string;
}

export function targetFor(checkpoint: Checkpoint, type: string | undefined, { preTokenizer }: StagingOptions): Target {
  const target = resolveTarget(STAGED_NAME, { type, preTokenizer, allowRequantize: true });
  return { ...target, sourceName: sourceNameOf(checkpoint.folder) };
}

/** Carries out the plan of a temporary GGUF, and gives its path. Its warnings are of no use to the user. */
export async function writeStaged(
  checkpoint: Checkpoint,
  plan: Plan,
  folder: string,
  options: JobOptions & { readonly importanceFile?: Source },
): Promise<string> {
  const { threads, memory, signal, onProgress, importanceFile } = options;
  const { destination } = resolveTarget(path.join(folder, plan.files[0]?.name ?? STAGED_NAME), {});
  const request = { command: 'stage', options: {} };
  await withJob({ threads, memory, signal, onProgress, force: true }, (job) =>
    writePlan({ ...job, checkpoint, destination, request, importanceFile }, plan),
  );
  return destination.path;
}

function checkGenerates(checkpoint: Checkpoint): void {
  const architecture = architectureOfCheckpoint(checkpoint);
  const hasNoEmbedding = checkpoint.dialect === 'gguf' && !checkpoint.weights.has(GGUF_EMBEDDING);
  if (!isProjector(checkpoint) && !hasNoEmbedding && (!architecture || architecture.text.head)) return;
  const found = `${locationOf(checkpoint)} is not a model that predicts text`;
  throw new WeightsmithError('unsupported', `${found}, and llama.cpp measures no other.`);
}

/**
 * Older releases of llama-imatrix measure the input of a head only if it is a tensor of its own. What the head then makes
 * of its input does not matter, so this one is all zeros, which a file holds without taking any disk.
 */
function blankHead(checkpoint: Checkpoint, tensors: readonly PlannedTensor[]): TypedTensor[] {
  const embedding = tensors.find(({ name }) => name === GGUF_EMBEDDING);
  const head = architectureOfCheckpoint(checkpoint)?.text.head;
  if (!embedding || !head || head.inGguf === 'none' || tensors.some(({ name }) => name === GGUF_HEAD)) return [];
  const view = { ...constantView([]), shape: embedding.shape };
  return [typed({ name: GGUF_HEAD, view }, typeThatFits('Q4_0', rowLength(embedding.shape)), 'to measure its input')];
}

/** A quantized model in safetensors is decoded, since llama.cpp would round the activations of one that was repacked. */
function exactType(checkpoint: Checkpoint): string | undefined {
  const weights = [...checkpoint.weights.values()];
  if (checkpoint.dialect === 'gguf' || !weights.some(({ dtype }) => encodingOf(dtype).kind === 'quantized')) {
    return undefined;
  }
  return mainFloatType(weights).replace('F64', 'F32');
}

/** To be judged, a model keeps its values. To be calibrated, it takes no more disk than as Q8_0. */
export async function runnableModel(
  checkpoint: Checkpoint,
  purpose: 'judging' | 'calibrating',
  options: StagingOptions,
): Promise<RunnableModel> {
  checkGenerates(checkpoint);
  const isJudged = purpose === 'judging';
  const target = targetFor(checkpoint, isJudged ? exactType(checkpoint) : undefined, options);
  const draft = await ggufDraftOf(checkpoint, target, options.signal);
  const planFor = (each: Target): Plan => planGgufDraft(draft, each, { rules: undefined, matrix: undefined });
  const fileOf = ({ files }: Plan): PlannedFile => files[0] as PlannedFile;
  const unchanged = planFor(target);
  const narrowed = isJudged ? unchanged : planFor(targetFor(checkpoint, 'Q8_0', options));
  const plan = fileOf(narrowed).bytes < fileOf(unchanged).bytes ? narrowed : unchanged;
  const { tensors, bytes } = fileOf(plan);
  const head = isJudged ? [] : blankHead(checkpoint, tensors);

  const metadata = new Map([...draft.metadata].filter(([key]) => !isSplitKey(key)));
  const addsEos = metadata.get(ADD_EOS_KEY);
  // Both programs abort on a tokenizer that ends every text.
  const aborts = addsEos !== undefined && plainValue(addsEos) === true;
  if (aborts) metadata.set(ADD_EOS_KEY, scalarValue('bool', false));

  const local = checkpoint.dialect === 'gguf' ? checkpoint.files[0]?.source.descriptor?.path : undefined;
  const isAsStored = plan === unchanged && head.length === 0 && !aborts && options.preTokenizer === undefined;
  const own = isAsStored ? local : undefined;
  const staged = { ...plan, files: [{ name: STAGED_NAME, ...ggufHeader(metadata, [...tensors, ...head]) }] };
  return {
    metadata,
    vocabulary: tensors.find(({ name }) => name === GGUF_EMBEDDING)?.shape[0] ?? 0,
    hasAddedHead: head.length > 0,
    stagedBytes: own === undefined ? bytes : 0,
    place: async (folder, placing) => own ?? writeStaged(checkpoint, staged, folder, placing),
  };
}
