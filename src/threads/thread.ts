// What every thread runs. It is told which worker module to serve, and answers each task with that module's default export.
import { getHeapStatistics } from 'node:v8';
import { type MessagePort, parentPort } from 'node:worker_threads';
import type { Reply } from './serve.js';

export type Request =
  { readonly kind: 'serve'; readonly module: string } | { readonly kind: 'tasks'; readonly tasks: readonly unknown[] };

export type Notice<Result> =
  | { readonly kind: 'loaded' }
  | { readonly kind: 'replies'; readonly replies: readonly Reply<Result>[]; readonly heldBytes: number };

type Answer = (task: unknown) => Promise<Reply<unknown>>;

/** A batch is answered in one message, unless it is so slow that the progress and the journal would lag. */
const REPLY_INTERVAL_MS = 100;

const ROOT = new URL('../', import.meta.url).href;
const port = parentPort as MessagePort;
const notify = (notice: Notice<unknown>): void => port.postMessage(notice);
let serving: Promise<Answer>;
/** A task starts only when the one before it has ended. */
let answered = Promise.resolve();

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

async function answerAll(tasks: readonly unknown[], loading: Promise<Answer>): Promise<void> {
  const answer = await loading;
  const replies: Reply<unknown>[] = [];
  let dueAt = performance.now() + REPLY_INTERVAL_MS;
  for (const [index, task] of tasks.entries()) {
    replies.push(await answer(task));
    if (index < tasks.length - 1 && performance.now() < dueAt) continue;
    // WebAssembly's memory counts as external.
    const { total_heap_size, external_memory } = getHeapStatistics();
    notify({ kind: 'replies', replies: replies.splice(0), heldBytes: total_heap_size + external_memory });
    dueAt = performance.now() + REPLY_INTERVAL_MS;
  }
}

port.on('message', (request: Request) => {
  if (request.kind === 'serve') {
    serving = load(request.module);
    return;
  }
  const loading = serving;
  answered = answered.then(() => answerAll(request.tasks, loading));
});
