// What every thread runs. It is told which worker module to serve, and answers each task with that module's default export.
import { getHeapStatistics } from 'node:v8';
import { type MessagePort, parentPort } from 'node:worker_threads';
import type { Reply } from './serve.js';

export type Request =
  { readonly kind: 'serve'; readonly module: string } | { readonly kind: 'task'; readonly task: unknown };

export type Notice<Result> =
  { readonly kind: 'loaded' } | { readonly kind: 'reply'; readonly reply: Reply<Result>; readonly heldBytes: number };

type Answer = (task: unknown) => Promise<Reply<unknown>>;

const ROOT = new URL('../', import.meta.url).href;
const port = parentPort as MessagePort;
const notify = (notice: Notice<unknown>): void => port.postMessage(notice);
let serving: Promise<Answer>;

/** scripts/bundle.js makes these, since a worker's modules take far longer to load one by one. */
function bundleOf(module: string): string {
  const isOurs = module.startsWith(ROOT) && module.endsWith('worker.js');
  return isOurs ? `${ROOT}workers/${module.slice(ROOT.length).replaceAll('/', '-')}` : module;
}

async function load(module: string): Promise<Answer> {
  const { default: answer } = (await import(bundleOf(module))) as { default: Answer };
  notify({ kind: 'loaded' });
  return answer;
}

port.on('message', async (request: Request) => {
  if (request.kind === 'serve') {
    serving = load(request.module);
    return;
  }
  const reply = await (await serving)(request.task);
  // WebAssembly's memory counts as external.
  const { total_heap_size, external_memory } = getHeapStatistics();
  notify({ kind: 'reply', reply, heldBytes: total_heap_size + external_memory });
});
