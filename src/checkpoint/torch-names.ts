// What the names of PyTorch files say about them.

export const TORCH_INDEX_NAME = 'pytorch_model.bin.index.json';
export const TORCH_FILE_NAME = 'pytorch_model.bin';

const TORCH_SUFFIX = /\.(bin|pth?|ckpt)$/i;
/** What trainers save beside a model. */
const TRAINING_STATE = /^(training_args|optimizer|scheduler|scaler|rng_state|random_states)(_\d+)?\.\w+$/i;
/** Meta's and Megatron's names for what each GPU held. */
const PARALLEL_SHARD = /^(consolidated\.|mp_rank_)\d+(\.pth?|_model_states\.pt)$/;

export function mayHoldTorchWeights(name: string): boolean {
  return TORCH_SUFFIX.test(name) && !TRAINING_STATE.test(name);
}

/** All the tensor-parallel parts among `names`, if `name` is one. They have the same tensors, each cut along some axis. */
export function parallelShards(name: string, names: readonly string[]): string[] {
  return PARALLEL_SHARD.test(name) ? names.filter((other) => PARALLEL_SHARD.test(other)) : [];
}
