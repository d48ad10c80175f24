import { WeightsmithError } from '../errors.js';

export function systemErrorCode(error: unknown): string | undefined {
  const isSystemError = error instanceof Error && 'syscall' in error && 'code' in error;
  return isSystemError ? String(error.code) : undefined;
}

/** Words an operating-system failure for the user. Any other error is given back as it is. */
export function explainSystemError(error: unknown, action: 'read' | 'write', file: string): unknown {
  const code = systemErrorCode(error);
  if (code === undefined) return error;
  const failed = `Cannot ${action} ${file}`;
  const options = { cause: error };
  if (code === 'ENOSPC' || code === 'EDQUOT') {
    const message = `${failed}: the disk is full. Free some space, or choose a destination on another disk.`;
    return new WeightsmithError('disk-full', message, options);
  }
  if (code === 'EFBIG') {
    const message = `${failed}: the disk does not allow a file this large. Choose another disk, or use --max-shard-size.`;
    return new WeightsmithError('disk-full', message, options);
  }
  if (code === 'EMFILE' || code === 'ENFILE') {
    const message = `${failed}: too many files are open. Raise \`ulimit -n\`, or use fewer --threads.`;
    return new WeightsmithError('io-failed', message, options);
  }
  if (code === 'EROFS') {
    const message = `${failed}: the disk is read-only (EROFS). Choose a destination on another disk.`;
    return new WeightsmithError('io-failed', message, options);
  }
  if (code === 'EACCES' || code === 'EPERM') {
    return new WeightsmithError(
      'io-failed',
      `${failed}: permission denied (${code}). Check who may ${action} it.`,
      options,
    );
  }
  return new WeightsmithError(
    'io-failed',
    `${failed}: the system reported ${code}. Check the path and the disk.`,
    options,
  );
}
