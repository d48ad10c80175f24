// Where the pinned reference tools live, and how to call them. install.js puts them there.
import { spawnSync } from 'node:child_process';
import os from 'node:os';
import path from 'node:path';

const userCache = process.env.XDG_CACHE_HOME || path.join(os.homedir(), '.cache');
export const CACHE = process.env.WEIGHTSMITH_CONFORMANCE_CACHE || path.join(userCache, 'weightsmith-conformance');
export const LLAMA_PREFIX = path.join(CACHE, 'llama');
export const PYTHON_PREFIX = path.join(CACHE, 'python');
/** Packages from PyPI, for the Python that has torch. */
export const PIP_TARGET = path.join(CACHE, 'pip');
/** The libraries that define quantized safetensors. Transformers would import them, so they are kept apart. */
export const QUANTIZERS_TARGET = path.join(CACHE, 'quantizers');
/** llm-compressor, with the older compressed-tensors that it pins. */
export const COMPRESSOR_TARGET = path.join(CACHE, 'llm-compressor');
export const MLX_PREFIX = path.join(CACHE, 'mlx');
/** llama.cpp's Python side: the converter, gguf-py, and vocabulary-only GGUFs of real tokenizers. */
export const LLAMA_SOURCE = path.join(CACHE, 'llama-source');
/** llama.cpp v0.9.0 and mlx-lm 0.32.2, which run the families that conda-forge's builds are too old for. */
export const NEW_LLAMA_SOURCE = path.join(CACHE, 'new-llama-source');
export const NEW_LLAMA_BIN = path.join(CACHE, 'new-llama');
export const NEW_MLX_TARGET = path.join(CACHE, 'new-mlx');
/** mlx-vlm, with what it imports besides the above. */
export const MLX_VLM_TARGET = path.join(CACHE, 'mlx-vlm');
/** sentence-transformers, and the libraries that it imports. */
export const SENTENCE_TARGET = path.join(CACHE, 'sentence-transformers');
export const HUB_CACHE = path.join(CACHE, 'hub');

export const PYTHON = path.join(PYTHON_PREFIX, 'bin', 'python');
export const MLX_PYTHON = path.join(MLX_PREFIX, 'bin', 'python');
export const llamaProgram = (name) => path.join(LLAMA_PREFIX, 'bin', name);

const environment = {
  ...process.env,
  PYTHONPATH: path.join(LLAMA_SOURCE, 'gguf-py'),
  PYTHONDONTWRITEBYTECODE: '1',
  // On a CPU, mlx's compiled functions need a C++ compiler at run time.
  MLX_DISABLE_COMPILE: '1',
  GGML_BASE_LIBRARY: path.join(LLAMA_PREFIX, 'lib', 'libggml-base.so'),
  NEW_GGML_BASE_LIBRARY: path.join(NEW_LLAMA_BIN, 'libggml-base.so'),
};

const torchEnvironment = { ...environment, PYTHONPATH: [environment.PYTHONPATH, PIP_TARGET].join(path.delimiter) };

const newEnvironment = {
  ...environment,
  PYTHONPATH: [path.join(NEW_LLAMA_SOURCE, 'gguf-py'), NEW_LLAMA_SOURCE, NEW_MLX_TARGET, PIP_TARGET].join(
    path.delimiter,
  ),
  GGML_BASE_LIBRARY: path.join(NEW_LLAMA_BIN, 'libggml-base.so'),
  LLAMA_SOURCE: NEW_LLAMA_SOURCE,
  LLAMA_BIN: NEW_LLAMA_BIN,
};

const vlmEnvironment = { ...environment, PYTHONPATH: [MLX_VLM_TARGET, NEW_MLX_TARGET].join(path.delimiter) };

/** It borrows pydantic and auto-round from the quantizers, and requests and pillow from mlx-vlm. */
export const COMPRESSOR_PATH = [COMPRESSOR_TARGET, QUANTIZERS_TARGET, PIP_TARGET, MLX_VLM_TARGET].join(path.delimiter);

/** A failure carries the end of the program's stderr. */
function outputsOf(program, args, options = {}) {
  const defaults = { encoding: 'utf8', env: environment, maxBuffer: 2 ** 30, input: '' };
  const result = spawnSync(program, args.map(String), { ...defaults, ...options });
  if (result.status !== 0) {
    const detail = result.error?.message ?? result.stderr?.slice(-3000);
    throw new Error(
      `${path.basename(program)} ${args.join(' ')} failed (${result.status ?? result.signal}):\n${detail}`,
    );
  }
  return result;
}

/** Runs a program and gives its stdout. */
export const run = (program, args, options) => outputsOf(program, args, options).stdout;

export const llama = (name, ...args) => run(llamaProgram(name), args);

/** On a busy machine, more than half of the runs of a toy model lose their last lines. */
const MOST_ATTEMPTS = 30;

/**
 * For tests that read what llama-completion or llama-embedding prints. They print from a thread for which they do not
 * wait as they exit (llama.cpp issue 22142). So this runs one until its timings, which come last, have arrived.
 */
export function llamaInFull(name, ...args) {
  for (let attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
    const { stdout, stderr } = outputsOf(llamaProgram(name), [...args, '--verbose']);
    if (stderr.includes('total time =')) return { stdout, stderr };
  }
  throw new Error(`${name} never printed its timings.`);
}

export const newLlama = (name, ...args) => run(path.join(NEW_LLAMA_BIN, name), args);
export const python = (script, ...args) => run(PYTHON, [script, ...args], { env: torchEnvironment });
export const mlxPython = (script, ...args) => run(MLX_PYTHON, [script, ...args]);
/** Python with torch and mlx-vlm. */
export const vlmPython = (script, ...args) => run(PYTHON, [script, ...args], { env: vlmEnvironment });
/** `newPython` with sentence-transformers. transformers would import its libraries, so they are kept apart. */
export function sentencePython(script, ...args) {
  const PYTHONPATH = [newEnvironment.PYTHONPATH, SENTENCE_TARGET].join(path.delimiter);
  return run(PYTHON, [script, ...args], { env: { ...newEnvironment, PYTHONPATH } });
}
/** Python with torch, and with the newer gguf-py, converter and mlx-lm. */
export const newPython = (script, ...args) => run(PYTHON, [script, ...args], { env: newEnvironment });
/** Python with torch, llm-compressor and compressed-tensors. */
export const compressorPython = (script, ...args) =>
  run(PYTHON, [script, ...args], { env: { ...environment, PYTHONPATH: COMPRESSOR_PATH } });
