import { openSideFiles } from '../../checkpoint/side-files.js';
import type { Warning } from '../../errors.js';
import { type CheckpointJob, checkJobOptions, type JobOptions, withCheckpoint } from '../../run/job.js';
import type { Audit } from '../../transforms/audit/record.js';

export interface AuditOptions extends Pick<JobOptions, 'signal' | 'onWarning'> {
  /** A checkpoint, local or remote, or the JSON file of an earlier audit. By default, the mapped source itself. */
  readonly against?: string;
  /** A YAML file of steps to apply to the source first. */
  readonly map?: string;
  /** Further keys for the result. They cannot replace a finding. */
  readonly notes?: Readonly<Record<string, string>>;
}

/**
 * Maps a source's tensors onto a target's, from their headers. Faults are part of the result: see `fault_count`.
 *
 * @param source A file, a folder, an index file, an `https://` URL or `hf://owner/repo[@revision][/path]`.
 */
export async function audit(source: string, options: AuditOptions = {}): Promise<Audit> {
  checkJobOptions(options);
  // Loaded late, so that importing the library does not pay for the YAML and PyTorch readers.
  const [{ mappingOf }, { withoutNormalizers }, { auditRecord }, { readTarget }] = await Promise.all([
    import('../../transforms/map/index.js'),
    import('../../transforms/audit/normalizers.js'),
    import('../../transforms/audit/record.js'),
    import('../../transforms/audit/target.js'),
  ]);
  const { against, map, notes, signal } = options;
  const job: CheckpointJob<Audit> = async (checkpoint, warnings, inputs) => {
    const warn = (warning: Warning): void => warnings.add([warning]);
    warnings.add(withoutNormalizers(checkpoint).filter(({ code }) => code === 'ignored-files'));
    const mapping = await mappingOf(checkpoint, map, inputs);
    const target = against === undefined ? undefined : await readTarget(against, { signal, warn });
    const sideFiles = checkpoint.dialect === 'gguf' ? [] : (await openSideFiles(checkpoint)).map(({ name }) => name);
    const record = await auditRecord(checkpoint, mapping, { target, sideFiles, notes, signal });
    warnings.add(record.warnings);
    return { ...record, warnings: warnings.all };
  };
  return withCheckpoint(source, options, job, { readsEveryFile: true });
}
