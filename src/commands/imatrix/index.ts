// `imatrix`: measures how large the inputs of each matrix are on a text, for quantizers to weigh their errors by.
import { originOf } from '../../checkpoint/checkpoint.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { ggufWithin } from '../../io/model-name.js';
import { checkDestination, destinationAt } from '../../io/output/destination.js';
import type { Calibrated } from '../../llama-cpp/calibration.js';
import { checkJobOptions, openSource, protectedSources, withJob } from '../../run/job.js';
import { IMATRIX_OPTIONS, type ImatrixOptions } from './options.js';

/** A dry run has none of what only running the model can tell. */
export interface ImatrixResult extends Partial<Calibrated> {
  /** As a receipt names it. */
  readonly source: string;
  /** The name of the text. */
  readonly text: string;
  readonly dryRun: boolean;
  /** Of the staged copy of the model, which is removed afterwards. */
  readonly temporaryBytes: number;
  readonly warnings: readonly Warning[];
}

/**
 * Makes an importance matrix for a model in any format, with llama.cpp's llama-imatrix.
 *
 * @param source A file, a folder, an index file, an `https://` URL or `hf://owner/repo[@revision][/path]`.
 * @param output A `.gguf` file.
 */
export async function imatrix(source: string, output: string, options: ImatrixOptions = {}): Promise<ImatrixResult> {
  checkJobOptions(options, IMATRIX_OPTIONS);
  const destination = destinationAt(ggufWithin(output, source, 'imatrix'), 'file');
  if (!/\.gguf$/i.test(destination.location)) {
    throw new WeightsmithError('usage', `An importance matrix is a GGUF, so end its name in .gguf, not "${output}".`);
  }
  const { prepareCalibration } = await import('../../llama-cpp/calibration.js');
  return withJob(options, async (job) => {
    const checkpoint = await openSource(job, source);
    const calibration = await prepareCalibration(job, checkpoint, 'imatrix');
    const sources = await protectedSources(checkpoint, job.inputs);
    const check = (): void => checkDestination(destination, sources, options.force ?? false);
    check();
    const dryRun = options.dryRun ?? false;
    const measured = dryRun ? undefined : await calibration.run(destination.path, check);
    const { text, temporaryBytes } = calibration;
    return { source: originOf(checkpoint), text, dryRun, temporaryBytes, ...measured, warnings: job.warnings.all };
  });
}
