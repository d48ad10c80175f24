// `cast`, with its manifest in the shape that MTPLX's own script gives it.

import { type Checkpoint, type HfCheckpoint, locationOf, originOf } from '../../checkpoint/checkpoint.js';
import { RUNTIME_NAME } from '../../checkpoint/side-files.js';
import { refuseCastingScales } from '../../checkpoint/undecoded.js';
import { WeightsmithError } from '../../errors.js';
import { checkAffineShapes } from '../../formats/mlx/draft.js';
import { withoutHome } from '../../io/local.js';
import { destinationAt } from '../../io/output/destination.js';
import type { Plan, PlannedTensor } from '../../plan/plan.js';
import { checkJobOptions, type Job, openSource } from '../../run/job.js';
import type { ManifestDraft } from '../../run/receipt.js';
import type { WriteResult } from '../../run/write.js';
import { TORCH_DTYPES } from '../../tensor/encoding.js';
import { compareBytewise } from '../../text/order.js';
import { type PlannedJob, recordedOptions, runCommand, type WritingCommand } from '../shared/command.js';
import { CAST_OPTIONS, type CastOptions, OVERFLOW_POLICIES } from './options.js';
import { type Casting, type CastSources, findCastSources, parseCasting, planCast, SHORT_NAMES } from './plan.js';

interface PlannedCast extends Casting {
  readonly checkpoint: Checkpoint;
  readonly sources: CastSources;
  readonly plan: Plan;
}

/** `uint32`, as numpy and MLX spell it. */
function arrayTypeName(dtype: string): string {
  const integer = dtype.toLowerCase().replace(/^(?:i|(u))(?=\d)/, '$1int');
  return TORCH_DTYPES.get(dtype) ?? (dtype === 'C64' ? 'complex64' : integer);
}

const isConverted = ({ dtype, view }: PlannedTensor): boolean => dtype !== view.dtype;

function tensorRow(tensor: PlannedTensor): object {
  const { name, shape, dtype, view } = tensor;
  return {
    name,
    shape,
    converted: isConverted(tensor),
    old_dtype: arrayTypeName(view.dtype),
    new_dtype: arrayTypeName(dtype),
  };
}

function draftManifest(planned: PlannedCast, outputPath: string, repoId: string | undefined): ManifestDraft {
  const { checkpoint, sources, plan } = planned;
  const weightFiles = plan.files.slice(0, sources.weightFiles.length);
  const { path } = checkpoint.folder;
  const [from, to] = [SHORT_NAMES.get(planned.from), SHORT_NAMES.get(planned.to)];
  const counts = (tensors: readonly PlannedTensor[]): object => {
    const converted = tensors.filter(isConverted).length;
    return { [`converted_${from}_to_${to}`]: converted, preserved: tensors.length - converted };
  };
  const safetensors = weightFiles.map(({ name, bytes, tensors }, index) => ({
    name,
    tensor_count: tensors.length,
    ...counts(tensors),
    source_size_bytes: sources.weightFiles[index]?.source.size,
    output_size_bytes: bytes,
    tensors: tensors.toSorted((a, b) => compareBytewise(a.name, b.name)).map(tensorRow),
  }));
  const allTensors = weightFiles.flatMap((file) => file.tensors);
  const manifest = {
    files_copied: sources.sideFiles.map(({ name, size }) => ({ kind: 'file-copy', name, size_bytes: size })),
    output_path: withoutHome(outputPath),
    policy: `convert ${from} floating tensors to ${to}; preserve packed integer/quantized tensors`,
    repo_id: repoId ?? null,
    source_path: path === undefined ? originOf(checkpoint) : withoutHome(path),
    source_repo: /^hf:\/\/([^@]+)@/.exec(originOf(checkpoint))?.[1] ?? null,
    summary: { ...counts(allTensors), shards: weightFiles.length, tensors_total: allTensors.length },
  };
  const isMtplx = sources.sideFiles.some(({ name }) => name === RUNTIME_NAME);
  const name = isMtplx ? 'MTPLX_FP16_CONVERSION_MANIFEST.json' : 'conversion_manifest.json';
  return { name, manifest, safetensors };
}

function checkCastable(checkpoint: Checkpoint, { from }: Casting): asserts checkpoint is HfCheckpoint {
  if (checkpoint.container !== 'safetensors') {
    throw new WeightsmithError(
      'usage',
      `${locationOf(checkpoint)} is not a safetensors model. \`weightsmith convert --type\` changes its type.`,
    );
  }
  if (from === 'F32') refuseCastingScales(checkpoint);
  checkAffineShapes(checkpoint);
}

async function planJob(job: Job<CastOptions>, source: string, location: string): Promise<PlannedJob> {
  const { from, to, overflow = 'error', ...others } = job.options;
  const casting = parseCasting(from, to);
  if (!OVERFLOW_POLICIES.includes(overflow)) {
    throw new WeightsmithError('usage', `--overflow takes error, clamp or keep, not "${overflow}".`);
  }
  if (/\.(safetensors|gguf)$/i.test(location)) {
    throw new WeightsmithError(
      'usage',
      `cast writes a folder, and ${location} names a file. \`weightsmith convert --type\` writes one file.`,
    );
  }
  const destination = destinationAt(location, 'folder');
  const checkpoint = await openSource(job, source, { readsEveryFile: true });
  checkCastable(checkpoint, casting);

  const sources = await findCastSources(checkpoint, destination.path);
  const plan = await planCast(checkpoint, sources, casting, overflow);
  const manifest = draftManifest({ ...casting, checkpoint, sources, plan }, destination.path, others.repoId);
  const hashedSources = sources.weightFiles.map((file) => ({
    source: file.source,
    dataStart: file.tensors[0]?.offset ?? file.source.size,
  }));
  const settled = { from: casting.from.toLowerCase(), to: casting.to.toLowerCase(), overflow, ...others };
  const request = { command: 'cast', options: recordedOptions(settled, CAST_OPTIONS) };
  return { job: { ...job, checkpoint, destination, request, hashedSources, manifest }, plan };
}

export const CAST: WritingCommand<CastOptions> = { options: CAST_OPTIONS, plan: planJob };

/** Changes one float type to another across a folder. Packed integers, file names and shard membership stay. */
export async function cast(source: string, destination: string, options: CastOptions = {}): Promise<WriteResult> {
  checkJobOptions(options, CAST_OPTIONS);
  return runCommand(CAST, source, destination, options);
}
